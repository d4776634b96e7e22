"""A bundle's TensorRT engines on a GPU: loading them, running them for any thread, and destroying them."""

from __future__ import annotations

import atexit
import ctypes
import logging
import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..bundles.graphs import outputs_of
from ..bundles.manifest import AnyBundle
from ..errors import BackendError
from .device import Device, shared_device
from .driver import open_cuda
from .engines import Engines, UnusableEngines
from .memory import Block, DeviceArray
from .plugin import register_plugin
from .runner import Runner
from .runtime_cache import RuntimeCache
from .tensorrt_api import first_problem, import_tensorrt, is_rtx, logger_of

logger = logging.getLogger("tightbox")


class Executor:
    """The engines of one bundle on one GPU. Each has one execution context, however many threads call."""

    def __init__(
        self, bundle: AnyBundle, precision: str, device: int | str, engine_folder: Path | None, plugin: bool
    ) -> None:
        cuda_graphs = _wants_cuda_graphs()
        self.device = shared_device(open_cuda(device))  # First, as TensorRT crashes without a driver that suits it.
        trt = import_tensorrt()
        engines = Engines(bundle, trt, precision, self.device.cuda, engine_folder, plugin)
        if plugin:
            register_plugin(trt)
        self._loaded = _Loaded(trt, self.device)
        weakref.finalize(self, self._loaded.destroy).atexit = False
        # Registered now, it runs before the handlers of what the app set up earlier, such as its pycuda context.
        atexit.register(self._loaded.destroy)
        try:
            self._load(engines)
            self._loaded.start(engines, cuda_graphs)
        except BaseException:
            self._loaded.destroy()
            raise

    def _load(self, engines: Engines) -> None:
        """Load the stored engines, or new ones if those are missing, stale or refused by TensorRT."""
        try:
            return self._loaded.deserialize(engines.read())
        except UnusableEngines as reason:
            logger.warning("Building TensorRT engines in %s, which can take minutes: %s.", engines.folder, str(reason))
        try:
            return self._loaded.deserialize(engines.build())
        except UnusableEngines as reason:
            raise BackendError(f"{reason}, though they were just built; run 'tightbox doctor'") from None

    def run(self, graph: str, inputs: dict[str, Any]) -> dict[str, DeviceArray]:
        with self.device.working() as work:
            if not self._loaded.runners:
                raise BackendError("TensorRT has been shut down, as Python is exiting; finish your calls before that")
            return self._loaded.runners[graph].run(work, inputs)


class _Loaded:
    """TensorRT's objects. They must be destroyed in order, and with their CUDA context current, or they crash."""

    def __init__(self, trt: Any, device: Device) -> None:
        self._trt, self._device = trt, device
        self._runtime: Any = None
        self._engines: dict[str, Any] = {}
        self._cache: RuntimeCache | None = None
        self.runners: dict[str, Runner] = {}

    def deserialize(self, serialized: dict[str, bytes]) -> None:
        trt_logger = logger_of(self._trt)
        with self._device.cuda.current(), trt_logger.listening() as log:
            self._runtime = self._trt.Runtime(trt_logger)
            self._engines = {graph: self._runtime.deserialize_cuda_engine(data) for graph, data in serialized.items()}
            if any(engine is None for engine in self._engines.values()):
                self._engines.clear()
                raise UnusableEngines(f"TensorRT does not load its engines ({first_problem(log.problems)})")

    def start(self, engines: Engines, cuda_graphs: bool) -> None:
        """Create every execution context now, so that no call has to wait for one. Other backends run meanwhile."""
        with self._device.cuda.current():
            scratch_bytes = max(engine.device_memory_size_v2 for engine in self._engines.values())
            scratch = Block(self._device.cuda, max(1, scratch_bytes))
            if is_rtx(self._trt):
                self._cache = RuntimeCache(next(iter(self._engines.values())), engines.runtime_cache_path)
            for graph, outputs in outputs_of(engines.bundle.graphs).items():
                self.runners[graph] = Runner(
                    self._trt, self._engines[graph], outputs, scratch, self._cache, cuda_graphs
                )
                self.runners[graph].open()
            if self._cache:
                self._cache.save()

    def destroy(self) -> None:
        atexit.unregister(self.destroy)
        try:
            with self._device.exclusively():
                self._destroy_in_order()
        except BackendError:  # This is a forked child, or the app has destroyed its context. Only a leak is safe.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _destroy_in_order(self) -> None:
        with suppress(BackendError):  # After a fault on the device, nothing is running any more.
            self._device.cuda.synchronize(self._device.stream)
        while self.runners:
            self.runners.popitem()[1].close()
        if self._cache:
            self._cache.save()  # It has gained the kernels that were compiled for the shapes in use.
            self._cache.close()
            self._cache = None
        self._engines.clear()
        self._runtime = None


def _wants_cuda_graphs() -> bool:
    """They are off by default: while one is being captured, a device-wide synchronise fails in every thread."""
    value = os.environ.get("TIGHTBOX_CUDA_GRAPHS") or "0"
    if value not in ("0", "1"):
        raise BackendError(f"TIGHTBOX_CUDA_GRAPHS must be 1 or 0, not {value!r}")
    return value == "1"
