"""A bundle: a folder of ONNX graphs and the manifest that describes them. See docs/reference/bundles.md."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BundleError, InputError, one_line
from ..geometry import Floats
from ..inputs.resizing import Resizing
from ..priors import LATER_KINDS, MOVING, Prior
from .gaps import fill_gaps
from .hub_file import HubFile
from .registry import SHIPPED_BY_NAME, SHIPPED_DETECTOR, bundle_folder

FORMAT_VERSION = 6
_REFINER_FORMAT_VERSION = 5  # Format 6 changed only detectors.
MANIFEST = "manifest.json"
INT8_TRUNK = "trunk_int8"
_REPAIR_HINT = "copy the bundle again, or rebuild it with 'tightbox export'"


@dataclass(frozen=True)
class Defaults:
    """How the first stage runs. A caller who passes `iterations` overrides all but `step_decay`."""

    iterations: int
    """The maximum number of passes for a box."""
    settle_iou: float
    """A box has converged when a pass moves it to this IoU with its last position, or more. That pass is discarded."""
    min_side: float
    """The first stage skips a box whose width or height is below this, in the encoder's pixels."""
    step_decay: float = 1.0
    """The first pass moves a box all the way to its result. Each later one goes this fraction as far as the last."""


@dataclass(frozen=True)
class WindowSettings:
    """How to crop for the window graph, which is the first stage on a window around one box."""

    size: int
    """The crop's width and height, in pixels."""
    context: float
    """The window's size as a multiple of the box's size, before it is clipped to the image."""


@dataclass(frozen=True, eq=False)
class CloseUpSettings:
    """How to crop for the close-up graph, and how to interpret its outputs."""

    size: int
    """The crop's width and height, in pixels."""
    context: float
    """The crop's size as a multiple of the box's size."""
    neighbours: int
    """How many of the caller's other boxes the graph takes with each box. With 0, it has no such input."""
    takes_tiles: bool
    """Before format 5, the close-up graph cropped its tiles itself, and there was no "crop" graph."""
    bins: Floats
    """(bins,), increasing: each bin's offset inward from a box's edge, as a fraction of its width or height."""
    trained: Floats
    """(moving kinds, bins): the fraction of true edges that fell in each bin during training."""
    known: np.ndarray
    """(kinds,): whether each kind of error occurred in training. The outputs for the other kinds are noise."""
    priors: dict[str, Prior]
    min_far: float
    """A box goes through the first stage if its probability of being far off is at least this."""
    second_opinion: float
    """How much the log-odds of being far off rise for each unit of IoU by which the first stage moves a box."""
    caution: float
    """The gate counts IoU that an already exact box would lose this many times."""
    spoil_cost: float
    """The gate counts it as this much more IoU lost if an exact box is spoilt. With 0, no box takes a short step."""
    min_gain: float
    """The gate lets a box move if its expected IoU, weighted by `caution`, rises by more than this."""


@dataclass(frozen=True)
class AnyBundle:
    """What the bundles of refiners and detectors share, which is all that a backend needs."""

    folder: Path
    resizing: Resizing
    provenance: dict[str, Any]
    graphs: dict[str, tuple[str, str]]
    """Each graph's file name and SHA-256."""
    digest: str
    """The manifest's SHA-256. The manifest holds the graphs' checksums, so this identifies the whole bundle."""

    @property
    def has_int8(self) -> bool:
        return False

    def in_int8(self) -> AnyBundle:
        """The same bundle with the int8 form of its backbone, which only ONNX Runtime on a CPU can run."""
        raise InputError(
            f"bundle {str(self.folder)!r} has no int8 graph; leave out precision, or if it is a detector on DINOv2, "
            "export it again"
        )

    def read_graph(self, name: str) -> bytes:
        """A graph's bytes, verified. Backends load these and not the file, so what was verified is what runs."""
        file, checksum = self.graphs[name]
        try:
            data = (self.folder / file).read_bytes()
        except OSError as error:
            raise BundleError(
                f"bundle {str(self.folder)!r} lacks {file} ({one_line(error)}); {_REPAIR_HINT}"
            ) from error
        if hashlib.sha256(data).hexdigest() != checksum:
            raise BundleError(f"bundle {str(self.folder)!r} is damaged: {file} fails its checksum; {_REPAIR_HINT}")
        if name in ("encoder", "trunk") and self.resizing.multiple % (stride := _input_stride(data)):
            raise BundleError(
                f"bundle {str(self.folder)!r} has a damaged {MANIFEST} (multiple is {self.resizing.multiple}, but "
                f"{file} needs a width and height that are multiples of {stride}); set it to {stride}"
            )
        return data

    def mismatch(self, graph: str, cause: str) -> str:
        """The message for a graph that fails on the inputs that the manifest describes."""
        return (
            f"the {graph} of bundle {str(self.folder)!r} does not fit its {MANIFEST} ({cause}); "
            "undo any edit to that file, or export the bundle again"
        )


