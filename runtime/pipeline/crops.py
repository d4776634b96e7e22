"""Crops for the close-up and the window network. A tile is cut around each box, and a square is sampled from it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends import Backend, DeviceTensor
from ..backends.host_image import BackendImage
from ..bundles.graphs import MAX_TILE_SHRINK, OUTSIDE_GREY, largest_tile
from ..bundles.manifest import Bundle
from ..geometry import Boxes, Size, box_sizes, clip, enlarged, reduced_regions

_CHANNELS = np.arange(3)[:, None]


class Tiles(NamedTuple):
    """The part of the image in each of N windows, reduced to about the size of its crop."""

    pixels: Any
    """(N, H, W, 3) uint8, on the image's device."""
    scale: NDArray[np.int64]
    origin: NDArray[np.int64]
    bounds: Boxes
    """The whole image's box, on each tile."""
    crop_size: int

    @classmethod
    def cut(cls, image: BackendImage, windows: Boxes, crop_size: int) -> Tiles:
        regions, factors = reduced_regions(windows, image.size, crop_size * MAX_TILE_SHRINK, border=1)
        scale, origin = factors[:, [0, 1, 0, 1]], regions[:, [0, 1, 0, 1]]
        bounds = (np.array([0, 0, *image.size]) / scale - origin).astype(np.float32)
        return cls(image.tiles(regions, factors, largest_tile(crop_size)), scale, origin, bounds, crop_size)

    def locate(self, boxes: Boxes) -> Boxes:
        """From the image's pixels to each tile's, for (N, 4) or (K, N, 4) boxes."""
        return (boxes / self.scale - self.origin).astype(np.float32)

    def crop(self, backend: Backend, graph: str, boxes: Boxes, context: float) -> DeviceTensor:
        """A GPU runs the bundle's `graph`, which has this context built in. A CPU is faster without it."""
        if backend.device_type == "cpu":
            return crop_tiles(self.pixels, enlarged(self.locate(boxes), context), self.bounds, self.crop_size)
        return backend.run(graph, tiles=self.pixels, boxes=self.locate(boxes), bounds=self.bounds)["crops"]


def max_reduction(bundle: Bundle, boxes: Boxes, size: Size) -> float:
    """How far an image of this size may be reduced, and still give the crops and the encoder enough detail."""
    if bundle.closeup is None:
        return 1
    least_detail = bundle.closeup.size / bundle.closeup.context * MAX_TILE_SHRINK / 2  # A box's side on its tile.
    for_crops = float(box_sizes(clip(boxes, size)).min(initial=np.inf)) / least_detail
    return min(for_crops, min(size) / bundle.resizing.short_side)


def crop_tiles(tiles: NDArray[np.uint8], windows: Boxes, bounds: Boxes, size: int) -> NDArray[np.float32]:
    """(N, 3, size, size): a bilinear sample of each tile's window, faded to grey outside the image's `bounds`."""
    count, height, width, _ = tiles.shape
    steps = (box_sizes(windows) / size)[..., None]
    centres = windows[:, :2, None] + (np.arange(size) + 0.5) * steps  # (N, 2, size), for x and y.
    last = np.array([[width - 1], [height - 1]])
    positions = np.minimum(np.maximum(centres - 0.5, 0), last)
    before = np.minimum(positions.astype(np.intp), last - 1)
    fractions = (positions - before).astype(np.float32)
    depths = np.minimum(centres - bounds[:, :2, None], bounds[:, 2:, None] - centres) / steps
    inside, reaches_out = depths.clip(0, 1).astype(np.float32), (depths.min(axis=(1, 2)) < 1).tolist()

    crops = np.empty((count, 3, size, size), np.float32)
    # One at a time, so that the arrays stay in the cache.
    for row, (tile, crop) in enumerate(zip(tiles.reshape(count, height, -1), crops, strict=True)):
        (columns, rows), (across, down) = before[row], fractions[row]
        lines = _blend(tile[rows].astype(np.float32), tile[rows + 1].astype(np.float32), down[:, None])
        places = 3 * columns + _CHANNELS
        crop[:] = _blend(lines.take(places, axis=1), lines.take(places + 3, axis=1), across).swapaxes(0, 1)
        if reaches_out[row]:
            crop -= OUTSIDE_GREY
            crop *= inside[row, 1, :, None] * inside[row, 0]
            crop += OUTSIDE_GREY
    return crops


def _blend(first: NDArray[np.float32], second: NDArray[np.float32], weight: NDArray[np.float32]) -> NDArray[np.float32]:
    """It overwrites `second`."""
    second -= first
    second *= weight
    second += first
    return second
