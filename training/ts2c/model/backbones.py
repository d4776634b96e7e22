"""A detector's backbones. Each turns uint8 pixels (1, H, W, 3) into a feature map (1, C, H / stride, W / stride)."""

from __future__ import annotations

import hashlib
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.bundles.manifest import read_detector_bundle
from runtime.errors import InputError, one_line

from ...recipes.ts2c_schema import VGG16

_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, which both kinds of backbone take.


class _Backbone(nn.Module):
    mean: Tensor
    std: Tensor
    stride: int
    channels: int

    def __init__(self) -> None:
        super().__init__()
        for name, values in (("mean", _MEAN), ("std", _STD)):
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std


class Dino(_Backbone):
    """A DINOv2 model from the hub or a folder. It is never trained, so a checkpoint holds only its digest."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.net = _load_dino(name).requires_grad_(False).eval()
        self.stride, self.channels = self.net.config.patch_size, self.net.config.hidden_size
        # Hash the values and not the names, which transformers changes between versions.
        digests = sorted(hashlib.sha256(each.numpy().tobytes()).digest() for each in self.net.parameters())
        self.digest = hashlib.sha256(b"".join(digests)).hexdigest()

    def train(self, mode: bool = True) -> Dino:
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Replaces the model's own forward, which branches on the image's size and so exports for only one size."""
        embeddings = self.net.embeddings
        patches = embeddings.patch_embeddings.projection(self.normalised(pixels))
        class_position, patch_positions = embeddings.position_embeddings[:, :1], embeddings.position_embeddings[:, 1:]
        grid = patch_positions.mT.unflatten(2, (round(patch_positions.shape[1] ** 0.5), -1))
        patches = patches + functional.interpolate(grid, patches.shape[2:], mode="bicubic")
        tokens = torch.cat([embeddings.cls_token + class_position, patches.flatten(2).mT], dim=1)
        for layer in self.net.encoder.layer:
            tokens = layer(tokens)
        features: Tensor = self.net.layernorm(tokens)[:, 1:].mT.unflatten(2, patches.shape[2:])
        return features


class Vgg(_Backbone):
    """VGG16 as OICR has it: no pool4, conv5 dilated by 2, and conv1 and conv2 frozen."""

    stride, channels = 8, 512

    def __init__(self) -> None:
        super().__init__()
        layers = list(vgg16(pretrained=False).features)
        *_, pool2, _, pool4, pool5 = (at for at, each in enumerate(layers) if isinstance(each, nn.MaxPool2d))
        for conv in layers[pool4 + 1 : pool5 : 2]:
            conv.dilation = conv.padding = (2, 2)
        self.net = nn.Sequential(*layers[:pool4], *layers[pool4 + 1 : pool5])
        self.net[:pool2].requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.net(self.normalised(pixels))
        return features


def vgg16(pretrained: bool) -> Any:
    try:
        return timm.create_model("vgg16.tv_in1k", pretrained=pretrained)
    except OSError as error:
        raise InputError(
            f"cannot download the weights of VGG16 ({type(error).__name__}); check the connection to huggingface.co"
        ) from error


def hub_revision(repo: str) -> str:
    """The shipped detector's backbone stays at the commit that it was trained on, so its checkpoints always open."""
    shipped = read_detector_bundle(None).backbone
    return shipped.revision if shipped and shipped.repo == repo else "main"


def _load_dino(name: str) -> Any:
    from transformers import Dinov2Model, PreTrainedConfig
    from transformers.utils import logging

    logging.disable_progress_bar()
    revision = hub_revision(name)
    try:
        if (kind := PreTrainedConfig.get_config_dict(name, revision=revision)[0].get("model_type")) != "dinov2":
            raise ValueError(f"its model_type is {kind!r}")
        return Dinov2Model.from_pretrained(name, revision=revision, use_safetensors=True, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load the backbone {name!r} ({one_line(error):.160}); check the connection to huggingface.co, "
            f"or set model.trunk to {VGG16}, a DINOv2 model on the hub, or a folder that holds one"
        ) from error
