"""The objects of one training image, and how they follow it when it is rotated, flipped or cropped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from runtime.geometry import Boxes, Size, area, clip

Outline = Sequence[NDArray[np.floating[Any]]]
"""An object's parts, each a polygon (points, 2) in continuous pixels. It is empty if the shape is not known."""

MASK_SIZE = 48
_MIN_VISIBLE = 0.3  # The fraction of its box that must stay in the image for an object to be kept.
_NEARLY_WHOLE = 0.92  # With less than this in the image, the clipped box may be loose, so the outline is used.


@dataclass(frozen=True, eq=False)
class Objects:
    """Each field but `proposals` has one row for each object."""

    boxes: Boxes
    weights: NDArray[np.float64]
    """The relative probability of sampling each object."""
    labelled: NDArray[np.bool_]
    """True for the dataset's own objects, and false for those that were found or pasted."""
    whole: NDArray[np.bool_]
    """False for an object that a crop has cut, whose box may no longer be tight."""
    outlines: tuple[Outline, ...]
    proposals: Boxes = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    """Selective Search boxes of the whole image. They do not correspond to the rows."""

    @classmethod
    def of(cls, boxes: Boxes, weights: NDArray[np.float64] | None = None) -> Objects:
        count, every = len(boxes), np.ones(len(boxes), bool)
        return cls(boxes, np.ones(count) if weights is None else weights, every, every, ((),) * count)

    def __len__(self) -> int:
        return len(self.boxes)

    def where(self, keep: NDArray[np.bool_]) -> Objects:
        outlines = tuple(outline for outline, kept in zip(self.outlines, keep, strict=True) if kept)
        boxes, weights, labelled, whole = self.boxes[keep], self.weights[keep], self.labelled[keep], self.whole[keep]
        return Objects(boxes, weights, labelled, whole, outlines, self.proposals)

    def with_unlabelled(self, outlines: Sequence[Outline], weight: float) -> Objects:
        """These objects plus one for each outline, with the outline's bounding box and this weight."""
        return Objects(
            np.vstack([self.boxes, *map(bounds, outlines)], dtype=np.float32),
            np.append(self.weights, [weight] * len(outlines)),
            np.append(self.labelled, np.zeros(len(outlines), bool)),
            np.append(self.whole, np.ones(len(outlines), bool)),
            (*self.outlines, *outlines),
            self.proposals,
        )

    def mapped(self, linear: Any, shift: Any) -> Objects:
        """Apply the affine map p -> p @ linear + shift.

        A rotation drops the proposals and the objects with no outline, since their tight boxes are then unknown.
        """
        linear, shift = np.array(linear, np.float32), np.array(shift, np.float32)
        outlines = tuple([part @ linear + shift for part in outline] for outline in self.outlines)
        if np.count_nonzero(linear) == 2:  # A scaling, flip or transpose, under which boxes stay tight.
            boxes, proposals = (
                np.sort(each.reshape(-1, 2, 2) @ linear + shift, axis=1).reshape(-1, 4)
                for each in (self.boxes, self.proposals)
            )
            return replace(self, boxes=boxes, outlines=outlines, proposals=proposals)
        known = replace(self, outlines=outlines).where(np.array([len(each) > 0 for each in outlines], bool))
        boxes = np.array([bounds(outline) for outline in known.outlines], np.float32).reshape(-1, 4)
        return replace(known, boxes=boxes, proposals=self.proposals[:0])

    def inside(self, size: Size) -> Objects:
        """Clip the objects to an image of this size, and drop those that are mostly outside it."""
        boxes = clip(self.boxes, size)
        visible = area(boxes) / np.maximum(area(self.boxes), 1e-9)
        for row in np.flatnonzero((visible >= _MIN_VISIBLE) & (visible < _NEARLY_WHOLE)):
            if len(self.outlines[row]):
                boxes[row] = fill(self.outlines[row], np.array([0, 0, *size]), size).getbbox() or 0
        clipped = replace(self, boxes=boxes, proposals=clip(self.proposals, size))
        return replace(clipped, whole=self.whole & (visible >= _NEARLY_WHOLE)).where(visible >= _MIN_VISIBLE)


def bounds(outline: Outline) -> Boxes:
    points = np.vstack(outline)
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def object_mask(objects: Objects, row: int) -> NDArray[np.uint8]:
    """One object's mask over its own box. It is empty if the outline is not known."""
    if not len(objects.outlines[row]):
        return np.zeros((MASK_SIZE, MASK_SIZE), np.uint8)
    return np.asarray(fill(objects.outlines[row], objects.boxes[row], (MASK_SIZE, MASK_SIZE)))


def fill(outline: Outline, window: Boxes, size: Size) -> Image.Image:
    """Rasterise an outline: a mask of `size` that covers the box `window`, with 255 on the object and 0 elsewhere."""
    mask = Image.new("L", size)
    pen, scale = ImageDraw.Draw(mask), size / (window[2:] - window[:2])
    for part in outline:
        pen.polygon(((part - window[:2]) * scale).ravel().tolist(), fill=255)
    return mask
