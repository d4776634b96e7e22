"""Parsing the "result" list of a Label Studio annotation into regions, which are its objects.

A region has one result for each control that describes it: a rectangle, its labels, a text, and so on. They share an
id, and each repeats the region's coordinates.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from ...errors import InputError
from ...geometry import Size
from ..sample import NO_LABEL, Annotation, boxless, invalid, outlined
from ..values import is_rotated, parse_label, parse_number, parse_points, parse_size

BOX_KEYS = ("x", "y", "width", "height")
_SHAPE_KEYS = {"x", "points", "rle", "sequence", "vertices", "imageDataURL"}
_MAX_PERCENT = 105  # A box may reach a little past its image.


class Region(NamedTuple):
    id: str
    indices: list[int]
    """Of its results in the list."""
    image_tag: str
    """The name of the <Image> in the labelling config that it was drawn on."""
    item: Any
    """Its image's index, if that tag shows a list of images."""
    size: Size | None
    found: Annotation
    """Its box is in fractions of the image."""


def parse_regions(results: list[Any]) -> list[Region]:
    """Relations and choices for a whole image have no shape, and are not regions."""
    groups = defaultdict(list)
    for index, result in enumerate(results):
        value = result.get("value") if isinstance(result, dict) else None
        if isinstance(value, dict) and (_SHAPE_KEYS & value.keys() or _kind(result) == "rectangle"):
            # Converters may give one id to many regions, so the coordinates must match too.
            identity = result.get("id") or [index], result.get("to_name"), result.get("item_index")
            groups[repr((identity, [value.get(key) for key in BOX_KEYS]))].append(index)
    return [_region([results[index] for index in indices], indices) for indices in groups.values()]


def _region(results: list[Any], indices: list[int]) -> Region:
    first = results[0]
    size = parse_size(first.get("original_width"), first.get("original_height"))
    size = None if size == (1, 1) else size  # What Label Studio writes if the image had not loaded yet.
    region_id = str(first.get("id") or indices[0] + 1)
    return Region(region_id, indices, str(first.get("to_name")), first.get("item_index"), size, _parse(results))


def _parse(results: list[Any]) -> Annotation:
    if not (label := _label(results)):
        return invalid(NO_LABEL, "it has no label and no from_name; give it a class")
    kinds, value = set(map(_kind, results)), results[0]["value"]
    try:
        if "rectangle" in kinds:
            if is_rotated(value.get("rotation")) or is_rotated(results[0].get("image_rotation")):
                return boxless(label, "rotation")
            return Annotation(_box(value), label)
        if "polygon" in kinds:
            xs, ys = parse_points(value.get("points"), "percentage")
            return outlined(label, [x / 100 for x in xs], [y / 100 for y in ys])
    except InputError as error:
        return invalid(label, str(error))
    if all(key in value for key in BOX_KEYS):
        return invalid(
            label, f"it has a box, but its type is {results[0].get('type')!r:.40}; make it 'rectanglelabels'"
        )
    if kinds & {"brush", "bitmask", "magicwand"}:
        return boxless(label, "polygon")
    return boxless(label, "keypoints" if "keypoint" in kinds else "other shape")


def _kind(result: Any) -> str:
    """The type "rectanglelabels" is a "rectangle" with its labels built in, and likewise for the other shapes."""
    return str(result.get("type")).strip().lower().removesuffix("labels")


def _label(results: list[Any]) -> str:
    """The first of its labels. A control with no labels stands for one class, and gives it its own name."""
    lists = (each for result in results for key, each in result["value"].items() if key.endswith("labels"))
    labels = (each[0] if isinstance(each, list) else each for each in lists if each)
    return parse_label(next(labels, results[0].get("from_name")))


def _box(value: dict[str, Any]) -> tuple[float, float, float, float]:
    x, y, width, height = numbers = [parse_number(value.get(key), key, "percentage") for key in BOX_KEYS]
    if width < 0 or height < 0:
        raise InputError(f"its box {numbers} has a negative size; x and y must be the top left corner")
    if max(numbers) > _MAX_PERCENT:
        raise InputError(f"its box {numbers} is not in percent; divide pixels by the image's size, and multiply by 100")
    return x / 100, y / 100, (x + width) / 100, (y + height) / 100
