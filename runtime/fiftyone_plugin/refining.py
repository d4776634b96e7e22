"""`refine_detections`: tighten the detections that a FiftyOne view shows."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ..datasets.values import is_rotated, parse_flag
from ..errors import InputError
from ..inputs.checks import check_margin
from ..priors import Prior
from ..refiner import Refiner
from ..results import Refinement
from ..system.ordered_map import ordered_map
from .fields import check_fields, declare_fields, default_out_field
from .selection import dataset_of, shown_detections, whole_samples

logger = logging.getLogger("tightbox")
_MAX_FRACTION = 2  # A box may reach past its image. One that is larger than this is in pixels.


@dataclass(frozen=True)
class RefinedDetections:
    """What `refine_detections` did. Print it to read that in words."""

    field: str
    """The field that was written."""
    outcomes: dict[str, int]
    """How many detections were "moved", "unchanged" or left alone, with the reason in the key."""
    skipped: dict[str, str]
    """The path of each image that could not be used, and why."""

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in self.outcomes.items())
        first = next((f" The first image that was skipped: {why}" for why in self.skipped.values()), "")
        return f"Field {self.field!r}: {counts}.{first}"


def refine_detections(
    view: Any,
    field: str,
    out_field: str | None = None,
    *,
    prior: str | Prior | None = None,
    margin: float = 0,
    overwrite: bool = False,
    refiner: Refiner | None = None,
    progress: Callable[[float], None] | None = None,
) -> RefinedDetections:
    """Tighten the detections that a view shows. Each sample is saved as it is done, so the same call resumes.

    Args:
        view: A FiftyOne dataset of images, or a view of one.
        field: A `Detections` field.
        out_field: Gets a copy of each detection, with its tight box. None is `field` with "_tight" added.
            Give `field` itself to move the boxes in place.
        prior: As for `Refiner.refine`, as is `margin`.
        overwrite: Refine again the detections that an earlier call did, and so discard any edits to their copies.
        refiner: None is the shipped model.
        progress: Called after each sample, with the fraction that is done.

    Raises:
        InputError: An argument cannot be used, or the view shows no detection. An image that cannot be used is
            skipped, and logged.
    """
    dataset, out_field = dataset_of(view), default_out_field(field) if out_field is None else out_field
    check_fields(dataset, field, out_field)
    check_margin(margin)
    if not (shown := shown_detections(view, field)):
        raise InputError(f"the view shows no detection in {field!r}; choose another field, or widen the view")
    model = refiner or Refiner(threads=1)
    found_prior = model.find_prior(prior)
    declare_fields(dataset, field, out_field)

    def refine(job: _SampleJob) -> tuple[_SampleJob, Refinement | InputError | None]:
        """It runs on other threads, and so leaves the database alone."""
        if not job.rows:
            return job, None
        try:
            return job, model.refine(job.path, job.boxes, "xywh", "normalized", margin=margin, prior=found_prior)
        except InputError as error:
            return job, error

    samples = whole_samples(dataset, list(shown), list({field, out_field}))
    jobs = (_SampleJob(sample, field, out_field, shown[sample.id], overwrite) for sample in samples)
    outcomes, skipped = Counter({"moved": 0}), {}
    with closing(ordered_map(refine, jobs, model.workers)) as results:
        for done, (job, result) in enumerate(results, 1):
            if isinstance(result, InputError):
                logger.warning("Skipped: %s", result)
                skipped[job.path] = str(result)
                outcomes["left: image skipped"] += len(job.todo)
            else:
                outcomes.update(job.save(result))
            outcomes.update(["left: refined before"] * job.refined_before)
            if progress is not None:
                progress(done / len(shown))
    return RefinedDetections(out_field, dict(outcomes), skipped)


class _SampleJob:
    """The detections of one sample that are to be refined, and the saving of their results."""

    def __init__(self, sample: Any, field: str, out_field: str, shown: set[str], overwrite: bool) -> None:
        self._sample, self._out_field, self._in_place = sample, out_field, field == out_field
        self._container = type(sample[field])
        detections = sample[field].detections
        self._copies = [] if self._in_place or sample[out_field] is None else list(sample[out_field].detections)
        if self._in_place:
            earlier = {each.id for each in detections if "tightbox_original_box" in each}
        else:
            earlier = set(map(_source_id, self._copies))
        chosen = [each for each in detections if each.id in shown]
        self.todo = [each for each in chosen if overwrite or each.id not in earlier]
        self.refined_before = len(chosen) - len(self.todo)
        self.path: str = sample.filepath
        # Every upright box goes to the model, so that no box swallows a neighbour that was not chosen.
        upright = [each for each in detections if _shape(each) not in ("invalid", "rotation")]
        self.boxes = [list(each.bounding_box) for each in upright]
        may_move = {each.id for each in self.todo if not _shape(each)}
        self.rows = {each.id: row for row, each in enumerate(upright) if each.id in may_move}
        """For the id of each detection that may move, its row in `boxes`."""

    def save(self, result: Refinement | None) -> list[str]:
        """Returns each detection's outcome."""
        written = {each.id: each if self._in_place else each.copy() for each in self.todo}
        for source_id, detection in written.items():
            if result is not None and source_id in self.rows:
                _apply(detection, result, self.rows[source_id])
            else:
                detection["tightbox_outcome"] = f"left: {_shape(detection)}"
            if not self._in_place:
                detection["tightbox_source_id"] = source_id
        if written and not self._in_place:
            copies = [*(each for each in self._copies if _source_id(each) not in written), *written.values()]
            if self._sample[self._out_field] is None:
                self._sample[self._out_field] = self._container()
            self._sample[self._out_field].detections = copies
        if written:
            self._sample.save()
        return [each["tightbox_outcome"] for each in written.values()]


def _apply(detection: Any, result: Refinement, row: int) -> None:
    if "tightbox_original_box" not in detection:
        detection["tightbox_original_box"] = list(detection.bounding_box)
    if result.changed[row]:
        detection.bounding_box = result.boxes[row].tolist()
    detection["tightbox_outcome"] = "moved" if result.changed[row] else "unchanged"
    qualities = result.quality[row].item(), result.input_quality[row].item()
    for name, value in zip(("tightbox_quality", "tightbox_input_quality"), qualities, strict=True):
        detection[name] = None if math.isnan(value) else round(value, 4)


def _source_id(copy: Any) -> str | None:
    """None for a detection that a person added to the field."""
    return getattr(copy, "tightbox_source_id", None)


def _shape(detection: Any) -> str:
    """Why a detection's box may not move, if anything. A mask is stored relative to its box, and would stretch."""
    box = detection.bounding_box or []
    if len(box) != 4 or not all(each is not None and abs(each) <= _MAX_FRACTION for each in box) or min(box[2:]) <= 0:
        return "invalid"
    if is_rotated(detection.get_attribute_value("rotation", None)):
        return "rotation"
    if parse_flag(detection.get_attribute_value("iscrowd", None)):
        return "crowd"
    return "mask" if detection.has_mask else ""
