"""An image's feature map, and converting boxes between the image and the backbone's input."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from runtime.geometry import Boxes, Size, clip
from runtime.inputs.images import read_image
from runtime.inputs.resizing import resize

from ...recipes.ts2c_schema import DetectorRecipe
from ..model.backbones import Dino, Vgg
from ..model.networks import resizing_of
from .feature_cache import FeatureCache


class FeatureMap(NamedTuple):
    features: Tensor
    """(1, C, H, W)."""
    size: Size
    """The size of the backbone's input, which is the image after resizing."""
    image_size: Size
    mirrored: bool

    def to_input(self, boxes: Tensor | Boxes) -> Tensor:
        """Convert boxes from the image's pixels to those of the backbone's input."""
        scaled = torch.as_tensor(boxes, device=self.features.device) * self._scale()
        if not self.mirrored:
            return scaled
        left, top, right, bottom = scaled.unbind(-1)
        return torch.stack([self.size[0] - right, top, self.size[0] - left, bottom], dim=-1)

    def to_image(self, boxes: Tensor) -> Boxes:
        """The inverse of `to_input`, for a feature map that is not mirrored."""
        return clip((boxes / self._scale()).cpu().numpy(), self.image_size)

    def _scale(self) -> Tensor:
        return torch.tensor([*np.divide(self.size, self.image_size).tolist()] * 2, device=self.features.device)


class FeatureExtractor:
    """Gives an image's feature map: from the cache for a frozen backbone, or else by running the one passed in."""

    def __init__(self, recipe: DetectorRecipe, frozen: Dino | None, precision: str, device: torch.device) -> None:
        self._recipe, self._device, self._stride = recipe, device, (frozen or Vgg).stride
        resizing = resizing_of(recipe.model, self._stride)
        self.cache = FeatureCache(frozen.to(device), resizing, precision) if frozen else None

    def __call__(
        self, image: Path, size: Size, backbone: nn.Module | None = None, rng: np.random.Generator | None = None
    ) -> FeatureMap:
        """With `rng`, the image is augmented by a random scale and flip. A cached map can only be flipped."""
        mirrored = rng is not None and bool(rng.random() < self._recipe.data.flip)
        if self.cache:
            features = self.cache(image).to(self._device).float()
            height, width = (cells * self._stride for cells in features.shape[2:])
            return FeatureMap(features.flip(3) if mirrored else features, (width, height), size, mirrored)
        assert backbone is not None
        short_side = None if rng is None else int(rng.choice(self._recipe.data.scales))
        input_size = resizing_of(self._recipe.model, self._stride, short_side).size_for(size)
        pixels = torch.tensor(resize(read_image(image), input_size), device=self._device)
        return FeatureMap(backbone(pixels.flip(2) if mirrored else pixels), input_size, size, mirrored)
