"""What the heads predict in training, for each of N boxes and in fp32."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor


class BoxPredictions(NamedTuple):
    logits: Tensor
    """(N, heads, 1 + classes), with background first."""
    evidence: Tensor | None
    """(N, classes): WSDDN's product. Its sum over the boxes is the image's score."""
    deltas: Tensor | None
    """(N, 4)."""


class QualityPredictions(NamedTuple):
    class_logits: Tensor
    """(N, classes): whether the box shows each class."""
    quality_logits: Tensor
    """(N, 1 + classes): how well it fits an object of any class, and then one of each class."""
    deltas: Tensor
    """(N, 4)."""
