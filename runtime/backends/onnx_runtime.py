"""ONNX Runtime on the CPU."""

from __future__ import annotations

import ctypes
import os
import re
import weakref
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from numpy.typing import NDArray

from ..bundles.graphs import outputs_of
from ..bundles.manifest import AnyBundle, Bundle
from ..errors import BackendError, BundleError, one_line
from ..system.ordered_map import stop_if_cancelled
from .base import DeviceTensor, Options
from .cpu import IMAGE_GRAPHS, CpuBackend

_CPU = "CPUExecutionProvider"
_OUT_OF_MEMORY = re.compile("bad.alloc|Failed to allocate|Cannot allocate memory")


class OnnxRuntimeBackend(CpuBackend):
    name = "onnxruntime"

    @classmethod
    def is_available(cls) -> bool:
        return find_spec("onnxruntime") is not None

    @classmethod
    def unsupported_option(cls, options: Options) -> str | None:
        """int8 is not among `precisions`, which hold for every bundle."""
        takes_int8 = options.precision == "int8" and cls.device_type == "cpu"
        return super().unsupported_option(replace(options, precision=None) if takes_int8 else options)

    @classmethod
    def fastest_options(cls, bundle: AnyBundle, options: Options) -> Options:
        takes_int8 = options.precision is None and bundle.has_int8 and cls.device_type == "cpu"
        return replace(options, precision="int8") if takes_int8 else options

    def __init__(self, bundle: AnyBundle, options: Options) -> None:
        if options.precision == "int8":
            self.precision, bundle = "int8", bundle.in_int8()
        super().__init__(bundle, options)
        self._sessions = {graph: self._create_session(graph) for graph in self._loaded_at_once}
        self._outputs = outputs_of(bundle.graphs)
        self._check_bins()
        _OPEN_BACKENDS.add(self)

    def _check_bins(self) -> None:
        """People edit manifests. Check that this one lists as many bins as the close-up graph predicts."""
        bundle = self._bundle
        if isinstance(bundle, Bundle) and bundle.closeup is not None:
            shapes = {each.name: each.shape for each in self._sessions["closeup"].get_outputs()}
            if shapes.get("sides", [None])[-1] != len(bundle.closeup.bins):
                raise BundleError(bundle.mismatch("closeup", f"it does not predict {len(bundle.closeup.bins)} bins"))

    def abandon_sessions(self) -> None:
        """Leak the sessions in a forked child. Their threads are gone, so using or even freeing one could hang."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._sessions))
        self._sessions = {}

    def _load(self, graph: str) -> Any:
        """For a graph that no call has needed so far, and for every graph in a forked child."""
        return self._sessions.setdefault(graph, self._create_session(graph))

    def _create_session(self, graph: str) -> Any:
        ort, data = import_onnxruntime(), self._graphs[graph]
        options = session_options(self._options.threads if graph in IMAGE_GRAPHS else 1)
        try:
            return ort.InferenceSession(data, options, [_CPU], enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            if _OUT_OF_MEMORY.search(str(error)):
                raise MemoryError(f"ONNX Runtime has too little memory to load the {graph}") from error
            raise BundleError(
                f"ONNX Runtime {ort.__version__} cannot load the {graph} of bundle {str(self._bundle.folder)!r} "
                f"({one_line(error)}); upgrade ONNX Runtime, or export the bundle again"
            ) from error

    def run(self, graph: str, **inputs: NDArray[Any] | DeviceTensor) -> dict[str, DeviceTensor]:
        stop_if_cancelled()
        session = self._sessions.get(graph) or self._load(graph)
        try:
            return self._run(session, self._outputs[graph], inputs)
        except MemoryError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise self._translate_error(graph, error) from error

    def _translate_error(self, graph: str, error: Exception) -> Exception:
        if _OUT_OF_MEMORY.search(str(error)):
            return MemoryError(f"ONNX Runtime has too little memory to run the {graph}")
        return BundleError(self._bundle.mismatch(graph, one_line(error)))

    def _run(self, session: Any, outputs: list[str], inputs: dict[str, Any]) -> dict[str, DeviceTensor]:
        return dict(zip(outputs, session.run(outputs, inputs), strict=True))

    def download(self, tensor: DeviceTensor) -> NDArray[Any]:
        array: NDArray[Any] = tensor
        return array


def _after_fork() -> None:
    for backend in _OPEN_BACKENDS:
        backend.abandon_sessions()


_OPEN_BACKENDS: weakref.WeakSet[OnnxRuntimeBackend] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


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
    # A memory pattern is planned and kept for each input shape, and images come in every shape.
    options.enable_mem_pattern = False
    # A thread that spins while it waits takes its core from the app, and from a busy process beside it.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
