"""The first stage on a window around one box. Its cost follows the number of far-off boxes, and not the image's size.

It is the paper's network with other weights. Every object reaches it at about the same size, however small it is.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ...ops.box_coding import apply_deltas, centres_and_sizes, corners
from ...recipes.ubbr_schema import ModelRecipe, WindowRecipe
from .cropper import Cropper
from .first_stage import Encoder, Head


class WindowNet(nn.Module):
    def __init__(self, model: ModelRecipe, recipe: WindowRecipe, pretrained: bool = False) -> None:
        super().__init__()
        self.size, self.context = recipe.size, recipe.context
        self.crop = Cropper(recipe.size, context=1)
        self.encoder = Encoder(model, pretrained)
        self.head = Head(model, self.encoder.channels, self.encoder.stride)

    def forward(self, crops: Tensor, boxes: Tensor) -> Tensor:
        """Move one box on each crop (N, 3, size, size). Boxes are in the crop's pixels."""
        return apply_deltas(self.predict(crops, boxes), boxes)

    def predict(self, crops: Tensor, boxes: Tensor) -> Tensor:
        if crops.is_cuda or self.training:  # Tensor cores and a CPU's backward pass both want channels last.
            crops = crops.contiguous(memory_format=torch.channels_last)
        features = self.encoder.features_of(self.encoder.trunk.levels(crops))
        return self.head.predict(features, boxes, torch.arange(boxes.shape[0], device=boxes.device))[0]

    def windows(self, boxes: Tensor, bounds: Tensor) -> Tensor:
        """The region around each box, as far as the image reaches."""
        centres, sizes = centres_and_sizes(boxes)
        return corners(centres, sizes * self.context).clamp(bounds[:, :2].tile(2), bounds[:, 2:].tile(2))
