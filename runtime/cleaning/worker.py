"""The model's work on one image of a dataset."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..bundles.manifest import Bundle
from ..datasets import Sample
from ..datasets.alignment import Alignment, Orientation, in_frame, open_aligned
from ..datasets.dataset import Dataset
from ..datasets.formats import choose_classes
from ..datasets.paths import is_file
from ..errors import InputError
from ..geometry import Boxes, Floats, Size, box_sizes, clip, rescale
from ..pipeline.closeup import MIN_SIDE
from ..pipeline.crops import max_reduction
from ..pipeline.refine import refine_boxes
from ..refiner import Refiner
from .plan import Plan

COLUMNS = 8


class Task(NamedTuple):
    """One image to refine."""

    number: int
    """The sample's position in the dataset."""
    sample: Sample
    rows: NDArray[np.intp]
    """The sample's boxes that may move."""


class Finding(NamedTuple):
    """The model's result for one task, before any hold, margin or rounding."""

    number: int
    stamp: str
    problem: str = ""
    """Why the image could not be used."""
    frame: Size = (0, 0)
    table: Floats = np.zeros((0, COLUMNS))
    """For each of the task's rows: the tight box in the frame's pixels, `quality`, `input_quality`, whether a
    neighbour blocked it, and whether it is too small to judge."""


def make_tasks(dataset: Dataset, classes: Collection[str] = (), exclude_classes: Collection[str] = ()) -> list[Task]:
    """One task for each sample. A box may move if its class is chosen and its row holds only an upright box."""
    samples = dataset.samples
    if samples and not any(is_file(sample.path) for sample in samples):
        raise InputError(
            f"none of the {len(samples):,} images is there, such as {str(samples[0].path)!r}; "
            "name their folder with --images"
        )
    chosen, tasks = choose_classes(samples, classes, exclude_classes), []
    for number, sample in enumerate(samples):
        may_move = [label in chosen and not shape for label, shape in zip(sample.labels, sample.shapes, strict=True)]
        tasks.append(Task(number, sample, np.flatnonzero(may_move)))
    return tasks


def stamp_of(image: Path) -> str:
    """The file's size and time, which change when it does. Empty if it is missing."""
    try:
        facts = os.stat(image)
    except (OSError, ValueError):
        return ""
    return f"{facts.st_size} {facts.st_mtime_ns}"


def open_task(task: Task, orientation: Orientation | None, bundle: Bundle) -> tuple[Image.Image, Alignment, Boxes]:
    """The image, with as much detail as this model needs, and all of its boxes in the pixels of their frame."""

    def limit(alignment: Alignment) -> float:
        boxes = alignment.on_image(in_frame(task.sample, alignment.frame)[task.rows])
        return max_reduction(bundle, boxes, alignment.image_size)

    image, alignment = open_aligned(task.sample, orientation or "upright", limit)
    check_orientation_is_known(task.sample, alignment, orientation)
    return image, alignment, in_frame(task.sample, alignment.frame)


def check_orientation_is_known(sample: Sample, alignment: Alignment, orientation: Orientation | None) -> None:
    if alignment.ambiguous and orientation is None:
        raise InputError(
            f"image {str(sample.path)!r} has an EXIF rotation, and nothing tells whether its boxes follow it; "
            "pass --exif upright if they were drawn on the image as a viewer shows it, or --exif stored if not"
        )


def _without_short_steps(bundle: Bundle) -> Bundle:
    """A short step is too small to be held, and a doubtful move must reach a person whole."""
    return replace(bundle, closeup=bundle.closeup and replace(bundle.closeup, spoil_cost=0))


def examine(refiner: Refiner, plan: Plan, task: Task) -> Finding:
    stamp = stamp_of(task.sample.path)
    try:
        image, alignment, given = open_task(task, plan.orientation, refiner.bundle)
        boxes, may_move = alignment.on_image(given), np.isin(np.arange(len(given)), task.rows)
        groups = [(prior, members & may_move) for prior, members in plan.groups(task.sample.labels)]
        refined = refine_boxes(refiner.scene_of(image, "rgb"), _without_short_steps(refiner.bundle), boxes, groups)
    except InputError as error:
        return Finding(task.number, stamp, str(error))
    except MemoryError:
        return Finding(task.number, stamp, f"image {str(task.sample.path)!r} needs more memory; reduce it")
    inside = clip(boxes, image.size)
    moved = (refined.boxes != inside).any(axis=1, keepdims=True)
    tight = np.where(moved, rescale(refined.boxes, image.size, alignment.frame), given)
    too_small = box_sizes(inside).min(axis=1) < MIN_SIDE
    table = np.column_stack([tight, refined.quality, refined.input_quality, refined.blocked, too_small])
    return Finding(task.number, stamp, "", alignment.frame, table[task.rows])
