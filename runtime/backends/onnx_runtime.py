"""ONNX Runtime on the CPU."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..bundle import Bundle
from ..errors import BackendError, BundleError, one_line
from .base import Backend, DeviceTensor


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._sessions = {graph: _open_session(bundle, graph, threads) for graph in bundle.graphs}
        self._outputs = {graph: [each.name for each in s.get_outputs()] for graph, s in self._sessions.items()}

    def run(self, graph: str, **inputs: NDArray[Any] | DeviceTensor) -> dict[str, DeviceTensor]:
        session, outputs = self._sessions[graph], self._outputs[graph]
        # A binding borrows an array's memory, so the array must be contiguous and must outlive the run.
        arrays = {name: np.ascontiguousarray(each) for name, each in inputs.items() if isinstance(each, np.ndarray)}
        binding = session.io_binding()  # One a call: sessions are thread-safe, and bindings are not.
        for name, value in inputs.items():
            if name in arrays:
                binding.bind_cpu_input(name, arrays[name])
            else:
                binding.bind_ortvalue_input(name, value)
        for name in outputs:
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        return dict(zip(outputs, binding.get_outputs(), strict=True))

    def download(self, tensor: DeviceTensor) -> NDArray[Any]:
        array: NDArray[Any] = tensor.numpy()
        return array


def import_onnxruntime() -> Any:
    # Official builds report usage to Microsoft and store a device id, unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendError(
            f'ONNX Runtime cannot be imported ({one_line(error)}); run: pip install "tightbox[cpu]" '
            '(or "tightbox[gpu]" in an app that uses onnxruntime-gpu, never both)'
        ) from error
    return onnxruntime


def session_options(threads: int) -> Any:
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures reach the caller as exceptions; nothing is printed.
    # A memory pattern is planned and kept for each input shape, and photos come in every shape.
    options.enable_mem_pattern = False
    # Each graph has its own pool. Left spinning after a run, one would take the cores from the next graph's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _open_session(bundle: Bundle, graph: str, threads: int) -> Any:
    ort, data = import_onnxruntime(), bundle.read_graph(graph)
    try:
        return ort.InferenceSession(data, session_options(threads), ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # Its errors share no base class.
        raise BundleError(
            f"ONNX Runtime {ort.__version__} cannot load the {graph} of bundle {str(bundle.folder)!r} "
            f"({one_line(error)}); upgrade ONNX Runtime, or export the bundle again"
        ) from error
