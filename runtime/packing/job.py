"""The work of `tightbox pack`: trace, check, and write the file and the folders beside it."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from ..backends import CPU_BACKEND
from ..backends.onnx_runtime import import_onnxruntime
from ..bundles.manifest import Bundle
from ..priors import Prior
from ..refiner import Refiner
from ..system.atomic_write import write_atomically
from ..system.records import record_folder
from ..system.replacing import OutputFolder, check_named_file, folder_path
from .model import packed_model
from .nvidia import write_triton_repository, write_trtexec_script
from .self_check import check_outputs
from .vectors import PackedFile, drawn_calls, write_vector

logger = logging.getLogger("tightbox")


def write_packed(
    bundle: Bundle, prior: Prior | None, precision: str, file: Path, wanted: Collection[str], overwrite: bool
) -> list[Path]:
    """Write the packed file and the folders beside it, and return their paths. Nothing is written if a check fails.

    `wanted` holds any of "vectors", "trtexec" and "triton". Each is the suffix of its folder, as in refine.vectors.
    """
    paths = {kind: folder_path(file.with_suffix(f".{kind}"), "--out") for kind in wanted}
    folders = {kind: OutputFolder(path.resolve()) for kind, path in paths.items()}
    check_named_file(file, "--out", overwrite)
    for folder in folders.values():
        folder.check(overwrite)
    if "vectors" in wanted:
        import_onnxruntime()

    data, calls, outputs = packed_model(bundle, prior, precision).SerializeToString(), drawn_calls(), {}
    if CPU_BACKEND.is_available():
        refiner, packed = Refiner(bundle.folder, CPU_BACKEND.name, threads=1), PackedFile(data)
        outputs = {name: packed.run(*call) for name, call in calls.items()}
        error = check_outputs(refiner, prior, calls.values(), outputs.values())
        logger.info("On test images, its boxes are within %.2f px of those of refine.", max(error, 0.01))
    else:
        logger.warning('The file is not checked, as ONNX Runtime is missing; run: pip install "tightbox[cpu]"')

    with ExitStack() as scratch:
        drafts = {kind: _new_draft(scratch, folder.path) for kind, folder in folders.items()}
        if "vectors" in drafts:
            for name, call in calls.items():
                write_vector(drafts["vectors"] / name, call, outputs[name])
        if "trtexec" in drafts:
            write_trtexec_script(drafts["trtexec"], file)
        if "triton" in drafts:
            write_triton_repository(drafts["triton"], data)
        for kind, draft in drafts.items():
            record_folder(draft)
            folders[kind].check(overwrite, draft)
        check_named_file(file, "--out", overwrite)  # Again, since a file may have appeared meanwhile.
        write_atomically(file, data)
        for kind, draft in drafts.items():
            folders[kind].replace_with(draft, overwrite)

    for kind in ("vectors", "triton"):
        if kind not in wanted and (left := file.with_suffix(f".{kind}")).is_dir():
            logger.warning("%r was left as it is, so it may hold an earlier model's files.", str(left))
    return [file, *paths.values()]


def _new_draft(scratch: ExitStack, target: Path) -> Path:
    """An empty folder on the target's disk, which is deleted with `scratch`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(scratch.enter_context(tempfile.TemporaryDirectory(".partial", ".pack-", target.parent)), "draft")
    draft.mkdir()
    return draft
