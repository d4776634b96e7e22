"""Reading Label Studio's JSON export, and writing it again with nothing changed but the boxes that moved."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ..dataset import Dataset, Moves, OtherFormatError
from ..file_folder import FileFolder
from ..json_text import Place, parse_json, with_numbers
from ..sample import Sample
from ..values import parse_flag
from .images import image_name, locate_task_images
from .regions import BOX_KEYS, Region, parse_regions

logger = logging.getLogger("tightbox")
MAX_BYTES = 2 << 30
_ANNOTATION_KEYS = ("annotations", "completions")  # The second is the name before version 1.0.


class _Entry(NamedTuple):
    """What one annotation drew on one image. Two people's boxes for the same object are thus never neighbours."""

    task: str
    name: str | None
    place: Place
    """Of the annotation's "result" list."""
    regions: list[Region]


class LabelStudio(Dataset):
    """A list of tasks, or one task. If no task has been annotated, the boxes are those of the predictions."""

    format, is_one_file = "Label Studio", True

    def __init__(self, path: Path, images: Path | None, boxes: bool = True) -> None:
        super().__init__()
        self._path = path
        document = parse_json(self.read(path, MAX_BYTES), path)
        try:
            self._entries = list(_entries(_tasks(document)))
        except InputError as error:
            raise type(error)(f"{str(path)!r}: {error}") from None
        names = [entry.name or entry.task for entry in self._entries]
        paths, self.doubts = locate_task_images(path, names, images)
        self.samples = [self._sample(entry, image, boxes) for entry, image in zip(self._entries, paths, strict=True)]
        self.doubt_shared_images(names)
        for number, entry in enumerate(self._entries):
            if entry.name is None:
                self.doubts[number] = (
                    f"{str(path)!r}, {entry.task}: its 'data' has no image, or several; "
                    "give the field with the image the name that its results have as 'to_name'"
                )

    def _sample(self, entry: _Entry, image: Path, boxes: bool) -> Sample:
        place = f"{str(self._path)!r}, {entry.task}, region"
        objects = [self.checked(each.found, f"{place} {each.id!r:.60}", boxes) for each in entry.regions]
        size = next((each.size for each in entry.regions if each.size), None)
        return Sample.of(image, size, objects, normalized=True)

    def row_id(self, number: int, row: int) -> str:
        return self._entries[number].regions[row].id

    def write(self, out: Path, moves: Moves) -> None:
        numbers: dict[Place, float] = {}
        for number, entry in enumerate(self._entries):
            for row, box in moves(number).items():
                x1, y1, x2, y2 = (round(100 * side, 6) for side in box)
                for key, value in zip(BOX_KEYS, (x1, y1, round(x2 - x1, 6), round(y2 - y1, 6)), strict=True):
                    numbers |= {(*entry.place, index, "value", key): value for index in entry.regions[row].indices}
        out.write_bytes(with_numbers(self.read(self._path, MAX_BYTES), numbers))


class LabelStudioFolder(FileFolder):
    format, suffix = "Label Studio", ".json"

    def open_file(self, file: Path, images: Path | None, boxes: bool) -> LabelStudio:
        return LabelStudio(file, images, boxes)


def _tasks(document: Any) -> dict[Place, Any]:
    tasks: dict[Place, Any] = {(): document}
    if isinstance(document, list):
        tasks = {(index,): task for index, task in enumerate(document)}
    has_data = [isinstance(task, dict) and isinstance(task.get("data"), dict) for task in tasks.values()]
    lists = {*_ANNOTATION_KEYS, "predictions"}
    if not any(is_task and lists & task.keys() for is_task, task in zip(has_data, tasks.values(), strict=True)):
        raise OtherFormatError("it has no task with 'data' and 'annotations'; export the project as JSON")
    if not all(has_data):
        raise InputError(f"entry {has_data.index(False) + 1} has no 'data' object; add it, or remove the entry")
    return tasks


def _entries(tasks: dict[Place, Any]) -> Iterator[_Entry]:
    is_annotated = any(_result_lists(task, _ANNOTATION_KEYS, cancelled=False) for task in tasks.values())
    keys = _ANNOTATION_KEYS if is_annotated else ("predictions",)
    for position, (place, task) in enumerate(tasks.items(), 1):
        title, by_image = f"task {task.get('id', position)!s:.40}", defaultdict(list)
        for below, results in _result_lists(task, keys, cancelled=False).items():
            for region in parse_regions(results):
                by_image[below, image_name(task["data"], region.image_tag, region.item)].append(region)
        for (below, name), regions in by_image.items():
            yield _Entry(title, name, (*place, *below), regions)
        if not by_image:
            yield _Entry(title, image_name(task["data"], "image", None), place, [])
    _report_others(list(tasks.values()), is_annotated)


def _result_lists(task: Any, keys: tuple[str, ...], cancelled: bool) -> dict[Place, list[Any]]:
    """The results of the task's entries under these keys that were, or were not, skipped by their annotator."""
    return {
        (key, index, "result"): each["result"]
        for key in keys
        if isinstance(task.get(key), list)
        for index, each in enumerate(task[key])
        if isinstance(each, dict) and isinstance(each.get("result"), list)
        if parse_flag(each.get("was_cancelled")) == cancelled
    }


def _report_others(tasks: list[Any], is_annotated: bool) -> None:
    others = {"skipped annotations": (_ANNOTATION_KEYS, True), "drafts": (("drafts",), False)}
    if is_annotated:
        others |= {"predictions": (("predictions",), False)}
    else:
        logger.info("No task has been annotated, so the boxes are those of the predictions.")
    for what, (keys, cancelled) in others.items():
        lists = (results for task in tasks for results in _result_lists(task, keys, cancelled).values())
        if count := sum(len(parse_regions(results)) for results in lists):
            logger.warning("Regions in %s are left alone: %s.", what, f"{count:,}")
