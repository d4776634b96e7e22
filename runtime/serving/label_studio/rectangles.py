"""Label Studio's rectangles: reading them from results, tightening them, and writing them back.

A rectangle is in percent of the image as a browser shows it, which is after its EXIF rotation, as in tightbox.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import InputError
from ...geometry import Boxes, Size, enlarged, pairwise_iou
from ...pipeline.scene import Scene
from ...refiner import Refiner
from .tasks import Result

_KEYS = ("x", "y", "width", "height")
_NEIGHBOURHOOD = 3
"""A rectangle is a neighbour of a drawn one if it touches that one enlarged by this factor."""


def regions_of(results: Sequence[Result]) -> list[Region]:
    """In order of first appearance. Each has copies of its results, so the given ones do not change."""
    by_id: dict[str | int, list[Result]] = {}
    for number, result in enumerate(results):
        by_id.setdefault(str(result["id"]) if result.get("id") else number, []).append(dict(result))
    return [Region(each) for each in by_id.values()]


class Region:
    """The results that share an id: a shape, and perhaps its labels, choices and text. Each repeats the shape."""

    def __init__(self, results: list[Result]) -> None:
        self.results = results
        self.rectangle = next((each for each in results if each.get("type") in ("rectangle", "rectanglelabels")), None)
        self.quality: float | None = None

    @property
    def is_rotated(self) -> bool:
        return self.rectangle is not None and self._number("rotation", default=0) % 360 != 0

    def box(self) -> Boxes:
        """xyxy, as fractions of the image. A rectangle that was dragged inside out has a negative size."""
        x, y, width, height = map(self._number, _KEYS)
        return np.sort([[x, y], [x + width, y + height]], axis=0).ravel() / 100

    def move(self, box: Boxes) -> None:
        x1, y1, x2, y2 = (np.clip(box.astype(float), 0, 1) * 100).tolist()
        for result in self.results:
            if isinstance(result.get("value"), dict) and "x" in result["value"]:
                result["value"] = result["value"] | dict(zip(_KEYS, (x1, y1, x2 - x1, y2 - y1), strict=True))

    def check_orientation(self, size: Size) -> None:
        """A rectangle records the size of the image that it was drawn on."""
        assert self.rectangle is not None
        drawn_on = self.rectangle.get("original_width"), self.rectangle.get("original_height")
        if drawn_on != size and drawn_on == size[::-1]:
            raise InputError(
                f"a rectangle was drawn on an image of {size[1]} x {size[0]}, but upright this one is "
                f"{size[0]} x {size[1]}; save the image as it was labelled, with no EXIF rotation"
            )

    def _number(self, key: str, default: Any = None) -> float:
        assert self.rectangle is not None
        try:
            number = self.rectangle["value"].get(key)
            return float(default if number is None else number)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            raise InputError(f"a rectangle's value needs a number as its {key}; correct it") from None


def tighten(
    refiner: Refiner, scene: Scene, chosen: Sequence[Region], others: Sequence[Region], options: Mapping[str, Any]
) -> None:
    """Move and score the chosen rectangles. The others stay, and keep the chosen ones off their objects."""
    for region in chosen:
        region.check_orientation(scene.size)
    boxes, other_boxes = (np.array([each.box() for each in group]).reshape(-1, 4) for group in (chosen, others))
    neighbours = other_boxes[(pairwise_iou(other_boxes, enlarged(boxes, _NEIGHBOURHOOD)) > 0).any(axis=1)]
    refined = refiner.refine(scene, np.vstack([boxes, neighbours]), units="normalized", **options)
    for region, box, changed, quality in zip(chosen, refined.boxes, refined.changed, refined.quality, strict=False):
        if changed:
            region.move(box)
        if not np.isnan(quality):
            region.quality = round(float(quality), 4)
            for result in region.results:
                result["score"] = region.quality
