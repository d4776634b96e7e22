"""Finding the view of an image that its boxes were drawn on: before or after its EXIF rotation, and at what size."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, get_args

import numpy as np
from PIL import Image

from ..errors import InputError
from ..geometry import Boxes, Size, rescale
from ..inputs.images import Header, StoredImage
from .embedded_images import stored_image

Orientation = Literal["upright", "stored"]
"""Boxes lie on the image as a viewer shows it, after its EXIF rotation, or on the pixels as the file stores them."""
ORIENTATIONS: tuple[Orientation, ...] = get_args(Orientation)


class AnnotatedImage(Protocol):
    """The fields of a `Sample` that alignment reads."""

    @property
    def path(self) -> Path: ...
    @property
    def size(self) -> Size | None: ...
    @property
    def boxes(self) -> Boxes: ...
    @property
    def normalized(self) -> bool: ...


class Alignment(NamedTuple):
    """How a sample's boxes lie on its image file."""

    orientation: Orientation
    image_size: Size
    """The image's real size in that orientation."""
    frame: Size
    """The size that the boxes' coordinates refer to. It differs from `image_size` if the image was resized since."""
    rotated: bool = False
    """The image has an EXIF rotation."""
    ambiguous: bool = False
    """The image has an EXIF rotation, and its size does not show whether the boxes follow it."""

    def on_image(self, boxes: Boxes) -> Boxes:
        """Convert boxes from the frame's pixels to the image's."""
        return rescale(boxes, self.frame, self.image_size)

    def view(self, stored: StoredImage) -> Image.Image:
        """The image in this orientation."""
        return stored.upright() if self.orientation == "upright" else stored.unrotated()


def check_orientation(exif: object) -> None:
    if exif not in (None, *ORIENTATIONS):
        raise InputError(f"exif must be None, 'upright' or 'stored', not {exif!r:.80}")


def in_frame(sample: AnnotatedImage, frame: Size) -> Boxes:
    """A sample's boxes in the frame's pixels, as float64. This is where YOLO's fractions become pixels."""
    boxes: Boxes = sample.boxes.astype(np.float64)
    if not sample.normalized:
        return boxes
    # YOLO files round to six decimals, so a side at 40 pixels comes back as 39.99998. Undoing that rounding gives the
    # same box the same result in any format.
    boxes = rescale(boxes, (1, 1), frame)
    rounded = boxes.round(2).astype(np.float32)
    is_rounding_error = (np.abs(rounded - boxes) <= max(frame) * 1e-6).all(axis=1, keepdims=True)
    return np.where(is_rounding_error, rounded, boxes)


def open_aligned(
    sample: AnnotatedImage, assume: Orientation = "upright", max_reduction: Callable[[Alignment], float] | None = None
) -> tuple[Image.Image, Alignment]:
    """The RGB image that a sample's boxes were drawn on. See `align`.

    With `max_reduction`, a large JPEG may come back reduced. The alignment's `image_size` is then the reduced one.
    """
    stored = stored_image(sample.path, max_reduction and (lambda header: max_reduction(align(sample, header, assume))))
    width, height = (side * stored.reduction for side in stored.pixels.size)
    alignment = align(sample, Header((width, height), stored.rotation), assume)
    image = alignment.view(stored)
    return image, alignment._replace(image_size=image.size)


def align(sample: AnnotatedImage, header: Header, assume: Orientation = "upright") -> Alignment:
    """Match the size that the annotations state with the image's real one. `assume` decides only where sizes cannot.

    Raises:
        InputError: The stated size fits no view of the image, or the boxes could refer to either of two sizes.
    """
    views: dict[Orientation, Size] = {"upright": header.upright_size}
    if header.rotation is not None:
        views["stored"] = header.size
    stated = sample.size
    if stated is None:
        fits = [Alignment(orientation, size, size) for orientation, size in views.items()]
        if len(fits) > 1 and not sample.normalized:
            fits = [each for each in fits if _centres_inside(sample.boxes, each.frame)] or fits
    else:
        fits = [Alignment(orientation, size, stated) for orientation, size in views.items() if size == stated]
        fits = fits or _align_resized(sample, stated, views)
    if len(fits) == 1:
        return fits[0]._replace(rotated=header.rotation is not None)
    return next(each for each in fits if each.orientation == assume)._replace(rotated=True, ambiguous=True)


def _align_resized(sample: AnnotatedImage, stated: Size, views: dict[Orientation, Size]) -> list[Alignment]:
    """The boxes of a resized image may or may not have been resized with it. Only a box outside one size can tell."""
    resized = {orientation: size for orientation, size in views.items() if _same_aspect_ratio(size, stated)}
    if len(set(resized.values())) == 1:
        size = next(iter(resized.values()))
        sizes = (size,) if sample.normalized else (stated, size)  # Fractions hold at any size.
        frames = [frame for frame in sizes if _centres_inside(sample.boxes, frame)]
        if len(frames) == 1:
            return [Alignment(orientation, size, frames[0]) for orientation in resized]
    cause = "a resized copy, whose boxes would fit either size" if resized else "a rotated, cropped or other image"
    width, height = views["upright"]
    raise InputError(
        f"image {str(sample.path)!r} is {width} x {height} but its annotations say "
        f"{stated[0]} x {stated[1]}: {cause}; correct the size, or use the image that the boxes were drawn on"
    )


def _centres_inside(boxes: Boxes, size: Size) -> bool:
    """A loose box may reach past an image, but its centre does not."""
    return bool(((boxes[:, :2] + boxes[:, 2:]) / 2 <= size).all())


def _same_aspect_ratio(a: Size, b: Size) -> bool:
    """To within the rounding of the smaller one's width and height."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(sum(a), sum(b))
