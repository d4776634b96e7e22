"""A canvas that draws anti-aliased masks, and reads each object's box from the samples that stay visible.

Coordinates are continuous: pixel i spans i to i + 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from .shapes import SQUARE, Points, fit, homography, project

Pixels = NDArray[np.uint8]
Colour = tuple[float, ...]
Paint = Colour | Pixels  # An image is stretched over the mask that it paints.

SAMPLES = 4  # Along each side of a pixel.
MIN_VISIBLE_FRACTION = 0.4
MIN_SIDE = 4
MIN_CONTRAST = 9  # Mean grey levels between an object and what it covers.
_SHIFT = 4  # Bits of fraction in the points that OpenCV draws.


@dataclass(frozen=True)
class Mask:
    """Samples of 0 or 255, whose top left corner is that of the pixel (x, y)."""

    x: int
    y: int
    samples: Pixels

    def within(self, samples: Pixels, x: int = 0, y: int = 0) -> Pixels:
        """The view under this mask of larger `samples` that start at the pixel (x, y)."""
        top, left = (self.y - y) * SAMPLES, (self.x - x) * SAMPLES
        return samples[top : top + self.samples.shape[0], left : left + self.samples.shape[1]]

    def coverage(self) -> Pixels:
        half = cv2.resize(self.samples, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return cv2.resize(half, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)  # Quicker than one step.


@dataclass(frozen=True)
class Finish:
    """How an object meets its surroundings. The rim lies inside its box, and the shadow or halo outside."""

    rim: Colour | None = None
    rim_width: int = 1
    shadow: Colour | None = None
    shadow_offset: tuple[int, int] = (0, 0)
    shadow_blur: int = 2
    shadow_opacity: float = 0.5
    softness: float = 0
    opacity: float = 1


PLAIN = Finish()


def union(masks: Sequence[Mask]) -> Mask:
    x, y = min(mask.x for mask in masks), min(mask.y for mask in masks)
    height = max((mask.y - y) * SAMPLES + mask.samples.shape[0] for mask in masks)
    width = max((mask.x - x) * SAMPLES + mask.samples.shape[1] for mask in masks)
    samples = np.zeros((height, width), np.uint8)
    for mask in masks:
        view = mask.within(samples, x, y)
        view |= mask.samples
    return Mask(x, y, samples)


def stretch(paint: Paint, width: int, height: int) -> Pixels:
    """A new image of this size."""
    if isinstance(paint, tuple):
        return cv2.rectangle(np.empty((height, width, 3), np.uint8), (0, 0), (width, height), paint, -1)
    return cv2.resize(paint, (width, height))


def blend(under: Pixels, over: Pixels, coverage: Pixels, opacity: float = 1) -> Pixels:
    weights = coverage * np.float32(opacity / 255)
    return cv2.blendLinear(over, under, weights, 1 - weights)


class Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.pixels: Pixels = np.zeros((height, width, 3), np.uint8)
        self.view: Points | None = None  # A homography from the points given to the image.
        self._layers: list[tuple[Mask, bool]] = []  # True for an object, False for what hides earlier objects.

    def clear(self, paint: Paint) -> None:
        self.pixels = stretch(paint, self.width, self.height)

    def shape(self, outline: Points) -> Mask:
        mask, points = self._blank(outline, 0)
        # fillPoly takes sample centres, and fills those on the outline too: pull the outline in by half a sample.
        low = points.min(axis=0)
        extent = np.maximum(points.max(axis=0) - low, 1)
        points = low + (points - low) * (1 - 1 / extent)
        cv2.fillPoly(mask.samples, [_fixed_point(points)], 255, shift=_SHIFT)
        return mask

    def stroke(self, line: Points, width: float) -> Mask:
        mask, points = self._blank(line, width / 2)
        thickness = max(1, round(width * SAMPLES) - 1)
        cv2.polylines(mask.samples, [_fixed_point(points - 0.5)], False, 255, thickness, shift=_SHIFT)
        return mask

    def stencil(self, bitmap: Pixels, quad: Points) -> Mask:
        """The bright part of a grey bitmap, mapped onto a parallelogram."""
        mask, corners = self._blank(quad, 0)
        (left, top), (right, top_right), _, (bottom_left, bottom) = np.rint(corners).astype(int).tolist()
        height, width = mask.samples.shape
        if top == top_right and left == bottom_left and 0 <= left < right <= width and 0 <= top < bottom <= height:
            mask.samples[top:bottom, left:right] = cv2.resize(bitmap, (right - left, bottom - top))
        else:
            across, down = (corners[1] - corners[0]) / bitmap.shape[1], (corners[3] - corners[0]) / bitmap.shape[0]
            matrix = np.array([across, down, corners[0] + (across + down) / 2 - 0.5]).T
            cv2.warpAffine(bitmap, matrix, (width, height), mask.samples)
        cv2.threshold(mask.samples, 127, 255, cv2.THRESH_BINARY, mask.samples)
        return mask

    def draw(self, mask: Mask, paint: Paint, finish: Finish = PLAIN, *, min_contrast: float = 0) -> Mask:
        """Paint without labelling or hiding anything."""
        coverage = mask.coverage()
        height, width = coverage.shape
        over = stretch(paint, width, height)
        if finish.rim is not None:
            inner = cv2.erode(coverage, None, iterations=finish.rim_width)
            over = blend(stretch(finish.rim, width, height), over, inner)
        if min_contrast:
            under = self.pixels[mask.y : mask.y + height, mask.x : mask.x + width]
            if sum(cv2.mean(cv2.absdiff(under, over), coverage)) / 3 * finish.opacity < min_contrast:
                step = 2 * min_contrast / finish.opacity * (1 if under.mean() < 128 else -1)
                over = cv2.add(over, (step, step, step, 0))
        if finish.shadow is not None:
            spread = 2 * finish.shadow_blur + 1
            shade = cv2.blur(_pad(coverage, finish.shadow_blur), (spread, spread))
            x, y = (offset - finish.shadow_blur for offset in finish.shadow_offset)
            self._blend(mask.x + x, mask.y + y, shade, finish.shadow, finish.shadow_opacity)
        margin = math.ceil(2 * finish.softness)
        if margin:
            coverage = cv2.GaussianBlur(_pad(coverage, margin), (2 * margin + 1,) * 2, finish.softness)
            over = _pad(over, margin)
        self._blend(mask.x - margin, mask.y - margin, coverage, over, finish.opacity)
        return mask

    def draw_face(self, outline: Points, face: Pixels, quad: Points, finish: Finish = PLAIN) -> Mask:
        """Map an image onto a quad, and paint the part of it inside a unit outline."""
        mask = self.shape(fit(outline, quad))
        matrix = homography(SQUARE * face.shape[1::-1] - 0.5, self._seen(quad) - (mask.x + 0.5, mask.y + 0.5))
        size = mask.samples.shape[1] // SAMPLES, mask.samples.shape[0] // SAMPLES
        paint = cv2.warpPerspective(face, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        return self.draw(mask, paint, finish, min_contrast=MIN_CONTRAST)

    def label(self, mask: Mask) -> None:
        """Record an object that hides nothing: a part, a group, or something that one sees through."""
        self._layers.append((mask, True))

    def hide(self, mask: Mask) -> None:
        """Record something that hides the objects recorded before it."""
        self._layers.append((mask, False))

    def label_opaque(self, mask: Mask) -> None:
        self.hide(mask)
        self.label(mask)

    def boxes(self) -> NDArray[np.float32]:
        """The visible extent of each object, in the order of labelling, without the tiny and the mostly hidden."""
        hidden = np.zeros((self.height * SAMPLES, self.width * SAMPLES), np.uint8)
        boxes = []
        for mask, is_object in reversed(self._layers):
            above = mask.within(hidden)
            if not is_object:
                above |= mask.samples
                continue
            visible = cv2.subtract(mask.samples, above)
            x, y, width, height = (side / SAMPLES for side in cv2.boundingRect(visible))
            needed = MIN_VISIBLE_FRACTION * cv2.countNonZero(mask.samples)
            if min(width, height) >= MIN_SIDE and cv2.countNonZero(visible) >= needed:
                boxes.append((mask.x + x, mask.y + y, mask.x + x + width, mask.y + y + height))
        return np.array(boxes[::-1], np.float32).reshape(-1, 4)

    def _seen(self, points: Points) -> Points:
        return points if self.view is None else project(points, self.view)

    def _blank(self, points: Points, margin: float) -> tuple[Mask, Points]:
        """An empty mask around the points, cut to the image but never to nothing, and the points in its samples."""
        points = self._seen(points)
        x, y, width, height = cv2.boundingRect(points.astype(np.float32))
        room = math.ceil(margin) + 1
        left, top = min(max(x - room, 0), self.width - 1), min(max(y - room, 0), self.height - 1)
        right = max(min(x + width + room, self.width), left + 1)
        bottom = max(min(y + height + room, self.height), top + 1)
        samples = np.zeros(((bottom - top) * SAMPLES, (right - left) * SAMPLES), np.uint8)
        return Mask(left, top, samples), (points - (left, top)) * SAMPLES

    def _blend(self, x: int, y: int, coverage: Pixels, paint: Paint, opacity: float) -> None:
        height, width = coverage.shape
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, self.width), min(y + height, self.height)
        if left < right and top < bottom:
            inside = np.s_[top - y : bottom - y, left - x : right - x]
            over = stretch(paint, right - left, bottom - top) if isinstance(paint, tuple) else paint[inside]
            under = self.pixels[top:bottom, left:right]
            under[:] = blend(under, over, coverage[inside], opacity)


def _fixed_point(points: Points) -> NDArray[np.int32]:
    return np.rint(points * (1 << _SHIFT)).astype(np.int32)


def _pad(image: Pixels, margin: int) -> Pixels:
    return cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
