"""Making a run's plan: find out how the images are oriented, then calibrate on a sample of the boxes."""

from __future__ import annotations

import logging
import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from PIL import Image

from ..bundles.manifest import Bundle
from ..datasets.alignment import Orientation
from ..datasets.dataset import Dataset
from ..errors import InputError
from ..geometry import Boxes
from ..pipeline.evidence import EvidenceCollector
from ..priors import Prior
from ..refiner import Refiner
from ..system.ordered_map import ordered_map
from .orientation import find_orientation
from .plan import Plan, plan_from_evidence
from .progress import progress_bar
from .worker import Task, make_tasks, open_task

logger = logging.getLogger("tightbox")


def plan_dataset(dataset: Dataset, refiner: Refiner, exif: Orientation | None = None, progress: bool = False) -> Plan:
    """Calibrate on a dataset, for a caller that will not go on to refine it. Skipped images are logged."""
    refiner.require_closeup("calibrate")
    for doubt in dataset.doubts.values():
        logger.warning("Skipped: %s", doubt)
    return make_plan(dataset, make_tasks(dataset), refiner, None, exif, progress, log_skipped=True)


def make_plan(
    dataset: Dataset,
    tasks: Sequence[Task],
    refiner: Refiner,
    prior: Prior | None,
    exif: Orientation | None,
    progress: bool,
    log_skipped: bool = False,
) -> Plan:
    """`prior` and `exif` are the user's. Each that is None is found out."""
    usable = [task for task in tasks if len(task.rows) and task.number not in dataset.doubts]
    # Only the first images of a large set are read. Ordering by name draws the same sample from any format or order.
    usable.sort(key=lambda task: zlib.crc32(ascii(task.sample.path.stem).encode()))
    orientation = exif or find_orientation(refiner, [task.sample for task in usable])
    settings = refiner.bundle.closeup
    if prior is not None or settings is None:
        return Plan(orientation, prior)

    collector = EvidenceCollector(settings)
    total = min(collector.room, sum(len(task.rows) for task in usable))
    loading = ordered_map(partial(_load, orientation, refiner.bundle), usable, refiner.workers)

    def looks() -> Iterator[Callable[[], int]]:
        for loaded in loading:
            if not isinstance(loaded, InputError):
                image, boxes, labels = loaded
                yield collector.reserve(refiner.scene_of(image, "rgb"), boxes, labels)
            elif log_skipped:  # Otherwise the image is named when its turn comes to be refined.
                bar.clear()
                logger.warning("Skipped: %s", loaded)
            if not collector.room:
                return

    looking = ordered_map(operator.call, looks(), refiner.workers)
    with closing(loading), closing(looking), progress_bar(progress, "Calibrating", total, "box") as bar:
        for count in looking:
            bar.update(count)
    return plan_from_evidence(orientation, collector.evidence(), settings)


def _load(
    orientation: Orientation | None, bundle: Bundle, task: Task
) -> tuple[Image.Image, Boxes, list[str]] | InputError:
    """An image, with the boxes that may move and their classes."""
    try:
        image, alignment, boxes = open_task(task, orientation, bundle)
    except InputError as error:
        return error
    return image, alignment.on_image(boxes[task.rows]), [task.sample.labels[row] for row in task.rows]
