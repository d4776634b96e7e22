"""Learning a source's prior from its own boxes, with no truth.

The close-up stage says how well each kind of error, and each place of each side, fits a box. Expectation-maximisation
then finds the prior under which the whole set is likeliest. Counts from the default prior are added to the real ones,
so a few boxes change it little.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .bundle import CloseUp
from .geometry import Floats
from .looking import Look
from .priors import KNOTS, Prior

_ROUNDS = 100
# In boxes, the weight of: the default's shares; a kind's shape in training; and the shape that all four sides share.
_SHARES_WEIGHT, _SHAPE_WEIGHT, _SYMMETRY_WEIGHT = 5.0, 30.0, 60.0
# Where a kind hardly ever put a side in training, the model's chances are noise, and must not be multiplied up.
_RARE = 0.02
_FAR_OFF = 0.125  # In words, boxes are far off if their sides are wrong by more than this share of the box on average.


class Evidence(NamedTuple):
    """All that calibration keeps of some boxes."""

    kinds: Floats  # (N, kinds)
    knots: Floats  # (N, moving kinds, 4, knots): each side's chances, gathered to the knots.
    free: np.ndarray  # (N, 4)

    @classmethod
    def of(cls, look: Look, free: np.ndarray, closeup: CloseUp) -> Evidence:
        return cls(look.kinds, (look.sides @ _gathering(closeup)).astype(np.float32), free)


def learn_prior(parts: Sequence[Evidence], closeup: CloseUp) -> Prior:
    default = closeup.priors["default"]
    if not parts:
        return default
    kinds, knots, free = (np.concatenate(each) for each in zip(*parts, strict=True))
    knots = knots.transpose(1, 2, 0, 3).copy()  # (moving kinds, 4, N, knots)
    trained = (closeup.trained @ _gathering(closeup))[:, None]
    shares, tilts = default.shares, default.tilts
    for _ in range(_ROUNDS):
        fits = np.where(free.T, (knots @ tilts[..., None].astype(np.float32))[..., 0], 1.0)
        chances = kinds * shares
        chances[:, 1:] *= fits.prod(axis=1).T
        chances /= chances.sum(axis=1, keepdims=True) + 1e-300
        shares = (chances.sum(axis=0) + _SHARES_WEIGHT * default.shares) / (chances.sum() + _SHARES_WEIGHT)

        votes = (chances.T[1:, None] * free.T / fits).astype(np.float32)
        counts = (votes[:, :, None] @ knots)[:, :, 0] * tilts
        common = _normalised(counts.sum(axis=1, keepdims=True) + 4 * _SHAPE_WEIGHT * trained)
        tilts = (_normalised(counts + _SYMMETRY_WEIGHT * common) + _RARE) / (trained + _RARE)
        tilts /= (tilts * trained).sum(axis=2, keepdims=True)
    # The words describe the boxes themselves, and not the tilts, which are drawn towards the default.
    return Prior(shares, tilts, len(kinds), *_summary(shares[1:], _normalised(counts + 1e-9 * trained)))


def _summary(shares: Floats, shapes: Floats) -> tuple[float, tuple[float, ...], float]:
    """The share that is far off, and the offsets and spread of the rest. A kind is far by its shape, not its name."""
    far = (shapes @ np.abs(KNOTS)).mean(axis=1) > _FAR_OFF
    shape = _normalised(np.einsum("k,ksj->sj", shares * ~far + 1e-12, shapes))
    offsets = shape @ KNOTS
    spread = np.sqrt((shape * (KNOTS - offsets[:, None]) ** 2).sum(axis=1).mean())
    return float(shares[far].sum()), tuple(offsets.tolist()), float(spread)


def _gathering(closeup: CloseUp) -> Floats:
    """(bins, knots): each bin's part in its two nearest knots."""
    return np.stack([np.interp(closeup.bins, KNOTS, row) for row in np.eye(len(KNOTS))], axis=1)


def _normalised(counts: Floats) -> Floats:
    return counts / counts.sum(axis=-1, keepdims=True)
