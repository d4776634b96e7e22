"""Splitting a call's time among its stages, by wrapping the runtime's functions from outside.

A call's batches run on several threads, so the stages' own durations would add up to more than the call takes.
Instead, each moment of the call is divided equally among the stages that are running at that moment.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from runtime import Detector, Refiner
from runtime.backends import Backend
from runtime.inputs.images import read_reduced
from runtime.pipeline.crops import Tiles
from runtime.pipeline.neighbours import nearest_neighbours, separate
from runtime.pipeline.refine import refine_boxes
from runtime.pipeline.scene import Scene

DECODING, CROPS, GPU, OTHER = "decoding", "tiles and crops", "waiting for the GPU", "other"
_FUNCTION_STAGES: dict[Callable[..., Any], str] = {
    read_reduced: DECODING,
    refine_boxes: "decision",  # All that it does outside the other stages: the posterior and the gate.
    nearest_neighbours: "neighbours",
    separate: "neighbours",
}
_GRAPH_STAGES = {
    "crop": CROPS,
    "window_crop": CROPS,
    "encoder": "backbone",
    "trunk": "backbone",
    "seeder": "heads",
    "head": "heads",
    "detector": "heads",
    "closeup": "close-up",
    "window": "window network",
}
STAGES = list(dict.fromkeys([DECODING, *_GRAPH_STAGES.values(), GPU, *_FUNCTION_STAGES.values(), OTHER]))


class Event(NamedTuple):
    """From this time on, the thread is in this stage. None is a thread that is idle or waits for another."""

    seconds: float
    thread: int
    stage: str | None


def divide_time(events: Iterable[Event]) -> dict[str, float]:
    """Each stage's seconds. They add up to the time from the first event to the last."""
    totals, stages = defaultdict[str, float](float), dict[int, str | None]()
    for event, following in pairwise(sorted(events, key=lambda event: event.seconds)):
        stages[event.thread] = event.stage
        running = [stage for stage in stages.values() if stage] or [OTHER]
        for stage in running:
            totals[stage] += (following.seconds - event.seconds) / len(running)
    return dict(totals)


class _Recorder(threading.local):
    """Each thread has its own current stage, and all of them write to one list."""

    def __init__(self, events: list[Event]) -> None:
        self.events = events
        self.stage: str | None = None

    def call(self, stage: str | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outer = self.stage
        self._enter(stage)
        try:
            return function(*args, **kwargs)
        finally:
            self._enter(outer)

    def _enter(self, stage: str | None) -> None:
        self.stage = stage
        self.events.append(Event(time.perf_counter(), threading.get_ident(), stage))


def time_stages(model: Refiner | Detector, call: Callable[[], object]) -> dict[str, float]:
    """The seconds that one call of the model spends in each stage. Nothing else may use tightbox meanwhile."""
    events: list[Event] = []
    recorder = _Recorder(events)
    backends = [model._backend, *([model.refiner._backend] if isinstance(model, Detector) else [])]
    with _recording(recorder, backends):
        recorder.call(OTHER, call)
    return divide_time(events)


@contextmanager
def _recording(recorder: _Recorder, backends: Iterable[Backend]) -> Iterator[None]:
    with ExitStack() as undo:

        def replace(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
            """The wrapper gets the original as its first argument."""
            original = getattr(owner, name)
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))

        def run_graph(run: Callable[..., Any], graph: str, **inputs: Any) -> Any:
            return recorder.call(_GRAPH_STAGES[graph], run, graph, **inputs)

        def run_batches(in_batches: Callable[..., Any], job: Callable[..., Any], *args: Any) -> Any:
            """A batch belongs to the caller's stage, whichever thread runs it. Between batches, the caller waits."""
            return recorder.call(None, in_batches, partial(recorder.call, recorder.stage, job), *args)

        # A function is replaced in each module that has imported it.
        for module in [module for name, module in sys.modules.items() if name.startswith("runtime.")]:
            for function, stage in _FUNCTION_STAGES.items():
                if vars(module).get(function.__name__) is function:
                    replace(module, function.__name__, partial(recorder.call, stage))
        for owner, name, stage in ((Tiles, "cut", CROPS), (Tiles, "crop", CROPS), (Scene, "features", "backbone")):
            replace(owner, name, partial(recorder.call, stage))
        for backend in backends:
            replace(backend, "load_image", partial(recorder.call, DECODING))
            replace(backend, "run", run_graph)
            replace(backend, "in_batches", run_batches)
            if backend.device_type != "cpu":  # Its `run` may only queue the work.
                for name in ("download", "download_all"):
                    replace(backend, name, partial(recorder.call, GPU))
        yield
