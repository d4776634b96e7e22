"""COCO JSON."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..errors import InputError, one_line
from .files import find_images, image_path, read_limited
from .sample import Annotation, Sample, parse_flag, parse_number, parse_size

MAX_BYTES = 2 << 30  # COCO's own train2017 file is under a quarter of this.


def read_coco(path: Path, images: Path | None) -> list[Sample]:
    """Every image in the file, in its order."""
    data = read_limited(path, MAX_BYTES)
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{str(path)!r} is not valid JSON ({one_line(error)}); export it again") from error
    try:
        entries = _by_id(document, "images", "file_name")
        objects = _objects_by_image(document, entries)
        paths = find_images(
            [images] if images else _usual_folders(path),
            lambda folder: (image_path(folder, str(entry["file_name"])) for entry in entries.values()),
        )
        return [
            Sample.of(image, parse_size(entry.get("width"), entry.get("height")), objects[key])
            for image, (key, entry) in zip(paths, entries.items(), strict=True)
        ]
    except InputError as error:
        raise InputError(f"{str(path)!r}: {error}") from None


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


def _objects_by_image(document: Any, images: dict[str, dict[str, Any]]) -> dict[str, list[Annotation]]:
    categories = _by_id(document, "categories", "name")
    objects: dict[str, list[Annotation]] = {key: [] for key in images}
    for index, row in enumerate(_rows(document, "annotations", "image_id", "category_id", "bbox")):
        where = f"annotations[{index}]"
        for field, table in (("image_id", images), ("category_id", categories)):
            if _key(row[field]) not in table:
                raise InputError(f"{where} has {field} {row[field]!r}, which the file does not list; correct the id")
        if not isinstance(row["bbox"], list) or len(row["bbox"]) != 4:
            raise InputError(f"{where} has bbox {row['bbox']!r:.60}; it must be [x, y, width, height]")
        x, y, width, height = (parse_number(value, f"a bbox value of {where}") for value in row["bbox"])
        if width < 0 or height < 0:
            raise InputError(f"{where} has a negative size in bbox {row['bbox']}; it must be [x, y, width, height]")
        label = str(categories[_key(row["category_id"])]["name"]).strip()
        box = (x, y, x + width, y + height)
        objects[_key(row["image_id"])].append(Annotation(box, label, parse_flag(row.get("iscrowd"))))
    return objects
