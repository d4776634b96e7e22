"""The UBBR network (section 3.1), split in two so that an image is encoded once and its boxes can move many times."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...ops.box_coding import apply_deltas, centres_and_sizes, corners
from ...ops.roi_align import Pool
from ...recipes.ubbr_schema import ModelRecipe
from .backbone import Backbone
from .heads import HEADS
from .neck import TopDownNeck


class Encoder(nn.Module):
    """uint8 pixels (B, H, W, 3) to a feature map (B, C, H / stride + 2, W / stride + 2).

    The map has a border of zeros, one cell wide. RoI-Align jumps from an edge cell's value to zero where a sample
    leaves the map. With the border it fades instead, so rounding cannot make two backends disagree there.
    """

    def __init__(self, recipe: ModelRecipe, pretrained: bool) -> None:
        super().__init__()
        self.trunk = Backbone(recipe, pretrained)
        self.neck: TopDownNeck | None = None
        self.channels, self.stride = self.trunk.channels[-1], self.trunk.strides[-1]
        if recipe.neck_width is not None:
            self.neck = TopDownNeck(self.trunk.channels, self.trunk.strides, recipe.neck_width, recipe.neck_stride)
            self.channels, self.stride = recipe.neck_width, self.neck.strides[0]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.features_of(self.trunk(pixels))

    def features_of(self, maps: list[Tensor]) -> Tensor:
        return functional.pad(maps[-1] if self.neck is None else self.neck(maps), (1, 1, 1, 1))


class Head(nn.Module):
    """Moves boxes (N, 4), given in the pixels of the encoder's input, on one image's feature map.

    With a scorer, it also returns each moved box's quality, from 0 to 1.
    """

    def __init__(self, recipe: ModelRecipe, channels: int, stride: int, scorer_width: int | None = None) -> None:
        super().__init__()
        self.stride, self.context = stride, recipe.context
        self.pool: nn.Module = Pool(recipe.roi_size, stride)
        regressor: Any = HEADS[recipe.head](channels, recipe)
        self.regressor: nn.Module = regressor
        self.scorer: nn.Module | None = None
        if scorer_width is not None:
            hidden = nn.Linear(regressor.score_features, scorer_width)
            self.scorer = nn.Sequential(hidden, nn.ReLU(), nn.Linear(scorer_width, 1))

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        deltas, logits = self.predict(features, boxes, torch.zeros_like(boxes[:, 0]))
        moved = apply_deltas(deltas, boxes)
        return moved if logits is None else (moved, logits.sigmoid())

    def predict(self, features: Tensor, boxes: Tensor, image_index: Tensor) -> tuple[Tensor, Tensor | None]:
        """Offsets and the scorer's logits, on a batch of maps. `image_index` (N,) says which map each box lies on."""
        centres, sizes = centres_and_sizes(boxes)
        windows = corners(centres + self.stride, sizes * self.context)  # The shift steps over the map's border.
        rois = torch.cat([image_index[:, None].to(windows.dtype), windows], dim=1)
        deltas, score_features = self.regressor(self.pool(features, rois), sizes / self.stride)
        return deltas, None if self.scorer is None else self.scorer(score_features)[:, 0]
