"""Pooling the model's looks at a track. A look is one inference, on one frame.

Looks at one object make much the same mistakes, so their posteriors are averaged and not multiplied. What adds up is
the evidence of the tracker's habit: whether its boxes are exact, slightly off or too large.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..geometry import Boxes, Floats, Rows
from ..pipeline.inference import Inference
from ..pipeline.posterior import SAMPLES, TINY, Posterior
from ..priors import FAR, KINDS, MOVING, Prior
from .table import Table

MAX_LOOKS = 12
"""Beyond this many, older looks fade."""
# A model that is confused by an object takes its box to be far off, so that never grows into a habit. As it becomes
# most of the evidence, no other kind does either.
_HABITS, _FAR = np.isin(KINDS, ("exact", "near", "sloppy")), np.isin(KINDS, FAR)
_FAR_MAJORITY = (0.5, 0.8)
# How much each counts beside the default prior, which counts as 1.
_OWN_WEIGHT, _OTHER_WEIGHT, _MAX_OTHERS_WEIGHT = 3, 2, 4


@dataclass
class Pool(Table):
    looks: Floats
    """(N,): how many the averages hold. It falls when the object changes."""
    samples: Boxes
    """(N, S, 4), as in a `Posterior`. A one-stage bundle has a single sample, the box that it gives."""
    kinds: Floats
    """(N, kinds)"""
    odds: Floats
    """(N, kinds): how many times as likely each kind is for this tracker as the prior has it."""
    blank: Floats
    """(N,): the fraction of looks that said so. So is `no_object`."""
    no_object: Floats

    @classmethod
    def empty(cls, count: int, has_closeup: bool) -> Pool:
        samples = np.zeros((count, len(MOVING) * SAMPLES if has_closeup else 1, 4))
        kinds = np.zeros((count, len(KINDS)))
        return cls(np.zeros(count), samples, kinds, kinds + 1, np.zeros(count), np.zeros(count))

    def add_samples(self, rows: Rows, samples: Boxes) -> None:
        """Each sample stands for fixed quantiles of one kind, so their means are again samples of a posterior."""
        self.looks[rows] = np.minimum(self.looks[rows] + 1, MAX_LOOKS)
        self.samples[rows] += (samples - self.samples[rows]) / self.looks[rows, None, None]

    def add(self, rows: Rows, look: Inference) -> None:
        posterior = look.posterior
        self.add_samples(rows, posterior.samples)
        moving = posterior.weights.reshape(len(rows), len(MOVING), -1).sum(axis=2) * (1 - posterior.exact[:, None])
        kinds, looks = np.column_stack([posterior.exact, moving]), self.looks[rows]
        self.kinds[rows] += (kinds - self.kinds[rows]) / looks[:, None]
        self.blank[rows] += (look.blank - self.blank[rows]) / looks
        self.no_object[rows] += (look.no_object - self.no_object[rows]) / looks

    def habit_of_others(self, witnesses: Rows) -> Floats:
        """(N, kinds): for each track, the weight that the other `witnesses` add to each kind's share of the prior."""
        votes = np.zeros((len(self.looks), len(KINDS)))
        votes[witnesses] = self.kinds[witnesses] * (self.blank[witnesses, None] < 0.5)
        others = (votes.sum(axis=0) - votes).clip(0) * _OTHER_WEIGHT
        return np.asarray(others / np.maximum(others.sum(axis=1, keepdims=True) / _MAX_OTHERS_WEIGHT, 1))

    def learn_habit(self, rows: Rows, prior: Prior, others: Floats, variety: Floats) -> None:
        """Set `odds` from what the other tracks say and from each track's own looks.

        `variety`, 0 to 1, is how much a track's looks differ. Looks that are all the same say no more than one.
        """
        added = others + _OWN_WEIGHT * variety[:, None] * self.kinds[rows]
        far = np.interp(added @ _FAR / (added.sum(axis=1) + TINY), _FAR_MAJORITY, (0, 1))
        self.odds[rows] = 1 + _HABITS * (1 - far[:, None]) * added / np.maximum(prior.shares, 1e-3)

    def inference(self, rows: Rows, given: Boxes) -> Inference:
        kinds = self.kinds[rows] * self.odds[rows]
        kinds /= kinds.sum(axis=1, keepdims=True)
        posterior = Posterior.of(given, kinds, self.samples[rows])
        return Inference(posterior, self.blank[rows] > 0.5, self.no_object[rows] > 0.5)
