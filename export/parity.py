"""How far one refiner's boxes lie from another's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageDraw

from runtime import Refiner
from runtime.geometry import Boxes, Size

TOLERANCE_PX = 0.01
Case = tuple[Image.Image, Boxes]


def largest_differences(reference: Refiner, other: Refiner, cases: Iterable[Case], passes: int) -> list[float]:
    """The largest difference of any coordinate, in image pixels, after each of 1 to `passes` forced passes.

    Each refiner follows its own boxes from pass to pass, so differences build up as they would for a user.
    """
    largest = np.zeros(passes)
    for image, boxes in cases:
        scenes = [(refiner, refiner.encode(image)) for refiner in (reference, other)]
        for index in range(passes):
            expected, found = (refiner.refine(scene, boxes, iterations=index + 1).boxes for refiner, scene in scenes)
            largest[index] = np.maximum(largest[index], np.abs(expected - found).max(initial=0))
    return [float(each) for each in largest]


def drawn_cases() -> Iterator[Case]:
    """Seeded pictures of several shapes with several numbers of boxes, since both are dynamic in the graphs."""
    rng = np.random.default_rng(0)
    for size, count in (((640, 480), 20), ((333, 500), 1), ((900, 120), 7)):
        yield drawn_case(size, count, rng)


def drawn_case(size: Size, count: int, rng: np.random.Generator) -> Case:
    """Ellipses on a mottled ground, and a rough box for each. Some reach past the picture."""
    image = Image.fromarray(rng.integers(0, 256, (12, 12, 3), dtype=np.uint8)).resize(size, Image.Resampling.BICUBIC)
    centres, halves = rng.uniform(0.1, 0.9, (count, 2)) * size, rng.uniform(0.04, 0.25, (count, 2)) * size
    boxes = np.hstack([centres - halves, centres + halves])
    for box in boxes.tolist():
        ImageDraw.Draw(image).ellipse(box, fill=tuple(rng.integers(0, 256, 3).tolist()))
    return image, boxes + rng.uniform(-0.4, 0.4, boxes.shape) * np.tile(halves, 2)
