"""Looks for the close-up and the window network: tiles cut as the runtime does, and augmented one by one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from runtime.backends.host_image import stack_tiles
from runtime.bundles.graphs import MAX_TILE_SHRINK
from runtime.geometry import Boxes, Floats, Size, box_sizes, clip, enlarged, reduced_regions
from runtime.pipeline.closeup import MIN_SIDE

from ...recipes.ubbr_schema import DataRecipe, RefinerRecipe
from . import augment
from .decoded import Pixels
from .objects import Objects, object_mask
from .pairs import Pairs, training_neighbours, training_pairs

# How often a box around a label in whole pixels is rounded too. Otherwise the grid of an enlarged crop's pixels would
# give the exact boxes away.
_ROUNDED = 0.7
_COARSER, _MIN_COARSE_SIDE = 0.15, 12  # How often a degraded tile is reduced further, and to what box size at least.


class Look(NamedTuple):
    """All boxes are in the tile's pixels."""

    tile: Pixels
    box: Boxes
    bounds: Boxes
    """The whole image's box."""
    target: Boxes
    neighbours: Boxes
    kind: np.int64
    kind_prior: Floats
    mask: Pixels
    """Over the target's box. It is empty if the object's outline is not known."""


class Looks(NamedTuple):
    """The fields of `Look`, each with a row for each look."""

    tiles: Tensor
    boxes: Tensor
    bounds: Tensor
    targets: Tensor
    neighbours: Tensor
    kinds: Tensor
    kind_priors: Tensor
    masks: Tensor


def cut_looks(
    pixels: Pixels,
    objects: Objects,
    count: int,
    rng: np.random.Generator,
    recipe: RefinerRecipe,
    data: DataRecipe,
    for_window: bool = False,
) -> list[Look]:
    """Up to `count` looks at an image's objects, augmented as `data` says."""
    size, closeup = (pixels.shape[1], pixels.shape[0]), recipe.closeup
    side, context, slots = closeup.size, closeup.size / closeup.box_side, closeup.neighbours
    if for_window:
        recipe, side, context, slots = recipe.with_far_boost(), recipe.window.size, recipe.window.context, 0
    objects = replace(objects, weights=objects.weights * (box_sizes(objects.boxes).min(axis=1) >= data.min_side))
    if not objects.weights.any():
        return []
    pairs = weighted_pairs(objects, size, count, rng, recipe)
    rounded = (objects.boxes[pairs.sources] % 1 == 0).all(axis=1) & (rng.random(len(pairs.boxes)) < _ROUNDED)
    pairs.boxes[rounded] = pairs.boxes[rounded].round()
    neighbours = training_neighbours(objects, pairs, size, rng, recipe.boxes, slots)
    looks = []
    for row in np.flatnonzero(box_sizes(pairs.boxes).min(axis=1) >= MIN_SIDE):
        box, source, max_side = pairs.boxes[row], pairs.sources[row], side * MAX_TILE_SHRINK
        if rng.random() < data.degrade * _COARSER:  # As if the object were small.
            max_side = max(max_side * rng.uniform(0.2, 0.7), min(max_side, 2 * _MIN_COARSE_SIDE * context))
        window = enlarged(box[None], context)
        (region,), (factors,) = reduced_regions(clip(window, size) if for_window else window, size, max_side, border=1)
        left, top, right, bottom = region * np.tile(factors, 2)
        tile = Image.fromarray(pixels[top:bottom, left:right]).reduce(tuple(factors.tolist()))
        boxes = np.vstack([box, (0, 0, *size), objects.boxes[source], neighbours[row]])
        boxes = (boxes / np.tile(factors, 2) - np.tile(region[:2], 2)).astype(np.float32)
        outline = [part / factors - region[:2] for part in objects.outlines[source]]
        on_tile = replace(Objects.of(boxes), outlines=((), (), outline, *[()] * slots))
        tile, on_tile = augment.reorient(tile, on_tile, data, rng)
        box, bounds, target = on_tile.boxes[:3]
        mask, appearance = object_mask(on_tile, 2), np.asarray(augment.change_appearance(tile, data, rng))
        looks.append(
            Look(appearance, box, bounds, target, on_tile.boxes[3:], pairs.kinds[row], pairs.kind_priors[row], mask)
        )
    return looks


def weighted_pairs(objects: Objects, size: Size, count: int, rng: np.random.Generator, recipe: RefinerRecipe) -> Pairs:
    """Up to `count` boxes, on objects that are drawn by their weights."""
    # That is how they are drawn when an object would get more boxes than an image may have.
    return training_pairs(objects, size, rng, replace(recipe.boxes, per_image=count, per_object=count + 1))


def collate_looks(looks: Sequence[Look]) -> Looks:
    tiles, *columns = zip(*looks, strict=True)
    return Looks._make(map(torch.from_numpy, (stack_tiles(tiles), *map(np.stack, columns))))
