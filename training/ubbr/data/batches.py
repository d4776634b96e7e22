"""Turning samples into batches of pixels, input boxes and targets.

Batch n depends only on the seed and n. So a resumed run needs no loader state, and processes that take different
numbers never get the same batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from runtime.errors import InputError
from runtime.geometry import Boxes, Size, box_sizes
from runtime.inputs.resizing import Resizing, resize

from ...recipes.ubbr_schema import DataRecipe, RefinerRecipe
from . import augment
from .corpus import Corpus
from .looks import Look, Looks, collate_looks, cut_looks
from .objects import MASK_SIZE, Objects, object_mask
from .pairs import Pairs, training_neighbours, training_pairs
from .pasting import paste
from .sampling import ImageSampler, read_objects
from .shared_looks import SharedLooks, draw_shared_looks

_MAX_TRIES = 100  # For each image or look that a batch needs.
_VALIDATION_LOOKS = 12


class Batch(NamedTuple):
    number: int
    pixels: Tensor  # (B, H, W, 3) uint8
    bounds: Tensor  # (4,), the box of a whole image
    boxes: Tensor  # (N, 4)
    image_index: Tensor  # (N,)
    kinds: Tensor  # (N,), indices into KINDS
    targets: Tensor  # (N, 4), the object that each box overlaps most
    sources: Tensor  # (N, 4), the object that each box was made from
    masks: Tensor  # (N, 48, 48) uint8, each over its source's box
    neighbours: Tensor  # (N, neighbours, 4)
    objects: Tensor  # (K, 4), every object in the images, whether it is a target or not
    object_index: Tensor  # (K,), each one's image
    looks: Looks | None  # The close-up's first looks, if it is trained. They come from other images.
    windows: Looks | None  # The window network's, likewise.
    shared_looks: SharedLooks | None  # More first looks, at this batch's own images.


class _Example(NamedTuple):
    image: Image.Image
    objects: Objects
    pairs: Pairs
    neighbours: Boxes

    @classmethod
    def of(cls, image: Image.Image, objects: Objects, rng: np.random.Generator, recipe: RefinerRecipe) -> _Example:
        boxes = recipe.with_far_boost().boxes
        pairs = training_pairs(objects, image.size, rng, boxes)
        count = recipe.closeup.neighbours if recipe.trains_closeup else 0
        return cls(image, objects, pairs, training_neighbours(objects, pairs, image.size, rng, boxes, count))


def _collate(number: int, examples: Sequence[_Example], *looks: Sequence[Look]) -> Batch:
    masks = [object_mask(each.objects, row) for each in examples for row in each.pairs.sources]
    arrays = (
        np.stack([np.asarray(each.image) for each in examples]),
        np.array([0, 0, *examples[0].image.size], np.float32),
        np.vstack([each.pairs.boxes for each in examples]),
        np.repeat(np.arange(len(examples)), [len(each.pairs.boxes) for each in examples]),
        np.concatenate([each.pairs.kinds for each in examples]),
        np.vstack([each.objects.boxes[each.pairs.rows] for each in examples]),
        np.vstack([each.objects.boxes[each.pairs.sources] for each in examples]),
        np.array(masks, np.uint8).reshape(-1, MASK_SIZE, MASK_SIZE),
        np.vstack([each.neighbours for each in examples]),
        np.vstack([each.objects.boxes for each in examples], dtype=np.float32),
        np.repeat(np.arange(len(examples)), [len(each.objects) for each in examples]),
    )
    tiled = [collate_looks(each) if each else None for each in looks]
    return Batch._make([number, *map(torch.from_numpy, arrays), *tiled, None])


class TrainingBatches(Dataset[Batch]):
    """Augmented batches. The first image sets a batch's shape and the others are cropped to it, so none is padded."""

    def __init__(self, corpus: Corpus, recipe: RefinerRecipe, resizing: Resizing) -> None:
        self.corpus, self.recipe, self.resizing = corpus, recipe, resizing
        self.sampler = ImageSampler(corpus, recipe.data)

    def __getitem__(self, number: int) -> Batch:
        rng = np.random.default_rng([self.recipe.train.seed, number])
        examples: list[_Example] = []
        for _ in range(_MAX_TRIES * self.recipe.train.batch_size):
            example = self._draw(examples[-1] if examples else None, rng)
            if example is not None:
                examples.append(example)
            if len(examples) == self.recipe.train.batch_size:
                return self._with_looks(number, examples, rng)
        raise InputError("almost no object is left after resizing; raise model.short_side or lower data.min_side")

    def _with_looks(self, number: int, examples: Sequence[_Example], rng: np.random.Generator) -> Batch:
        """Tiles make up for any shared looks that are missing, so every batch has the same number of first looks."""
        recipe, images = self.recipe, len(examples)
        shared = draw_shared_looks([each.objects for each in examples], examples[0].image.size, rng, recipe)
        wanted = images * (recipe.closeup.first_looks + recipe.closeup.shared_looks) * recipe.trains_closeup
        looks = self._looks(rng, wanted - (len(shared.boxes) if shared else 0))
        windows = self._looks(rng, images * recipe.window.looks * recipe.trains_window, for_window=True)
        return _collate(number, examples, looks, windows)._replace(shared_looks=shared)

    def _looks(self, rng: np.random.Generator, wanted: int, for_window: bool = False) -> list[Look]:
        recipe, looks = self.recipe, list[Look]()
        for _ in range(_MAX_TRIES * wanted + 1):
            if len(looks) == wanted:
                return looks
            count = min(recipe.closeup.looks_per_image, wanted - len(looks))
            looks += cut_looks(*self.sampler.draw(rng), count, rng, recipe, recipe.data, for_window)
        raise InputError("almost no object is as large as data.min_side; lower it")

    def _draw(self, previous: _Example | None, rng: np.random.Generator) -> _Example | None:
        """One augmented example of the `previous` one's size, or None if augmentation left no usable object."""
        data = self.recipe.data
        image, objects = self._read(rng)
        if not len(objects):
            return None
        size = previous.image.size if previous else self._size(image.size, rng)
        window = np.array([0.0, 0.0, *image.size])
        if data.min_crop < 1 or data.square or self.recipe.train.batch_size > 1:
            focus = objects.boxes[rng.choice(len(objects), p=objects.weights / objects.weights.sum())]
            window = augment.random_window(image.size, size[0] / size[1], focus, data.min_crop, rng)
        image, objects = augment.crop(image, objects, window, size)
        if previous and rng.random() < data.paste:
            donors = zip(previous.objects.boxes, previous.objects.outlines, strict=True)
            uncropped = [
                outline for box, outline in donors if len(outline) and box.min() > 0 and (box[2:] < size).all()
            ]
            image, objects = paste(image, objects, previous.image, uncropped, rng)
        objects = objects.where(box_sizes(objects.boxes).min(axis=1) >= data.min_side)
        if not len(objects):
            return None
        example = _Example.of(augment.change_appearance(image, data, rng), objects, rng, self.recipe)
        return example if len(example.pairs.boxes) else None

    def _read(self, rng: np.random.Generator) -> tuple[Image.Image, Objects]:
        """A random image, after any transpose, flip and rotation."""
        pixels, objects = self.sampler.draw(rng)
        image, objects = augment.reorient(Image.fromarray(pixels), objects, self.recipe.data, rng)
        if rng.random() < self.recipe.data.rotate and any(map(len, objects.outlines)):
            image, objects = augment.rotate(image, objects, rng.uniform(-1, 1) * rng.choice([25, 180]))
        return image, objects

    def _size(self, image: Size, rng: np.random.Generator) -> Size:
        short_side = round(self.resizing.short_side * rng.choice(self.recipe.data.scales))
        return replace(self.resizing, short_side=short_side).size_for((1, 1) if self.recipe.data.square else image)


class ValidationBatches(Dataset[Batch]):
    """Batches of one whole image, resized as the runtime does it, with the same input boxes every time."""

    def __init__(self, corpus: Corpus, recipe: RefinerRecipe, resizing: Resizing) -> None:
        self.corpus, self.recipe, self.resizing = corpus, recipe, resizing

    def __len__(self) -> int:
        return len(self.corpus.val)

    def __getitem__(self, number: int) -> Batch:
        sample, rng = self.corpus.val[number], np.random.default_rng(number)
        pixels, objects = read_objects(self.corpus, sample, np.ones(len(sample.boxes)))
        looks = [
            cut_looks(pixels, objects, _VALIDATION_LOOKS, rng, self.recipe, DataRecipe(), for_window) if wanted else []
            for wanted, for_window in ((self.recipe.trains_closeup, False), (self.recipe.trains_window, True))
        ]
        image = Image.fromarray(pixels)
        resized = Image.fromarray(resize(image, self.resizing.size_for(image.size))[0])
        objects = objects.mapped(np.diag(np.divide(resized.size, image.size)), (0, 0))
        return _collate(number, [_Example.of(resized, objects, rng, self.recipe)], *looks)
