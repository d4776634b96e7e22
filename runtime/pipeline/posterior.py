"""The posterior over where each true box lies, as a fixed set of weighted samples. Nothing here is random.

Every step is a continuous function of the probabilities, so two backends that differ only by rounding give boxes
that differ only by rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from ..geometry import Boxes, Floats, Mask, Rows, Size, box_sizes, clip, iou

SAMPLES = 17
"""For each kind of error."""
# Each side's distribution is cut into 17 slices of equal weight. Sample n takes slices 1n, 4n, 7n and 10n (mod 17)
# of its four sides, so that their errors are nearly uncorrelated.
_SLICES = (np.arange(SAMPLES)[:, None] * np.array([1, 4, 7, 10]) + np.array([0, 6, 3, 11])) % SAMPLES
_SLICE_QUANTILES = np.linspace(0, 1, SAMPLES + 1)
_MIDDLE_QUANTILES = np.array([0.35, 0.65])
TINY = 1e-30
"""It keeps a sum of probabilities above 0. It must fit float32, in which the packed file computes."""


def inward(boxes: Boxes) -> Boxes:
    """(..., 4): how each coordinate changes when its side moves inward by the box's whole width or height."""
    sizes = box_sizes(boxes)
    return np.concatenate([sizes, -sizes], axis=-1)


def slice_means(values: Floats, weights: Floats, quantiles: Floats) -> Floats:
    """The mean of sorted, weighted values between each pair of neighbouring quantiles, along the last axis."""
    cumulative = weights.cumsum(axis=-1)
    gaps = values[..., 1:] - values[..., :-1]
    # A mean is the first value, plus each gap times the fraction of the slice that lies above that gap.
    above = np.maximum(quantiles[:, None], (cumulative[..., :-1] / cumulative[..., -1:])[..., None, :])
    sums = (above @ gaps[..., None])[..., 0]
    return values[..., :1] + (sums[..., 1:] - sums[..., :-1]) / (quantiles[1:] - quantiles[:-1])


def draw_samples(crop_boxes: Boxes, sides: Floats, bins: Floats, size: Size) -> Boxes:
    """(N, K * SAMPLES, 4): where the true box may lie, for each of K kinds of error in turn.

    Args:
        crop_boxes: (N, 4), the boxes that the close-up was centred on.
        sides: (N, K, 4, bins), each side's distribution over `bins`, which are offsets from that box.
    """
    slices = slice_means(bins, sides, _SLICE_QUANTILES).reshape(-1, sides.shape[1], 4 * SAMPLES)
    offsets = slices[..., _SLICES + SAMPLES * np.arange(4)].reshape(-1, sides.shape[1] * SAMPLES, 4)
    return clip(crop_boxes[:, None] + offsets * inward(crop_boxes)[:, None], size)


@dataclass(frozen=True)
class Posterior:
    given: Boxes
    """(N, 4): the caller's boxes."""
    exact: Floats
    """(N,): the probability that the caller's box is the true one."""
    samples: Boxes
    """(N, S, 4): where the true box may lie otherwise."""
    weights: Floats
    """(N, S), each row summing to 1."""

    @classmethod
    def of(cls, given: Boxes, kinds: Floats, samples: Boxes) -> Posterior:
        """`kinds` is (N, 1 + K), the probabilities of the exact kind and of the K kinds that `draw_samples` drew."""
        weights = kinds[:, 1 + np.arange(samples.shape[1]) // SAMPLES] + TINY
        return cls(given, kinds[:, 0], samples, weights / weights.sum(axis=1, keepdims=True))

    @classmethod
    def concatenate(cls, parts: Sequence[Posterior]) -> Posterior:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def select(self, rows: Rows | Mask) -> Posterior:
        return Posterior(self.given[rows], self.exact[rows], self.samples[rows], self.weights[rows])

    def conditioned(self, allowed: Mask) -> Posterior:
        """The posterior with only the (N, S) allowed samples. A box that has none left is taken to be exact."""
        kept = self.weights * allowed
        not_exact = (1 - self.exact) * kept.sum(axis=1)
        weights = np.where(allowed.any(axis=1, keepdims=True), kept, self.weights)
        exact = 1 - not_exact / np.maximum(self.exact + not_exact, TINY)
        return Posterior(self.given, exact, self.samples, weights / weights.sum(axis=1, keepdims=True))

    def best_estimate(self) -> Boxes:
        """For each side, the mean of the middle 30% of its samples. Unlike a median, it does not jump at a tie."""
        positions = self.samples.transpose(0, 2, 1)
        order = positions.argsort(axis=2)
        weights = np.take_along_axis(self.weights[:, None], order, axis=2)
        return slice_means(np.take_along_axis(positions, order, axis=2), weights, _MIDDLE_QUANTILES)[..., 0]

    def expected_iou(self, boxes: Boxes) -> Floats:
        """(..., N): the expected IoU of each of these (..., N, 4) boxes with its true box."""
        if_not_exact = (iou(boxes[..., None, :], self.samples) * self.weights).sum(axis=-1)
        return self.exact * iou(boxes, self.given) + (1 - self.exact) * if_not_exact
