"""A model's settings as a bundle states them, and a `Refiner` that runs the model itself, with no export."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runtime import InputError, Refiner
from runtime.bundles.manifest import Defaults, WindowSettings, write_bundle
from runtime.priors import MOVING

from ..engine.torch_backend import TorchBackend
from ..recipes.ubbr_schema import RefinerRecipe
from .model.closeup import CloseUpNet
from .model.network import UBBR


def live_refiner(model: UBBR, recipe: RefinerRecipe) -> Refiner:
    """The whole pipeline on a model in eval mode, on the device where it is. It cannot be pickled."""
    no_graphs = dict.fromkeys(model.graphs(), b"")
    with tempfile.TemporaryDirectory() as folder:
        write_refiner_bundle(Path(folder), no_graphs, model, recipe, {})
        return Refiner(folder, TorchBackend(model.graphs(), str(next(model.parameters()).device)))


def write_refiner_bundle(
    folder: Path, graphs: Mapping[str, bytes], model: UBBR, recipe: RefinerRecipe, provenance: dict[str, Any]
) -> None:
    refine = recipe.refine
    defaults = Defaults(refine.iterations, refine.settle_iou, refine.min_side, refine.step_decay)
    closeup = None if model.closeup is None else _closeup_settings(model.closeup, recipe)
    window = None if model.window is None else WindowSettings(model.window.size, model.window.context)
    write_bundle(folder, graphs, model.resizing, defaults, closeup, provenance, window)


def _closeup_settings(closeup: CloseUpNet, recipe: RefinerRecipe) -> dict[str, Any]:
    """The manifest's section on the close-up stage. Priors lose the kinds of error that it was never trained on."""
    counts = dict(zip(MOVING, closeup.counts.round().long().tolist(), strict=True))
    trained_kinds = {kind for kind in MOVING if any(counts[kind])}
    priors = {
        name: {kind: weight for kind, weight in weights.items() if kind in trained_kinds | {"exact"}}
        for name, weights in {"default": recipe.boxes.kinds, **recipe.refine.priors}.items()
        if trained_kinds & set(weights)
    }
    if "default" not in priors:
        raise InputError(
            "the close-up stage has not yet trained on any kind of box in the default prior; train it more"
        )
    return {
        "size": closeup.size,
        "context": closeup.context,
        "neighbours": closeup.neighbours,
        "min_far": recipe.refine.min_far,
        "second_opinion": recipe.refine.second_opinion,
        "caution": recipe.refine.caution,
        "spoil_cost": recipe.refine.spoil_cost,
        "min_gain": recipe.refine.min_gain,
        "priors": priors,
        "bins": closeup.bins.tolist(),
        "counts": counts,
    }
