"""ONNX Runtime on CUDA."""

from __future__ import annotations

from typing import Any

from ..bundles.graphs import MAX_BATCH_SIZE
from ..bundles.manifest import AnyBundle
from ..errors import BackendError, one_line
from ..gpu import FORK_MESSAGE, gpu_is_visible, has_nvidia_driver
from .base import Options
from .onnx_runtime import OnnxRuntimeBackend, import_onnxruntime, session_options

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_GPU_INSTALL_HINT = (
    'run: pip uninstall onnxruntime onnxruntime-gpu, then: pip install "tightbox[gpu]" "onnxruntime-gpu[cuda,cudnn]"'
)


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
        if hasattr(ort, "preload_dlls"):  # It loads CUDA and cuDNN from their pip packages.
            ort.preload_dlls()
        super().__init__(bundle, options)
        self._features_device = ("cuda", int(options.device))

    def _create_session(self, graph: str) -> Any:
        ort, data = import_onnxruntime(), self._bundle.read_graph(graph)
        # TF32 would differ from the CPU. cuDNN's default search would time every convolution for each new image size.
        settings = {"device_id": int(self._options.device), "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
        options, providers = session_options(self._options.threads), [(_CUDA, settings), _CPU]
        try:
            session = ort.InferenceSession(data, options, providers, enable_fallback=False)
        except Exception as error:
            raise BackendError(
                f"ONNX Runtime cannot start on CUDA ({one_line(error):.300}); {_GPU_INSTALL_HINT}"
            ) from error
        if _CUDA not in session.get_providers():  # It falls back to the CPU with only a line in its log.
            raise BackendError(f"ONNX Runtime cannot load CUDA or cuDNN; {_GPU_INSTALL_HINT}")
        return session

    def _reopen_after_fork(self, graph: str) -> Any:
        raise BackendError(FORK_MESSAGE)

    def _translate_error(self, graph: str, error: Exception) -> Exception:
        return BackendError(f"ONNX Runtime failed on CUDA ({one_line(error)}); run 'tightbox doctor'")


def offers_cuda() -> bool:
    """Whether the installed ONNX Runtime is the CUDA build. That does not mean that there is a GPU."""
    try:
        return _CUDA in import_onnxruntime().get_available_providers()
    except BackendError:
        return False
