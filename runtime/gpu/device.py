"""The one stream on which all of tightbox's work runs in a CUDA context, and the copies to and from the host.

A stream runs its work in order. So any thread may use a result as soon as it is enqueued, device memory may be reused
as soon as its last reader is enqueued, and the host has to wait only when it downloads something.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import BackendError
from . import FORK_MESSAGE
from .driver import Cuda, Event
from .memory import DeviceArray, Pool, host_view


class Device:
    """A CUDA context with a stream and its memory. Threads take turns to enqueue work, and wait side by side."""

    def __init__(self, cuda: Cuda) -> None:
        self.cuda, self._pid, self._lock = cuda, os.getpid(), threading.RLock()
        self.pool, self.pinned_pool = Pool(cuda, pinned=False), Pool(cuda, pinned=True)
        # The host writes pinned memory at once, so none may be reused before the stream is done with it.
        self._in_flight: deque[tuple[Event, list[DeviceArray]]] = deque()
        with cuda.current():
            self.stream = cuda.new_stream(self)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Make the context current, and keep every other thread off the stream."""
        if os.getpid() != self._pid:
            raise BackendError(FORK_MESSAGE)
        with self._lock, self.cuda.current():
            yield

    @contextmanager
    def working(self) -> Iterator[Work]:
        """Enqueue work. Leaving the block does not wait for it."""
        with self.exclusively():
            while self._in_flight and self.cuda.has_happened(self._in_flight[0][0]):
                self._in_flight.popleft()
            work = Work(self)
            try:
                yield work
            finally:
                if work.staged:
                    self._in_flight.append((self.cuda.record(self.stream), work.staged))

    def download(self, arrays: Sequence[DeviceArray]) -> list[NDArray[Any]]:
        """Copy arrays to the host, with one wait for all of them and for everything that was enqueued before."""
        with self.working() as work:
            staged = [work.write(work.pinned(each.shape, each.dtype), each) for each in arrays]
            copied = self.cuda.record(self.stream)
        with self.cuda.current():
            self.cuda.wait(copied)
        return [host_view(each).copy() for each in staged]

    def wait(self) -> None:
        """Wait for all the work that has been enqueued."""
        self.download([])


class Work:
    """The operations of one `Device.working()` block, which run asynchronously."""

    def __init__(self, device: Device) -> None:
        self._device, self.cuda, self.stream = device, device.cuda, device.stream
        self.staged: list[DeviceArray] = []

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        return self._device.pool.take(shape, dtype)

    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        self.staged.append(self._device.pinned_pool.take(shape, dtype))
        return self.staged[-1]

    def write(self, target: DeviceArray, source: NDArray[Any] | DeviceArray) -> DeviceArray:
        """Copy `source` to the start of `target`, and return `target`."""
        if isinstance(source, np.ndarray):
            staged = self.pinned(source.shape, source.dtype)
            host_view(staged)[...] = source
            source = staged
        if source.dtype != target.dtype or source.nbytes > target.nbytes:
            raise ValueError(f"{source.dtype} {source.shape} does not fit in {target.dtype} {target.shape}")
        self.cuda.copy(target.pointer, source.pointer, source.nbytes, self.stream)
        return target

    def upload(self, array: NDArray[Any]) -> DeviceArray:
        return self.write(self.empty(array.shape, array.dtype), array)


_SHARED: weakref.WeakValueDictionary[Cuda, Device] = weakref.WeakValueDictionary()
_SHARED_LOCK = threading.Lock()


def shared_device(cuda: Cuda) -> Device:
    """One for each context, as a detector reads the images that its refiner has enqueued."""
    with _SHARED_LOCK:
        return _SHARED.get(cuda) or _SHARED.setdefault(cuda, Device(cuda))
