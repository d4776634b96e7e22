"""An image in GPU memory, which the kernels of pixels.cu resize and cut into tiles."""

from __future__ import annotations

import math
from ctypes import c_float, c_int, c_longlong, c_void_p
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry import Size
from ..inputs.resizing import REDUCING_GAP
from .device import Device, Work
from .memory import DeviceArray
from .nvrtc import Kernel

CUT_TILES = Kernel("pixels.cu", "cut_tiles")
RESAMPLE = Kernel("pixels.cu", "resample")
_MAX_POOL_BYTES = 256 << 20


@dataclass(frozen=True)
class Pixels:
    """A strided view of uint8 pixels on the GPU."""

    pointer: int
    """The address of the first pixel's red value."""
    strides: tuple[int, ...]
    """The bytes to the next row, the next pixel and the next channel."""
    size: Size
    owner: object = field(repr=False)
    """Keeps the memory alive. It is a `DeviceArray` if the memory is ours."""

    @classmethod
    def of(cls, array: DeviceArray) -> Pixels:
        """A view of an (H, W, 3) or (1, H, W, 3) array."""
        height, width, _ = array.shape[-3:]
        return cls(array.pointer, (3 * width, 3, 1), (width, height), array)

    def kernel_arguments(self) -> list[Any]:
        """The arguments with which both kernels start."""
        width, height = self.size
        return [c_void_p(self.pointer), *map(c_longlong, self.strides), c_int(height), c_int(width)]


def upload_image(device: Device, pixels: NDArray[np.uint8]) -> DeviceImage | None:
    """Copy (H, W, 3) RGB pixels to the GPU. None if other images fill the memory that we allow ourselves there."""
    with device.working() as work:
        if not device.pool.has_room(pixels.nbytes, _MAX_POOL_BYTES):
            return None
        return DeviceImage(device, Pixels.of(work.upload(pixels)))


class DeviceImage:
    """The `BackendImage` of the TensorRT backend. That protocol documents the methods."""

    def __init__(self, device: Device, pixels: Pixels) -> None:
        self.size, self._device, self._pixels = pixels.size, device, pixels

    def resized(self, size: Size) -> DeviceArray:
        # As on the host: first reduce by whole factors, which is cheap, and then resample.
        factors = [max(1, int(old / new / REDUCING_GAP)) for old, new in zip(self.size, size, strict=True)]
        with self._device.working() as work:
            pixels = self._pixels if factors == [1, 1] else self._reduced(work, factors)
            # Each run resizes the rows and transposes the image, so the second resizes the original's columns.
            for old, factor, new in zip(self.size, factors, size, strict=True):
                rows = pixels.size[1]
                transposed = work.empty((1, new, rows, 3), np.uint8)
                arguments = [c_float(old / factor), c_void_p(transposed.pointer), c_int(new)]
                work.cuda.launch(RESAMPLE, new * rows, 1, pixels.kernel_arguments() + arguments, work.stream)
                pixels = Pixels.of(transposed)
        return transposed

    def tiles(self, regions: NDArray[np.int64], factors: NDArray[np.int64], max_side: int) -> DeviceArray:
        """Always `max_side` square, since an engine is fastest when its shapes repeat."""
        with self._device.working() as work:
            return self._cut(work, np.hstack([regions, factors]), (max_side, max_side))

    def owned(self) -> DeviceImage:
        if isinstance(self._pixels.owner, DeviceArray):
            return self
        with self._device.working() as work:
            copy = self._reduced(work, [1, 1])  # Reducing by 1 makes a copy.
        self._device.wait()  # The caller may now overwrite the original, from any stream.
        return DeviceImage(self._device, copy)

    def _reduced(self, work: Work, factors: list[int]) -> Pixels:
        width, height = (math.ceil(length / factor) for length, factor in zip(self.size, factors, strict=True))
        return Pixels.of(self._cut(work, np.array([[0, 0, width, height, *factors]]), (width, height)))

    def _cut(self, work: Work, regions: NDArray[np.int64], size: Size) -> DeviceArray:
        """A tile of this size for each of the (N, 6) regions: xyxy in the reduced image, then the two factors."""
        width, height = size
        tiles = work.empty((len(regions), height, width, 3), np.uint8)
        uploaded_regions = work.upload(regions.astype(np.int32))
        arguments = [c_void_p(uploaded_regions.pointer), c_void_p(tiles.pointer), c_int(height), c_int(width)]
        work.cuda.launch(
            CUT_TILES, width * height, len(regions), self._pixels.kernel_arguments() + arguments, work.stream
        )
        return tiles
