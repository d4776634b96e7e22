"""RoI-Align for training."""

from __future__ import annotations

import torch
from torch import Tensor
from torchvision.ops import RoIAlign

_CHUNK = 64


class Pool(RoIAlign):  # type: ignore[misc]
    """torchvision's aligned RoI-Align, whose backward pass on a CPU would take a fifth of a training step.

    Bilinear samples on a grid are separable, so where a CPU needs gradients it is two matrix products instead.
    """

    def __init__(self, size: int, stride: int) -> None:
        # A fixed sampling ratio: an adaptive one makes the output jump as a box's size crosses a whole number of cells.
        super().__init__(size, spatial_scale=1 / stride, sampling_ratio=2, aligned=True)

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        if not (features.requires_grad and features.device.type == "cpu" and len(rois)):
            pooled: Tensor = super().forward(features, rois)
            return pooled
        size, (_, channels, height, width) = self.output_size, features.shape
        parts, rows = [], []
        with torch.autocast("cpu", enabled=False):
            down, across = self._weights(rois[:, 2], rois[:, 4], height), self._weights(rois[:, 1], rois[:, 3], width)
            for index, cells in enumerate(features.float().permute(0, 2, 3, 1)):
                for some in torch.where(rois[:, 0] == index)[0].split(_CHUNK):
                    lines = (down[some] @ cells.flatten(1)).view(len(some), size, width, channels)
                    parts.append(across[some, None] @ lines)
                    rows.append(some)
        return torch.cat(parts)[torch.cat(rows).argsort()].permute(0, 3, 1, 2).to(features.dtype)

    def _weights(self, low: Tensor, high: Tensor, cells: int) -> Tensor:
        """(N, size, cells): what each cell along one axis gives to each bin."""
        samples = self.output_size * self.sampling_ratio
        shares = (torch.arange(samples) + 0.5) / samples
        places = (low[:, None] + (high - low)[:, None] * shares).detach().float()[..., None] * self.spatial_scale - 0.5
        weights = (1 - (places.clamp(0, cells - 1) - torch.arange(cells)).abs()).clamp(min=0)
        return (weights * ((places >= -1) & (places <= cells))).unflatten(1, (self.output_size, -1)).mean(dim=2)
