"""Cropping a tile, for training and for backends on a GPU. On a CPU the runtime crops by itself."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torchvision.ops import RoIAlign

from runtime.bundles.graphs import OUTSIDE_GREY

from ...ops.box_coding import centres_and_sizes, corners


class Cropper(nn.Module):
    ticks: Tensor
    """(size,): the centre of each of the crop's pixels, along one axis."""

    def __init__(self, size: int, context: float) -> None:
        super().__init__()
        self.size, self.context = size, context
        # One sample per pixel is enough, since the runtime shrinks each tile to about the crop's own scale.
        self.pool: nn.Module = RoIAlign(size, spatial_scale=1.0, sampling_ratio=1, aligned=True)
        self.register_buffer("ticks", torch.arange(size) + 0.5, False)

    def forward(self, tiles: Tensor, boxes: Tensor, bounds: Tensor) -> Tensor:
        """(N, 3, size, size), around one box on each uint8 tile (N, H, W, 3). `bounds` is the whole image's box."""
        index = torch.arange(boxes.shape[0], device=boxes.device).to(boxes.dtype)
        rois = torch.cat([index[:, None], self.windows(boxes)], dim=1)
        return self.grey_outside(self.pool(tiles.permute(0, 3, 1, 2).float(), rois), boxes, bounds)

    def windows(self, boxes: Tensor) -> Tensor:
        """The region that is cropped around each box."""
        centres, sizes = centres_and_sizes(boxes)
        return corners(centres, sizes * self.context)

    def grey_outside(self, crops: Tensor, boxes: Tensor, bounds: Tensor) -> Tensor:
        """Fill what lies outside the image with grey. The fade starts just inside its edge, so no padding leaks in."""
        window = self.windows(boxes)
        scale = self.size / (window[:, 2:] - window[:, :2])
        low, high = (((edge - window[:, :2]) * scale)[:, :, None] for edge in (bounds[:, :2], bounds[:, 2:]))
        inside = torch.minimum(self.ticks - low, high - self.ticks).clamp(0, 1)
        return (crops - OUTSIDE_GREY) * (inside[:, :1, None, :] * inside[:, 1:, :, None]) + OUTSIDE_GREY
