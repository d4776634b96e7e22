"""An image's training boxes, each with its kind of error, its neighbours and the object that it should move to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.geometry import Boxes, Floats, Mask, Size, box_sizes, pairwise_iou
from runtime.pipeline.neighbours import nearest_among
from runtime.priors import KINDS

from ...data.jitter import jitter
from ...recipes.ubbr_schema import BoxRecipe
from .objects import Objects

_PROPOSAL_IOU = (0.35, 0.8)
_PROPOSAL, _ROUGH = KINDS.index("proposal"), KINDS.index("rough")
# The probabilities that a caller gives: no other box; boxes on only some objects; boxes whose error is of another
# kind; a second, rough box on the same object.
_ALONE, _INCOMPLETE, _OTHER_KIND, _STRAY = 0.3, 0.3, 0.3, 0.08


class Pairs(NamedTuple):
    boxes: Boxes
    kinds: NDArray[np.int64]
    """Indices into `KINDS`."""
    kind_priors: Floats
    """(N, kinds): the probabilities that each box's kind was drawn with."""
    sources: NDArray[np.int64]
    """The row of the object that each box was made from. It is the close-up's target."""
    rows: NDArray[np.int64]
    """The row of the object that each box overlaps most. It is the first stage's target (UBBR's equation 3)."""


def training_pairs(objects: Objects, size: Size, rng: np.random.Generator, recipe: BoxRecipe) -> Pairs:
    """Boxes in random order.

    Each object gets `per_object` boxes. If that would exceed `per_image`, objects are drawn by their weights instead.
    """
    if recipe.per_image is not None and len(objects) * recipe.per_object > recipe.per_image:
        sources = rng.choice(len(objects), recipe.per_image, p=objects.weights / objects.weights.sum())
    else:
        sources = rng.permutation(np.repeat(np.arange(len(objects)), recipe.per_object))
    fitting = _fitting_proposals(objects, sources)
    priors = np.tile([recipe.kinds.get(kind, 0.0) for kind in KINDS], (len(sources), 1))
    priors[:, _PROPOSAL] *= fitting.any(axis=1)
    priors[:, _ROUGH] += ~priors.any(axis=1)
    priors /= priors.sum(axis=1, keepdims=True)
    kinds = rng.multinomial(1, priors).argmax(axis=1)

    boxes = np.empty((len(sources), 4), np.float32)
    for kind in np.unique(kinds):
        rows = kinds == kind
        if kind == _PROPOSAL:
            boxes[rows] = objects.proposals[(fitting[rows] * rng.random(fitting[rows].shape)).argmax(axis=1)]
        else:
            boxes[rows] = _jitter(objects.boxes[sources[rows]], kind, size, rng, recipe)

    # A found object may be a part of a labelled one, such as a shirt. It must not take that one's boxes.
    overlaps = pairwise_iou(boxes, objects.boxes) * (objects.labelled | ~objects.labelled[sources, None])
    usable = box_sizes(boxes).min(axis=1) > 0  # With t = 0, a box can miss the image altogether.
    return Pairs._make(each[usable] for each in (boxes, kinds, priors, sources, overlaps.argmax(axis=1)))


def training_neighbours(
    objects: Objects, pairs: Pairs, size: Size, rng: np.random.Generator, recipe: BoxRecipe, count: int
) -> Boxes:
    """(N, count, 4): for each pair, the nearest of the other boxes that its caller might have given."""
    neighbours = np.zeros((len(pairs.boxes), count, 4), np.float32)
    if not neighbours.size:
        return neighbours
    accompanied, other_kind, stray = rng.random((3, len(neighbours))) < [[1 - _ALONE], [_OTHER_KIND], [_STRAY]]
    kinds = np.where(other_kind, rng.multinomial(1, pairs.kind_priors).argmax(axis=1), pairs.kinds)
    kinds[kinds == _PROPOSAL] = _ROUGH
    for kind in np.unique(kinds[accompanied]) if len(objects) > 1 else ():
        rows = np.flatnonzero(accompanied & (kinds == kind))
        given = _jitter(objects.boxes, kind, size, rng, recipe)
        if rng.random() < _INCOMPLETE:
            given[rng.random(len(given)) >= 0.6] = 0
        nearest = nearest_among(pairs.boxes[rows], given, count + 1)
        is_own = (nearest == given[pairs.sources[rows], None]).all(axis=2)
        others = np.argsort(is_own, axis=1, kind="stable")[:, : nearest.shape[1] - 1, None]
        neighbours[rows, : others.shape[1]] = np.take_along_axis(nearest, others, axis=1)
    if (stray := stray & accompanied).any():
        neighbours[stray, -1] = _jitter(objects.boxes[pairs.sources[stray]], _ROUGH, size, rng, recipe)
    return neighbours


def _jitter(truth: Boxes, kind: int, size: Size, rng: np.random.Generator, recipe: BoxRecipe) -> Boxes:
    return jitter(truth, KINDS[kind], size, rng, recipe.alpha, recipe.beta, recipe.t)


def _fitting_proposals(objects: Objects, sources: NDArray[np.int64]) -> Mask:
    """(sources, proposals): whether a proposal overlaps the object in part, and overlaps no other object more."""
    if not len(objects.proposals) or not len(sources):
        return np.zeros((len(sources), len(objects.proposals)), bool)
    overlaps = pairwise_iou(objects.proposals, objects.boxes) * objects.labelled
    best = overlaps.max(axis=1)
    in_part = (best >= _PROPOSAL_IOU[0]) & (best <= _PROPOSAL_IOU[1])
    return np.asarray((overlaps.argmax(axis=1) == sources[:, None]) & in_part)
