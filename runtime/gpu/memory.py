"""Arrays in GPU memory or in pinned host memory, and the pool that they come from."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .driver import Cuda

_MIN_BLOCK_BYTES = 256


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A C-contiguous array. Its memory returns to the pool when it is garbage collected."""

    pointer: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Block:
    """One allocation, which is freed when this object is garbage collected."""

    def __init__(self, cuda: Cuda, size: int, pinned: bool = False) -> None:
        self.pointer, self.size = cuda.allocate(self, size, pinned), size


class Pool:
    """Blocks that are used again and again, because allocating is slow and freeing waits for the device."""

    def __init__(self, cuda: Cuda, pinned: bool) -> None:
        self._cuda, self._pinned, self._allocated_bytes = cuda, pinned, 0
        self._free: dict[int, list[Block]] = defaultdict(list)

    def take(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        """An uninitialised array."""
        size = _block_size(math.prod(shape) * np.dtype(dtype).itemsize)
        free = self._free[size]
        if free:
            block = free.pop()
        else:
            block = Block(self._cuda, size, self._pinned)
            self._allocated_bytes += size
        array = DeviceArray(block.pointer, tuple(shape), np.dtype(dtype))
        weakref.finalize(array, free.append, block).atexit = False
        return array

    def has_room(self, nbytes: int, max_bytes: int) -> bool:
        """Whether it can give an array of this size without growing past `max_bytes`."""
        size = _block_size(nbytes)
        return bool(self._free[size]) or self._allocated_bytes + size <= max_bytes


def _block_size(nbytes: int) -> int:
    """A power of two, so that blocks are often reused."""
    return max(_MIN_BLOCK_BYTES, 1 << (nbytes - 1).bit_length())


def host_view(pinned: DeviceArray) -> NDArray[Any]:
    """A NumPy view of pinned host memory."""
    memory = (ctypes.c_char * pinned.nbytes).from_address(pinned.pointer)
    return np.frombuffer(memoryview(memory), pinned.dtype).reshape(pinned.shape)
