"""Heads on a frozen backbone that compare each box with its surroundings.

The mean feature of a speck of fur says "dog" more clearly than that of the whole dog does. So a head that sees only the
inside of a box, and learns only from labels, picks specks. Compared with their surroundings, specks score nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...ops.box_coding import DELTA_STDS, apply_deltas, centres_and_sizes, corners
from ...ops.roi_align import Pool
from ...ops.weight_init import init_normal
from ...recipes.ts2c_schema import ModelRecipe, OicrRecipe
from .cell_weights import bin_weights, inside_and_ring
from .predictions import BoxPredictions, QualityPredictions
from .roi_features import Projection
from .trimming import trimmed

REFINEMENTS = 3
_INIT_STD = 0.01
# The gains and offsets bring inputs and logits to a range that suits one learning rate. All were chosen by trial.
_LOGIT_GAIN, _START_LOGIT = 10.0, -2.0
_RING_CONTEXT, _RING_WEIGHT = 1.4, 0.5
_TYPICAL_SIMILARITY, _SIMILARITY_GAIN, _TYPICAL_LOG_SIDE = 0.3, 5.0, 1.8
_MAP_GAIN, _CONTRAST_GAIN, _AREA_POWER = 0.5, 10.0, 0.7
_BOX_LOGIT_OFFSET = 2.0  # An image's logit is a soft maximum of its boxes', so a box that is right lies well above it.


class Pooled(NamedTuple):
    """One feature map and N boxes on it."""

    cells: Tensor
    """(H * W, C), standardised."""
    inside: Tensor
    """(N, H * W): the weights of the mean inside each box."""
    ring: Tensor
    """(N, H * W): those of the mean around it."""
    descriptors: Tensor
    """(N, C), of length 1: the mean feature inside each box, less half of that around it."""


class ClassHead(nn.Module):
    """A linear classifier of boxes. It has so few weights that dozens of images are enough."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int, stride: int, classes: int) -> None:
        super().__init__()
        self.stride, self.classes = stride, classes
        self.linear = BoxClassifier(channels, classes)
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(()))

    def fit(self, maps: Iterable[Tensor]) -> None:
        """Measure the features' mean and spread. This needs no labels."""
        cells = torch.cat([each[0].flatten(1).T for each in maps]).float()
        self.mean.copy_(cells.mean(dim=0))
        self.deviation.copy_((cells - self.mean).std().clamp(min=1e-6))

    def pooled(self, features: Tensor, boxes: Tensor) -> Pooled:
        cells = (features[0].flatten(1).T - self.mean) / self.deviation
        inside, ring = inside_and_ring(boxes / self.stride, _RING_CONTEXT, features)
        return Pooled(cells, inside, ring, _unit((inside - _RING_WEIGHT * ring) @ cells))

    def forward(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The boxes and their (N, classes) scores."""
        logits = self.linear(self.pooled(features, boxes).descriptors)
        return corners(*centres_and_sizes(boxes)), (logits - _BOX_LOGIT_OFFSET).sigmoid()


class BoxClassifier(nn.Linear):
    """From descriptors of length 1 to a logit for each class."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__(channels, classes)
        nn.init.zeros_(self.weight)
        nn.init.constant_(self.bias, _START_LOGIT / _LOGIT_GAIN)

    def forward(self, descriptors: Tensor) -> Tensor:
        return super().forward(descriptors).float() * _LOGIT_GAIN

    def squared_weights(self) -> Tensor:
        return (self.weight * _LOGIT_GAIN).square().sum()


class _ShapeHead(ClassHead):
    """Adds a small network that sees where things end in and around a box."""

    deviations: Tensor

    def __init__(self, recipe: ModelRecipe, channels: int, stride: int, classes: int, outputs: int) -> None:
        super().__init__(channels, stride, classes)
        self.context, self.bins = recipe.context, recipe.roi_size
        self.widths = [recipe.projection, recipe.bin_width]
        self.project, self.embed = Projection(channels, recipe.projection), nn.Linear(channels, sum(self.widths))
        self.pool = Pool(recipe.roi_size, stride)
        inputs, width = 2 * recipe.projection + recipe.roi_size**2 * (recipe.bin_width + 1) + 2, recipe.head_width
        self.fc6, self.fc7, self.dropout = nn.Linear(inputs, width), nn.Linear(width, width), nn.Dropout(recipe.dropout)
        self.classifiers = init_normal(nn.Linear(width, outputs), _INIT_STD)
        self.register_buffer("deviations", torch.tensor(DELTA_STDS), persistent=False)

    def fit(self, maps: Iterable[Tensor]) -> None:
        maps = list(maps)
        super().fit(maps)
        self.project.fit(maps)

    def hidden(self, features: Tensor, boxes: Tensor, pooled: Pooled) -> Tensor:
        """It sees learnt features inside, around and across a box, and how like the inside each bin of a grid is."""
        height, width = features.shape[2:]
        centres, sizes = centres_and_sizes(boxes)
        windows = corners(centres, sizes * self.context)
        wide, narrow = self.embed(self.dropout(pooled.cells)).float().split(self.widths, dim=1)
        wide = wide.relu()
        across = self.pool(narrow.T.reshape(1, -1, height, width), functional.pad(windows, (1, 0)))
        directions = _unit(self.project(features)[0].flatten(1).T)
        similarities = (_unit(pooled.inside @ directions) @ directions.T).unflatten(1, (height, width))
        rows, columns = bin_weights(windows / self.stride, self.bins, features)
        parts = [
            pooled.inside @ wide,
            (pooled.ring - pooled.inside) @ wide,
            across.flatten(1),
            ((rows @ similarities @ columns.mT).flatten(1) - _TYPICAL_SIMILARITY) * _SIMILARITY_GAIN,
            (sizes / self.stride).clamp(min=0.1).log() - _TYPICAL_LOG_SIDE,
        ]
        hidden: Tensor = self.fc7(self.fc6(torch.cat(parts, dim=1)).relu()).relu()
        return hidden


class OicrHead(_ShapeHead):
    """WSDDN's two streams and OICR's three refinement classifiers.

    The detection stream learns a map for each class, and prefers large boxes that are high on it inside and low around.
    """

    def __init__(self, recipe: ModelRecipe, channels: int, stride: int, classes: int, oicr: OicrRecipe) -> None:
        super().__init__(recipe, channels, stride, classes, REFINEMENTS * (1 + classes))
        self.trim = oicr.trim
        self.maps = init_normal(nn.Linear(channels, classes), _INIT_STD)
        self.shared = BoxClassifier(channels, 1 + classes)
        self.regressor = init_normal(nn.Linear(recipe.head_width, 4), _INIT_STD) if oicr.regress else None

    def predict(self, features: Tensor, boxes: Tensor) -> BoxPredictions:
        pooled = self.pooled(features, boxes)
        contrast = (pooled.inside - pooled.ring) @ (self.maps(pooled.cells) * _MAP_GAIN).sigmoid()
        log_areas = (centres_and_sizes(boxes)[1] / self.stride).clamp(min=1).log().sum(dim=1, keepdim=True)
        detection_stream = contrast.float() * _CONTRAST_GAIN + log_areas * _AREA_POWER
        evidence = self.linear(pooled.descriptors).softmax(dim=1) * detection_stream.softmax(dim=0)
        hidden = self.hidden(features, boxes, pooled)
        logits = self.classifiers(hidden).float().unflatten(1, (REFINEMENTS, -1))
        deltas = None if self.regressor is None else self.regressor(hidden).float() * self.deviations
        return BoxPredictions(logits + self.shared(pooled.descriptors)[:, None], evidence, deltas)

    def forward(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        moved, scores = moved_and_scores(self.predict(features, boxes), boxes)
        return trimmed(moved, features, self.stride, self.trim), scores


class QualityHead(_ShapeHead):
    """The retrained detector. A score is the probability of the class, lowered if the box fits its object badly."""

    def __init__(self, recipe: ModelRecipe, channels: int, stride: int, classes: int) -> None:
        super().__init__(recipe, channels, stride, classes, 1 + classes)
        self.quality_weight = recipe.quality_weight
        self.regressor = init_normal(nn.Linear(recipe.head_width, 4), _INIT_STD)

    def predict(self, features: Tensor, boxes: Tensor) -> QualityPredictions:
        pooled = self.pooled(features, boxes)
        hidden = self.hidden(features, boxes, pooled)
        of_any, by_class = self.classifiers(hidden).float().split([1, self.classes], dim=1)
        deltas = self.regressor(hidden).float() * self.deviations
        return QualityPredictions(self.linear(pooled.descriptors), torch.cat([of_any, of_any + by_class], 1), deltas)

    def forward(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        class_logits, quality_logits, deltas = self.predict(features, boxes)
        quality = quality_logits[:, 1:].sigmoid() ** self.quality_weight
        return apply_deltas(deltas, boxes), (class_logits - _BOX_LOGIT_OFFSET).sigmoid() * quality


def moved_and_scores(predictions: BoxPredictions, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The moved boxes and their (N, classes) scores, which are the mean of the classifiers'."""
    logits, _, deltas = predictions
    moved = corners(*centres_and_sizes(boxes)) if deltas is None else apply_deltas(deltas, boxes)
    return moved, logits.softmax(dim=2).mean(dim=1)[:, 1:]


def _unit(rows: Tensor) -> Tensor:
    """Not `functional.normalize`, whose epsilon is zero in fp16."""
    unit: Tensor = rows / (torch.linalg.vector_norm(rows, dim=1, keepdim=True) + 1e-3)
    return unit
