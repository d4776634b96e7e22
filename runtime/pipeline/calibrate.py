"""Learning a source's prior from its own boxes, with no truth.

The close-up stage says how well each kind of error, and each place of each side, fits a box. Expectation-maximisation
then finds the prior under which the whole set is likeliest, within the bounds that the set's diagnosis allows. Counts
from the default prior are added to the real ones, so a few boxes change it little.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..bundles.manifest import CloseUpSettings
from ..geometry import Floats
from ..priors import KNOTS, TILTS_SHAPE, Prior
from .diagnosis import IS_FAR, Diagnosis, fit_mix
from .evidence import Evidence, bins_to_knots

_ROUNDS = 60
# In boxes, the weight of: the default's shares; a kind's shape in training; and the shape that all four sides share.
_SHARES_WEIGHT, _SHAPE_WEIGHT, _SYMMETRY_WEIGHT = 5.0, 30.0, 60.0
# Where a kind hardly ever put a side in training, the model's probabilities are noise, and must not be multiplied up.
_RARE = 0.02
_FAR_OFF = 0.125  # In words, boxes are far off if their sides are wrong by more than this fraction on average.
# In nats: a box, and once for the set. Tilts that gain less are as likely to be the model's own bias, or chance, as
# the source's habit.
_MIN_HABIT, _MIN_HABIT_ONCE = 1.2, 60.0
_MIN_FAR, _MAX_FAR = 0.002, 0.15  # Of a source that is not far off as a whole.
_FAR_DISCOUNT = 0.15  # Among boxes that are somewhat off, most that look far off are the model's confusion.
# Errors of one source are mostly of one kind, so the smaller part of a mix is more often the model's own doubt. The
# fractions are raised to this power.
_SHARPENING = 2.5


class _Fit(NamedTuple):
    shares: Floats
    tilts: Floats
    shapes: Floats
    """(moving kinds, 4, knots): where the boxes' true sides seem to lie, with no pull towards the default."""
    gain: float
    """In log-likelihood a box, over the start."""


def learn_prior(evidence: Evidence | None, closeup: CloseUpSettings) -> Prior:
    default = closeup.priors["default"]
    if evidence is None:
        return default
    diagnosis, count = Diagnosis.of(evidence, closeup), len(evidence.kinds)
    verdict, start = diagnosis.verdict, default.shares * closeup.known
    if verdict == "far" or diagnosis.is_like_proposals():
        fit = _habit(evidence, closeup, start) or _fit(evidence, closeup, start, rounds=0)
        return Prior(fit.shares, fit.tilts, count, *_summary(fit.shares[1:], fit.shapes), verdict)

    fit = _fit(evidence, closeup, start * ~IS_FAR, rounds=0)
    shares, power = fit.shares, 1 + (_SHARPENING - 1) * count / (count + _SHARES_WEIGHT)
    if verdict == "tight":
        # Labels that follow another rule than the model's look slightly off to it, but still beat their jitters.
        exact = max(shares[0], diagnosis.min_exact)
        shares = _normalised(np.append(exact, _normalised(shares[1:]) * (1 - exact)) ** power)
    elif verdict == "off":  # The fraction of exact boxes stays as it is, since it protects them.
        shares = np.append(shares[0], _normalised(shares[1:] ** power) * (1 - shares[0]))
    if verdict != "tight" and (habit := _habit(evidence, closeup, start * ~IS_FAR)):
        fit, shares = habit, habit.shares

    # Only as many boxes may be far off as both fits agree on. That is believed among tight ones, where they stand out.
    far = min(diagnosis.far, diagnosis.without_far["shaky"], _MAX_FAR) * (1 if verdict == "tight" else _FAR_DISCOUNT)
    # With few boxes, the floor stays near the default's fraction.
    min_far = _MIN_FAR + start[IS_FAR].sum() * _SHARES_WEIGHT**2 / (_SHARES_WEIGHT + count) ** 2
    summary = _summary(_with_far(shares, start, far)[1:], fit.shapes)  # The words leave out the floor.
    return Prior(_with_far(shares, start, max(far, min_far)), fit.tilts, count, *summary, verdict)


def _habit(evidence: Evidence, closeup: CloseUpSettings, default: Floats) -> _Fit | None:
    """The fit with tilts, if they explain enough to be believed."""
    fit = _fit(evidence, closeup, default)
    return fit if fit.gain >= _MIN_HABIT + _MIN_HABIT_ONCE / len(evidence.kinds) else None


def _with_far(shares: Floats, default: Floats, far: float) -> Floats:
    """Shares with no far kind, with the fraction `far` added and split among the far kinds as in the default."""
    far_kinds = default * IS_FAR
    return _normalised(shares * (1 - far) + far * far_kinds / (far_kinds.sum() + 1e-300))


def _fit(evidence: Evidence, closeup: CloseUpSettings, default: Floats, rounds: int = _ROUNDS) -> _Fit:
    """The mix of kinds, and then for so many rounds the tilts with it. A kind that `default` lacks stays out."""
    kinds, free, default = evidence.kinds, evidence.free, _normalised(default)
    knots = evidence.knots.transpose(1, 2, 0, 3).copy()  # (moving kinds, 4, N, knots)
    trained = (closeup.trained @ bins_to_knots(closeup))[:, None]
    shares, tilts, likelihoods = fit_mix(kinds, default, _SHARES_WEIGHT), np.ones(TILTS_SHAPE), []
    for done in range(rounds + 1):
        fits = np.where(free.T, (knots @ tilts[..., None].astype(np.float32))[..., 0], 1.0)
        posterior = kinds * shares
        posterior[:, 1:] *= fits.prod(axis=1).T
        totals = posterior.sum(axis=1, keepdims=True) + 1e-300
        posterior /= totals
        likelihoods.append(np.log(totals).mean())
        votes = (posterior.T[1:, None] * free.T / fits).astype(np.float32)
        counts = (votes[:, :, None] @ knots)[:, :, 0] * tilts
        if done < rounds:
            shares = (posterior.sum(axis=0) + _SHARES_WEIGHT * default) / (posterior.sum() + _SHARES_WEIGHT)
            common = _normalised(counts.sum(axis=1, keepdims=True) + 4 * _SHAPE_WEIGHT * trained)
            tilts = (_normalised(counts + _SYMMETRY_WEIGHT * common) + _RARE) / (trained + _RARE)
            tilts /= (tilts * trained).sum(axis=2, keepdims=True)
    return _Fit(shares, tilts, _normalised(counts + 1e-9 * trained), likelihoods[-1] - likelihoods[0])


def _summary(shares: Floats, shapes: Floats) -> tuple[float, tuple[float, ...], float]:
    """The far-off fraction, and the offsets and spread of the rest. A kind is far by its shape, not its name."""
    far = (shapes @ np.abs(KNOTS)).mean(axis=1) > _FAR_OFF
    shape = _normalised(np.einsum("k,ksj->sj", shares * ~far + 1e-12, shapes))
    offsets = shape @ KNOTS
    spread = np.sqrt((shape * (KNOTS - offsets[:, None]) ** 2).sum(axis=1).mean())
    return float(shares[far].sum()), tuple(offsets.tolist()), float(spread)


def _normalised(counts: Floats) -> Floats:
    return counts / counts.sum(axis=-1, keepdims=True)
