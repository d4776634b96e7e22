"""Parsing one shape of a CVAT file, and giving a <box> new numbers."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from ...errors import InputError
from ..sample import NO_LABEL, Annotation, boxless, invalid, outlined
from ..values import check_pixel_units, is_rotated, parse_label, parse_number, parse_points

_SIDES = ("xtl", "ytl", "xbr", "ybr")


def parse_shape(element: Element, label: str | None) -> Annotation:
    """`label` is the shape's own, or its track's."""
    if not (label := parse_label(label)):
        return invalid(NO_LABEL, "it has no label; give it a class")
    try:
        match element.tag:
            case "box" if is_rotated(element.get("rotation")):
                return boxless(label, "rotation")
            case "box":
                return Annotation(_box(element), label)
            case "polygon":
                points = [each.split(",") for each in element.get("points", "").split(";")]
                return outlined(label, *parse_points(points))
            case "mask":
                x, y, width, height = _numbers(element, ("left", "top", "width", "height"))
                return outlined(label, (x, x + width), (y, y + height))
            case "points" | "skeleton":
                return boxless(label, "keypoints")
            case _:
                return boxless(label, "other shape")
    except InputError as error:
        return invalid(label, str(error))


def moved_attributes(box: list[float]) -> dict[str, str]:
    """The new values for those of these attributes that a <box> has.

    In a track, a box that moves becomes a keyframe. CVAT imports no other box, so the move would be lost.
    """
    return {name: f"{value:.2f}" for name, value in zip(_SIDES, box, strict=True)} | {"keyframe": "1"}


def _box(element: Element) -> tuple[float, float, float, float]:
    x1, y1, x2, y2 = numbers = _numbers(element, _SIDES)
    if x2 < x1 or y2 < y1:
        raise InputError("it has xbr < xtl or ybr < ytl; swap them, or if they are a size, add xtl and ytl")
    check_pixel_units(numbers, "CVAT")
    return x1, y1, x2, y2


def _numbers(element: Element, names: tuple[str, ...]) -> list[float]:
    return [parse_number(element.get(name), name) for name in names]
