"""One annotated image, whatever format it came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..geometry import Boxes, Size
from .alignment import Alignment, open_aligned
from .embedded_images import stored_image


class Annotation(NamedTuple):
    """One object, as a reader finds it."""

    box: tuple[float, float, float, float]
    label: str
    difficult: bool = False
    shape: str = ""
    """See `Sample.shapes`."""
    fault: str = ""
    """What is wrong with an invalid row, and the cure."""


NO_BOX = (0.0, 0.0, 0.0, 0.0)
"""Stands for an object that is not given as an upright box at all."""
NO_LABEL = "?"
"""The class of an invalid row that names none."""


def invalid(label: str, fault: str) -> Annotation:
    """A row that cannot be used. It keeps its place, and is written back as it was."""
    return Annotation(NO_BOX, label, True, "invalid", fault)


def boxless(label: str, shape: str) -> Annotation:
    """An object that is drawn as something else than an upright box. It is written back as it was."""
    return Annotation(NO_BOX, label, True, shape)


def outlined(label: str, xs: Sequence[float], ys: Sequence[float]) -> Annotation:
    """A polygon or a mask, with the box around these points. It does not move, and no other box may swallow it."""
    return Annotation((min(xs), min(ys), max(xs), max(ys)), label, False, "polygon")


@dataclass(frozen=True, eq=False)
class Sample:
    """An image's path and its objects, one row each.

    `boxes` is (N, 4) float32 xyxy in continuous pixels. `difficult` marks VOC's difficult objects and COCO's
    crowd regions, and rows with no upright box. `size` is what the annotations state, if they do.
    """

    path: Path
    """The image file, or a LabelMe file that holds the image itself. `read_image` reads either."""
    size: Size | None
    boxes: Boxes
    labels: tuple[str, ...]
    difficult: NDArray[np.bool_]
    shapes: tuple[str, ...]
    """Why a row's box may not move: "crowd", "polygon", "keypoints", "rotation", "other shape", "locked" or
    "invalid". Otherwise empty."""
    id: Any = None
    """The image's id, in a format that has one."""
    normalized: bool = False
    """The boxes are fractions of the image's size, as in YOLO. `read_dataset` returns no such sample."""
    split: str = ""
    """One of "train", "val" and "test", if a data.yaml or an export's layout puts it there. Otherwise empty."""
    alignment: Alignment | None = None
    """How the boxes lie on the image. `read_dataset` sets it before filtering classes, as any box may decide it."""

    @classmethod
    def of(cls, path: Path, size: Size | None, objects: Sequence[Annotation], **fields: Any) -> Sample:
        boxes = np.array([each.box for each in objects], dtype=np.float32).reshape(-1, 4)
        difficult = np.array([each.difficult for each in objects], dtype=bool)
        labels, shapes = tuple(each.label for each in objects), tuple(each.shape for each in objects)
        return cls(path, size, boxes, labels, difficult, shapes, **fields)

    def select(self, rows: Sequence[int] | NDArray[np.intp]) -> Sample:
        """The same image with only these objects."""
        index = np.asarray(rows, dtype=np.intp)
        labels, shapes = tuple(self.labels[row] for row in index), tuple(self.shapes[row] for row in index)
        return replace(self, boxes=self.boxes[index], labels=labels, difficult=self.difficult[index], shapes=shapes)

    def read_image(self) -> Image.Image:
        """The RGB image as the boxes were drawn on it: before or after its EXIF rotation, and at their size.

        Raises:
            InputError: The image cannot be read, or no view of it fits the annotations.
        """
        if self.alignment is None:
            image, alignment = open_aligned(self)
        else:
            image, alignment = self.alignment.view(stored_image(self.path)), self.alignment
        return image if image.size == alignment.frame else image.resize(alignment.frame, Image.Resampling.BICUBIC)
