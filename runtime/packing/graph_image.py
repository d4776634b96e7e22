"""The input image of the packed file. Its tiles have the pixels of `HostImage`'s, to a grey level.

Every block average is read from one summed-area table, so a tile costs the same for a box of any size.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..inputs.resizing import REDUCING_GAP, Resizing
from .tracing.numpy_functions import arange
from .tracing.tensor import Traced, as_tensor

_TAPS = int(4 * REDUCING_GAP) + 1  # After reducing, an image shrinks by less than twice the gap.


class GraphImage:
    """A `BackendImage` on tensors. Its pixels are whole floats, since TensorRT computes nothing in uint8."""

    def __init__(self, pixels: Traced) -> None:
        # TensorRT casts uint8 only to floats, which hold a column's sum exactly up to a height of 65,793 pixels.
        columns = pixels.astype(float).cumsum(axis=0).astype(np.int32)
        # These sums may wrap around. The sum of a block is still right, as a difference of them.
        self._sums = columns.cumsum(axis=1).reshape(-1, 3)
        self.size: Traced = columns.shape[1], columns.shape[0]

    def tiles(self, regions: Traced, factors: Traced, max_side: int) -> Traced:
        edges = regions[:, :2, None] + np.arange(max_side + 1)
        # Past its region, a tile's edges go back and forth over the last block, which repeats that block.
        last = regions[:, 2:, None]
        edges = np.where(edges > last, last - np.maximum(edges - last, 0) % 2, edges)
        edges = np.minimum(edges * factors[..., None], as_tensor(self.size)[:, None])
        return self._block_means(edges[:, 0], edges[:, 1], factors)

    def resized(self, size: Traced) -> Traced:
        """As Pillow does it: block averages, and then a triangular filter across and down."""
        factors = [np.maximum(old // (int(REDUCING_GAP) * new), 1) for old, new in zip(self.size, size, strict=True)]
        edges = [
            np.minimum(arange((length + factor - 1) // factor + 1) * factor, length)[None]
            for length, factor in zip(self.size, factors, strict=True)
        ]
        pixels = self._block_means(edges[0], edges[1], as_tensor(factors)[None])[0]
        for old, new, factor in zip(self.size, size, factors, strict=True):
            pixels = _resample_rows(pixels.swapaxes(0, 1), old / factor, new)
        return pixels[None]

    def owned(self) -> GraphImage:
        return self

    def _block_means(self, xs: Traced, ys: Traced, factors: Traced) -> Traced:
        """(N, rows, columns, 3): the mean of each block between (N, columns + 1) and (N, rows + 1) edges."""
        places = np.maximum(ys - 1, 0)[:, :, None] * self.size[0] + np.maximum(xs - 1, 0)[:, None]
        count, rows, columns = places.shape
        # Channels go first, as ONNX Runtime is slow on an innermost axis of three. It would undo a plain transposition.
        corners = self._sums[places.reshape(count, rows * columns)].swapaxes(1, 2).reshape(count, 3, rows, columns)
        xs, ys = xs[:, None, None, :], ys[:, None, :, None]
        corners = corners * ((xs > 0).astype(np.int32) * (ys > 0).astype(np.int32))
        strips = corners[:, :, 1:] - corners[:, :, :-1]
        areas = (xs[..., 1:] - xs[..., :-1]).astype(float) * (ys[:, :, 1:] - ys[:, :, :-1]).astype(float)
        # Pillow multiplies by a reciprocal of 24 bits, which falls just short unless the area is a power of two.
        area = (factors[:, 0] * factors[:, 1])[:, None, None, None]
        rounding = (area // 2 - (2**24 % area > 0) + 0.5) / area
        return np.floor((strips[..., 1:] - strips[..., :-1]) / areas + rounding).transpose(0, 2, 3, 1)


class GraphResizing(Resizing):
    def size_for(self, size: Any) -> Any:
        """`Resizing.size_for` in whole numbers, which are all that TensorRT computes shapes with."""
        shortest, longest = np.minimum(*size) * self.multiple, np.maximum(*size) * self.multiple
        multiples = (
            np.minimum(_rounded(side * self.short_side, shortest), _rounded(side * self.max_side, longest))
            for side in size
        )
        most = self.max_side // self.multiple
        return tuple(np.maximum(np.minimum(each, most), 1) * self.multiple for each in multiples)


def _rounded(numerator: Traced, denominator: Traced) -> Traced:
    """Their ratio, with a half rounded to the even number."""
    is_odd = numerator // denominator % 2
    return (2 * numerator + denominator - 1 + is_odd) // (2 * denominator)


def _resample_rows(pixels: Traced, extent: Traced, count: Traced) -> Traced:
    """`count` rows that cover the first `extent` rows of (H, W, 3) pixels."""
    step, rows = extent / count, pixels.shape[0]
    radius, centres = np.maximum(step, 1), (arange(count)[:, None] + 0.5) * step
    taps = np.maximum(np.floor(centres - radius + 0.5), 0).astype(int) + np.arange(_TAPS)
    weights = np.maximum(1 - np.abs(taps + 0.5 - centres) / radius, 0) * (taps < rows)
    weights, taps = weights / weights.sum(axis=1, keepdims=True), np.minimum(taps, rows - 1)
    return np.floor(sum(pixels[taps[:, tap]] * weights[:, tap, None, None] for tap in range(_TAPS)) + 0.5)
