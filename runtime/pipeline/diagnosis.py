"""Judging a set of boxes as a whole: is it tight, somewhat off or far off, or is the model unable to tell?

In a domain that it does not know, the model often takes a box's object for a part of a larger one, and calls the box
far off. That confusion lands almost wholly in the two far kinds of error. So the mix of kinds is fitted twice, with
and without them: boxes that really are far off then turn up in the widest kind that is left, and confusing ones in
their true kind. The jitter test is a second witness that needs no knowledge of the domain: an exact box looks more
exact than a slight jitter of itself, while a box that is off wins only by chance.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..bundles.manifest import CloseUpSettings
from ..geometry import Floats
from ..priors import FAR, KINDS, Verdict
from .evidence import Evidence

IS_FAR = np.isin(KINDS, FAR)
MIN_BOXES = 20
"""With fewer, only a plain case is judged."""
_ROUNDS = 100
_OFF_WIN_RATE = 0.55
_DEFAULT_WEIGHT = 2.0  # In boxes.


@dataclass(frozen=True)
class Diagnosis:
    """docs/reference/calibration.md has the measurements behind these thresholds."""

    boxes: int
    with_far: dict[str, float]
    """The fraction of each kind of error."""
    without_far: dict[str, float]
    """The same if no box may be far off."""
    win_rate: float
    """Of the boxes against their jitters. Chance is 0.5."""
    win_error: float
    """Its standard error."""
    shifted: float
    """The fraction of boxes that lie beside their object. Random error does that, and confusion seldom does."""

    @classmethod
    def of(cls, evidence: Evidence, closeup: CloseUpSettings) -> Diagnosis:
        default, wins = closeup.priors["default"].shares * closeup.known, evidence.beats_jitter
        mixes = (fit_mix(evidence.kinds, start, _DEFAULT_WEIGHT) for start in (default, default * ~IS_FAR))
        with_far, without_far = (dict(zip(KINDS, each.tolist(), strict=True)) for each in mixes)
        wins = wins[~np.isnan(wins)]
        rate, error = (float(wins.mean()), 0.5 / len(wins) ** 0.5) if len(wins) else (0.5, 0.5)
        return cls(len(evidence.kinds), with_far, without_far, rate, error, float(evidence.shifted.mean()))

    @property
    def far(self) -> float:
        return sum(self.with_far[kind] for kind in FAR)

    @property
    def loose(self) -> float:
        """The fraction of boxes that are too large, or of the wrong size, if none may be far off."""
        return self.without_far["sloppy"] + self.without_far["scaled"]

    @property
    def min_exact(self) -> float:
        """The fewest exact boxes, as a fraction, that could win the jitter test so often."""
        return max(0.0, (self.win_rate - self.win_error - _OFF_WIN_RATE) / (1 - _OFF_WIN_RATE))

    @property
    def verdict(self) -> Verdict:
        exact = self.without_far["exact"]
        if exact >= 0.35 and self.win_rate + self.win_error >= 0.55:
            return "tight"
        if exact >= 0.2 and self.min_exact >= 0.55:
            return "tight"
        if self._wins_too_often():
            return "unsure"
        if self.is_mostly_far():
            return "far" if self.shifted - 0.5 / self.boxes**0.5 >= 0.27 else "unsure"
        if self.boxes < MIN_BOXES:
            return "off" if self.loose >= 0.45 else "unsure"
        doubtful = (self.far >= 0.2 and self.win_rate >= 0.55) or self.win_rate - self.win_error >= 0.62
        return "unsure" if exact >= 0.15 and self.loose < 0.3 and doubtful else "off"

    def is_mostly_far(self) -> bool:
        return self.far >= 0.75 and self.without_far["shaky"] >= 0.5

    def is_like_proposals(self) -> bool:
        """Far off, with sides on real edges. Exact boxes on objects that the model does not know can look so too."""
        return self.is_mostly_far() and self.with_far["proposal"] >= 0.75

    def is_plainly_loose(self) -> bool:
        """Enough to move a class in a set that is otherwise tight."""
        allowance = self.win_error if self.without_far["exact"] < 0.05 else 0
        return self.verdict == "off" and self.loose >= 0.6 and self.win_rate <= 0.65 + allowance

    def _wins_too_often(self) -> bool:
        """Boxes that are off win a little more than half of the time, as some of their sides are right."""
        usual = 0.6 if self.loose >= 0.6 else 0.66
        return self.win_rate >= usual + self.win_error * (1.5 if self.without_far["exact"] >= 0.07 else 3)


def fit_mix(kinds: Floats, default: Floats, weight: float) -> Floats:
    """The likeliest fraction of each kind, by expectation-maximisation, with `weight` boxes of the default added."""
    mix = default = default / default.sum()
    for _ in range(_ROUNDS):
        counts = mix * ((1 / (kinds @ mix + 1e-300)) @ kinds)
        mix = (counts + weight * default) / (counts.sum() + weight)
    return mix
