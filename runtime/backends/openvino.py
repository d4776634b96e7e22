"""OpenVINO on the CPU, in bf16 where the CPU has instructions for it."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

from numpy.typing import NDArray

from ..bundles.graphs import outputs_of
from ..bundles.manifest import AnyBundle
from ..errors import BackendError, BundleError, InputError, one_line, require_extra
from ..gpu.padding import Padding
from ..system.cpus import usable_cpus
from ..system.ordered_map import stop_if_cancelled
from .base import DeviceTensor, Options
from .cpu import IMAGE_GRAPHS, CpuBackend

# The close-up is compiled for each batch size that is a multiple of this, because a compiled graph takes longer to
# change its shapes than to run on a few boxes.
_BATCH_STEP = 2


class OpenVinoBackend(CpuBackend):
    name = "openvino"
    precisions = ("bf16", "fp32")

    @classmethod
    def is_available(cls) -> bool:
        return find_spec("openvino") is not None

    @classmethod
    def beats_int8(cls) -> bool:
        """Its own int8 is no faster than fp32 on a CPU with only AVX2, so it is not offered."""
        return _has_bf16()

    def __init__(self, bundle: AnyBundle, options: Options) -> None:
        super().__init__(bundle, options)
        has_bf16 = _has_bf16()
        if options.precision == "bf16" and not has_bf16:
            raise InputError("this CPU has no instructions for bf16; leave out precision, or choose fp32")
        self.precision = options.precision or ("bf16" if has_bf16 else "fp32")
        self._outputs = outputs_of(bundle.graphs)
        self._by_process: dict[int, _Models] = {}
        for graph in self._loaded_at_once:
            self._model(graph, _BATCH_STEP if self._is_closeup_on_crops(graph) else None)

    def _is_closeup_on_crops(self, graph: str) -> bool:
        return graph == "closeup" and "crop" in self._graphs

    def _model(self, graph: str, batch: int | None = None) -> _Model:
        """Compiled for this many rows, or with None for inputs of any shape."""
        process = os.getpid()
        if process not in self._by_process:
            if self._by_process:  # In a forked child their threads are gone, so even freeing them could hang.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._by_process))
            self._by_process.setdefault(process, _Models())
        models = self._by_process[process]
        if (graph, batch) not in models.compiled:
            with models.lock:
                if (graph, batch) not in models.compiled:
                    models.compiled[graph, batch] = _Model(self._compile(graph, batch))
        return models.compiled[graph, batch]

    def _compile(self, graph: str, batch: int | None) -> Any:
        threads = self._options.threads if graph in IMAGE_GRAPHS else 1
        # A stream runs one call at a time, so there are enough for callers on every core.
        streams = max(1, max(usable_cpus(), self._options.threads) // threads)
        # bf16 keeps three digits. Graphs that compute with coordinates in the whole image need more.
        has_no_coordinates = graph in ("encoder", "trunk", "window") or self._is_closeup_on_crops(graph)
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if self.precision == "bf16" and has_no_coordinates else "f32",
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": streams * threads,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
            "CPU_RUNTIME_CACHE_CAPACITY": 1000,  # Kernels are kept for each input shape, and images have every shape.
        }
        try:
            model = _core().read_model(_with_standard_nodes(self._graphs[graph]))
            if batch is not None:
                model.reshape({each: [batch, *list(each.partial_shape)[1:]] for each in model.inputs})
            return _core().compile_model(model, "CPU", settings)
        except RuntimeError as error:
            raise BackendError(
                f"OpenVINO cannot load the {graph} of bundle {str(self._bundle.folder)!r} ({one_line(error)}); "
                "upgrade OpenVINO, or choose the onnxruntime backend"
            ) from error

    def run(self, graph: str, **inputs: NDArray[Any] | DeviceTensor) -> dict[str, DeviceTensor]:
        stop_if_cancelled()
        if not self._is_closeup_on_crops(graph):
            return self._run(graph, self._model(graph), inputs)
        padding = Padding.of(inputs, _BATCH_STEP)
        padded = {name: padding.fill(name, each) for name, each in inputs.items()}
        outputs = self._run(graph, self._model(graph, padding.padded_rows), padded)
        return {name: each[: padding.rows] for name, each in outputs.items()}

    def _run(self, graph: str, model: _Model, inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        try:
            return model.run(inputs, self._outputs[graph])
        except RuntimeError as error:
            raise BundleError(self._bundle.mismatch(graph, one_line(error))) from error

    def download(self, tensor: DeviceTensor) -> NDArray[Any]:
        array: NDArray[Any] = tensor
        return array


class _Model:
    """A compiled graph. Each run borrows a request, which holds its inputs and outputs."""

    def __init__(self, compiled: Any) -> None:
        self._compiled, self._idle = compiled, list[Any]()

    def run(self, inputs: dict[str, NDArray[Any]], outputs: list[str]) -> dict[str, NDArray[Any]]:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        results = request.infer(inputs, share_inputs=True).to_tuple()
        self._idle.append(request)
        return dict(zip(outputs, results, strict=True))


class _Models:
    def __init__(self) -> None:
        self.lock, self.compiled = threading.Lock(), dict[tuple[str, int | None], _Model]()


def _with_standard_nodes(graph: bytes) -> bytes:
    """OpenVINO does not expand the ONNX function that defines our RoI-Align node."""
    if b"TightboxRoiAlign" not in graph:
        return graph
    with require_extra("openvino"):
        import onnx.inliner
    return onnx.inliner.inline_local_functions(onnx.load_from_string(graph)).SerializeToString()


def _has_bf16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def _core() -> Any:
    """Import OpenVINO with its telemetry off.

    Its import reports to Intel and stores a client id, unless the package `openvino_telemetry` is missing.
    """
    hides_telemetry = "openvino_telemetry" not in sys.modules
    if hides_telemetry:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    except ImportError as error:
        raise BackendError(
            f'OpenVINO cannot be imported ({one_line(error)}); run: pip install "tightbox[openvino]"'
        ) from error
    finally:
        if hides_telemetry:
            sys.modules.pop("openvino_telemetry", None)
    return openvino.Core()
