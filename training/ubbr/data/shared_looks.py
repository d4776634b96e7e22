"""First looks at the first stage's own images. They are cropped on the device, so they cost the loader little.

A GPU trains on crops several times as fast as 16 cores can cut tiles for them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runtime.geometry import Size, box_sizes
from runtime.pipeline.closeup import MIN_SIDE

from ...recipes.ubbr_schema import RefinerRecipe
from .looks import weighted_pairs
from .objects import Objects, object_mask
from .pairs import training_neighbours


class SharedLooks(NamedTuple):
    """As `Looks`, with boxes in the pixels of the batch's images."""

    image_index: Tensor
    boxes: Tensor
    targets: Tensor
    neighbours: Tensor
    kinds: Tensor
    kind_priors: Tensor
    masks: Tensor


def draw_shared_looks(
    images: Sequence[Objects], size: Size, rng: np.random.Generator, recipe: RefinerRecipe
) -> SharedLooks | None:
    """Up to `closeup.shared_looks` for each image, given its objects."""
    parts: list[list[NDArray[Any]]] = []
    for index, objects in enumerate(images if recipe.trains_closeup and recipe.closeup.shared_looks else ()):
        objects = replace(objects, weights=objects.weights * objects.whole)
        if not objects.weights.any():
            continue
        pairs = weighted_pairs(objects, size, recipe.closeup.shared_looks, rng, recipe)
        neighbours = training_neighbours(objects, pairs, size, rng, recipe.boxes, recipe.closeup.neighbours)
        if (usable := box_sizes(pairs.boxes).min(axis=1) >= MIN_SIDE).any():
            masks = np.stack([object_mask(objects, row) for row in pairs.sources])
            placed = np.full(len(usable), index), pairs.boxes, objects.boxes[pairs.sources], neighbours
            parts.append([each[usable] for each in (*placed, pairs.kinds, pairs.kind_priors, masks)])
    columns = [torch.from_numpy(np.concatenate(column)) for column in zip(*parts, strict=True)]
    return SharedLooks._make(columns) if columns else None
