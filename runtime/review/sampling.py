"""What a random sample says about the boxes that were not looked at."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cleaning.decisions import ACCEPTED, UNDECIDED

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """Of the fraction of boxes that the person would accept, with its 95% interval."""

    judged: int
    accepted: int
    skipped: int
    fraction: float
    low: float
    high: float


def estimate(verdicts: NDArray[np.uint8]) -> Estimate | None:
    """`verdicts` are in the random order in which the boxes were drawn, so the first few are a random sample too.

    People skip the hard boxes. One that was skipped therefore counts against each end of the interval.
    """
    judged = np.flatnonzero(verdicts != UNDECIDED)
    if not len(judged):
        return None
    reached, accepted = int(judged[-1]) + 1, int((verdicts == ACCEPTED).sum())
    skipped = reached - len(judged)
    low, high = wilson_interval(accepted, reached)[0], wilson_interval(accepted + skipped, reached)[1]
    return Estimate(len(judged), accepted, skipped, accepted / len(judged), low, high)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% score interval with continuity correction, which stays cautious when nearly all trials succeed."""

    def lower_end(count: int) -> float:
        if count == 0:
            return 0.0
        count_less_half = count - 0.5
        spread = _Z * math.sqrt(count_less_half * (1 - count_less_half / trials) + _Z**2 / 4)
        return (count_less_half + _Z**2 / 2 - spread) / (trials + _Z**2)

    return lower_end(successes), 1 - lower_end(trials - successes)
