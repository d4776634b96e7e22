"""Sharing the parts of one call among threads. The calling thread works too, and no thread spins while it waits."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


class ThreadTeam:
    """The caller and up to `size - 1` threads that start when they are first needed. Many callers may share it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pools: dict[int, ThreadPoolExecutor] = {}  # By process, since a forked child has none of the threads.

    def map(self, job: Callable[[_Part], _Result], parts: Sequence[_Part]) -> list[_Result]:
        """`job(part)` for each part. The caller takes every part that no other thread is free for."""
        waiting, results = deque(enumerate(parts)), dict[int, _Result]()

        def work() -> None:
            try:
                while True:
                    try:
                        number, part = waiting.popleft()
                    except IndexError:
                        return
                    results[number] = job(part)
            finally:
                waiting.clear()  # After an error or Ctrl-C, the other threads stop too.

        others: list[Future[None]] = []
        # Python starts no thread once the main one has ended, or when the system has no room for it.
        with contextlib.suppress(RuntimeError):
            for _ in range(min(self.size, len(parts)) - 1):
                others.append(self._pool().submit(work))
        work()
        for other in others:
            if not other.cancel():
                other.result()
        # A thread that had no future to wait for may still be at a part.
        return [results[number] if number in results else job(part) for number, part in enumerate(parts)]

    def _pool(self) -> ThreadPoolExecutor:
        process = os.getpid()
        if process not in self._pools:
            self._pools.setdefault(process, ThreadPoolExecutor(self.size - 1, "tightbox"))
        return self._pools[process]
