"""Selective Search boxes. Unlike jittered boxes they follow edges in the image, so their errors are realistic."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from runtime.datasets import Sample
from runtime.errors import InputError
from runtime.geometry import Boxes, rescale

from .disk_cache import Arrays, disk_cached


def require_contrib() -> None:
    """Selective Search and superpixels are among OpenCV's contrib modules."""
    if not hasattr(cv2, "ximgproc"):
        raise InputError(
            "this OpenCV has no Selective Search; uninstall every opencv package, then run: "
            "pip install opencv-contrib-python-headless"
        )


def search(image: Image.Image) -> NDArray[np.int16]:
    """Run OpenCV's fast mode. Returns (N, 4) xywh boxes, which it ranks partly at random."""
    require_contrib()
    searcher = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    searcher.setBaseImage(np.asarray(image)[..., ::-1].copy())
    searcher.switchToSelectiveSearchFast()
    return np.array(searcher.process(), dtype=np.int16).reshape(-1, 4)


def selective_search(
    sample: Sample, max_side: int, max_boxes: int = 500, seed: int | None = None, known_key: str | None = None
) -> Boxes:
    """At most `max_boxes` xyxy boxes in the image's pixels, found on a copy that is no larger than `max_side`.

    OpenCV always finds the same boxes, but ranks them with C's `rand`, which all threads share. With a `seed`, they are
    shuffled by that seed instead. Without one, OpenCV's order is kept, and it repeats only because it is cached.
    `known_key` is as in `disk_cached`.
    """

    def compute() -> Arrays:
        image = sample.read_image()
        small = image.copy()
        small.thumbnail((max_side, max_side))
        xywh = search(small)[:max_boxes] if seed is None else np.unique(search(small), axis=0)
        return {"xywh": xywh, "sizes": np.array([small.size, image.size])}

    settings = f"{max_side} {max_boxes if seed is None else 'all'}"
    alignment = sample.alignment
    if alignment and (alignment.orientation == "stored" or alignment.frame != alignment.image_size):
        settings += f" {alignment.orientation} {alignment.frame}"  # These pixels differ from a plain read's.
    found = disk_cached("selective-search", sample.path, settings.encode(), compute, known_key)
    if seed is not None:
        found["xywh"] = np.random.default_rng(seed).permutation(found["xywh"])[:max_boxes]
    corners, sizes = np.split(found["xywh"].astype(np.float32), 2, axis=1)
    searched_size, image_size = map(tuple, found["sizes"].tolist())
    return rescale(np.hstack([corners, corners + sizes]), searched_size, image_size)
