"""Whether a box lies on blank background: one colour or a smooth gradient, with or without sensor noise.

The model was trained only on boxes that overlap an object, so it cannot say this itself.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends.host_image import BackendImage, reduced_regions
from ..geometry import Boxes, Floats, Mask, box_sizes

_MARGIN, _MIN_MARGIN_PX = 0.1, 3  # The outline of an object that fills its box lies just outside it.
_MIN_CELLS, _MAX_CELLS = 6, 20  # Of a thumbnail's side.
_MIN_CONTRAST, _MAX_NOISE, _MAX_RANGE = 1.5, 12, 80  # In grey levels.


def may_be_blank(tiles: NDArray[np.uint8], boxes: Boxes) -> Mask:
    """A look at a few pixels of the box on each (H, W, 3) tile. It rules out most boxes at almost no cost."""
    corners = boxes.astype(int).tolist()
    samples = (tile[y1 : y2 + 1 : 4, x1 : x2 + 1 : 4, 1] for tile, (x1, y1, x2, y2) in zip(tiles, corners, strict=True))
    return np.array([each.max() - each.min() <= _MAX_RANGE for each in samples])


class Thumbnails(NamedTuple):
    """A thumbnail of each box. Averaging lowers the noise, so that a faint object stands out."""

    pixels: Any
    """On the image's device."""
    extents: NDArray[np.int64]
    max_noise: Floats

    @classmethod
    def of(cls, image: BackendImage, boxes: Boxes) -> Thumbnails:
        margins = np.maximum(box_sizes(boxes) * _MARGIN, _MIN_MARGIN_PX)
        regions, factors = reduced_regions(boxes + np.hstack([-margins, margins]), image.size, _MAX_CELLS)
        averaged = np.sqrt(factors.prod(axis=1)).clip(max=4)
        pixels = image.tiles(regions, factors, _MAX_CELLS + 3)
        return cls(pixels, regions[:, 2:] - regions[:, :2], _MAX_NOISE / averaged)

    def find_blank(self) -> Mask:
        """The pixels must be on the host."""
        extents = self.extents.tolist()
        cells = (each[:height, :width] for each, (width, height) in zip(self.pixels, extents, strict=True))
        return np.array(list(map(_is_blank, cells, self.max_noise)))


def _is_blank(thumbnail: NDArray[np.uint8], max_noise: float) -> bool:
    if min(thumbnail.shape[:2]) < _MIN_CELLS:
        return False
    cells = thumbnail - thumbnail.mean(axis=(0, 1))
    for _ in range(2):  # Take away the gradient down, and then across.
        ramp = np.arange(len(cells)) - (len(cells) - 1) / 2
        cells = (cells - ramp[:, None, None] * (ramp @ cells.mean(axis=1) / (ramp @ ramp))).swapaxes(0, 1)
    # Second differences hold the noise and little of a smooth object. For Gaussian noise their median is 1.65 sigma.
    bends = np.sort(np.abs(np.diff(cells, 2, axis=0)), axis=None)
    noise = min(float(bends[len(bends) // 2]) / 1.65, max_noise)
    return bool(np.abs(cells).max() <= _MIN_CONTRAST + 7 * noise and cells.std() <= _MIN_CONTRAST / 3 + 1.35 * noise)
