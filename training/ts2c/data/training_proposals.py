"""The proposals that a detector trains on, from whichever source its recipe names."""

from __future__ import annotations

from importlib import metadata
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from runtime import Refiner
from runtime.geometry import box_sizes
from runtime.inputs.images import read_image

from ...data.disk_cache import Arrays, disk_cached
from ...data.proposals import ProposalSource
from ...recipes.ts2c_schema import REFINER, REGIONS, DetectorRecipe
from .feature_cache import FeatureCache
from .labels import LabelledImage
from .regions import region_boxes

_REFINER_PROPOSALS = 300
_RELEASE = metadata.version("tightbox")  # A release may change how a refiner proposes, and keep its weights.


class ScoredProposals(NamedTuple):
    boxes: Tensor
    """(N, 4) in the image's pixels, with at least one box."""
    objectness: Tensor
    """(N,): the refiner's score for each, from 0 to 1. It is 1 for boxes that no refiner made."""


class TrainingProposals:
    """Each image's proposals are computed once, and then come from the disk cache."""

    def __init__(self, recipe: DetectorRecipe, features: FeatureCache | None) -> None:
        self.name, self._features = recipe.data.proposals, features
        self._refiner = Refiner(backend="onnxruntime", threads=1) if self.name == REFINER else None
        self._others = None if self.name in (REFINER, REGIONS) else ProposalSource(self.name, recipe.train.seed)
        if self._others:
            self.name = self._others.name
        elif self._refiner:
            self.name = f"{REFINER} {self._refiner.bundle.digest[:12]}"

    def __call__(self, image: LabelledImage) -> ScoredProposals:
        if self._others:
            given, scores = map(torch.from_numpy, self._others.scored(image.path, image.size, known_key=image.key))
            # A file's scores may be on any scale, or all zero.
            return ScoredProposals(given, (scores / scores.max().clamp(min=1)).clamp(min=1e-6))
        found = self._from_refiner(self._refiner, image) if self._refiner else self._from_regions(image)
        boxes = torch.from_numpy(found["boxes"])
        return ScoredProposals(boxes, torch.from_numpy(found.get("scores", np.ones(len(boxes), np.float32))))

    def _from_refiner(self, refiner: Refiner, image: LabelledImage) -> Arrays:
        def compute() -> Arrays:
            found = refiner.propose(read_image(image.path), _REFINER_PROPOSALS, refiner.best_method)
            usable = box_sizes(found.boxes).min(axis=1) >= 1
            if not usable.any():
                return {"boxes": np.array([[0, 0, *image.size]], np.float32)}
            return {"boxes": found.boxes[usable], "scores": found.scores[usable]}

        return disk_cached("proposals", image.path, f"{self.name} {_RELEASE}".encode(), compute, image.key)

    def _from_regions(self, image: LabelledImage) -> Arrays:
        features = self._features
        assert features is not None

        def compute() -> Arrays:
            cells = features(image.path, image.key)[0].permute(1, 2, 0).float().numpy()
            return {"boxes": region_boxes(read_image(image.path), cells)}

        return disk_cached("proposals", image.path, f"{REGIONS} {features.settings}".encode(), compute, image.key)
