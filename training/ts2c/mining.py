"""Tight box mining (TS²C section 3.3): a good box is full of its class, and has none of it just outside."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from runtime.geometry import Size

from ..recipes.ts2c_schema import MiningRecipe

LEVELS = 32
"""Confidences are ranked in a histogram of this many levels, so a surround's score is exact to within one level."""
_UPSAMPLING, _MAX_MAP_SIDE = 3, 128  # Maps are enlarged, so that a box's ring can be thinner than a cell.
_SHARPNESS = 10.0


def mine(maps: Tensor, boxes: Tensor, size: Size, recipe: MiningRecipe) -> Tensor:
    """(K, N): each box's objectness on each of K confidence maps. Both cover an image of `size`."""
    map_side = min(_MAX_MAP_SIDE, _UPSAMPLING * max(maps.shape[1:]))
    width, height = (max(1, round(side * map_side / max(size))) for side in size)
    maps = functional.interpolate(maps[None].float(), (height, width), mode="bilinear")[0]
    cells = boxes * boxes.new_tensor([width / size[0], height / size[1]] * 2)
    scores = [purity_and_surround(each, cells, recipe.context, recipe.top) for each in maps]
    return torch.stack([purity - surround * (recipe.method == "tight") for purity, surround in scores])


def fill_holes(maps: Tensor, features: Tensor) -> Tensor:
    """Replace each cell of (K, H, W) confidence maps by a weighted mean of the cells with similar features."""
    cells = functional.normalize(features.flatten(1).T, dim=1)
    weights = ((cells @ cells.T).float().fill_diagonal_(-1) * _SHARPNESS).softmax(dim=1)
    return (weights @ maps.flatten(1).T).T.float().reshape(maps.shape)


def purity_and_surround(confidence: Tensor, boxes: Tensor, context: float, top: float) -> tuple[Tensor, Tensor]:
    """The mean confidence inside each box, and the mean of the highest `top` fraction of the ring around it.

    Boxes are in the map's cells. Only what lies on the map counts, and a box with no ring on it has a surround of 0. An
    integral image for each level gives any rectangle's histogram from its four corners, so all boxes cost the same.
    """
    levels = (confidence * LEVELS).long().clamp(0, LEVELS - 1)
    counts = torch.zeros(*levels.shape, LEVELS, device=levels.device).scatter_(2, LEVELS - 1 - levels[..., None], 1.0)
    totals = torch.stack([counts, counts * confidence[..., None]], dim=2).cumsum(0).cumsum(1)
    totals = functional.pad(totals, (0, 0, 0, 0, 1, 0, 1, 0))
    inner, outer = (_sum_within(totals, each) for each in cell_ranges(boxes, confidence.shape[::-1], context))
    count, total = (outer - inner).unbind(1)  # Highest level first.
    wanted = (count.sum(dim=1, keepdim=True) * top).ceil()
    taken = (wanted - (count.cumsum(dim=1) - count)).clamp(min=0).minimum(count)
    surround = (taken * total / count.clamp(min=1)).sum(dim=1) / wanted[:, 0].clamp(min=1)
    return inner[:, 1].sum(dim=1) / inner[:, 0].sum(dim=1), surround


def cell_ranges(boxes: Tensor, size: tuple[int, ...], context: float) -> tuple[Tensor, Tensor]:
    """Boxes and their enlarged forms in whole cells. A box has at least one cell, and its ring is at least one wide."""
    limit = boxes.new_tensor(size)
    low = boxes[:, :2].round().clamp(min=0).minimum(limit - 1)
    high = boxes[:, 2:].round().minimum(limit).maximum(low + 1)
    ring = ((high - low) * (context - 1) / 2).round().clamp(min=1)
    outer = [(low - ring).clamp(min=0), (high + ring).minimum(limit)]
    return torch.cat([low, high], dim=1).long(), torch.cat(outer, dim=1).long()


def _sum_within(totals: Tensor, ranges: Tensor) -> Tensor:
    left, top, right, bottom = ranges.unbind(1)
    return totals[bottom, right] - totals[top, right] - totals[bottom, left] + totals[top, left]
