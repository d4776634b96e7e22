"""Exporting a checkpoint: build the bundle aside, check it against PyTorch, and only then put it in place."""

from __future__ import annotations

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from runtime import InputError, Refiner, TightboxError
from runtime.backends.onnx_runtime import import_onnxruntime
from runtime.bundle import GRAPHS, MANIFEST, Defaults, write_bundle
from runtime.kinds import MOVING
from training.checkpoint import Checkpoint
from training.closeup import CONTEXT, CloseUp
from training.recipe import Recipe, recipe_to_dict

from .graphs import export_graphs
from .parity import TOLERANCE_OF_PROPOSER, TOLERANCE_PX, drawn_cases, largest_differences, proposer_difference
from .torch_backend import TorchBackend

_BUNDLE_FILES = {MANIFEST, *(f"{name}.onnx" for name in GRAPHS)}


def export_bundle(checkpoint: Checkpoint, out: Path, overwrite: bool = False) -> float:
    """Write a bundle to the folder `out`, and return its largest difference from PyTorch in pixels."""
    out = out.resolve()
    _check_destination(out, overwrite)
    import_onnxruntime()  # The parity check needs it, so say so before the slow part.
    model, recipe = checkpoint.model.eval(), checkpoint.recipe
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise InputError("the checkpoint holds NaN or infinite weights; train again with a lower train.lr")
    provenance = {
        "versions": {name: version(name) for name in ("tightbox", "torch", "timm")},
        "recipe": recipe_to_dict(recipe),
        "history": checkpoint.history,
    }
    defaults = Defaults(recipe.refine.iterations, recipe.refine.settle_iou, recipe.refine.min_side)
    closeup = None if model.closeup is None else _describe(model.closeup, recipe)
    graphs = export_graphs(model)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.partial-", dir=out.parent) as scratch:
        draft = Path(scratch, "new")
        write_bundle(draft, graphs, model.resizing, defaults, closeup, provenance)
        difference = _check_parity(Refiner(draft, TorchBackend(model)), Refiner(draft, "onnxruntime"))
        _check_destination(out, overwrite)
        _swap_in(draft, out, Path(scratch, "old"))
    return difference


def _check_parity(reference: Refiner, exported: Refiner) -> float:
    difference = max(largest_differences(reference, exported, drawn_cases(), passes=3).same_start)
    checks = [(difference, TOLERANCE_PX, "px")]
    if "seeder" in exported.bundle.graphs:
        checks.append((proposer_difference(reference, exported, drawn_cases()), TOLERANCE_OF_PROPOSER, "in proposing"))
    for error, limit, what in checks:
        if not error <= limit:
            raise TightboxError(
                f"the exported graphs differ from PyTorch by {error:.3g} {what}, over the limit of {limit}, "
                "so nothing was written; try another trunk, or other versions of torch and onnxruntime"
            )
    return difference


def _describe(closeup: CloseUp, recipe: Recipe) -> dict[str, Any]:
    """The manifest's part on the close-up stage. A kind of error that it never trained on has no share in a prior."""
    counts = dict(zip(MOVING, closeup.counts.round().long().tolist(), strict=True))
    known = {kind for kind in MOVING if any(counts[kind])}
    priors = {
        name: {kind: share for kind, share in shares.items() if kind in known | {"exact"}}
        for name, shares in {"default": recipe.boxes.kinds, **recipe.refine.priors}.items()
        if known & set(shares)
    }
    if "default" not in priors:
        raise InputError(
            "the close-up stage has not yet trained on any kind of box in the default prior; train it more"
        )
    return {
        "size": closeup.size,
        "context": CONTEXT,
        "min_far": recipe.refine.min_far,
        "second_opinion": recipe.refine.second_opinion,
        "caution": recipe.refine.caution,
        "min_gain": recipe.refine.min_gain,
        "priors": priors,
        "bins": closeup.bins.tolist(),
        "counts": counts,
    }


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
