"""The first stage's own outputs, as inputs to train on."""

from __future__ import annotations

import torch
from torch import Tensor

# Noise on a moved box's sides, as a fraction of its size. The first stage is more accurate on its training images than
# it will be in use.
_MAX_NOISE = 0.1


def perturbed(moved: Tensor, given: Tensor, bounds: Tensor, generator: torch.Generator) -> Tensor:
    """The moved boxes with noise, clipped to the image. One that ends up under 2 px is replaced by the given box."""
    strength = torch.rand(len(moved), 1, generator=generator, device=generator.device).square() * _MAX_NOISE
    noise = torch.randn(moved.shape, generator=generator, device=generator.device) * strength
    boxes = torch.minimum(moved + noise * (moved[:, 2:] - moved[:, :2]).tile(2), bounds[2:].tile(2)).clamp(min=0)
    return torch.where((boxes[:, 2:] - boxes[:, :2] >= 2).all(dim=1, keepdim=True), boxes, given)
