"""Parsing one entry of a LabelMe file's "shapes" list."""

from __future__ import annotations

from typing import Any

from ...errors import InputError
from ..sample import NO_LABEL, Annotation, boxless, invalid, outlined
from ..values import check_pixel_units, parse_flag, parse_label, parse_points

_BOXLESS = {"rotation": "rotation", "oriented_rectangle": "rotation", "point": "keypoints", "points": "keypoints"}
_TOLERANCE_PX = 0.01


def parse_shape(shape: Any) -> Annotation:
    label = parse_label(shape.get("label")) if isinstance(shape, dict) else ""
    if not label:
        return invalid(NO_LABEL, "it has no label; give it a class")
    kind = str(shape.get("shape_type") or "polygon").strip().lower()  # The oldest files have only polygons.
    if kind not in ("rectangle", "polygon", "quadrilateral", "mask"):
        return boxless(label, _BOXLESS.get(kind, "other shape"))
    try:
        xs, ys = parse_points(shape.get("points"))
        if kind != "rectangle":
            return outlined(label, xs, ys)
        if len(xs) not in (2, 4):
            raise InputError(f"it is a rectangle with {len(xs)} points; give it two opposite corners, or all four")
        box = min(xs), min(ys), max(xs), max(ys)
        check_pixel_units(list(box), "LabelMe")
    except InputError as error:
        return invalid(label, str(error))
    pairs = zip(xs, ys, corner_indices(shape), strict=True)
    if any(abs(x - box[x_side]) + abs(y - box[y_side]) > _TOLERANCE_PX for x, y, (x_side, y_side) in pairs):
        return boxless(label, "rotation")
    return Annotation(box, label, parse_flag(shape.get("difficult")), "locked" * parse_flag(shape.get("locked")))


def corner_indices(rectangle: Any) -> list[tuple[int, int]]:
    """For each point, the indices of its x and y in the xyxy box. People start a rectangle at any corner."""
    xs, ys = parse_points(rectangle["points"])
    return list(zip(_sides(xs, 0, 2), _sides(ys, 1, 3), strict=True))


def _sides(values: list[float], low: int, high: int) -> list[int]:
    """The smaller half of the values lie on the low side."""
    smaller = sorted(range(len(values)), key=values.__getitem__)[: len(values) // 2]
    return [low if index in smaller else high for index in range(len(values))]
