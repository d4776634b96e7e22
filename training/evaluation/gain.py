"""Whether one refiner is better than another, judged on the same trials.

The annotations of a set that needs fine-tuning are often noisy. A box that is exact or slightly off agrees best with a
noisy annotation if it is never moved, so those kinds of error reward a model for doing nothing. Only the kinds whose
errors are much larger than an annotator's are used here.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from runtime.geometry import Floats

LARGE_ERROR_KINDS = ("sloppy", "rough", "scaled")
MIN_IMAGES = 5
"""With fewer, resampling them says little about other images."""
MIN_GAIN = 0.005
"""A smaller difference in mean IoU is of no use, however certain it is."""
_RESAMPLES = 2000

Verdict = Literal["better", "no gain", "worse", "too few images"]


@dataclass(frozen=True)
class Gain:
    mean: float
    """In IoU."""
    uncertainty: float | None
    """Half the width of its 95% interval. None if there are too few images to tell."""

    @classmethod
    def of(cls, differences: Floats, image_index: NDArray[np.intp]) -> Gain:
        """From each box's gain, and the number of its image. Whole images are resampled, as their boxes are alike."""
        totals, counts = np.bincount(image_index, differences), np.bincount(image_index)
        images, mean = len(counts), float(differences.mean())
        if images < MIN_IMAGES:
            return cls(mean, None)
        drawn = np.random.default_rng(0).integers(images, size=(_RESAMPLES, images))
        # The bootstrap is too sure of itself on few images. Bessel's correction and Student's t make up for that.
        error = (totals[drawn].sum(axis=1) / counts[drawn].sum(axis=1)).std() * (images / (images - 1)) ** 0.5
        return cls(mean, float(error * _student_t(images - 1)))

    @property
    def verdict(self) -> Verdict:
        if self.uncertainty is None:
            return "too few images"
        if abs(self.mean) <= max(self.uncertainty, MIN_GAIN):
            return "no gain"
        return "better" if self.mean > 0 else "worse"


def _student_t(degrees: int) -> float:
    """The 97.5% quantile, to within 0.01 from 4 degrees of freedom up. SciPy is no dependency of training."""
    return 1.96 + 2.36 / degrees + 3.6 / degrees**2
