"""Augmentations. Each that moves pixels returns the objects moved to match."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from runtime.geometry import Boxes, Size, box_sizes

from ...recipes.ubbr_schema import DataRecipe
from .objects import Objects

_MAX_STRETCH = 1.25


def reorient(
    image: Image.Image, objects: Objects, recipe: DataRecipe, rng: np.random.Generator
) -> tuple[Image.Image, Objects]:
    """A random transpose, turn by a multiple of 90 degrees, and flip."""
    if rng.random() < recipe.transpose:
        image, objects = transpose(image, objects)
    if rng.random() < recipe.quarter_turn:
        for _ in range(rng.integers(1, 4)):
            image, objects = flip(*transpose(image, objects))
    return flip(image, objects) if rng.random() < recipe.flip else (image, objects)


def change_appearance(image: Image.Image, recipe: DataRecipe, rng: np.random.Generator) -> Image.Image:
    if rng.random() < recipe.restyle:
        image = restyle(image, rng)
    return degrade(image, rng) if rng.random() < recipe.degrade else image


def flip(image: Image.Image, objects: Objects) -> tuple[Image.Image, Objects]:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), objects.mapped([[-1, 0], [0, 1]], (image.width, 0))


def transpose(image: Image.Image, objects: Objects) -> tuple[Image.Image, Objects]:
    return image.transpose(Image.Transpose.TRANSPOSE), objects.mapped([[0, 1], [1, 0]], (0, 0))


def rotate(image: Image.Image, objects: Objects, degrees: float) -> tuple[Image.Image, Objects]:
    """Rotate the image anticlockwise, keeping its size."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear, centre = np.array([[cos, -sin], [sin, cos]]), np.array(image.size) / 2
    rotated = objects.mapped(linear, centre - centre @ linear)
    return image.rotate(degrees, Image.Resampling.BILINEAR), rotated.inside(image.size)


def random_window(size: Size, aspect: float, focus: Boxes, min_crop: float, rng: np.random.Generator) -> Boxes:
    """A part of the image with roughly this aspect ratio, holding as much of the box `focus` as it can."""
    image_size = np.array(size, dtype=np.float64)
    aspect *= _MAX_STRETCH ** rng.uniform(-1, 1)
    window_size = np.minimum(image_size, image_size[::-1] * (aspect, 1 / aspect)) * rng.uniform(min_crop, 1)
    corner_range = np.sort([focus[:2], focus[2:] - window_size], axis=0).clip(0, image_size - window_size)
    corner = rng.uniform(corner_range[0], corner_range[1])
    return np.concatenate([corner, np.minimum(corner + window_size, image_size)])


def crop(image: Image.Image, objects: Objects, window: Boxes, size: Size) -> tuple[Image.Image, Objects]:
    """Resize a window of the image to `size`."""
    left, top, right, bottom = window.tolist()
    scale = size / box_sizes(window)
    visible = objects.mapped(np.diag(scale), -window[:2] * scale).inside(size)
    return image.resize(size, Image.Resampling.BILINEAR, (left, top, right, bottom), reducing_gap=2.0), visible


def restyle(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Make it look as other instruments see: grey, in odd or false colours, inverted, faint or blurred."""
    style = rng.random()
    if style < 0.3:
        image = image.convert("L").convert("RGB")
    elif style < 0.4:
        dark, middle, light = (tuple((rng.uniform(0, 140, 3) + level).astype(int).tolist()) for level in (0, 58, 115))
        image = ImageOps.colorize(image.convert("L"), dark, light, middle)
    elif style < 0.8:
        mix = np.eye(3)[rng.permutation(3)] + rng.normal(0, 0.2, (3, 3))
        shift = 128 * (1 - mix.sum(axis=1)) + rng.normal(0, 20, 3)
        image = image.convert("RGB", tuple(np.column_stack([mix, shift]).ravel().tolist()))
    levels = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.3))
    if rng.random() < 0.3:
        levels = 1 - levels
    if rng.random() < 0.35:
        contrast = rng.uniform(0.25, 0.8)
        levels = levels * contrast + rng.uniform(0, 1 - contrast)
    image = image.point((levels * 255).round().astype(int).tolist() * 3)
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.5))) if rng.random() < 0.25 else image


def degrade(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Change the brightness, contrast and colour, and sometimes add sensor noise or JPEG artefacts."""
    image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.65, 1.3))
    image = ImageEnhance.Contrast(image).enhance(rng.uniform(0.65, 1.3))
    image = ImageEnhance.Color(image).enhance(0 if rng.random() < 0.1 else rng.uniform(0.6, 1.4))
    if rng.random() < 0.4:
        strength = int(2 + 14 * rng.random() ** 2)
        noise = rng.integers(-strength, strength + 1, (image.height, image.width, 1), dtype=np.int16)
        image = Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))
    if rng.random() < 0.4:
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=int(rng.integers(30, 95)))
        image = Image.open(encoded)
    return image
