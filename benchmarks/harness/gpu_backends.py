"""The GPU check of one backend, used as an app would use it. The reference is ONNX Runtime on the CPU."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runtime import Refiner
from runtime.backends import BACKENDS, Options
from runtime.bundles.manifest import read_bundle
from runtime.gpu.driver import open_cuda
from runtime.gpu.tensorrt_api import import_tensorrt, lacks_fp32

IMAGE = Path(__file__).parents[2] / "examples/data/images/astronaut.jpg"
# An image's size and its number of boxes. The last is too large to be uploaded whole.
SHAPES = [((640, 480), 3), ((480, 640), 17), ((1920, 1080), 70), ((2400, 300), 1), ((300, 2400), 5), ((4000, 3000), 9)]
THREADS, TIMED_RUNS, TIMED_BOXES, REOPENINGS = 64, 50, (16, 64), 4
MAX_MEDIAN_ERROR_PX = {"fp32": 0.05, "fp16": 2.0}
MAX_LEAK_MB = 32
_LEFT_OPEN: list[Refiner] = []


def make_call(size: tuple[int, int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sample image at this size, and rough boxes around the astronaut."""
    image = np.asarray(Image.open(IMAGE).convert("RGB").resize(size))
    fractions = np.random.default_rng(count).uniform(-0.05, 0.05, (count, 4)) + np.array([0.1, 0.1, 0.65, 0.9])
    return image, fractions * np.tile(size, 2)


def refine(refiner: Refiner, call: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """With a forced pass, so that every graph of a call runs, and rounding cannot tip the gate."""
    return refiner.refine(*call, iterations=1, independent=True).boxes


class BackendChecks:
    """Each public method is a check. It returns whether it passed, and its figures."""

    def __init__(self, backend: str, precision: str, model: Path | None = None) -> None:
        self._open = partial(Refiner, model, backend, 1, precision=precision)
        self._backend = BACKENDS[backend](read_bundle(model), Options(1, precision))
        self._refiner, self._cuda = Refiner(model, self._backend, 1), open_cuda(0)
        self._max_error_px = MAX_MEDIAN_ERROR_PX[precision]
        on_cpu = Refiner(model, "onnxruntime")
        self._calls = [make_call(*shape) for shape in SHAPES]
        self._expected = [refine(on_cpu, call) for call in self._calls]

    def changing_shapes(self) -> dict[str, Any]:
        """Each shape comes four times in a row, which replays a CUDA graph if those are on, and then once more."""
        numbers = range(len(self._calls))
        return self._compare([self._error(self._refiner, n) for n in [*np.repeat(numbers, 4), *numbers]])

    def threads(self) -> dict[str, Any]:
        free = self._free_mb()
        with ThreadPoolExecutor(THREADS) as pool:
            errors = pool.map(partial(self._error, self._refiner), np.arange(4 * THREADS) % len(self._calls))
        return self._compare(list(errors)) | {"added_mb": free - self._free_mb()}

    def destruction(self) -> dict[str, Any]:
        """Refiners are closed from another thread, with work in flight. The last is left for Python's exit."""
        errors, free = [], []
        for _ in range(REOPENINGS):
            refiner = self._open()
            errors.append(self._error(refiner, 0))
            refiner.encode(self._calls[0][0])
            with ThreadPoolExecutor(1) as pool:
                pool.submit(refiner.close).result()
            gc.collect()
            free.append(self._free_mb())
        _LEFT_OPEN.append(self._open())
        result, leaked = self._compare([*errors, self._error(_LEFT_OPEN[-1], 0)]), free[0] - free[-1]
        return result | {"passed": result["passed"] and leaked <= MAX_LEAK_MB, "leaked_mb": leaked}

    def speed(self) -> dict[str, Any]:
        """Milliseconds for a call, and for each of its graphs. They include the host's time, as an app would see it."""
        times = {}
        for count in TIMED_BOXES:
            call = make_call((640, 480), count)
            times[f"{count} boxes, whole call"] = _milliseconds(partial(refine, self._refiner, call), lambda _: None)
            for graph, inputs in self._inputs_of(call).items():
                times[f"{count} boxes, {graph}"] = _milliseconds(
                    partial(self._backend.run, graph, **inputs),
                    lambda outputs: self._backend.download_all(list(outputs.values())),
                )
        return {"passed": True, "ms": times}

    def _inputs_of(self, call: tuple[np.ndarray, np.ndarray]) -> dict[str, dict[str, Any]]:
        """What a call first sends to each graph."""
        seen: dict[str, dict[str, Any]] = {}
        run = self._backend.run
        vars(self._backend)["run"] = lambda graph, **inputs: (seen.setdefault(graph, inputs), run(graph, **inputs))[1]
        try:
            refine(self._refiner, call)
        finally:
            del vars(self._backend)["run"]
        return seen

    def _error(self, refiner: Refiner, number: int) -> float:
        """The typical box's distance from the CPU's, scaled to an image of 640 pixels."""
        call = self._calls[number]
        errors = np.abs(refine(refiner, call) - self._expected[number]) / np.tile(call[0].shape[1::-1], 2)
        return float(np.median(errors.max(axis=1))) * 640

    def _compare(self, errors: list[float]) -> dict[str, Any]:
        return {"passed": bool(np.max(errors) <= self._max_error_px), "px_from_cpu": float(np.max(errors))}

    def _free_mb(self) -> float:
        with self._cuda.current():
            return self._cuda.free_bytes() / 1e6


def _milliseconds(enqueue: Callable[[], Any], wait: Callable[[Any], object]) -> float:
    """The mean of a second round of runs. The first lets the library choose and compile its kernels."""
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(TIMED_RUNS):
            result = enqueue()
        wait(result)
    return (time.perf_counter() - start) * 1000 / TIMED_RUNS


def checks(backend: str, precision: str) -> Iterator[tuple[str, Callable[[], dict[str, Any]]]]:
    if backend.startswith("tensorrt") and precision == "fp32":
        sm = open_cuda(0).sm
        if lacks_fp32(import_tensorrt(), sm):
            yield "start", lambda: {"passed": None, "cause": "TensorRT-RTX has no fp32 for this GPU"}
            return
    suite = BackendChecks(backend, precision)
    for check in (suite.changing_shapes, suite.threads, suite.destruction, suite.speed):
        yield check.__name__.replace("_", " "), check
