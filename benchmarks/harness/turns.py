"""Timing several jobs in turns, so that a change in the machine's speed affects them all alike."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

_Key = TypeVar("_Key")

MIN_ROUNDS = 3
_PAUSE_SECONDS = 0.05  # The last job's threads may still be spinning, and would slow the next one.


class Job(NamedTuple):
    run: Callable[[], object]
    images: int = 1
    """How many images one run handles. Times are divided by it."""


class Timings(NamedTuple):
    """Each has one entry for each round."""

    seconds: list[float]
    cpu_seconds: list[float]


def take_turns(jobs: Mapping[_Key, Job], seconds: float) -> dict[_Key, Timings]:
    """After a warm-up, run every job once a round, for this long and for at least `MIN_ROUNDS` rounds."""
    for job in jobs.values():
        job.run()
    timings, order = {key: Timings([], []) for key in jobs}, list(jobs)
    rounds, deadline = 0, time.perf_counter() + seconds
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        for key in order:
            time.sleep(_PAUSE_SECONDS)
            cpu_start, start = _cpu_seconds(), time.perf_counter()
            jobs[key].run()
            timings[key].seconds.append((time.perf_counter() - start) / jobs[key].images)
            timings[key].cpu_seconds.append((_cpu_seconds() - cpu_start) / jobs[key].images)
        rounds += 1
        order.reverse()
    return timings


def compare(ours: Timings, theirs: Timings) -> dict[str, float]:
    """Each speed-up is taken within a round, where both sides met the same load."""
    speed_ups = np.divide(theirs.seconds, ours.seconds)
    return {
        "ms": float(np.median(ours.seconds)) * 1e3,
        "their_ms": float(np.median(theirs.seconds)) * 1e3,
        "speed_up": float(np.median(speed_ups)),
        "lowest": float(speed_ups.min()),
        "highest": float(speed_ups.max()),
        "cpu_ms": float(np.median(ours.cpu_seconds)) * 1e3,
        "their_cpu_ms": float(np.median(theirs.cpu_seconds)) * 1e3,
        "rounds": len(speed_ups),
    }


@contextmanager
def busy_process() -> Iterator[None]:
    """Another process keeps one core busy. It also ends by itself if this one is killed."""
    program = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**6))"
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        try:
            yield
        finally:
            process.kill()


def _cpu_seconds() -> float:
    """Of this process's threads, and of its child processes that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
