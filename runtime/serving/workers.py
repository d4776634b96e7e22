"""The models that the server has open, and the threads that run them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from ..detector import Detector
from ..pipeline.scene import Scene
from ..refiner import Refiner
from ..system.cpus import usable_cpus
from .limits import Limits
from .scenes import SceneCache

_Result = TypeVar("_Result")


class Models(NamedTuple):
    refiner: Refiner
    detector: Detector | None = None

    @property
    def refiners(self) -> list[Refiner]:
        return [self.refiner] if self.detector is None else [self.refiner, self.detector.refiner]


class Workers:
    """Runs calls on a few long-lived threads, which also limits how many images are being decoded at once.

    Calls that overlap get through most work with one CPU thread each, but a call on its own is quickest with all of
    them. A model's thread count is fixed when it is opened, so on the CPU the models are opened twice.

    Args:
        open_models: Opens the models with this many CPU threads for a call.
        threads: Use this many for every call, whatever the load.
    """

    def __init__(self, open_models: Callable[[int], Models], limits: Limits, threads: int | None = None) -> None:
        self.models = self._lone_models = open_models(threads or 1)
        refiners = self.models.refiners
        if threads is None and usable_cpus() > 1 and self.models.refiner.device_type == "cpu":
            self._lone_models = open_models(usable_cpus())
            refiners += self._lone_models.refiners
        self.cache = SceneCache(refiners, limits)
        self.calls = 0
        """How many are waiting or running. Only the event loop changes it."""
        self._pool = ThreadPoolExecutor(self.models.refiner.workers, thread_name_prefix="tightbox")

    async def with_refiner(self, read: Callable[[], bytes], work: Callable[[Refiner, Scene], _Result]) -> _Result:
        """Run `work` on an image. `read` gives its file, and is not called while the call still waits its turn."""
        return await self._run(lambda models: work(models.refiner, self.cache.scene(read(), models.refiner)))

    async def with_detector(self, read: Callable[[], bytes], work: Callable[[Detector, Scene], _Result]) -> _Result:
        def call(models: Models) -> _Result:
            assert models.detector is not None
            return work(models.detector, self.cache.scene(read(), models.detector.refiner))

        return await self._run(call)

    async def _run(self, call: Callable[[Models], _Result]) -> _Result:
        self.calls += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._pool, lambda: call(self._lone_models if self.calls == 1 else self.models)
            )
        finally:
            self.calls -= 1

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
