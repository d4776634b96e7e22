"""Putting a bundle in place: it is built aside, and only one that passed its checks replaces what was there."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch import nn

from runtime import InputError, TightboxError
from runtime.backends.onnx_runtime import import_onnxruntime
from runtime.bundle import GRAPHS, MANIFEST

_BUNDLE_FILES = {MANIFEST, *(f"{name}.onnx" for name in GRAPHS)}


@contextmanager
def drafting(model: nn.Module, out: Path, overwrite: bool) -> Iterator[Path]:
    """A folder for the model's bundle, which becomes `out` if nothing is raised."""
    out = out.resolve()
    _check_destination(out, overwrite)
    import_onnxruntime()  # The parity check needs it, so say so before the slow part.
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise InputError("the checkpoint holds NaN or infinite weights; train again with a lower learning rate")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.partial-", dir=out.parent) as scratch:
        yield Path(scratch, "new")
        _check_destination(out, overwrite)
        _swap_in(Path(scratch, "new"), out, Path(scratch, "old"))


def provenance_of(recipe: dict[str, Any], history: dict[str, Any], library: str) -> dict[str, Any]:
    versions = {name: version(name) for name in ("tightbox", "torch", library)}
    return {"versions": versions, "recipe": recipe, "history": history}


def check_difference(error: float, limit: float, what: str) -> None:
    if not error <= limit:
        raise TightboxError(
            f"the exported graphs differ from PyTorch by {error:.3g} {what}, over the limit of {limit}, "
            "so nothing was written; try another trunk, or other versions of torch and onnxruntime"
        )


def _check_destination(out: Path, overwrite: bool) -> None:
    if not out.exists():
        return
    if out == Path.cwd():
        raise InputError("a bundle needs a folder of its own, not the current one; give --out a new name")
    if not out.is_dir() or not (names := {each.name for each in out.iterdir()}) <= _BUNDLE_FILES:
        raise InputError(f"{str(out)!r} holds something other than a bundle; give --out a new or empty folder")
    if names and not overwrite:
        raise InputError(f"{str(out)!r} already holds a bundle; pass --overwrite to replace it")


def _swap_in(draft: Path, out: Path, aside: Path) -> None:
    try:
        if out.exists():
            out.rename(aside)
        draft.rename(out)
    finally:
        if aside.exists() and not out.exists():
            aside.rename(out)
