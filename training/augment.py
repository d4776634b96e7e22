"""Random changes to a training image, with its boxes following."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, ImageEnhance

from runtime.geometry import Boxes, Size, area, clip, rescale, sides

_MIN_VISIBLE = 0.3
_MAX_STRETCH = 1.25


def flip(image: Image.Image, boxes: Boxes) -> tuple[Image.Image, Boxes]:
    mirrored = boxes.copy()
    mirrored[:, [0, 2]] = image.width - boxes[:, [2, 0]]
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), mirrored


def transpose(image: Image.Image, boxes: Boxes) -> tuple[Image.Image, Boxes]:
    return image.transpose(Image.Transpose.TRANSPOSE), boxes[:, [1, 0, 3, 2]]


def random_window(size: Size, aspect: float, focus: Boxes, min_crop: float, rng: np.random.Generator) -> Boxes:
    """A part of the image with roughly this aspect ratio, holding as much of the box `focus` as it can."""
    whole = np.array(size, dtype=np.float64)
    aspect *= _MAX_STRETCH ** rng.uniform(-1, 1)
    extent = np.minimum(whole, whole[::-1] * (aspect, 1 / aspect)) * rng.uniform(min_crop, 1)
    ends = np.sort([focus[:2], focus[2:] - extent], axis=0).clip(0, whole - extent)
    corner = rng.uniform(ends[0], ends[1])
    return np.concatenate([corner, np.minimum(corner + extent, whole)])


def crop(image: Image.Image, boxes: Boxes, window: Boxes, size: Size) -> tuple[Image.Image, Boxes]:
    """Resize a window of the image to `size`. A box that is mostly cut away comes back empty."""
    left, top, right, bottom = window.tolist()
    moved = rescale((boxes - np.tile(window[:2], 2)).astype(boxes.dtype), tuple(sides(window)), size)
    visible = clip(moved, size)
    visible[area(visible) < _MIN_VISIBLE * area(moved)] = 0
    return image.resize(size, Image.Resampling.BILINEAR, (left, top, right, bottom), reducing_gap=2.0), visible


def degrade(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Other light, and some of the faults of cameras: no colour, sensor noise, JPEG blocks."""
    image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.65, 1.3))
    image = ImageEnhance.Contrast(image).enhance(rng.uniform(0.65, 1.3))
    image = ImageEnhance.Color(image).enhance(0 if rng.random() < 0.1 else rng.uniform(0.6, 1.4))
    if rng.random() < 0.4:
        strength = int(rng.integers(2, 16))
        noise = rng.integers(-strength, strength + 1, (image.height, image.width, 1), dtype=np.int16)
        image = Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))
    if rng.random() < 0.4:
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=int(rng.integers(30, 95)))
        image = Image.open(encoded)
    return image
