"""The user's annotation files, checked and split into training and validation samples."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from runtime.cpus import usable_cpus
from runtime.datasets import Sample, filter_classes, read_dataset
from runtime.errors import InputError
from runtime.geometry import clip, sides

from .recipe import DataRecipe


class Source(NamedTuple):
    """Annotations, and the folder of their images if it is not in a usual place."""

    annotations: Path
    images: Path | None = None


@dataclass(frozen=True)
class Corpus:
    train: list[Sample]
    val: list[Sample]

    @cached_property
    def fingerprint(self) -> str:
        """Changes when a name or a box does, and not when the dataset moves to another folder."""
        digest = hashlib.sha256(f"{len(self.train)}".encode())
        for sample in self.train + self.val:
            digest.update(ascii((sample.path.name, sample.labels)).encode() + sample.boxes.tobytes())
        return digest.hexdigest()


def load_corpus(train: Sequence[Source], val: Sequence[Source], recipe: DataRecipe) -> Corpus:
    """Without `val`, a tenth of the training images is held out."""
    samples = [sample for source in train for sample in read_dataset(*source)]
    count = len(samples)
    samples += [sample for source in val for sample in read_dataset(*source)[: recipe.val_images]]
    samples = filter_classes(samples, recipe.classes, recipe.exclude_classes)
    pool = ThreadPoolExecutor(usable_cpus())
    try:
        checked = list(tqdm(pool.map(_check, samples), "Checking images", len(samples), leave=False, disable=None))
    finally:
        pool.shutdown(cancel_futures=True)
    training, validation = ([each for each in part if len(each.boxes)] for part in (checked[:count], checked[count:]))
    if not val:
        held_out = min(recipe.val_images, max(1, len(training) // 10))
        shuffled = [training[index] for index in np.random.default_rng(0).permutation(len(training))]
        training, validation = shuffled[held_out:], shuffled[:held_out]
    if not training or not validation:
        raise InputError(
            f"there are {len(training)} training and {len(validation)} validation images with usable boxes, and each "
            "needs at least one; add data, and check that boxes are in pixels and the class filter leaves some"
        )
    return Corpus(training, validation)


def _check(sample: Sample) -> Sample:
    """Decode the image now, so that a bad one is named before training and not hours into it."""
    inside = clip(sample.boxes, sample.read_image().size)
    return sample.select(np.flatnonzero(~sample.difficult & (sides(inside).min(axis=1) >= 2)))
