"""Drawn training scenes with exact boxes, for the kinds of object that everyday photos lack."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from . import documents, objects, overhead, screens, specimens
from .canvas import Canvas
from .dice import Dice, PhotoSource
from .paints import shade

Scene = tuple[Image.Image, NDArray[np.float32]]
Family = Callable[[Canvas, Dice], None]

MIN_IMAGE_SIDE = 256
MAX_IMAGE_SIDE = 448
_WEIGHTS: dict[Family, int] = {
    documents.text: 7,
    documents.signs: 5,
    documents.tables: 8,
    screens.widgets: 8,
    screens.charts: 4,
    specimens.blobs: 12,
    specimens.tissue: 3,
    specimens.thin: 6,
    specimens.faint: 7,
    objects.compounds: 18,
    objects.shelves: 8,
    objects.rows: 8,
    objects.nested: 6,
    overhead.overhead: 10,
}


def _draw(family: Family, rng: np.random.Generator, photo: PhotoSource) -> Scene:
    dice = Dice(rng, photo)
    while True:  # Now and then, every object falls outside the image.
        canvas = Canvas(dice.randint(MIN_IMAGE_SIDE, MAX_IMAGE_SIDE), dice.randint(MIN_IMAGE_SIDE, MAX_IMAGE_SIDE))
        family(canvas, dice)
        if len(boxes := canvas.boxes()):
            pixels = shade(dice, canvas.pixels, dice.uniform(0.1, 0.45)) if dice.chance(0.3) else canvas.pixels
            return Image.fromarray(pixels), boxes


SCENES: dict[str, Callable[[np.random.Generator, PhotoSource], Scene]] = {
    family.__name__: partial(_draw, family) for family in _WEIGHTS
}


def draw_scene(rng: np.random.Generator, photo: PhotoSource) -> Scene:
    """An RGB image of a random family, and the boxes of its objects: at least one, as xyxy in continuous pixels.

    `photo` returns a random RGB photo of any size, for backgrounds and textures. It is called at most twice.
    """
    weights = np.array(list(_WEIGHTS.values()))
    return _draw(list(_WEIGHTS)[rng.choice(len(weights), p=weights / weights.sum())], rng, photo)
