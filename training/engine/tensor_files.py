"""The file format of weights and training state: safetensors, with a JSON header. Nothing is ever unpickled."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from runtime.errors import InputError, one_line
from runtime.system.atomic_write import write_atomically

FORMAT_VERSION = 6
WEIGHTS_FILE = "model.safetensors"
# Values of the header's "kind". They are stored in files, so they cannot change.
REFINER_WEIGHTS = "weights"
DETECTOR_WEIGHTS = "a detector's weights"
_UNREADABLE = (SafetensorError, OSError, KeyError, TypeError, ValueError)


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    """Write the file atomically. `kind` says what it holds, and `read_tensors` checks it."""
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **header})
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, save(plain, {"tightbox": text}))


def read_tensors(path: str | os.PathLike[str], kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Returns the tensors and the header. A file that is damaged, too new or of another kind is an `InputError`."""
    name = repr(os.fspath(path))
    try:
        with safe_open(path, "pt") as file:
            header = _read_header(file)
            is_newer, stored_kind = header["format_version"] > FORMAT_VERSION, header.get("kind")
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except _UNREADABLE as error:
        raise InputError(
            f"{name} is damaged or is not a tightbox checkpoint ({one_line(error)}); "
            "use a .safetensors file that 'tightbox train' wrote"
        ) from error
    if is_newer:
        raise InputError(f"{name} comes from a newer tightbox; upgrade tightbox to open it")
    if {stored_kind, kind} == {REFINER_WEIGHTS, DETECTOR_WEIGHTS}:
        held, wanted = ("refiner", "detector") if stored_kind == REFINER_WEIGHTS else ("detector", "refiner")
        raise InputError(f"{name} holds a {held}; give the weights of a {wanted}")
    if stored_kind != kind:
        raise InputError(f"{name} holds {stored_kind}, not {kind}; a run's weights are in {WEIGHTS_FILE}")
    return tensors, header


def holds_detector(path: Path) -> bool:
    """Whether a file holds a detector's weights. A damaged file gives False, and `read_tensors` then says why."""
    try:
        with safe_open(path, "pt") as file:
            return bool(_read_header(file)["kind"] == DETECTOR_WEIGHTS)
    except _UNREADABLE:
        return False


def _read_header(file: Any) -> Any:
    return json.loads((file.metadata() or {})["tightbox"])
