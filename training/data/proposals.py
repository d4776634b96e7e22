"""Proposals: the candidate boxes that a detector scores."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from runtime.datasets import Sample, SavedProposals
from runtime.datasets.alignment import Alignment
from runtime.geometry import Boxes, Floats, Size, box_sizes, clip

from ..recipes.ts2c_schema import SELECTIVE_SEARCH
from .selective_search import selective_search

_SEARCH_SIDE = 640
_MAX_PROPOSALS = 10_000
_MIN_SIDE = 20 / 500  # As a fraction of the image's longer side. OICR drops boxes under 20 px from 500 px images.


class ProposalSource:
    """Proposals from Selective Search, or from a file that `tightbox propose` wrote."""

    def __init__(self, source: str = SELECTIVE_SEARCH, seed: int | None = None) -> None:
        self._seed = seed
        self._saved = None if source == SELECTIVE_SEARCH else SavedProposals.load(source)
        self.name = SELECTIVE_SEARCH if self._saved is None else self._saved.source

    def __call__(
        self, image: Path, size: Size, alignment: Alignment | None = None, known_key: str | None = None
    ) -> Boxes:
        """(N, 4) xyxy in the image's pixels, with at least one box. `known_key` is the image's `image_key`."""
        return self.scored(image, size, alignment, known_key)[0]

    def scored(
        self, image: Path, size: Size, alignment: Alignment | None = None, known_key: str | None = None
    ) -> tuple[Boxes, Floats]:
        """Those boxes, and the score of each. Selective Search gives no scores, so its boxes all score 1."""
        if self._saved is None:
            sample = Sample.of(image, None, [], alignment=alignment)
            boxes = selective_search(sample, _SEARCH_SIDE, _MAX_PROPOSALS, self._seed, known_key)
            boxes = boxes[box_sizes(boxes).min(axis=1) >= _MIN_SIDE * max(size)]
            scores = np.ones(len(boxes))
        else:
            saved = self._saved.by_key.get(known_key) if known_key else None
            if saved is None:
                saved = self._saved.of(image)
            boxes = clip(saved.boxes, size)
            usable = box_sizes(boxes).min(axis=1) >= 1
            boxes, scores = boxes[usable], saved.scores[usable]
        if not len(boxes):
            return np.array([[0, 0, *size]], np.float32), np.ones(1, np.float32)
        return boxes.astype(np.float32), scores.astype(np.float32)
