"""Reading one COCO annotation file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ..dataset import Dataset, Moves, OtherFormatError
from ..json_text import parse_json
from ..sample import NO_BOX, NO_LABEL, Annotation, Sample, invalid
from ..values import parse_size
from .images import locate_images
from .results import MAX_BYTES, id_key
from .rows import Row, parse_row
from .writer import JsonStyle, write_coco

_MIN_BOXES_TO_DETECT_XYXY = 20


class Coco(Dataset):
    """One COCO file. The whole document is kept, so that it can be written again with every unknown field."""

    format, is_one_file = "COCO", True

    def __init__(self, path: Path, images: Path | None, boxes: bool = True) -> None:
        super().__init__()
        self._path = path
        self._document, self._style = self._load(path)
        try:
            annotations = _annotations(self._document)
            entries = _by_id(self._document, "images")
            has_categories = annotations or self._document.get("categories") is not None
            categories = _by_id(self._document, "categories", "name") if has_categories else {}
            self._indices, objects = self._objects_by_image(annotations, entries, categories, boxes)
            names = [_file_name(entry, index) for index, entry in enumerate(entries.values())]
            paths, self.doubts = locate_images(path, names, images)
            self.samples = [
                Sample.of(image, parse_size(entry.get("width"), entry.get("height")), found, id=entry["id"])
                for image, entry, found in zip(paths, entries.values(), objects, strict=True)
            ]
            _refuse_xyxy(self.samples)
        except InputError as error:
            raise type(error)(f"{str(path)!r}: {error}") from None
        self.category = next((each["id"] for each in categories.values()), 1)
        self.classes = {str(each["name"]).strip(): each["id"] for each in categories.values()}
        self.doubt_shared_images([name.replace("\\", "/").removeprefix("./") for name in names])

    def _load(self, path: Path) -> tuple[Any, JsonStyle]:
        data = self.read(path, MAX_BYTES)
        return parse_json(data, path), JsonStyle.of(data)

    def _objects_by_image(
        self, annotations: list[Any], images: dict[str, Row], categories: dict[str, Row], boxes: bool
    ) -> tuple[list[list[int]], list[list[Annotation]]]:
        """For each image, the indices of its rows in `annotations`, and the objects that they describe."""
        indices: dict[str, list[int]] = {key: [] for key in images}
        objects: dict[str, list[Annotation]] = {key: [] for key in images}
        labels = {key: str(each["name"]).strip() for key, each in categories.items()}
        for index, entry in enumerate(annotations):
            row = entry if isinstance(entry, dict) else {}
            image, label = id_key(row.get("image_id")), labels.get(id_key(row.get("category_id")))
            if image not in images or label is None:
                fault = _unknown_id_message(row, "category_id" if image in images else "image_id")
                if not boxes:  # The label is all that is wanted, and it is unknown.
                    raise InputError(f"annotations[{index}]: {fault}")
                found = invalid(label or NO_LABEL, fault)
            else:
                found = parse_row(row, label) if boxes else Annotation(NO_BOX, label)
            if found.fault:
                self.faults.append(f"{str(self._path)!r}, annotations[{index}]: {found.fault}")
            if image in images:
                indices[image].append(index)
                objects[image].append(found)
        return list(indices.values()), list(objects.values())

    def row_id(self, number: int, row: int) -> str:
        return str(self._document["annotations"][self._indices[number][row]].get("id", row + 1))

    def write(self, out: Path, moves: Moves) -> None:
        moved = {
            indices[row]: box for number, indices in enumerate(self._indices) for row, box in moves(number).items()
        }
        write_coco(out, self._document, moved, self._style)


def _annotations(document: Any) -> list[Any]:
    """The "annotations" list. A file that only lists images, as a test split's does, has none."""
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise OtherFormatError(_missing_list_message("images"))
    rows = document.get("annotations")
    if rows is not None and not isinstance(rows, list):
        raise InputError(_missing_list_message("annotations"))
    if rows and not any(isinstance(row, dict) and ("category_id" in row or "bbox" in row) for row in rows):
        raise OtherFormatError("no annotation has a 'bbox' or a 'category_id'; give the file that holds the boxes")
    return rows or []


def _missing_list_message(table: str) -> str:
    return f"there is no {table!r} list; a COCO file holds 'images', 'annotations' and 'categories'"


def _unknown_id_message(row: Row, field: str) -> str:
    if row.get(field) is None:
        return f"it has no {field!r}; add it, or remove the entry"
    return f"it has {field} {row[field]!r:.60}, which the file does not list; correct the id"


def _by_id(document: dict[str, Any], table: str, *fields: str) -> dict[str, Row]:
    """The entries of one of the document's lists. Each must have an id, and these `fields`."""
    if not isinstance(document.get(table), list):
        raise InputError(_missing_list_message(table))
    found: dict[str, Row] = {}
    for index, row in enumerate(document[table]):
        for field in ("id", *fields):
            if not isinstance(row, dict) or row.get(field) is None:
                raise InputError(f"{table}[{index}] has no {field!r}; add it, or remove the entry")
        if found.setdefault(id_key(row["id"]), row) != row:
            raise InputError(f"two {table} have id {row['id']!r}; give each its own")
    return found


def _file_name(image: Row, index: int) -> str:
    """LVIS gives only a URL, which ends in the image's folder and name. It is never fetched."""
    if image.get("file_name") is not None:
        return str(image["file_name"])
    if image.get("coco_url"):
        return "/".join(str(image["coco_url"]).split("/")[-2:])
    raise InputError(f"images[{index}] has no 'file_name'; add it, or remove the entry")


def _refuse_xyxy(samples: list[Sample]) -> None:
    """Refuse a file whose bboxes are x1, y1, x2, y2. Read as x, y, width, height, many run off their images."""
    count = outside = 0
    for sample in samples:
        if sample.size is not None:
            boxes = sample.boxes[sample.boxes.any(axis=1)]
            last_two = boxes[:, 2:] - boxes[:, :2]  # The bbox's third and fourth numbers, as they were written.
            if not ((last_two > boxes[:, :2]) & (last_two <= np.add(sample.size, 1))).all():
                return  # They cannot be a bottom right corner.
            count += len(boxes)
            outside += int((boxes[:, 2:] > np.multiply(sample.size, 1.05)).any(axis=1).sum())
    if count >= _MIN_BOXES_TO_DETECT_XYXY and 4 * outside > count:
        raise InputError(
            f"{outside:,} of its {count:,} boxes run off their images, and all would fit as [x1, y1, x2, y2]; "
            "write each bbox as [x, y, width, height]"
        )
