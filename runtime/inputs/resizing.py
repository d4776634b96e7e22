"""The size at which an encoder sees an image. Training and inference share it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..geometry import Size

REDUCING_GAP = 2.0
"""For speed, a large image is first averaged down by a whole factor, to no less than this times its new size."""


@dataclass(frozen=True)
class Resizing:
    """Scale the short side to `short_side`, or less if the long side would pass `max_side`.

    Each side is then rounded to `multiple`, the backbone's coarsest stride. That stretches the image a little,
    and in return no padding is needed and the feature map covers the image exactly.
    """

    short_side: int
    max_side: int
    multiple: int

    def size_for(self, size: Size) -> Size:
        scale = min(self.short_side / min(size), self.max_side / max(size))
        max_multiples = self.max_side // self.multiple
        width, height = (max(1, min(round(side * scale / self.multiple), max_multiples)) for side in size)
        return width * self.multiple, height * self.multiple

    def max_reduction(self, size: Size) -> float:
        """How far an image of this size may be averaged down before it is resized."""
        return float(min(np.divide(size, self.size_for(size)))) / REDUCING_GAP


def resize(image: Image.Image, size: Size) -> NDArray[np.uint8]:
    """The encoder's input for an RGB image: (1, H, W, 3)."""
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=REDUCING_GAP))[None]
