"""A bundle: a folder of ONNX graphs and the manifest that describes them. docs/bundles.md defines the format."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .errors import BundleError, one_line
from .resizing import Resizing

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SHIPPED_BUNDLE = Path(__file__).parent / "bundles" / "ubbr-fast"
_GRAPHS = ("encoder", "head")
_CURE = "copy the bundle again, or rebuild it with 'tightbox export'"


@dataclass(frozen=True)
class Defaults:
    """How `refine` runs when it is not told a number of passes."""

    iterations: int
    """The most passes that a box gets."""
    settle_iou: float
    """A pass whose result overlaps its input this much or more is discarded, and that box is done."""
    min_side: float
    """A box with a shorter side, in the encoder's pixels, is not moved."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    resizing: Resizing
    defaults: Defaults
    provenance: dict[str, Any]
    graphs: dict[str, tuple[str, str]]
    """Each graph's file name and SHA-256."""

    def read_graph(self, name: str) -> bytes:
        """A graph's bytes, checked. Backends load these and not the path, so what was checked is what runs."""
        file, checksum = self.graphs[name]
        try:
            data = (self.folder / file).read_bytes()
        except OSError as error:
            raise BundleError(f"bundle {str(self.folder)!r} lacks {file} ({one_line(error)}); {_CURE}") from error
        if hashlib.sha256(data).hexdigest() != checksum:
            raise BundleError(f"bundle {str(self.folder)!r} is damaged: {file} fails its checksum; {_CURE}")
        return data


def read_bundle(source: str | os.PathLike[str] | None = None) -> Bundle:
    """Open a bundle folder, or the shipped bundle."""
    folder = SHIPPED_BUNDLE if source is None else Path(source).absolute()
    name = repr(str(folder))
    if not folder.exists():
        raise BundleError(f"bundle {name} does not exist; give a folder that 'tightbox export' wrote")
    if not (folder / MANIFEST).is_file():
        raise BundleError(f"{name} is not a bundle folder, as it has no {MANIFEST}; make one with 'tightbox export'")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if (version := _number(manifest, "format_version", int, 1, 10**9)) > FORMAT_VERSION:
            raise BundleError(
                f"bundle {name} has format version {version}, newer than the {FORMAT_VERSION} that this tightbox "
                "reads; upgrade tightbox"
            )
        if manifest["task"] != "refine":
            raise BundleError(f"bundle {name} is for the task {manifest['task']!r}; give one for 'refine'")
        return _parse(folder, manifest)
    except BundleError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else one_line(error)
        raise BundleError(f"bundle {name} has a damaged {MANIFEST} ({cause}); {_CURE}") from error


def write_bundle(
    folder: Path, graphs: Mapping[str, bytes], resizing: Resizing, defaults: Defaults, provenance: dict[str, Any]
) -> None:
    folder.mkdir(exist_ok=True)
    entries = {}
    for name, data in graphs.items():
        (folder / f"{name}.onnx").write_bytes(data)
        entries[name] = {"file": f"{name}.onnx", "sha256": hashlib.sha256(data).hexdigest()}
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": "refine",
        "graphs": entries,
        "preprocessing": asdict(resizing),
        "labels": [],
        "defaults": asdict(defaults),
        "provenance": provenance,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def _parse(folder: Path, manifest: dict[str, Any]) -> Bundle:
    sizes, defaults = manifest["preprocessing"], manifest["defaults"]
    graphs = {name: (manifest["graphs"][name]["file"], manifest["graphs"][name]["sha256"]) for name in _GRAPHS}
    for file, _ in graphs.values():
        if Path(file).name != file or not file.isprintable():
            raise ValueError(f"the graph {file!r} is not a file in the bundle's own folder")
    return Bundle(
        folder,
        Resizing(*(_number(sizes, key, int, 1, 4096) for key in ("short_side", "max_side", "multiple"))),
        Defaults(
            _number(defaults, "iterations", int, 1, 100),
            _number(defaults, "settle_iou", int | float, 0, 1),
            _number(defaults, "min_side", int | float, 0, 4096),
        ),
        dict(manifest["provenance"]),
        graphs,
    )


def _number(section: dict[str, Any], key: str, kind: Any, low: int, high: int) -> Any:
    value = section[key]
    if not isinstance(value, kind) or not low <= value <= high:
        raise ValueError(f"{key} is {value!r:.40}, not a number from {low} to {high}")
    return value
