"""The three branches on a backbone's map: classification, segmentation and detection."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.inputs.resizing import Resizing

from ...ops.box_coding import DELTA_STDS, centres_and_sizes, corners
from ...ops.roi_align import FrozenPool, Pool
from ...ops.weight_init import init_normal
from ...recipes.ts2c_schema import DetectorRecipe, ModelRecipe, OicrRecipe
from .backbones import Dino, Vgg, vgg16
from .contrast_heads import REFINEMENTS, ClassHead, OicrHead, QualityHead, moved_and_scores
from .predictions import BoxPredictions
from .roi_features import CosineRoiFeatures, Projection
from .trimming import trimmed

_INIT_STD = 0.01


class BoxHead(nn.Module):
    """Fast R-CNN's head. Given `oicr`, it is WSDDN's two streams and OICR's three refinement classifiers instead."""

    deviations: Tensor

    def __init__(self, recipe: ModelRecipe, stride: int, classes: int, oicr: OicrRecipe | None) -> None:
        super().__init__()
        weak, regress = oicr is not None, oicr is None or oicr.regress
        self.stride, self.trim = stride, oicr.trim if oicr else 0
        self.pool = (FrozenPool if recipe.frozen else Pool)(recipe.roi_size, stride)
        self.context, self.classes = recipe.context, classes
        self.describe = CosineRoiFeatures(recipe) if recipe.frozen else nn.Flatten()
        inputs = (
            self.describe.width if isinstance(self.describe, CosineRoiFeatures) else Vgg.channels * recipe.roi_size**2
        )
        width, dropout = recipe.head_width, recipe.dropout
        self.fc6, self.fc7 = nn.Linear(inputs, width), nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)
        self.classifiers = init_normal(nn.Linear(width, (REFINEMENTS if weak else 1) * (1 + classes)), _INIT_STD)
        self.streams = init_normal(nn.Linear(width, 2 * classes), _INIT_STD) if weak else None
        self.regressor = init_normal(nn.Linear(width, 4), _INIT_STD) if regress else None
        self.register_buffer("deviations", torch.tensor(DELTA_STDS), persistent=False)

    def predict(self, features: Tensor, boxes: Tensor) -> BoxPredictions:
        centres, sizes = centres_and_sizes(boxes)
        pooled = self.pool(features, functional.pad(corners(centres, sizes * self.context), (1, 0)))
        hidden = self.dropout(self.fc7(self.dropout(self.fc6(self.describe(pooled)).relu())).relu())
        evidence = None
        if self.streams is not None:
            class_stream, detection_stream = self.streams(hidden).float().chunk(2, dim=1)
            evidence = class_stream.softmax(dim=1) * detection_stream.softmax(dim=0)
        deltas = None if self.regressor is None else self.regressor(hidden).float() * self.deviations
        return BoxPredictions(self.classifiers(hidden).float().unflatten(1, (-1, 1 + self.classes)), evidence, deltas)

    def forward(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The moved boxes and their (N, classes) scores. Rows are independent, so boxes can be run in batches."""
        moved, scores = moved_and_scores(self.predict(features, boxes), boxes)
        return trimmed(moved, features, self.stride, self.trim), scores


class DetectionNet(nn.Module):
    """One detector. With a frozen backbone, `trunk` is None and the input is that backbone's feature map."""

    def __init__(self, recipe: DetectorRecipe, frozen: Dino | None, classes: int, weak: bool, pretrained: bool) -> None:
        super().__init__()
        self.trunk = None if frozen else Vgg()
        is_pooled = recipe.model.head == "pooled"
        self.neck = Projection(frozen.channels, recipe.model.projection) if frozen and is_pooled else nn.Identity()
        self.head = _head(recipe, frozen or Vgg, classes, weak)
        if pretrained and self.trunk:
            self._start_from_imagenet(self.trunk)

    def _start_from_imagenet(self, backbone: Vgg) -> None:
        assert isinstance(self.head, BoxHead)
        source = vgg16(pretrained=True)
        layers = ([each for each in net if isinstance(each, nn.Conv2d)] for net in (backbone.net, source.features))
        pairs: list[tuple[Any, ...]] = list(zip(*layers, strict=True))
        if self.head.fc6.weight.shape == source.pre_logits.fc1.weight.flatten(1).shape:
            pairs += [(self.head.fc6, source.pre_logits.fc1), (self.head.fc7, source.pre_logits.fc2)]
        for new, old in pairs:
            new.load_state_dict({"weight": old.weight.view_as(new.weight), "bias": old.bias})


def _head(recipe: DetectorRecipe, backbone: Dino | type[Vgg], classes: int, weak: bool) -> BoxHead | ClassHead:
    if recipe.model.head == "pooled":
        return BoxHead(recipe.model, backbone.stride, classes, recipe.detector if weak else None)
    if not weak:
        return QualityHead(recipe.model, backbone.channels, backbone.stride, classes)
    if recipe.detector.method == "objectness":
        return ClassHead(backbone.channels, backbone.stride, classes)
    return OicrHead(recipe.model, backbone.channels, backbone.stride, classes, recipe.detector)


def classifier(channels: int, classes: int) -> nn.Module:
    """The classification branch. It outputs class activation maps, whose means are the image's logits."""
    return init_normal(nn.Conv2d(channels, classes, 1), _INIT_STD)


def segmenter(recipe: ModelRecipe, channels: int, classes: int) -> nn.Module:
    """DeepLab-LargeFOV's head, whose logits have background first. With no dilation, it sees one cell at a time."""
    width, dilation = recipe.map_width, recipe.dilation
    first = nn.Conv2d(channels, width, 3 if dilation else 1, padding=dilation, dilation=dilation or 1)
    last = init_normal(nn.Conv2d(width, 1 + classes, 1), _INIT_STD)
    return nn.Sequential(first, nn.ReLU(), nn.Conv2d(width, width, 1), nn.ReLU(), last)


def resizing_of(recipe: ModelRecipe, stride: int, short_side: int | None = None) -> Resizing:
    return Resizing(short_side or recipe.short_side, max(recipe.max_side, short_side or 0), stride)
