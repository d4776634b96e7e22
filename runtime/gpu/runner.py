"""Running one TensorRT engine."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..bundles.graphs import Shape
from ..errors import BackendError
from .device import Work
from .memory import Block, DeviceArray
from .padding import Padding
from .runtime_cache import RuntimeCache
from .tensorrt_api import checked, is_rtx

logger = logging.getLogger("tightbox")
_RUN_TO_CAPTURE = 3  # The third run in a row with the same shapes is recorded as a CUDA graph.


class Runner:
    """An engine's one execution context, and the buffers that are bound to it for as long as the shapes repeat.

    Use it only while you hold its `Device`.

    Args:
        scratch: Memory for the activations. Engines on one stream never run at the same time, so they share it.
        cuda_graphs: Capture CUDA graphs, which make a run cheaper to launch.
    """

    def __init__(
        self, trt: Any, engine: Any, outputs: list[str], scratch: Block, cache: RuntimeCache | None, cuda_graphs: bool
    ) -> None:
        self._trt, self._engine, self._outputs = trt, engine, outputs
        self._scratch, self._cache, self._cuda_graphs = scratch, cache, cuda_graphs
        self._context: Any = None
        self._config: Any = None
        self._shapes: dict[str, Shape] = {}
        self._buffers: dict[str, DeviceArray] = {}
        self._runs_with_these_shapes = 0
        self._replay: Callable[[], None] | None = None

    def open(self) -> None:
        """Create the execution context. This is where TensorRT-RTX compiles its kernels."""
        trt = self._trt
        self._config = checked(trt, "configure an engine", self._engine.create_runtime_config)
        self._config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        if self._cache is not None:
            checked(trt, "use its runtime cache", self._config.set_runtime_cache, self._cache.cache)
        if is_rtx(trt):  # A graph of ours would freeze the slow kernels that it uses until it has compiled better ones.
            strategies = trt.CudaGraphStrategy
            self._config.cuda_graph_strategy = (
                strategies.WHOLE_GRAPH_CAPTURE if self._cuda_graphs else strategies.DISABLED
            )
        self._context = checked(trt, "create an execution context", self._engine.create_execution_context, self._config)

    def close(self) -> None:
        """Destroy TensorRT's objects, whose work must have finished."""
        self._close_context()
        self._engine, self._buffers = None, {}

    def _close_context(self) -> None:
        self._shapes, self._replay = {}, None
        self._context = None
        self._config = None

    def run(self, work: Work, inputs: dict[str, Any]) -> dict[str, DeviceArray]:
        if self._context is None:
            self.open()
        padding = Padding.of(inputs)
        shapes = {name: padding.shape(name, each) for name, each in inputs.items()}
        if shapes != self._shapes:
            self._bind(work, shapes)
        for name, each in inputs.items():  # After an input from the device, the padding is whatever the buffer held.
            work.write(self._buffers[name], padding.fill(name, each))
        try:
            self._launch(work)
        except BackendError as error:
            if not self._cuda_graphs:
                raise
            logger.warning("Running an engine without CUDA graphs from now on: %s", str(error))
            work.cuda.synchronize(work.stream)
            self._cuda_graphs = False
            self._close_context()
            return self.run(work, inputs)
        return {name: self._copy_output(work, name, padding.rows) for name in self._outputs}

    def _launch(self, work: Work) -> None:
        self._runs_with_these_shapes += 1
        if self._cuda_graphs and not is_rtx(self._trt) and self._runs_with_these_shapes == _RUN_TO_CAPTURE:
            self._replay = work.cuda.capture(partial(self._enqueue, work.stream), work.stream)
        if self._replay:
            self._replay()
        else:
            self._enqueue(work.stream)

    def _enqueue(self, stream: int) -> None:
        checked(self._trt, "run an engine", self._context.execute_async_v3, stream)

    def _copy_output(self, work: Work, name: str, rows: int) -> DeviceArray:
        """An output without its padding rows, in new memory that the next run does not overwrite."""
        buffer = self._buffers[name]
        unpadded = DeviceArray(buffer.pointer, (rows, *buffer.shape[1:]), buffer.dtype)
        return work.write(work.empty(unpadded.shape, unpadded.dtype), unpadded)

    def _bind(self, work: Work, shapes: dict[str, Shape]) -> None:
        # Forget the old shapes first, so that a failure below makes the next run bind again.
        self._shapes, self._buffers, self._runs_with_these_shapes, self._replay = {}, {}, 0, None
        trt = self._trt
        self._choose_profile(shapes, work.stream)
        for name, shape in shapes.items():
            checked(trt, f"accept {name} of shape {shape}", self._context.set_input_shape, name, shape)
        self._context.set_device_memory(self._scratch.pointer, self._scratch.size)
        for name in (*shapes, *self._outputs):
            dtype = np.dtype(trt.nptype(self._engine.get_tensor_dtype(name)))
            self._buffers[name] = work.empty(tuple(self._context.get_tensor_shape(name)), dtype)
            checked(trt, f"bind {name}", self._context.set_tensor_address, name, self._buffers[name].pointer)
        self._shapes = shapes

    def _choose_profile(self, shapes: dict[str, Shape], stream: int) -> None:
        """Switch to a profile that holds these shapes, unless the active one does."""
        holding = [
            profile
            for profile in range(self._engine.num_optimization_profiles)
            if all(
                np.less_equal(shape, tuple(self._engine.get_tensor_profile_shape(name, profile)[2])).all()
                for name, shape in shapes.items()
            )
        ]
        if holding and self._context.active_optimization_profile not in holding:
            checked(self._trt, "switch profiles", self._context.set_optimization_profile_async, holding[0], stream)
