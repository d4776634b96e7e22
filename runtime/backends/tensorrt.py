"""TensorRT, with our RoI-Align plugin or without. The work is done in `runtime/gpu`, imported only on a GPU."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..bundles.graphs import MAX_BATCH_SIZE, PRECISIONS
from ..bundles.manifest import AnyBundle
from ..gpu import gpu_is_visible
from ..inputs.images import ImageLike, on_gpu
from ..system.ordered_map import stop_if_cancelled
from .base import DeviceTensor, NamedBackend, Options
from .host_image import BackendImage, HostImage

# A 4K frame fits. A larger image stays on the host, and only its tiles and a resized copy are uploaded.
_MAX_UPLOADED_PIXELS = 9_000_000
# A batch holds its tiles and crops on the GPU while it waits. A few at once are enough to keep the GPU busy.
_MAX_BATCHES_AT_ONCE = 8
_Result = TypeVar("_Result")


class TensorRtBackend(NamedBackend):
    name = "tensorrt"
    device_type = "cuda"
    precisions = PRECISIONS
    precision = "fp16"
    batch_size = MAX_BATCH_SIZE
    uses_plugin = True

    @classmethod
    def is_available(cls) -> bool:
        if not gpu_is_visible():
            return False
        from ..gpu.tensorrt_api import is_installed

        return is_installed()

    @classmethod
    def unsupported_option(cls, options: Options) -> str | None:
        """It takes a folder of engines, and any device."""
        return super().unsupported_option(replace(options, engines=None, device=0))

    def __init__(self, bundle: AnyBundle, options: Options) -> None:
        from ..gpu.executor import Executor

        self.precision = options.precision or self.precision
        self._executor = Executor(bundle, self.precision, options.device, options.engines, self.uses_plugin)
        self._batch_slots = threading.Semaphore(_MAX_BATCHES_AT_ONCE)

    def load_image(self, image: ImageLike, channel_order: str) -> BackendImage:
        from ..gpu.device_image import upload_image
        from ..gpu.dlpack import borrow

        if on_gpu(image):
            return borrow(self._executor.device, image, channel_order)
        on_host = HostImage(image, channel_order)
        width, height = on_host.size
        if width * height > _MAX_UPLOADED_PIXELS:
            return on_host
        return upload_image(self._executor.device, on_host.array()) or on_host

    def run(self, graph: str, **inputs: NDArray[Any] | DeviceTensor) -> dict[str, DeviceTensor]:
        stop_if_cancelled()
        return self._executor.run(graph, inputs)

    def in_batches(self, job: Callable[[slice], _Result], count: int, batch_size: int) -> list[_Result]:
        """Threads beyond a few wait their turn, so a job must not call this method itself."""

        def in_turn(rows: slice) -> _Result:
            with self._batch_slots:
                return job(rows)

        return super().in_batches(in_turn, count, batch_size)

    def download(self, tensor: DeviceTensor) -> NDArray[Any]:
        return self.download_all([tensor])[0]

    def download_all(self, tensors: Sequence[DeviceTensor]) -> list[NDArray[Any]]:
        """The only step that waits for the GPU. The tiles of an image that stayed on the host pass through."""
        on_device = [each for each in tensors if not isinstance(each, np.ndarray)]
        downloaded = iter(self._executor.device.download(on_device) if on_device else ())
        return [each if isinstance(each, np.ndarray) else next(downloaded) for each in tensors]


class TensorRtGridSampleBackend(TensorRtBackend):
    """With TensorRT's own GridSample in the place of our plugin."""

    name = "tensorrt-gridsample"
    uses_plugin = False
