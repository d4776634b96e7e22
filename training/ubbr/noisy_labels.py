"""Training on labels that may be noisy, without learning their errors as exact.

A network learns what labels have in common before it learns each one's own error. So the first epoch uses only boxes
whose errors are far larger than a label's, which teaches what the objects look like and says nothing of what is
exact. That model then cleans the labels, as `refine` does with a calibrated prior, and the other epochs train on the
result with every kind of error. Labels that look tight stay as they are.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from tqdm import tqdm

from runtime.datasets import Sample
from runtime.geometry import Boxes, iou

from ..recipes.ubbr_schema import RefinerRecipe
from .data.corpus import Corpus
from .live_refiner import live_refiner
from .model.network import UBBR

_SMALL_ERROR_KINDS = ("exact", "near", "crowd")
_MAX_CALIBRATION_BOXES = 1000
_MIN_IOU = 0.5  # A label that the model would move further is more likely on an object that it does not know yet.


def with_large_errors(recipe: RefinerRecipe) -> RefinerRecipe:
    """The recipe without the kinds of error that are no larger than a label's own."""
    kinds = {kind: weight for kind, weight in recipe.boxes.kinds.items() if kind not in _SMALL_ERROR_KINDS}
    return replace(recipe, boxes=replace(recipe.boxes, kinds=kinds or recipe.boxes.kinds))


def corrected_labels(model: UBBR, recipe: RefinerRecipe, corpus: Corpus) -> dict[Sample, Boxes]:
    """Each training sample's boxes, cleaned by a model in eval mode. Each dataset is calibrated by itself."""
    refiner, corrected = live_refiner(model, recipe), {}
    for number in sorted({corpus.sets[sample] for sample in corpus.train}):
        samples = [sample for sample in corpus.train if corpus.sets[sample] == number]
        shuffled = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
        enough = np.searchsorted(np.cumsum([len(sample.boxes) for sample in shuffled]), _MAX_CALIBRATION_BOXES) + 1
        prior = refiner.calibrate((corpus.images.read(sample), sample.boxes) for sample in shuffled[:enough])
        if prior.verdict == "tight":
            corrected |= {sample: sample.boxes for sample in samples}
            continue
        for sample in tqdm(samples, "Correcting labels", leave=False, disable=None):
            boxes = refiner.refine(corpus.images.read(sample), sample.boxes, prior=prior).boxes
            corrected[sample] = np.where(iou(boxes, sample.boxes)[:, None] >= _MIN_IOU, boxes, sample.boxes)
    return corrected
