"""The image encoders of EdgeSAM and MobileSAM in PyTorch, with random weights. They are only fit for timing.

Each is a backbone from timm, arranged as in the model's own source, and then SAM's neck.
"""

from __future__ import annotations

import timm
import torch
from timm.layers import LayerNorm2d
from timm.utils import reparameterize_model
from torch import Tensor, nn

_CHANNELS = 256


def _neck(in_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, _CHANNELS, 1, bias=False),
        LayerNorm2d(_CHANNELS),
        nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1, bias=False),
        LayerNorm2d(_CHANNELS),
    )


class EdgeSam(nn.Module):
    """RepViT-M1, whose last two stages are summed at stride 16."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = timm.create_model("repvit_m1", features_only=True, out_indices=(2, 3))
        self.fine, self.coarse = (nn.Conv2d(channels, _CHANNELS, 1, bias=False) for channels in (192, 384))
        self.neck = _neck(_CHANNELS)

    def forward(self, pixels: Tensor) -> Tensor:
        fine, coarse = self.backbone(pixels)
        # EdgeSAM trains with bicubic upsampling. Bilinear is cheaper, which keeps this a lower bound.
        upsampled = nn.functional.interpolate(self.coarse(coarse), scale_factor=2, mode="bilinear")
        return self.neck(self.fine(fine) + upsampled)


class MobileSam(nn.Module):
    """TinyViT-5M, whose last stage stays at stride 16."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = timm.create_model("tiny_vit_5m_224", num_classes=0)
        self.backbone.stages[-1].downsample.conv2.conv.stride = (1, 1)
        self.neck = _neck(320)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.neck(self.backbone.forward_features(pixels))


def to_onnx(name: str, input_shape: tuple[int, ...]) -> bytes:
    """The encoder with its parallel branches and its batch norms folded, as it would be deployed."""
    torch.manual_seed(0)
    model = {"EdgeSAM": EdgeSam, "MobileSAM": MobileSam}[name]().eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):  # Some start at zero, and an optimiser might drop their layers.
            nn.init.uniform_(module.weight, 0.2, 0.5)
            nn.init.normal_(module.bias, std=0.1)
    model = reparameterize_model(model).requires_grad_(False)
    program = torch.onnx.export(model, (torch.zeros(input_shape),), input_names=["pixels"], verbose=False)
    assert program is not None
    return program.model_proto.SerializeToString()
