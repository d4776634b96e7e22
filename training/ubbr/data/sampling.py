"""Choosing the next training image: a real one, balanced by dataset and by class, or a drawn one."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np
from PIL import Image

from runtime.datasets import Sample
from runtime.geometry import Floats, clip

from ...recipes.ubbr_schema import DataRecipe
from ..drawn import draw_scene
from .corpus import Corpus
from .decoded import Pixels
from .objects import Objects

# The sampling weight of the unlabelled objects that the teacher found in an image: their total, and the most for any
# one. The image's labelled objects have a total weight of 1.
_FOUND_WEIGHT, _MAX_FOUND_WEIGHT = 0.3, 0.1
_MAX_COUNTED_OBJECTS = 10  # More in one image are mostly alike, and add little to what a dataset can teach.
_SEARCHED_WEIGHT = 2.0  # Selective Search is slow, so only some images have its boxes. They are drawn more often.
_MAX_TEXTURE_SIDE = 640


class ImageSampler:
    def __init__(self, corpus: Corpus, recipe: DataRecipe) -> None:
        self.corpus, self.recipe = corpus, recipe
        counts = Counter(label for sample in corpus.train for label in sample.labels)
        self.object_weights = [
            np.array([counts[label] for label in sample.labels], dtype=np.float64) ** -recipe.class_balance
            for sample in corpus.train
        ]
        weights = np.array([each.max() for each in self.object_weights])
        weights *= [_SEARCHED_WEIGHT if sample in corpus.proposals else 1 for sample in corpus.train]
        if recipe.set_balance:
            weights = _balanced_by_set(weights, corpus, recipe.set_balance)
        self.cumulative = np.cumsum(weights)

    def draw(self, rng: np.random.Generator) -> tuple[Pixels, Objects]:
        if rng.random() < self.recipe.drawn:
            image, boxes = draw_scene(rng, lambda: self._texture(rng))
            return np.asarray(image), Objects.of(boxes)
        index = self._choose(rng)
        return read_objects(self.corpus, self.corpus.train[index], self.object_weights[index])

    def _choose(self, rng: np.random.Generator) -> int:
        return int(np.searchsorted(self.cumulative, rng.uniform(0, self.cumulative[-1])))

    def _texture(self, rng: np.random.Generator) -> Image.Image:
        pixels = self.corpus.images.read(self.corpus.train[self._choose(rng)])
        top, left = rng.integers(np.subtract(pixels.shape[:2], _MAX_TEXTURE_SIDE).clip(0) + 1)
        return Image.fromarray(pixels[top : top + _MAX_TEXTURE_SIDE, left : left + _MAX_TEXTURE_SIDE])


def _balanced_by_set(weights: Floats, corpus: Corpus, balance: float) -> Floats:
    """Image weights under which a dataset is drawn in proportion to its objects, to the power of `1 - balance`."""
    sets = np.array([corpus.sets[sample] for sample in corpus.train])
    objects = np.minimum([len(sample.boxes) for sample in corpus.train], _MAX_COUNTED_OBJECTS)
    weights = weights * np.sqrt(objects)
    return np.asarray(weights / np.bincount(sets, weights)[sets] * np.bincount(sets, objects)[sets] ** (1 - balance))


def read_objects(corpus: Corpus, sample: Sample, weights: Floats) -> tuple[Pixels, Objects]:
    """A sample's image, and its objects with their sampling weights and any proposals and outlines."""
    pixels = corpus.images.read(sample)
    boxes = clip(corpus.corrected.get(sample, sample.boxes), (pixels.shape[1], pixels.shape[0]))
    objects = Objects.of(boxes, weights / weights.sum())
    objects = replace(objects, proposals=corpus.proposals.get(sample, objects.proposals))
    if sample not in corpus.outlines:
        return pixels, objects
    own, found = corpus.outlines[sample]
    weight = min(_MAX_FOUND_WEIGHT, _FOUND_WEIGHT / max(1, len(found)))
    return pixels, replace(objects, outlines=tuple(own)).with_unlabelled(found, weight)
