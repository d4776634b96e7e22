"""The GPU check of the packed file, on TensorRT or on ONNX Runtime with CUDA. The reference is that file on the CPU."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from runtime.backends import onnx_runtime_cuda
from runtime.backends.onnx_runtime import session_options
from runtime.bundles.manifest import read_bundle
from runtime.errors import BackendError
from runtime.gpu import builder
from runtime.gpu.device import shared_device
from runtime.gpu.driver import open_cuda
from runtime.gpu.tensorrt_api import checked, import_tensorrt, lacks_fp32, logger_of
from runtime.packing.model import packed_model
from runtime.packing.nvidia import PROFILE
from runtime.packing.vectors import Outputs, PackedFile, drawn_calls

from .gpu_backends import MAX_MEDIAN_ERROR_PX, SHAPES, TIMED_BOXES, TIMED_RUNS, make_call

MIN_AGREEMENT = 0.9  # Of `changed`. There are few boxes, and rounding may tip the gate for some.
_CUDA = "CUDAExecutionProvider"
Run = Callable[[np.ndarray, np.ndarray], Outputs]


def build_engine(model: onnx.ModelProto, sm: int) -> bytes:
    """With no plugin, and with the settings and shapes of the script that `tightbox pack --trtexec` writes."""
    trt = import_tensorrt()
    with logger_of(trt).listening(all_threads=True) as log:
        return builder.build_engine(trt, log, "packed", model, [PROFILE], sm, b"")[0]


@contextmanager
def on_tensorrt(model: onnx.ModelProto) -> Iterator[Run]:
    device, trt = shared_device(open_cuda(0)), import_tensorrt()

    def run(image: np.ndarray, boxes: np.ndarray) -> Outputs:
        with device.working() as work:
            buffers = {}
            for name, each in {"image": image, "boxes": boxes.astype(np.float32)}.items():
                checked(trt, f"accept {name} of shape {each.shape}", context.set_input_shape, name, each.shape)
                buffers[name] = work.upload(each)
            for name in Outputs._fields:
                dtype = trt.nptype(engine.get_tensor_dtype(name))
                buffers[name] = work.empty(tuple(context.get_tensor_shape(name)), dtype)
            for name, buffer in buffers.items():
                checked(trt, f"bind {name}", context.set_tensor_address, name, buffer.pointer)
            checked(trt, "run the packed file", context.execute_async_v3, work.stream)
        return Outputs(*device.download([buffers[name] for name in Outputs._fields]))

    with device.cuda.current():
        runtime = trt.Runtime(logger_of(trt))
        engine = checked(trt, "load its engine", runtime.deserialize_cuda_engine, build_engine(model, device.cuda.sm))
        context = checked(trt, "create an execution context", engine.create_execution_context)
        try:
            yield run
        finally:
            device.wait()
            context = engine = runtime = None  # In this order, while the CUDA context is current.


@contextmanager
def on_onnxruntime(model: onnx.ModelProto) -> Iterator[Run]:
    ort = onnx_runtime_cuda.import_onnxruntime()  # type: ignore[attr-defined]
    ort.preload_dlls()
    providers = [(_CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}), "CPUExecutionProvider"]
    session = ort.InferenceSession(model.SerializeToString(), session_options(1), providers, enable_fallback=False)
    if _CUDA not in session.get_providers():
        raise BackendError("ONNX Runtime cannot load CUDA or cuDNN; run 'tightbox doctor'")
    yield lambda image, boxes: Outputs(*session.run(None, {"image": image, "boxes": boxes.astype(np.float32)}))


def compare(run: Run, reference: PackedFile, precision: str) -> dict[str, Any]:
    """On the test vectors, and on changing shapes. Distances are scaled to an image of 640 pixels."""
    calls = [*drawn_calls().values(), *(make_call(*shape) for shape in SHAPES)]
    image, boxes = calls[-1]
    calls.append((255 - image // 4, boxes))  # So large and bright that the sums in the file's table wrap around.
    errors, agreements = [], []
    for image, boxes in calls:
        found, expected = run(image, boxes), reference.run(image, boxes)
        agreements += (found.changed == expected.changed).tolist()
        if len(boxes):
            distances = np.abs(found.refined - expected.refined) / np.tile(image.shape[1::-1], 2)
            errors.append(np.median(distances.max(axis=1)) * 640)
    error, agreement = float(np.max(errors)), float(np.mean(agreements))
    passed = error <= MAX_MEDIAN_ERROR_PX[precision] and agreement >= MIN_AGREEMENT
    return {"passed": passed, "px_from_cpu": error, "gate_agreement": agreement}


def speed(run: Run) -> dict[str, Any]:
    """The second round counts. The first lets the library choose and compile its kernels."""
    times = {}
    for count in TIMED_BOXES:
        call = make_call((640, 480), count)
        for _ in range(2):
            start = time.perf_counter()
            for _ in range(TIMED_RUNS):
                run(*call)
            times[f"{count} boxes, whole call"] = (time.perf_counter() - start) * 1000 / TIMED_RUNS
    return {"passed": True, "ms": times}


def checks(backend: str, precision: str, model: Path | None = None) -> Iterator[tuple[str, Callable[[], Any]]]:
    if backend == "tensorrt" and precision == "fp32" and lacks_fp32(import_tensorrt(), open_cuda(0).sm):
        yield "start", lambda: {"passed": None, "cause": "TensorRT-RTX has no fp32 for this GPU"}
        return
    bundle = read_bundle(model)
    packed = partial(packed_model, bundle, bundle.closeup.priors["default"] if bundle.closeup else None)
    opened: AbstractContextManager[Run] = (on_tensorrt if backend == "tensorrt" else on_onnxruntime)(packed(precision))
    with opened as run:
        yield "the CPU's boxes", partial(compare, run, PackedFile(packed("fp32").SerializeToString()), precision)
        yield "speed", partial(speed, run)