@dataclass(frozen=True)
class Bundle(AnyBundle):
    """A refiner's bundle. `closeup` is None if the model has only the first stage."""

    defaults: Defaults
    closeup: CloseUpSettings | None
    window: WindowSettings | None
    """With None, refining runs the first stage on the whole image's feature map."""


@dataclass(frozen=True)
class DetectorBundle(AnyBundle):
    """A detector's bundle."""

    labels: tuple[str, ...]
    nms_iou: float
    proposals: int
    """How many proposals it takes from `Refiner.propose`."""
    objectness_weight: float
    """The scores of each of those are multiplied by its own score to this power."""
    int8_trunk: tuple[str, str] | None
    """The file name and SHA-256 of the graph that stands in for "trunk" in int8."""
    backbone: HubFile | None
    """The file that fills the gaps in the backbone's graphs. With None, they hold their own weights."""

    @property
    def has_int8(self) -> bool:
        return self.int8_trunk is not None

    def in_int8(self) -> AnyBundle:
        if self.int8_trunk is None:
            return super().in_int8()
        return replace(self, graphs=self.graphs | {"trunk": self.int8_trunk})

    def read_graph(self, name: str) -> bytes:
        stored = super().read_graph(name)
        return fill_gaps(stored, self.backbone.read()) if name == "trunk" and self.backbone else stored


def _input_stride(graph: bytes) -> int:
    """Read the stride without parsing the graph: for a stride of 32, the input's height is named "32*height_cells"."""
    end = graph.rfind(b"*height_cells")
    digits = re.search(rb"[1-9]\d*\Z", graph[max(0, end - 4) : max(0, end)])
    return int(digits[0]) if digits else 1


def read_bundle(source: str | os.PathLike[str] | None = None) -> Bundle:
    """Open a refiner's bundle folder, or the shipped bundle."""
    if not isinstance(bundle := read_any_bundle(source), Bundle):
        raise BundleError(f"bundle {str(bundle.folder)!r} holds a detector; use it with Detector or 'tightbox detect'")
    return bundle


def read_detector_bundle(source: str | os.PathLike[str] | None) -> DetectorBundle:
    """Open a detector's bundle folder, or the shipped detector."""
    if not isinstance(bundle := read_any_bundle(SHIPPED_DETECTOR if source is None else source), DetectorBundle):
        raise BundleError(
            f"bundle {str(bundle.folder)!r} holds a refiner, not a detector; "
            f"name {SHIPPED_DETECTOR.name}, or a detector that 'tightbox export' wrote"
        )
    return bundle


