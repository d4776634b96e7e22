"""The images and boxes that speed.py times, made from a dataset. Each is made when a row first needs it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import cycle, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from runtime import InputError, Refiner
from runtime.datasets.sample import Annotation, Sample
from runtime.geometry import Boxes, Size, box_sizes, clip, pairwise_iou, rescale
from training.data.jitter import jitter

from .cases import MIN_SIDE
from .coco_file import write_coco

MANY_BOXES = 20
LARGE_SIZE = (4000, 3000)
_CELL_SIZE = (500, 375)
_LARGE_IMAGES, _SMALL_BOXES = 3, 5
_SENSOR_NOISE = 6  # In grey levels. Without it, an enlarged image decodes much faster than a camera's.

Pair = tuple[Any, Boxes]
"""An image or its path, and its boxes."""


class Photo(NamedTuple):
    """An image as a JPEG file, and its objects' boxes."""

    path: Path
    size: Size
    truth: Boxes


class Inputs:
    """`proposer` finds further objects in an image that has too few."""

    def __init__(self, samples: Sequence[Sample], proposer: Refiner, scratch: Path) -> None:
        self._samples, self._proposer, self._scratch = samples, proposer, scratch

    @cached_property
    def photos(self) -> list[Photo]:
        """The images that have objects. They are saved as JPEGs, since other formats decode at other speeds."""
        photos = []
        for number, sample in enumerate(self._samples):
            image = sample.read_image()
            truth = clip(sample.boxes[~sample.difficult], image.size)
            truth = truth[box_sizes(truth).min(axis=1) >= MIN_SIDE]
            if len(truth):
                photos.append(self._save(image, truth, str(number)))
        if not photos:
            raise InputError(f"no chosen image has an object with sides of {MIN_SIDE} px or more; check --skip")
        return photos

    @cached_property
    def crowded(self) -> list[Photo]:
        """Some of the images with 20 distinct boxes each: their own objects, then the best proposals elsewhere."""
        photos = []
        for photo in self.photos[:8]:
            boxes, proposals = photo.truth[:MANY_BOXES], self._proposer.propose(photo.path, 1000).boxes
            for box in proposals[box_sizes(proposals).min(axis=1) >= MIN_SIDE, None]:
                if len(boxes) < MANY_BOXES and pairwise_iou(box, boxes).max() < 0.3:
                    boxes = np.vstack([boxes, box])
            photos.append(photo._replace(truth=boxes))
        return photos

    @cached_property
    def repeated(self) -> list[Photo]:
        """The same images with their own objects repeated to make 20, as a detector's candidates are."""
        return [photo._replace(truth=np.resize(photo.truth, (MANY_BOXES, 4))) for photo in self.photos[:8]]

    @cached_property
    def enlarged(self) -> list[Photo]:
        """12-megapixel images with large objects."""
        rng, photos = np.random.default_rng(0), []
        noise = rng.standard_normal((*LARGE_SIZE[::-1], 1), np.float32) * _SENSOR_NOISE
        for number, photo in enumerate(self.photos[:_LARGE_IMAGES]):
            pixels = np.asarray(_decode(photo).resize(LARGE_SIZE, Image.Resampling.BICUBIC))
            image = Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))
            photos.append(self._save(image, rescale(photo.truth, photo.size, LARGE_SIZE), f"enlarged-{number}"))
        return photos

    @cached_property
    def mosaic(self) -> Photo:
        """A 12-megapixel grid of 64 images, with all their objects."""
        image, truth = Image.new("RGB", LARGE_SIZE), []
        corners = product(range(0, LARGE_SIZE[0], _CELL_SIZE[0]), range(0, LARGE_SIZE[1], _CELL_SIZE[1]))
        for corner, photo in zip(corners, cycle(self.photos)):
            image.paste(_decode(photo).resize(_CELL_SIZE), corner)
            truth.append(rescale(photo.truth, photo.size, _CELL_SIZE) + corner * 2)
        return self._save(image, np.vstack(truth), "mosaic")

    @cached_property
    def small_objects(self) -> list[Photo]:
        """The mosaic, each time with a few of its objects."""
        rng, mosaic = np.random.default_rng(0), self.mosaic
        return [
            mosaic._replace(truth=rng.choice(mosaic.truth, _SMALL_BOXES, replace=False)) for _ in range(_LARGE_IMAGES)
        ]

    def dataset(self, photos: Sequence[Photo], name: str) -> Path:
        """A COCO file with sloppy boxes."""
        pairs = as_files(photos)
        samples = [
            Sample.of(path, None, [Annotation(tuple(box), "object") for box in boxes.tolist()]) for path, boxes in pairs
        ]
        return write_coco(samples, self._scratch / f"{name}.json")

    def _save(self, image: Image.Image, truth: Boxes, name: str) -> Photo:
        path = self._scratch / f"{name}.jpg"
        image.save(path, quality=90)
        return Photo(path, image.size, truth.astype(np.float32))


def as_files(photos: Sequence[Photo], kind: str = "sloppy") -> list[Pair]:
    """Each image's path, and its boxes with this kind of error."""
    rng = np.random.default_rng(0)
    return [(photo.path, jitter(photo.truth, kind, photo.size, rng)) for photo in photos]


def decoded(photos: Sequence[Photo], kind: str = "sloppy") -> list[Pair]:
    """The same, with each image decoded."""
    return [(_decode(photo), boxes) for photo, (_, boxes) in zip(photos, as_files(photos, kind), strict=True)]


def _decode(photo: Photo) -> Image.Image:
    with Image.open(photo.path) as image:
        return image.convert("RGB")
