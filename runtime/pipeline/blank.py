"""Whether a box lies on blank background: one colour or a smooth gradient, with or without sensor noise.

The model was trained only on boxes that overlap an object, so it cannot say this itself.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends.host_image import BackendImage
from ..geometry import Boxes, Floats, Mask, box_sizes, reduced_regions

_MARGIN, _MIN_MARGIN_PX = 0.1, 3  # The outline of an object that fills its box lies just outside it.
_MIN_CELLS, _MAX_CELLS = 6, 20  # Of a thumbnail's side.
_MIN_CONTRAST, _MAX_NOISE, _MAX_RANGE = 1.5, 12, 80  # In grey levels.
_PAST_ANY_BEND = 1e4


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
        windows = boxes + np.concatenate([-margins, margins], axis=1)
        regions, factors = reduced_regions(windows, image.size, _MAX_CELLS)
        averaged = np.minimum(np.sqrt(factors[:, 0] * factors[:, 1]), 4)
        pixels = image.tiles(regions, factors, _MAX_CELLS + 3)
        return cls(pixels, regions[:, 2:] - regions[:, :2], _MAX_NOISE / averaged)

    def find_blank(self) -> Mask:
        """The pixels must be on the host."""
        _, height, width, _ = self.pixels.shape
        large_enough = self.extents.min(axis=1) >= _MIN_CELLS
        if min(height, width) < _MIN_CELLS:
            return large_enough
        widths, heights = (self.extents[:, axis, None, None, None] for axis in (0, 1))
        columns, rows = np.arange(width), np.arange(height)[:, None]
        inside = (columns < widths) & (rows < heights)
        cells = self.pixels.transpose(0, 3, 1, 2).astype(float) * inside
        # Take away the mean, the gradient across and the gradient down. These three are orthogonal.
        for trend in (inside.astype(float), (columns - (widths - 1) / 2) * inside, (rows - (heights - 1) / 2) * inside):
            cells = cells - trend * (_sum_of_cells(cells * trend) / np.maximum(_sum_of_cells(trend * trend), 1))

        # Second differences hold the noise and little of a smooth object. Their median is 1.65 sigma of the noise.
        bends = np.abs(cells[:, :, 2:] - 2 * cells[:, :, 1:-1] + cells[:, :, :-2])
        bends = np.where(inside[:, :, 2:], bends, _PAST_ANY_BEND).reshape(-1, 3 * (height - 2) * width)
        middle = np.maximum(3 * self.extents[:, :1] * (self.extents[:, 1:] - 2), 0) // 2
        noise = np.minimum(np.take_along_axis(np.sort(bends, axis=1), middle, axis=1)[:, 0] / 1.65, self.max_noise)
        deviation = np.sqrt((cells * cells).sum(axis=(1, 2, 3)) / (3 * self.extents[:, 0] * self.extents[:, 1]))
        has_no_outlier = np.abs(cells).max(axis=(1, 2, 3)) <= _MIN_CONTRAST + 7 * noise
        return large_enough & has_no_outlier & (deviation <= _MIN_CONTRAST / 3 + 1.35 * noise)


def _sum_of_cells(cells: Floats) -> Floats:
    return cells.sum(axis=(2, 3), keepdims=True)