def read_any_bundle(source: str | os.PathLike[str] | None = None) -> AnyBundle:
    """Read and check the manifest of either kind of bundle. The graphs are read later, by the backend."""
    folder = bundle_folder(source)
    name = repr(str(folder))
    if not folder.exists():
        raise BundleError(
            f"bundle {name} does not exist; give a folder that 'tightbox export' wrote, "
            f"or the name {' or '.join(SHIPPED_BY_NAME)}"
        )
    if not (folder / MANIFEST).is_file():
        raise BundleError(f"{name} is not a bundle folder, as it has no {MANIFEST}; make one with 'tightbox export'")
    try:
        text = (folder / MANIFEST).read_bytes()
        manifest = json.loads(text)
        if (version := _number(manifest, "format_version", int, 1, 10**9)) > FORMAT_VERSION:
            raise BundleError(
                f"bundle {name} has format version {version}, newer than the {FORMAT_VERSION} that this tightbox "
                "reads; upgrade tightbox"
            )
        if manifest["task"] not in ("refine", "detect"):
            raise BundleError(f"bundle {name} is for the task {manifest['task']!r:.40}; upgrade tightbox")
        parse = _parse_refiner if manifest["task"] == "refine" else _parse_detector
        return parse(folder, manifest, hashlib.sha256(text).hexdigest())
    except BundleError:
        raise
    except (OSError, AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else one_line(error)
        raise BundleError(f"bundle {name} has a damaged {MANIFEST} ({cause}); {_REPAIR_HINT}") from error


def write_bundle(
    folder: Path,
    graphs: Mapping[str, bytes],
    resizing: Resizing,
    defaults: Defaults,
    closeup: dict[str, Any] | None,
    provenance: dict[str, Any],
    window: WindowSettings | None = None,
) -> None:
    task_keys: dict[str, Any] = {"labels": [], "defaults": asdict(defaults)}
    task_keys |= {"window": window and asdict(window), "closeup": closeup}
    _write(folder, "refine", graphs, resizing, task_keys, provenance)


def write_detector_bundle(
    folder: Path,
    graphs: Mapping[str, bytes],
    resizing: Resizing,
    labels: Collection[str],
    defaults: dict[str, Any],
    provenance: dict[str, Any],
    backbone: HubFile | None = None,
) -> None:
    """With `backbone`, the backbone's graphs must have gaps for its weights."""
    task_keys = {"labels": list(labels), "defaults": defaults, "backbone": backbone and asdict(backbone)}
    _write(folder, "detect", graphs, resizing, task_keys, provenance)


def _write(
    folder: Path, task: str, graphs: Mapping[str, bytes], resizing: Resizing, task_keys: dict[str, Any], provenance: Any
) -> None:
    folder.mkdir(exist_ok=True)
    entries = {}
    for name, data in graphs.items():
        has_gaps = task_keys.get("backbone") and name in ("trunk", INT8_TRUNK)
        file = f"{name}.onnx.gaps" if has_gaps else f"{name}.onnx"
        (folder / file).write_bytes(data)
        entries[name] = {"file": file, "sha256": hashlib.sha256(data).hexdigest()}
    manifest = {
        "format_version": _REFINER_FORMAT_VERSION if task == "refine" else FORMAT_VERSION,
        "task": task,
        "graphs": entries,
        "preprocessing": asdict(resizing),
        **task_keys,
        "provenance": provenance,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def _parse_shared(manifest: dict[str, Any], names: list[str]) -> tuple[Resizing, dict[str, Any], dict[str, Any]]:
    graphs = {name: (manifest["graphs"][name]["file"], manifest["graphs"][name]["sha256"]) for name in names}
    for file, _ in graphs.values():
        if Path(file).name != file or not file.isprintable():
            raise ValueError(f"the graph {file!r} is not a file in the bundle's own folder")
    resizing = Resizing(
        *(_number(manifest["preprocessing"], key, int, 1, 4096) for key in ("short_side", "max_side", "multiple"))
    )
    if resizing.max_side < resizing.multiple:
        raise ValueError(f"max_side is {resizing.max_side}, less than multiple, which is {resizing.multiple}")
    return resizing, dict(manifest["provenance"]), graphs


def _parse_refiner(folder: Path, manifest: dict[str, Any], digest: str) -> AnyBundle:
    closeup = None if manifest.get("closeup") is None else _parse_closeup(manifest)
    names = ["encoder", "head"]
    if closeup:
        names += ["closeup"] if closeup.takes_tiles else ["crop", "closeup"]
    window = None
    if closeup and (section := manifest.get("window")) is not None:
        window = WindowSettings(_number(section, "size", int, 1, 1024), _number(section, "context", int | float, 1, 8))
        names += ["window_crop", "window"]
    if "seeder" in manifest["graphs"]:
        names.append("seeder")
    defaults = Defaults(
        _number(manifest["defaults"], "iterations", int, 1, 100),
        _number(manifest["defaults"], "settle_iou", int | float, 0, 1),
        _number(manifest["defaults"], "min_side", int | float, 0, 4096),
        _number({"step_decay": 1.0, **manifest["defaults"]}, "step_decay", int | float, 0, 1),
    )
    return Bundle(folder, *_parse_shared(manifest, names), digest, defaults, closeup, window)


def _parse_detector(folder: Path, manifest: dict[str, Any], digest: str) -> AnyBundle:
    labels, defaults = manifest["labels"], manifest["defaults"]
    if not isinstance(labels, list) or not labels or not all(isinstance(each, str) for each in labels):
        raise ValueError("labels must list the names of the classes")
    nms_iou = _number(defaults, "nms_iou", int | float, 0, 1)
    proposals = _number(defaults, "proposals", int, 1, 10**5)
    weight = _number({"objectness_weight": 0, **defaults}, "objectness_weight", int | float, 0, 10)
    names = ["trunk", "detector", *([INT8_TRUNK] if INT8_TRUNK in manifest["graphs"] else [])]
    resizing, provenance, graphs = _parse_shared(manifest, names)
    int8_trunk = graphs.pop(INT8_TRUNK, None)
    backbone = HubFile(**manifest["backbone"]) if graphs["trunk"][0].endswith(".gaps") else None
    return DetectorBundle(
        folder, resizing, provenance, graphs, digest, tuple(labels), nms_iou, proposals, weight, int8_trunk, backbone
    )


def _parse_closeup(manifest: dict[str, Any]) -> CloseUpSettings:
    section, is_early = manifest["closeup"], manifest["format_version"] < 4
    bins, missing = np.array(section["bins"], float), LATER_KINDS if is_early else ()
    rows = [np.zeros_like(bins) if kind in missing else np.array(section["counts"][kind], float) for kind in MOVING]
    if any(row.shape != bins.shape for row in rows):
        raise ValueError("the close-up has bins, and each kind must have a count for each")
    counts = np.array(rows)
    if not (np.isfinite(bins).all() and np.isfinite(counts).all() and counts.any()):
        raise ValueError("the close-up's bins and counts must be finite numbers, and some counts above 0")
    if not ((np.diff(bins) > 0).all() and (counts >= 0).all()):
        raise ValueError("the close-up's bins must increase, and no count may be negative")
    known = np.append(True, counts.any(axis=1))  # The first kind, exact, has no counts and is always known.
    counts += 1e-3  # No bin is impossible.
    return CloseUpSettings(
        _number(section, "size", int, 1, 1024),
        _number(section, "context", int | float, 1, 8),
        0 if is_early else _number(section, "neighbours", int, 0, 64),
        manifest["format_version"] < 5,
        bins,
        counts / counts.sum(axis=1, keepdims=True),
        known,
        {name: Prior.of(section["priors"][name]) for name in ("default", *section["priors"])},
        _number(section, "min_far", int | float, 0, 1),
        _number(section, "second_opinion", int | float, 0, 100),
        _number(section, "caution", int | float, 1, 100),
        0 if is_early else _number(section, "spoil_cost", int | float, 0, 100),
        _number(section, "min_gain", int | float, 0, 1),
    )


def _number(section: dict[str, Any], key: str, types: Any, low: int, high: int) -> Any:
    value = section[key]
    if isinstance(value, bool) or not isinstance(value, types) or not low <= value <= high:
        expected = "whole number" if types is int else "number"
        raise ValueError(f"{key} is {value!r:.40}, not a {expected} from {low} to {high}")
    return value
