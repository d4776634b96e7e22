"""How a backend holds an image (`BackendImage`), and the implementation in host memory (`HostImage`).

To reduce an image by a pair of factors is to average each block of that many pixels, in x and y, into one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..geometry import Size
from ..inputs.images import ImageLike, check_array, read_image
from ..inputs.pixels import Conversion
from ..inputs.resizing import resize

_Factors = tuple[int, int]
# Cache only images with 1/32 of the pixels or fewer. Larger ones take much memory, and their tiles are cheap to cut.
_MIN_CACHED_REDUCTION = 32
_COPY_COST = 2


class BackendImage(Protocol):
    """An upright RGB image, on the host or a device. It returns uint8 tensors that `Backend.run` takes as they are."""

    size: Size

    def resized(self, size: Size) -> Any:
        """The whole image at this size, as (1, H, W, 3)."""

    def tiles(self, regions: NDArray[np.int64], factors: NDArray[np.int64], max_side: int) -> Any:
        """Cut a tile for each region, as (N, H, W, 3) with H and W at most `max_side`.

        A region fills its tile's top left corner, and is followed by a copy of its last row and column.

        Args:
            regions: (N, 4) xyxy, each in the image as reduced by its factors.
            factors: (N, 2) reduction factors, in x and y.
        """

    def owned(self) -> BackendImage:
        """The same image in memory of its own, so that the caller may change or free the original."""


def stack_tiles(parts: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """Pad (H, W, 3) parts to one size. A copy of each one's last row and column keeps interpolation off the padding."""
    height, width = (max(part.shape[axis] for part in parts) + 1 for axis in (0, 1))
    tiles = np.zeros((len(parts), height, width, 3), np.uint8)
    for tile, part in zip(tiles, parts, strict=True):
        rows, columns = part.shape[:2]
        tile[:rows, :columns] = part
        tile[rows] = tile[rows - 1]
        tile[:, columns] = tile[:, columns - 1]
    return tiles


class HostImage:
    """An image in host memory. A tile is converted and reduced on its own, so a small box on a huge image is cheap.

    It borrows the caller's array or Pillow image, which must not change while it is in use.
    """

    def __init__(self, image: ImageLike, channel_order: str = "rgb") -> None:
        self._channel_order = channel_order
        self._source: NDArray[Any] | Image.Image
        # Unsigned integers can be converted a part at a time. Other types need every value checked first.
        if isinstance(image, np.ndarray) and image.dtype.kind == "u":
            self._source = check_array(image, channel_order)
            self._conversion = Conversion.of(self._source)
            self.size: Size = (image.shape[1], image.shape[0])
        else:
            self._source = read_image(image, channel_order)
            self.size = self._source.size
        self._borrows_pillow_image = self._source is image and isinstance(image, Image.Image)
        self._reduced: dict[_Factors, Image.Image] = {}
        self._pixels_read: dict[_Factors, int] = {}
        self._converted = 0

    def whole(self) -> Image.Image:
        """The whole image, converted to RGB."""
        source = self._source
        if isinstance(source, np.ndarray):
            self._source = source = self._convert(source)
        return source

    def array(self) -> NDArray[np.uint8]:
        """The whole image as (H, W, 3) RGB, without a copy if the caller's array is already that."""
        source = self._source
        ready = isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.shape[2] == 3
        return np.asarray(source if ready and self._channel_order == "rgb" else self.whole())

    def resized(self, size: Size) -> NDArray[np.uint8]:
        return resize(self.whole(), size)

    def tiles(self, regions: NDArray[np.int64], factors: NDArray[np.int64], max_side: int) -> NDArray[np.uint8]:
        rows = zip(regions.tolist(), factors.tolist(), strict=True)
        return stack_tiles([self._read_region(region, (factor_x, factor_y)) for region, (factor_x, factor_y) in rows])

    def owned(self) -> HostImage:
        self._source = self.whole().copy() if self._borrows_pillow_image else self.whole()
        self._borrows_pillow_image = False
        return self

    def _convert(self, pixels: NDArray[Any]) -> Image.Image:
        return read_image(self._conversion.apply(pixels), self._channel_order)

    def _read_region(self, region: list[int], factors: _Factors) -> NDArray[np.uint8]:
        """One region of the reduced image. A grey one may have one channel.

        Once the regions with these factors have read as many pixels as the image has, the whole image is reduced and
        cached. The result is the same either way.
        """
        left, top, right, bottom = (edge * factor for edge, factor in zip(region, factors * 2, strict=True))
        right, bottom = min(right, self.size[0]), min(bottom, self.size[1])
        if factors[0] * factors[1] >= _MIN_CACHED_REDUCTION and factors not in self._reduced:
            self._pixels_read[factors] = self._pixels_read.get(factors, 0) + (right - left) * (bottom - top)
            if self._pixels_read[factors] >= self.size[0] * self.size[1]:
                self._reduced[factors] = self.whole().reduce(factors)
        if factors in self._reduced:
            return np.asarray(self._reduced[factors].crop((region[0], region[1], region[2], region[3])))
        source = self._source
        if isinstance(source, np.ndarray):
            part = source[top:bottom, left:right]
            if factors == (1, 1):
                return self._conversion.apply(part)[..., :: -1 if self._channel_order == "bgr" else 1]
            # A part is copied before it is converted, so converting the whole image soon costs less.
            self._converted += part.size
            if self._converted * _COPY_COST < source.size:
                return np.asarray(self._convert(part).reduce(factors))
            source = self.whole()
        return np.asarray(source.reduce(factors, (left, top, right, bottom)))
