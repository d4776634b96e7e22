"""Pooling a feature map as a matrix product: the weight of each cell in each box. Boxes are (N, 4) xyxy, in cells.

Cells beyond the map count as zero. A box or bin that is narrower than a cell is widened to one, which interpolates.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...ops.box_coding import centres_and_sizes


def bin_weights(boxes: Tensor, bins: int, features: Tensor) -> tuple[Tensor, Tensor]:
    """(N, bins, H) and (N, bins, W): the weights of the map's rows and columns in a grid of bins over each box."""
    centres, sizes = centres_and_sizes(boxes)
    offsets = (torch.arange(bins, device=boxes.device) + 0.5) / bins - 0.5
    rows, columns = (
        _overlaps(centres[:, axis, None] + sizes[:, axis, None] * offsets, sizes[:, axis, None] / bins, cells)
        for axis, cells in ((1, features.shape[2]), (0, features.shape[3]))
    )
    return rows, columns


def inside_and_ring(boxes: Tensor, context: float, features: Tensor) -> tuple[Tensor, Tensor]:
    """(N, H * W) each: the weights of the mean inside a box, and of the mean in the ring out to `context` times it."""
    centres, sizes = centres_and_sizes(boxes)
    sizes = sizes.clamp(min=1)
    outer_sizes = torch.maximum(sizes * context, sizes + 1)

    def mean_weights(extents: Tensor) -> Tensor:
        rows = _overlaps(centres[:, 1:], extents[:, 1:], features.shape[2])
        return (rows.mT * _overlaps(centres[:, :1], extents[:, :1], features.shape[3])).flatten(1)

    inside, ratios = mean_weights(sizes), sizes / outer_sizes
    inner_fraction = ratios[:, :1] * ratios[:, 1:]
    return inside, torch.lerp(inside, mean_weights(outer_sizes), 1 / (1 - inner_fraction))


def _overlaps(centres: Tensor, lengths: Tensor, cells: int) -> Tensor:
    """(N, bins, cells): the fraction of each of (N, bins) intervals that lies in each cell. `lengths` is (N, 1)."""
    lengths = lengths.clamp(min=1)[..., None]
    distances = (centres[..., None] - (torch.arange(cells, device=centres.device) + 0.5)).abs()
    return ((lengths + 1) / 2 - distances).clamp(0, 1) / lengths
