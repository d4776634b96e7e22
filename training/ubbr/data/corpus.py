"""The user's annotation files, checked and split into training and validation samples."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from runtime.datasets import Sample, filter_classes
from runtime.errors import InputError
from runtime.geometry import Boxes, box_sizes, clip
from runtime.system.cpus import usable_cpus

from ...data.parallel import map_with_progress
from ...data.source import Source
from ...data.splits import divide, for_validation
from ...recipes.ubbr_schema import DataRecipe, RefinerRecipe
from .decoded import DecodedImages
from .objects import Outline

_SEARCH_SIDE = 352  # Selective Search costs a quarter as much here as at 640, and makes the same kinds of error.


@dataclass(frozen=True)
class Corpus:
    train: list[Sample]
    val: list[Sample]
    sets: dict[Sample, int] = field(default_factory=dict)
    """For each training sample, the number of the dataset that it came from."""
    images: DecodedImages = field(default_factory=DecodedImages)
    corrected: dict[Sample, Boxes] = field(default_factory=dict)
    """Boxes to train on in place of a sample's own, where those are noisy."""
    proposals: dict[Sample, Boxes] = field(default_factory=dict)
    outlines: dict[Sample, tuple[list[Outline], list[Outline]]] = field(default_factory=dict)
    """For each sample, the outlines of its labelled objects, and those of other objects that the teacher found."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the file names, labels and boxes. It stays the same if the dataset moves to another folder."""
        digest = hashlib.sha256(f"{len(self.train)}".encode())
        for sample in self.train + self.val:
            digest.update(ascii((sample.path.name, sample.labels)).encode() + sample.boxes.tobytes())
        return digest.hexdigest()


def load_corpus(train: Sequence[Source], val: Sequence[Source], recipe: DataRecipe) -> Corpus:
    """Read and check the datasets.

    Validation uses `val`, or else the val splits of `train`, or else the last tenth of each dataset by file name,
    which is held out. Images with names alike are often of one scene, so a random tenth would flatter the model.
    """
    divided = [divide(source.read(), source.annotations, validate=not val) for source in train]
    val_parts = [for_validation(source.read()) for source in val] or [part for _, part in divided]
    parts = [part for part, _ in divided] + [part[: recipe.val_images] for part in val_parts]
    images, numbers = DecodedImages(recipe.cache_pixels), [number for number, part in enumerate(parts) for _ in part]
    samples = filter_classes([sample for part in parts for sample in part], recipe.classes, recipe.exclude_classes)
    checked = map_with_progress(partial(_usable_objects, images), samples, "Checking images", usable_cpus())
    sets = {sample: number for sample, number in zip(checked, numbers, strict=True) if len(sample.boxes)}
    training = [sample for sample, number in sets.items() if number < len(train)]
    validation = [sample for sample, number in sets.items() if number >= len(train)]
    if not val and not validation:
        validation = _last_by_name(training, sets, recipe.val_images)
        held_out = set(validation)
        training = [sample for sample in training if sample not in held_out]
    if not training or not validation:
        raise InputError(
            f"there are {len(training)} training and {len(validation)} validation images with usable boxes, and each "
            "needs at least one; add data, and check that boxes are in pixels and the class filter leaves some"
        )
    return Corpus(training, validation, sets, images)


def _last_by_name(samples: list[Sample], sets: dict[Sample, int], limit: int) -> list[Sample]:
    """A tenth of each dataset and at most `limit` of it, or one image if every dataset is too small for that."""
    by_name, last = sorted(samples, key=lambda sample: sample.path), list[Sample]()
    for number in sorted({sets[sample] for sample in samples}):
        members = [sample for sample in by_name if sets[sample] == number]
        last += members[len(members) - min(limit, len(members) // 10) :]
    return last or by_name[-1:]


def with_proposals_and_outlines(corpus: Corpus, recipe: RefinerRecipe) -> Corpus:
    """Add the proposals and outlines that the recipe asks for. Both are slow the first time, and then cached."""
    if "proposal" in recipe.boxes.kinds:
        from ...data.selective_search import selective_search

        # Chosen by a hash of their names, so that the cache still serves when a dataset is added.
        shuffled = sorted(corpus.train, key=lambda sample: zlib.crc32(os.fsencode(sample.path.name)))
        samples = shuffled[: recipe.data.search_images] + corpus.val
        search = partial(selective_search, max_side=_SEARCH_SIDE, seed=recipe.train.seed)
        found = map_with_progress(search, samples, "Selective Search", usable_cpus())
        corpus = replace(corpus, proposals=dict(zip(samples, found, strict=True)))
    if recipe.data.teacher:
        from .teacher import outline_objects

        outlines = map_with_progress(outline_objects, corpus.train, "Outlining objects", threads=1)
        corpus = replace(corpus, outlines=dict(zip(corpus.train, outlines, strict=True)))
    return corpus


def _usable_objects(images: DecodedImages, sample: Sample) -> Sample:
    """The sample without its difficult objects and those under 2 px.

    It decodes the image, so that a bad file is reported before training starts and not hours into it.
    """
    height, width, _ = images.load(sample).shape
    inside = clip(sample.boxes, (width, height))
    return sample.select(np.flatnonzero(~sample.difficult & (box_sizes(inside).min(axis=1) >= 2)))
