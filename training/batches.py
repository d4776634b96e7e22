"""Samples to batches of pixels, input boxes and targets.

Batch number n is a function of the seed and n alone. So a resumed run needs no loader state, and processes that
take different numbers never share a batch.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from runtime.datasets import Sample
from runtime.errors import InputError
from runtime.geometry import Boxes, Size, clip, rescale, sides
from runtime.resizing import Resizing

from . import augment
from .jitter import training_pairs
from .recipe import Recipe


class Batch(NamedTuple):
    pixels: Tensor  # (B, H, W, 3) uint8
    boxes: Tensor  # (N, 4)
    image_index: Tensor  # (N,)
    targets: Tensor  # (N, 4)


Example = tuple[Image.Image, Boxes, Boxes]


def _collate(examples: Sequence[Example]) -> Batch:
    images, boxes, targets = zip(*examples, strict=True)
    image_index = np.repeat(np.arange(len(images)), [len(each) for each in boxes])
    return Batch(*map(torch.from_numpy, (np.stack(images), np.vstack(boxes), image_index, np.vstack(targets))))


class TrainingBatches(Dataset[Batch]):
    """Augmented batches. The first image sets a batch's shape and the others are cropped to it, so none is padded."""

    def __init__(self, samples: Sequence[Sample], recipe: Recipe, resizing: Resizing) -> None:
        self.samples, self.recipe, self.resizing = samples, recipe, resizing
        counts = Counter(label for sample in samples for label in sample.labels)
        self.weights = [
            np.array([counts[label] for label in sample.labels], dtype=np.float64) ** -recipe.data.class_balance
            for sample in samples
        ]
        self.cumulative = np.cumsum([weights.max() for weights in self.weights])

    def __getitem__(self, number: int) -> Batch:
        rng = np.random.default_rng([self.recipe.train.seed, number])
        examples: list[Example] = []
        for _ in range(100 * self.recipe.train.batch_size):
            example = self._draw(examples[0][0].size if examples else None, rng)
            if example is not None:
                examples.append(example)
            if len(examples) == self.recipe.train.batch_size:
                return _collate(examples)
        raise InputError("almost no object is left after resizing; raise model.short_side or lower data.min_side")

    def _draw(self, size: Size | None, rng: np.random.Generator) -> Example | None:
        data = self.recipe.data
        index = int(np.searchsorted(self.cumulative, rng.uniform(0, self.cumulative[-1])))
        sample, weights = self.samples[index], self.weights[index]
        image = sample.read_image()
        truth = clip(sample.boxes, image.size)
        if rng.random() < data.transpose:
            image, truth = augment.transpose(image, truth)
        if rng.random() < data.flip:
            image, truth = augment.flip(image, truth)
        if size is None:
            short_side = round(self.resizing.short_side * rng.choice(data.scales))
            size = replace(self.resizing, short_side=short_side).size_for(image.size)
        window = np.array([0.0, 0.0, *image.size])
        if data.min_crop < 1 or self.recipe.train.batch_size > 1:
            focus = truth[rng.choice(len(truth), p=weights / weights.sum())]
            window = augment.random_window(image.size, size[0] / size[1], focus, data.min_crop, rng)
        image, truth = augment.crop(image, truth, window, size)
        usable = sides(truth).min(axis=1) >= data.min_side
        if not usable.any():
            return None
        if rng.random() < data.degrade:
            image = augment.degrade(image, rng)
        boxes, targets = training_pairs(truth[usable], weights[usable], size, rng, self.recipe.boxes)
        return (image, boxes, targets) if len(boxes) else None


class ValidationBatches(Dataset[Batch]):
    """One whole image a batch, resized as the runtime does it, with the same boxes every time."""

    def __init__(self, samples: Sequence[Sample], recipe: Recipe, resizing: Resizing) -> None:
        self.samples, self.recipe, self.resizing = samples, recipe, resizing

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, number: int) -> Batch:
        sample = self.samples[number]
        image = sample.read_image()
        resized = Image.fromarray(self.resizing.apply(image)[0])
        truth = rescale(clip(sample.boxes, image.size), image.size, resized.size)
        rng = np.random.default_rng(number)
        return _collate([(resized, *training_pairs(truth, np.ones(len(truth)), resized.size, rng, self.recipe.boxes))])
