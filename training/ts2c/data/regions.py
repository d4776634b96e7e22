"""Proposals from the backbone's own features. They need no model that has seen a box.

As in Selective Search, superpixels are merged two at a time, and every region on the way gives a box. Here the regions
that merge first are those with similar features, so the parts of an object join before it joins its surroundings.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from runtime.geometry import Boxes, Floats, box_sizes, rescale
from runtime.pipeline.nms import nms

from ...data.selective_search import require_contrib

_MAX_SUPERPIXELS = 1000  # Merging takes the cube of their number.
_SUPERPIXEL_SIDE, _COMPACTNESS, _SLIC_ITERATIONS, _MIN_SUPERPIXEL_PERCENT = 14, 20, 3, 30
_DUPLICATE_IOU = 0.9
_MIN_SIDE = 0.04  # As a fraction of the image's longer side.


class Regions(NamedTuple):
    boxes: Boxes
    areas: Floats
    features: Floats
    """(regions, C)."""
    touching: NDArray[np.bool_]
    """(regions, regions)."""


def region_boxes(image: Image.Image, features: Floats) -> Boxes:
    """(N, 4) xyxy in the image's pixels, from its (H, W, C) feature map. The last region is the whole image."""
    rows, columns, _ = features.shape
    side = _SUPERPIXEL_SIDE * min(1.0, (_MAX_SUPERPIXELS / (rows * columns)) ** 0.5)
    size = (max(2 * _SUPERPIXEL_SIDE, round(columns * side)), max(2 * _SUPERPIXEL_SIDE, round(rows * side)))
    regions = _superpixels(np.asarray(image.resize(size)), features)
    centred = regions._replace(features=regions.features - features.mean(axis=(0, 1)))
    merged = np.vstack([_merge(regions, small_first=True), _merge(centred, small_first=False), [[0, 0, *size]]])
    boxes = rescale(merged, size, image.size)
    boxes = boxes[box_sizes(boxes).min(axis=1) >= min(_MIN_SIDE * max(image.size), min(image.size) / 2)]
    return boxes[nms(boxes, 1 / box_sizes(boxes).prod(axis=1), _DUPLICATE_IOU, len(boxes))].astype(np.float32)


def _superpixels(pixels: NDArray[np.uint8], features: Floats) -> Regions:
    """SLIC's superpixels, each with the features at its centre."""
    require_contrib()
    colours = cv2.cvtColor(cv2.GaussianBlur(pixels, (3, 3), 0), cv2.COLOR_RGB2LAB)
    slic = cv2.ximgproc.createSuperpixelSLIC(colours, cv2.ximgproc.SLIC, _SUPERPIXEL_SIDE, _COMPACTNESS)
    slic.iterate(_SLIC_ITERATIONS)
    slic.enforceLabelConnectivity(_MIN_SUPERPIXEL_PERCENT)
    labels = np.asarray(slic.getLabels())
    areas = np.bincount(labels.ravel())
    lows, highs, weights = [], [], []
    for positions, length, cells in zip(np.indices(labels.shape), labels.shape, features.shape, strict=False):
        reaches = np.zeros((len(areas), length), bool)
        reaches[labels, positions] = True
        lows.append(reaches.argmax(axis=1))
        highs.append(length - reaches[:, ::-1].argmax(axis=1))
        centres = (np.bincount(labels.ravel(), positions.ravel()) / areas + 0.5) * cells / length - 0.5
        weights.append(np.maximum(0, 1 - abs(centres.clip(0, cells - 1)[:, None] - np.arange(cells)), dtype=np.float32))
    bilinear = (weights[0][:, :, None] * weights[1][:, None]).reshape(len(areas), -1)
    touching = np.zeros((len(areas), len(areas)), bool)
    touching[labels[1:], labels[:-1]] = touching[labels[:, 1:], labels[:, :-1]] = True
    return Regions(
        np.stack([*lows[::-1], *highs[::-1]], axis=1).astype(np.float32),
        (areas / labels.size).astype(np.float32),
        bilinear @ features.reshape(-1, features.shape[2]),
        (touching | touching.T) & ~np.eye(len(areas), dtype=bool),
    )


def _merge(regions: Regions, small_first: bool) -> Boxes:
    """The box of each region that merging forms. The touching pair with the least cosine distance merges next.

    With `small_first`, that distance is multiplied by the pair's area, so that regions grow evenly.
    """
    boxes, areas, touching = regions.boxes.tolist(), regions.areas.copy(), regions.touching.copy()
    sums = regions.features * (areas / (np.linalg.norm(regions.features, axis=1) + 1e-6))[:, None]
    products = sums @ sums.T  # A merged region's sum is the sum of two, so these products are all that we need.
    lengths = np.sqrt(products.diagonal()) + 1e-9

    def costs_of(region: int) -> Floats:
        distances = 1.001 - products[region] / (lengths * lengths[region])
        return np.where(touching[region], distances * (areas + areas[region]) if small_first else distances, np.inf)

    costs, formed = np.stack([costs_of(region) for region in range(len(boxes))]), []
    for _ in range(len(boxes) - 1):
        kept, gone = divmod(int(costs.argmin()), len(boxes))
        joined = products[kept] + products[gone]
        joined[kept] += joined[gone]
        products[kept] = products[:, kept] = joined
        lengths[kept] = max(joined[kept], 0) ** 0.5 + 1e-9
        areas[kept] += areas[gone]
        touching[kept] = touching[:, kept] = touching[kept] | touching[gone]
        touching[kept, kept] = touching[:, gone] = False
        costs[kept] = costs[:, kept] = costs_of(kept)
        costs[gone] = costs[:, gone] = np.inf
        first, second = boxes[kept], boxes[gone]
        boxes[kept] = [*map(min, first[:2], second[:2]), *map(max, first[2:], second[2:])]
        formed.append(boxes[kept])
    return np.array(formed, np.float32).reshape(-1, 4)
