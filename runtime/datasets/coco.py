"""COCO JSON."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from ..errors import InputError, one_line
from ..writing import write_atomically
from .dataset import Dataset, Moves
from .files import MAX_DEPTH, find_images, image_path
from .sample import NO_BOX, Annotation, Sample, is_turned, parse_flag, parse_number, parse_size

MAX_BYTES = 2 << 30  # COCO's own train2017 file is under a quarter of this.
_ANGLES = ("rotation", "angle")


class Coco(Dataset):
    format, is_one_file = "COCO", True

    def __init__(self, path: Path, images: Path | None, boxes: bool = True) -> None:
        super().__init__()
        self._document = self._load(path)
        try:
            entries = _by_id(self._document, "images", "file_name")
            categories = _by_id(self._document, "categories", "name")
            self._rows, objects = _objects_by_image(self._document, entries, categories, boxes)
            names = [str(entry["file_name"]) for entry in entries.values()]
            folders = [images] if images else _usual_folders(path)
            paths = find_images(folders, lambda folder: (image_path(folder, name) for name in names))
            self.samples = [
                Sample.of(image, parse_size(entry.get("width"), entry.get("height")), found, id=entry["id"])
                for image, entry, found in zip(paths, entries.values(), objects, strict=True)
            ]
        except InputError as error:
            raise InputError(f"{str(path)!r}: {error}") from None
        self.category = next((each["id"] for each in categories.values()), 1)
        self.classes = {str(each["name"]).strip(): each["id"] for each in categories.values()}
        self.doubt_shared_images([name.replace("\\", "/").removeprefix("./") for name in names])

    def _load(self, path: Path) -> Any:
        data = self.read(path, MAX_BYTES)
        indent = re.match(rb"(?:\xef\xbb\xbf)?\s*\{\r?\n([ \t]{1,8})", data)
        self._style: dict[str, Any] = {"indent": indent and indent[1].decode(), "ensure_ascii": data.isascii()}
        too_deep = InputError(f"{str(path)!r} is nested over the limit of {MAX_DEPTH} levels; export it again")
        try:
            document = json.loads(data)
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            raise InputError(f"{str(path)!r} is not valid JSON ({one_line(error)}); export it again") from error
        level = [[document]]
        for _ in range(MAX_DEPTH + 1):
            inside = (each.values() if isinstance(each, dict) else each for each in level)
            level = [each for values in inside for each in values if type(each) in (dict, list)]
        if level:
            raise too_deep
        return document

    def row_id(self, number: int, row: int) -> str:
        return str(self._document["annotations"][self._rows[number][row]].get("id", row + 1))

    def write(self, out: Path, moves: Moves) -> None:
        annotations = list(self._document["annotations"])
        for number, places in enumerate(self._rows):
            for row, box in moves(number).items():
                annotations[places[row]] = _moved(annotations[places[row]], box)
        text = json.dumps(self._document | {"annotations": annotations}, **self._style)
        write_atomically(out, text.encode(errors="backslashreplace"))  # Which is how JSON writes a lone surrogate.


def _moved(row: dict[str, Any], box: list[float]) -> dict[str, Any]:
    x1, y1, x2, y2 = (round(each, 3) for each in box)
    width, height = round(x2 - x1, 3), round(y2 - y1, 3)
    moved = row | {"bbox": [x1, y1, width, height]}
    if "area" in row and not _is_a_masks(row["area"], float(row["bbox"][2]) * float(row["bbox"][3])):
        moved["area"] = round(width * height, 6)
    return moved


def _is_a_masks(area: Any, box_area: float) -> bool:
    """A file whose masks were stripped keeps their areas, which are less than their boxes'."""
    try:
        return 0 < float(area) < box_area * 0.99 - 1
    except (TypeError, ValueError, OverflowError):
        return False


def _usual_folders(path: Path) -> list[Path]:
    here, above = path.parent, path.absolute().parent.parent
    split = path.stem.removeprefix("instances_")
    return [
        *(root / below for root in (here, above) for below in (f"images/{split}", split, "images")),
        here,
        here / "data",
        above,
    ]


def _rows(document: Any, table: str, *fields: str) -> list[dict[str, Any]]:
    rows = document.get(table) if isinstance(document, dict) else None
    if not isinstance(rows, list):
        raise InputError(f"there is no {table!r} list; a COCO file holds 'images', 'annotations' and 'categories'")
    for index, row in enumerate(rows):
        for field in fields:
            if not isinstance(row, dict) or row.get(field) is None:
                raise InputError(f"{table}[{index}] has no {field!r}; add it, or remove the entry")
    return rows


def _key(identifier: Any) -> str:
    """Ids compare as text, since files mix 7, 7.0 and "7"."""
    whole = isinstance(identifier, float) and identifier.is_integer()
    return str(int(identifier) if whole else identifier)


def _by_id(document: Any, table: str, field: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for row in _rows(document, table, "id", field):
        if found.setdefault(_key(row["id"]), row) != row:
            raise InputError(f"two {table} have id {row['id']!r}; give each its own")
    return found


def _objects_by_image(
    document: Any, images: dict[str, Any], categories: dict[str, Any], boxes: bool
) -> tuple[list[list[int]], list[list[Annotation]]]:
    """For each image, its places among the annotations, and what they say."""
    places: dict[str, list[int]] = {key: [] for key in images}
    objects: dict[str, list[Annotation]] = {key: [] for key in images}
    labels = {key: str(each["name"]).strip() for key, each in categories.items()}
    for index, row in enumerate(_rows(document, "annotations", "image_id", "category_id")):
        where = f"annotations[{index}]"
        for field, table in (("image_id", images), ("category_id", categories)):
            if _key(row[field]) not in table:
                raise InputError(
                    f"{where} has {field} {row[field]!r:.60}, which the file does not list; correct the id"
                )
        places[_key(row["image_id"])].append(index)
        label = labels[_key(row["category_id"])]
        objects[_key(row["image_id"])].append(_annotation(row, label, where) if boxes else Annotation(NO_BOX, label))
    return list(places.values()), list(objects.values())


def _annotation(row: dict[str, Any], label: str, where: str) -> Annotation:
    bbox, shape = row.get("bbox"), _shape(row)
    if isinstance(bbox, list) and len(bbox) == 5:
        return Annotation(NO_BOX, label, True, "rotation")
    if shape and not bbox:
        return Annotation(NO_BOX, label, True, shape)
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise InputError(f"{where} has bbox {bbox!r:.60}; it must be [x, y, width, height]")
    x, y, width, height = (parse_number(value, f"a bbox value of {where}") for value in bbox)
    if width < 0 or height < 0:
        raise InputError(f"{where} has a negative size in bbox {bbox}; it must be [x, y, width, height]")
    return Annotation((x, y, x + width, y + height), label, shape in ("crowd", "rotation"), shape)


def _shape(row: dict[str, Any]) -> str:
    if parse_flag(row.get("iscrowd")):
        return "crowd"
    holders = (each for each in (row, row.get("attributes")) if isinstance(each, dict))  # The second is CVAT's place.
    if any(is_turned(holder.get(name)) for holder in holders for name in _ANGLES):
        return "rotation"
    if row.get("segmentation") and row["segmentation"] != [[]]:
        return "polygon"
    return "keypoints" if row.get("keypoints") else ""
