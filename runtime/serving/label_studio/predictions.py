"""The predictions that answer Label Studio: for a rectangle that was just drawn, and for a batch of tasks."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from starlette.concurrency import run_in_threadpool

from ...errors import InputError
from ..limits import MAX_BOXES
from ..workers import Workers
from .fetching import ImageFetcher
from .rectangles import Region, regions_of, tighten
from .tasks import ImageTags, PredictRequest, Result, Task

logger = logging.getLogger("tightbox")

MAX_BATCH_TASKS = 32
_MAX_REMEMBERED = 1000
Prediction = dict[str, Any]


class Predictor:
    def __init__(self, workers: Workers, fetcher: ImageFetcher, options: Mapping[str, Any], model_version: str) -> None:
        self._workers, self._fetcher, self._options, self._model_version = workers, fetcher, options, model_version
        self._drawn: deque[int] = deque(maxlen=_MAX_REMEMBERED)

    async def predict(self, request: PredictRequest) -> list[Prediction | list[Prediction]]:
        """An entry for each task. An empty list gives a task no prediction, so that it is asked about again."""
        tags, tasks, context = ImageTags(request.label_config), request.tasks, request.params.context
        if context is None and len(tasks) > MAX_BATCH_TASKS:
            # Label Studio sends all the selected tasks at once, and discards the answer if it takes over 100 s.
            # Given one entry for many tasks, it sends them again one at a time.
            return [[]]
        if context is not None and len(tasks) != 1:
            raise InputError(f"a request with a context must have one task, not {len(tasks)}")
        entries: list[Prediction | list[Prediction]] = []
        errors = []
        for task in tasks:
            try:
                if context is None:
                    entries.append(await self._for_stored(task, tags) or [])
                else:
                    entries.append(await self._for_drawn(task, tags, context.result or []))
            except InputError as error:
                logger.warning("Task %s gets no prediction: %s", task.id, error)  # Label Studio never shows the cause.
                entries.append([])
                errors.append(error)
        if errors and not any(entries):
            raise errors[0]
        return entries

    async def _for_stored(self, task: Task, tags: ImageTags) -> Prediction | None:
        """A whole copy of the task's annotation, with its rectangles tightened."""
        regions = regions_of(task.latest_results())
        if not any(region.rectangle for region in regions):
            return None
        await self._tighten(task, tags, regions, regions)
        return self._prediction(regions)

    async def _for_drawn(self, task: Task, tags: ImageTags, results: Sequence[Result]) -> Prediction:
        """Suggestions that replace the drawn regions, since they have the same ids.

        The editor sends every region that has the drawn one's label, with the newest last, and the finished ones must
        stay as they are. On accepting, it deletes every region that the smart tool drew. So the answer must also have
        those that were drawn earlier and not yet accepted, and those that did not move.
        """
        regions = regions_of(results)
        drawn = []
        for region in regions:
            first = region.results[0]
            key = hash((task.id, str(first["id"]))) if first.get("id") else None
            if first.get("origin", "manual") == "manual" and (region is regions[-1] or key in self._drawn):
                drawn.append(region)
                if key is not None and key not in self._drawn:
                    self._drawn.append(key)
        await self._tighten(task, tags, drawn, regions)
        for region in drawn:
            for result in region.results:
                result["origin"] = "prediction"
        return self._prediction(drawn)

    async def _tighten(self, task: Task, tags: ImageTags, chosen: Sequence[Region], regions: Sequence[Region]) -> None:
        if len(regions) > MAX_BOXES:
            raise InputError(f"{len(regions):,} regions is over the limit of {MAX_BOXES:,} a task; split the task")
        if rotated := sum(region.is_rotated for region in chosen):
            logger.warning("Task %s: %d rotated rectangles stay as they are.", task.id, rotated)
        by_image: dict[str, list[Region]] = {}
        for region in regions:
            if region.rectangle is not None and not region.is_rotated:
                by_image.setdefault(tags.url(task, region.rectangle), []).append(region)
        is_chosen = set(chosen)
        for url, on_image in by_image.items():
            if moving := [region for region in on_image if region in is_chosen]:
                others = [region for region in on_image if region not in is_chosen]
                file = await run_in_threadpool(self._fetcher.fetch, url, task.id)
                work = partial(tighten, chosen=moving, others=others, options=self._options)
                await self._workers.with_refiner(partial(bytes, file), work)

    def _prediction(self, regions: Sequence[Region]) -> Prediction:
        qualities = [region.quality for region in regions if region.quality is not None]
        return {
            "result": [result for region in regions for result in region.results],
            "score": round(fmean(qualities), 4) if qualities else None,
            "model_version": self._model_version,
        }
