"""Training on labels that may be noisy, without learning their errors as exact.

A network soon learns a small set's labels by heart, errors and all. So before the first step, the starting model
calibrates on the labels and refines them, and the loss is taken against the result. Labels that look tight stay as
they are. So does a class whose labels all differ from the model's boxes in the same way: that is a rule, not noise.

The model may be unable to judge the labels of an unknown domain. Then the first epoch uses only boxes whose errors are
far larger than a label's. That teaches what the objects look like, and says nothing of what is exact. The labels are
corrected after it.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from runtime import Prior, Refiner
from runtime.datasets import Sample
from runtime.geometry import Boxes
from runtime.pipeline.posterior import inward

from ..recipes.ubbr_schema import RefinerRecipe
from .data.corpus import Corpus
from .live_refiner import live_refiner
from .model.network import UBBR

_SMALL_ERROR_KINDS = ("exact", "near", "crowd")
_MAX_CALIBRATION_BOXES = 1000
_MIN_RULE_BOXES, _MIN_RULE_OFFSET = 10, 0.02


def with_large_errors(recipe: RefinerRecipe) -> RefinerRecipe:
    """The recipe without the kinds of error that are no larger than a label's own."""
    kinds = {kind: weight for kind, weight in recipe.boxes.kinds.items() if kind not in _SMALL_ERROR_KINDS}
    return replace(recipe, boxes=replace(recipe.boxes, kinds=kinds or recipe.boxes.kinds))


def corrected_labels(model: UBBR, recipe: RefinerRecipe, corpus: Corpus, may_wait: bool) -> dict[Sample, Boxes]:
    """Each training sample's boxes, cleaned by a model in eval mode. Each dataset is calibrated by itself.

    With `may_wait`, the result is empty if the model cannot yet judge some dataset.
    """
    if may_wait and not (model.closeup and model.closeup.counts.any()):
        return {}
    refiner, by_set = live_refiner(model, recipe), defaultdict(list)
    for sample in corpus.train:
        by_set[corpus.sets[sample]].append(sample)
    priors = {number: _calibrate(refiner, corpus, samples) for number, samples in by_set.items()}
    if may_wait and any(prior.verdict == "unsure" for prior in priors.values()):
        return {}
    corrected = {}
    for sample in tqdm(corpus.train, "Correcting labels", leave=False, disable=None):
        prior, boxes = priors[corpus.sets[sample]], sample.boxes
        if prior.verdict in ("off", "far"):
            # With no gate: a noisy label that stayed would teach more harm than an exact one that moved a little.
            boxes = refiner.refine(corpus.images.read(sample), boxes, prior=prior, iterations=1).boxes
        corrected[sample] = boxes
    for samples in by_set.values():
        labels = np.concatenate([sample.labels for sample in samples])
        given, refined = np.vstack([each.boxes for each in samples]), np.vstack([corrected[each] for each in samples])
        by_rule = [name for name in set(labels) if _follows_a_rule(given[labels == name], refined[labels == name])]
        for sample in samples:
            corrected[sample] = np.where(np.isin(sample.labels, by_rule)[:, None], sample.boxes, corrected[sample])
    return corrected


def _follows_a_rule(given: Boxes, refined: Boxes) -> bool:
    """Whether some side is off by nearly the same amount in every box, in pixels or as a fraction of the box."""
    pixels = refined - given
    moves = np.hstack([pixels, pixels / inward(given)])
    low, median, high = np.percentile(moves, [16, 50, 84], axis=0)
    is_large = np.tile(np.abs(median[4:]) > _MIN_RULE_OFFSET, 2)
    return len(given) >= _MIN_RULE_BOXES and bool((is_large & (np.abs(median) > high - low)).any())


def _calibrate(refiner: Refiner, corpus: Corpus, samples: list[Sample]) -> Prior:
    shuffled = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    enough = np.searchsorted(np.cumsum([len(sample.boxes) for sample in shuffled]), _MAX_CALIBRATION_BOXES) + 1
    return refiner.calibrate((corpus.images.read(sample), sample.boxes) for sample in shuffled[:enough])
