"""The end of a fine-tuning run: its gain on the held-out images, in words and in a file."""

from __future__ import annotations

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runtime import InputError
from runtime.bundles.registry import SHIPPED_BUNDLE
from runtime.datasets import Sample
from runtime.geometry import Floats
from runtime.system.atomic_write import write_atomically

from ..engine.checkpoint_paths import SHIPPED_WEIGHTS, find_checkpoint
from ..recipes.ubbr_schema import RefinerRecipe
from ..ubbr.checkpoint import load_checkpoint
from ..ubbr.live_refiner import live_refiner
from .gain import LARGE_ERROR_KINDS, MIN_IMAGES, Gain
from .tables import format_table
from .trials import Trials, make_trials, run_trials

logger = logging.getLogger("tightbox.training")
GAIN_FILE = "gain.json"
MAX_BOXES = 80
"""So that measuring takes about half a minute on one core."""
_FORMAT_VERSION = 1
_MODES = ("default", "calibrated")
_NAMES = {"shipped": "the shipped model", "start": "the starting weights"}


def is_finetuning(recipe: RefinerRecipe) -> bool:
    return recipe.train.init not in ("imagenet", "random") and recipe.closeup.enabled


def measure_gain(weights: Path, init: str, held_out: Sequence[Sample]) -> dict[str, Any]:
    """Compare `weights` with the shipped ones, and with those that `init` names if they are others. Ready for JSON.

    All of them run in PyTorch, so that weights that are the same score exactly the same.
    """
    trials = make_trials(held_out, LARGE_ERROR_KINDS, MAX_BOXES)
    ious = {name: _ious(trials, path) for name, path in {**_baselines(init), "tuned": weights}.items()}
    gains = {
        name: Gain.of((ious["tuned"] - ious[name]).mean(axis=(0, 1)), trials.image_index)
        for name in _NAMES
        if name in ious
    }
    return {
        "format_version": _FORMAT_VERSION,
        "images": len(trials.images),
        "boxes": len(trials.labels),
        "usable_boxes": trials.usable,
        "gain_over": {
            name: {
                "gain": round(gain.mean, 4),
                "uncertainty": gain.uncertainty and round(gain.uncertainty, 4),
                "verdict": gain.verdict,
            }
            for name, gain in gains.items()
        },
        "kinds": {
            kind: {
                "input": round(float(given.mean()), 4),
                **{
                    name: dict(zip(_MODES, each[:, number].mean(axis=1).round(4).tolist(), strict=True))
                    for name, each in ious.items()
                },
            }
            for number, (kind, given) in enumerate(zip(trials.kinds, trials.input_ious, strict=True))
        },
    }


def describe_gain(result: dict[str, Any]) -> str:
    """The result of `measure_gain` as a table, and then a verdict for each model that it was compared with."""
    models = [*result["gain_over"], "tuned"]
    rows = [
        [f"{kind}, {mode}", f"{figures['input']:.3f}", *(f"{figures[model][mode]:.3f}" for model in models)]
        for kind, figures in result["kinds"].items()
        for mode in _MODES
    ]
    lines = [
        f"Held-out boxes scored: {result['boxes']:,} of {result['usable_boxes']:,}. Images: {result['images']:,}.",
        format_table(("mean IoU with your boxes", "in", *models), rows),
        "Only large errors are scored: your boxes may be noisy too, so agreeing closely with them proves nothing.",
        *(_verdict(_NAMES[name], **gain) for name, gain in result["gain_over"].items()),
    ]
    return "\n".join(lines)


def save_gain(result: dict[str, Any], path: Path) -> None:
    """The file holds its own checksum. One that fails it is the user's, and stays."""
    if os.path.lexists(path) and not _is_unchanged(path):
        logger.warning("%r is not as tightbox wrote it, so it is left alone; move it to get a new one.", str(path))
    else:
        write_atomically(path, _encode(result))


def _baselines(init: str) -> dict[str, Path]:
    shipped = SHIPPED_WEIGHTS / f"{SHIPPED_BUNDLE.name}.safetensors"
    try:
        start = find_checkpoint(init)
    except InputError as error:  # A run that is resumed does not need them, so they may be gone.
        logger.warning("The gain over the starting weights is not measured: %s.", error)
        return {"shipped": shipped}
    return {"shipped": shipped} if start.samefile(shipped) else {"shipped": shipped, "start": start}


def _ious(trials: Trials, weights: Path) -> Floats:
    """(modes, kinds, boxes). A model that cannot be calibrated does the same in both modes."""
    checkpoint = load_checkpoint(weights)
    default, calibrated = run_trials(trials, live_refiner(checkpoint.model, checkpoint.recipe))
    return np.stack([default, default if calibrated is None else calibrated])


def _verdict(baseline: str, gain: float, uncertainty: float | None, verdict: str) -> str:
    if uncertainty is None:
        return (
            f"It is not known whether fine-tuning helped. The difference from {baseline} is {gain:+.3f} IoU, but "
            f"that takes at least {MIN_IMAGES} held-out images to judge."
        )
    figure = f"{gain:+.3f} IoU, give or take {uncertainty:.3f}"
    return {
        "better": f"Fine-tuning helped. The gain over {baseline} is {figure}.",
        "no gain": f"Fine-tuning brought no gain over {baseline} that can be measured: {figure}.",
        "worse": f"Fine-tuning brought no gain. The result is worse than {baseline}: {figure}.",
    }[verdict]


def _encode(result: dict[str, Any]) -> bytes:
    checksum = hashlib.sha256(json.dumps(result).encode()).hexdigest()
    return f"{json.dumps({**result, 'sha256': checksum}, indent=2)}\n".encode()


def _is_unchanged(path: Path) -> bool:
    try:
        data = path.read_bytes()
        return data == _encode({key: value for key, value in json.loads(data).items() if key != "sha256"})
    except (AttributeError, OSError, RecursionError, ValueError):
        return False
