"""Selective Search boxes. Their errors are real ones: unlike jitter, they lie on edges in the picture."""

from __future__ import annotations

import cv2
import numpy as np

from runtime.datasets import Sample
from runtime.errors import InputError
from runtime.geometry import Boxes, rescale

from .memo import Arrays, remembered

KEPT = 500


def selective_search(sample: Sample, max_side: int) -> Boxes:
    """The first 500 boxes of OpenCV's fast mode, found on a copy of the image no larger than `max_side`.

    OpenCV ranks them partly at random, so it is the cache that makes them the same in every run.
    """

    def search() -> Arrays:
        if not hasattr(cv2, "ximgproc"):
            raise InputError(
                "this OpenCV has no Selective Search; uninstall every opencv package, then run: "
                "pip install opencv-contrib-python-headless"
            )
        image = sample.read_image()
        small = image.copy()
        small.thumbnail((max_side, max_side))
        searcher = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        searcher.setBaseImage(np.asarray(small)[..., ::-1].copy())
        searcher.switchToSelectiveSearchFast()
        xywh = np.array(searcher.process(), dtype=np.int16).reshape(-1, 4)[:KEPT]
        return {"xywh": xywh, "sizes": np.array([small.size, image.size])}

    found = remembered("selective-search", sample.path, f"{max_side} {KEPT}".encode(), search)
    corners, extents = np.split(found["xywh"].astype(np.float32), 2, axis=1)
    return rescale(np.hstack([corners, corners + extents]), *map(tuple, found["sizes"].tolist()))
