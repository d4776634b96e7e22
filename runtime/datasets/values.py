"""Numbers, sizes and flags as annotation files write them, which is often as text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..errors import InputError
from ..geometry import Size

_MAX_PIXELS = 1e9
_MAX_FRACTION = 1.05  # A box may reach a little past its image.


def parse_number(value: Any, what: str, kind: str = "number of pixels") -> float:
    """A coordinate or size. `what` names it in the error."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < _MAX_PIXELS:  # Written so that NaN fails.
        found = "missing" if value is None else f"{value!r:.40}"
        raise InputError(f"{what} is {found}; it must be a {kind}, such as 12 or 12.5")
    return number


def parse_points(points: Any, kind: str = "number of pixels") -> tuple[list[float], list[float]]:
    """The xs and the ys of a list of [x, y]."""
    if not (points and isinstance(points, list) and all(isinstance(each, list) and len(each) == 2 for each in points)):
        raise InputError(f"its points are {'missing' if points is None else repr(points):.60}; give pairs of x and y")
    xs, ys = ([parse_number(point[axis], "a point's value", kind) for point in points] for axis in (0, 1))
    return xs, ys


def check_pixel_units(numbers: Sequence[float], format_name: str) -> None:
    """Refuse a box whose four numbers should be pixels, but are fractions of the image."""
    if max(map(abs, numbers)) <= _MAX_FRACTION and not all(number.is_integer() for number in numbers):
        raise InputError(
            f"its box {numbers} is in normalized units, 0 to 1, and {format_name}'s units are pixels; "
            "multiply it by the image's width and height"
        )


def parse_label(value: Any) -> str:
    """A class name. Empty if there is none."""
    return "" if value is None else str(value).strip()


def parse_size(width: Any, height: Any) -> Size | None:
    """The stated size of an image. Tools that do not know it leave it out, or write 0."""
    size = round(parse_number(width or 0, "width")), round(parse_number(height or 0, "height"))
    return size if min(size) > 0 else None


def is_rotated(angle: Any) -> bool:
    """Tools write an upright box's angle as 0, or leave it out."""
    try:
        return float(angle or 0) != 0
    except (TypeError, ValueError, OverflowError):
        return True


def parse_flag(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true")
