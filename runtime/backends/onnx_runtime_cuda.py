"""ONNX Runtime on CUDA."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..bundles.graphs import MAX_BATCH_SIZE
from ..bundles.manifest import AnyBundle
from ..errors import BackendError, one_line
from ..gpu import FORK_MESSAGE, gpu_is_visible, has_nvidia_driver
from ..gpu.padding import Padding
from .base import DeviceTensor, Options
from .onnx_runtime import OnnxRuntimeBackend, import_onnxruntime, session_options

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_MIN_VERSION = (1, 27)  # The first for CUDA 13. Some older ones also run RoiAlign on the CPU, and do not say so.
_STAY_ON_DEVICE = ("features", "crops")  # They feed another graph. Every other output is read on the host.
_GPU_INSTALL_HINT = (
    'run: pip uninstall onnxruntime onnxruntime-gpu, then: pip install "tightbox[gpu]" "onnxruntime-gpu[cuda,cudnn]"'
)


class _Output(NamedTuple):
    padded: Any
    """An `OrtValue`."""
    shape: tuple[int, ...]
    """Without the padding."""


class OnnxRuntimeCudaBackend(OnnxRuntimeBackend):
    name = "onnxruntime-cuda"
    device_type = "cuda"
    batch_size = MAX_BATCH_SIZE

    @classmethod
    def is_available(cls) -> bool:
        return gpu_is_visible() and offers_cuda()

    def __init__(self, bundle: AnyBundle, options: Options) -> None:
        # Check the driver first: without one, the advice to replace a working ONNX Runtime would do harm.
        if not has_nvidia_driver():
            raise BackendError("there is no NVIDIA driver; check that nvidia-smi works here, or use another backend")
        if not offers_cuda():
            raise BackendError(f"ONNX Runtime is missing, or is the build with no CUDA; {_GPU_INSTALL_HINT}")
        ort = import_onnxruntime()
        if tuple(map(int, ort.__version__.split(".")[:2])) < _MIN_VERSION:
            floor = ".".join(map(str, _MIN_VERSION))
            raise BackendError(f"onnxruntime-gpu {ort.__version__} is older than {floor}; {_GPU_INSTALL_HINT}")
        ort.preload_dlls()  # It loads CUDA and cuDNN from their pip packages.
        super().__init__(bundle, options)
        self._check_cudnn()

    def _check_cudnn(self) -> None:
        """ONNX Runtime loads cuDNN only for its first convolution, so run the backbone on a tiny image."""
        graph, side = "encoder" if "encoder" in self._sessions else "trunk", self._bundle.resizing.multiple
        try:
            self._run(self._sessions[graph], ["features"], {"pixels": np.zeros((1, side, side, 3), np.uint8)})
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise _start_error(error) from error

    def _run(self, session: Any, outputs: list[str], inputs: dict[str, Any]) -> dict[str, DeviceTensor]:
        """The number of boxes is padded, since cuDNN plans every convolution again for each new shape."""
        padding, binding, arrays = Padding.of(inputs), session.io_binding(), []
        for name, value in inputs.items():
            if isinstance(value, _Output):
                binding.bind_ortvalue_input(name, value.padded)
            else:  # A binding borrows an array's memory, so the array must be contiguous and must outlive the run.
                arrays.append(np.ascontiguousarray(padding.fill(name, value)))
                binding.bind_cpu_input(name, arrays[-1])
        for name in outputs:
            binding.bind_output(name, *(("cuda", int(self._options.device)) if name in _STAY_ON_DEVICE else ("cpu", 0)))
        session.run_with_iobinding(binding)
        values = zip(outputs, binding.get_outputs(), strict=True)
        return {name: _Output(value, (padding.rows, *value.shape()[1:])) for name, value in values}

    def download(self, tensor: DeviceTensor) -> NDArray[Any]:
        array: NDArray[Any] = tensor.padded.numpy()
        return array[: tensor.shape[0]]

    def _create_session(self, graph: str) -> Any:
        ort, data = import_onnxruntime(), self._graphs[graph]
        # TF32 would differ from the CPU. cuDNN's default search would time every convolution for each new image size.
        settings = {"device_id": int(self._options.device), "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
        options, providers = session_options(self._options.threads), [(_CUDA, settings), _CPU]
        try:
            session = ort.InferenceSession(data, options, providers, enable_fallback=False)
        except Exception as error:
            raise _start_error(error) from error
        if _CUDA not in session.get_providers():  # It falls back to the CPU with only a line in its log.
            raise BackendError(f"ONNX Runtime cannot load CUDA or cuDNN; {_GPU_INSTALL_HINT}")
        return session

    def _load(self, graph: str) -> Any:
        raise BackendError(FORK_MESSAGE)

    def _translate_error(self, graph: str, error: Exception) -> Exception:
        return BackendError(f"ONNX Runtime failed on CUDA ({one_line(error)}); run 'tightbox doctor'")


def _start_error(error: Exception) -> BackendError:
    return BackendError(f"ONNX Runtime cannot start on CUDA ({one_line(error):.300}); {_GPU_INSTALL_HINT}")


def offers_cuda() -> bool:
    """Whether the installed ONNX Runtime is the CUDA build. That does not mean that there is a GPU."""
    try:
        return _CUDA in import_onnxruntime().get_available_providers()
    except BackendError:
        return False
