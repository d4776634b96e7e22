"""What runs in each of latency.py's processes. A process has one model, so that its memory and start-up are its own."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runtime import Detector, InputError, Refiner
from runtime.errors import require_extra
from runtime.inputs.images import read_image

from .latency_inputs import Workload
from .measuring import seconds_for
from .models import DETECTOR_WEIGHTS, REFINER_WEIGHTS, is_detector, model_class
from .stages import STAGES, time_stages

EAGER, COMPILED = "pytorch", "torch.compile"
PYTORCH_BACKENDS = [name + device for name in (EAGER, COMPILED) for device in ("", "-cuda")]


class Subject(NamedTuple):
    """The settings of one deployment."""

    backend: str
    """One of ours, "auto", or one of `PYTORCH_BACKENDS`."""
    precision: str | None
    model: Path | None
    checkpoint: str | None
    threads: int
    device: int
    engines: Path | None


class Opened(NamedTuple):
    """What the settings led to."""

    backend: str
    precision: str
    device_type: str
    seconds: float


class Round(NamedTuple):
    call_seconds: list[float]
    seconds: float
    """From the start of the first call to the end of the last."""


_calls: list[Callable[[], object]] = []
"""The workload that this process is timing."""


@cache
def _model(subject: Subject) -> Refiner | Detector:
    if subject.backend in PYTORCH_BACKENDS:
        return _in_pytorch(subject)
    return model_class(subject.model)(
        subject.model,
        subject.backend,
        subject.threads,
        precision=subject.precision,
        device=subject.device,
        engines=subject.engines,
    )


def _in_pytorch(subject: Subject) -> Refiner | Detector:
    with require_extra("train"):
        import torch

        from export.torch_backend import torch_detector, torch_refiner
        from training.ts2c.checkpoint import load_detector
    name, _, device = subject.backend.partition("-")
    if subject.precision not in (None, "fp32"):
        raise InputError(f"{name} is timed only in fp32; leave out --precision")
    if device and subject.device >= torch.cuda.device_count():
        raise InputError(f"PyTorch finds no GPU {subject.device}; install its CUDA build, or choose --backend {name}")
    torch.set_num_threads(subject.threads)
    device, compiled = f"cuda:{subject.device}" if device else "cpu", name == COMPILED
    if subject.model and is_detector(subject.model):
        weights = load_detector(subject.checkpoint or DETECTOR_WEIGHTS)
        return torch_detector(subject.model, weights, device, compiled, subject.threads)
    return torch_refiner(subject.model, subject.checkpoint or REFINER_WEIGHTS, device, compiled)


def open_model(subject: Subject) -> Opened:
    seconds, model = seconds_for(partial(_model, subject)), _model(subject)
    name = subject.backend if subject.backend in PYTORCH_BACKENDS else model.backend
    return Opened(name, model.precision, model.device_type, seconds)


def load_workload(subject: Subject, workload: Workload, decoded: bool) -> float:
    """Make it the workload that the functions below time. Returns the seconds of its first call."""
    model = _model(subject)
    _calls.clear()
    for number, (path, _) in enumerate(workload.images):
        image = np.asarray(read_image(path)) if decoded else path
        boxes = None if workload.boxes is None else workload.boxes[number]
        if isinstance(model, Detector):
            _calls.append(partial(model.detect, image, proposals=boxes))
        else:
            assert boxes is not None
            _calls.append(partial(model.refine, image, boxes))
    return seconds_for(_calls[0])


def time_round(concurrency: int, repeats: int) -> Round:
    """Each of `concurrency` threads makes every call `repeats` times, one straight after another.

    A call returns NumPy arrays, so its time includes the wait for a GPU.
    """

    def call_in_turn(caller: int) -> list[float]:
        first = caller * len(_calls) // concurrency  # So that the threads are not all on the same image.
        return [seconds_for(call) for call in (_calls[first:] + _calls[:first]) * repeats]

    start = time.perf_counter()
    others = [_callers(concurrency).submit(call_in_turn, caller) for caller in range(1, concurrency)]
    call_seconds = call_in_turn(0) + [seconds for other in others for seconds in other.result()]
    return Round(call_seconds, time.perf_counter() - start)


@cache
def _callers(concurrency: int) -> ThreadPoolExecutor:
    """The threads last from round to round, as a server's do. A GPU backend has work to do for each new one."""
    return ThreadPoolExecutor(concurrency - 1)


def stage_milliseconds(subject: Subject, repeats: int) -> dict[str, float]:
    """The mean for one call, of each stage that ran. These calls are made one at a time, apart from the timed ones."""
    calls = [time_stages(_model(subject), call) for call in _calls * repeats]
    means = {stage: float(np.mean([seconds.get(stage, 0) for seconds in calls])) * 1e3 for stage in STAGES}
    return {stage: mean for stage, mean in means.items() if mean}
