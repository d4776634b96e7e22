"""A refiner's trials: annotations are taken as true and given errors, and the refiner has to restore them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from runtime import InputError, Prior, Refiner
from runtime.datasets import Sample
from runtime.geometry import Boxes, Floats, Mask, box_sizes, clip, iou
from runtime.pipeline.calibrate import learn_prior
from runtime.pipeline.closeup import MIN_SIDE
from runtime.pipeline.evidence import EvidenceCollector
from runtime.pipeline.refine import refine_boxes
from runtime.pipeline.scene import Scene
from runtime.system.ordered_map import ordered_map

from ..data.jitter import jitter
from ..data.parallel import map_with_progress

ERROR_KINDS = ("exact", "near", "sloppy", "rough", "crowd", "scaled")


class Trial(NamedTuple):
    """One image's boxes. Each gets an error. Those that are not scored stay there, as neighbours of the others."""

    sample: Sample
    scored: Mask
    truth: Boxes
    given: dict[str, Boxes]
    """For each kind of error."""


@dataclass(frozen=True)
class Trials:
    """The boxes to score. Arrays about them have an entry for each scored box of each image in turn."""

    images: list[Trial]
    kinds: tuple[str, ...]
    usable: int
    """How many boxes the scored ones were drawn from."""
    unusable: int
    """How many others are marked difficult, are no upright box, or are too small to refine."""

    @property
    def labels(self) -> NDArray[np.object_]:
        return np.concatenate([np.array(each.sample.labels, object)[each.scored] for each in self.images])

    @property
    def image_index(self) -> NDArray[np.intp]:
        return np.repeat(np.arange(len(self.images)), [each.scored.sum() for each in self.images])

    @property
    def input_ious(self) -> Floats:
        """(kinds, boxes): each box's IoU with its annotation before it is refined."""
        return np.hstack([[_ious(each, each.given[kind]) for kind in self.kinds] for each in self.images])


class RefinedIous(NamedTuple):
    """(kinds, boxes): each refined box's IoU with its annotation."""

    default: Floats
    calibrated: Floats | None
    """With a prior learnt from the boxes of that kind. None for a model with no close-up stage."""


def make_trials(samples: Sequence[Sample], kinds: Sequence[str], max_boxes: int, seed: int = 0) -> Trials:
    """Draw up to `max_boxes` boxes at random, so that their mean estimates that of the whole set."""
    samples = sorted(samples, key=lambda sample: sample.path.name)  # The same draw from any format or order.
    objects = [_objects(sample) for sample in samples if sample.labels]
    counts = [np.count_nonzero(~each.difficult) for each in objects]
    usable = int(sum(counts))
    if not usable:
        raise InputError(
            f"there is no box to score against that has sides of {MIN_SIDE} px or more and is not marked difficult; "
            "check that the annotations' boxes are in pixels"
        )
    drawn = np.random.default_rng(seed).permutation(usable) < max_boxes
    images = [
        _make_trial(sample, chosen, kinds, [seed, number])
        for number, (sample, chosen) in enumerate(zip(objects, np.split(drawn, np.cumsum(counts)[:-1]), strict=True))
        if chosen.any()
    ]
    return Trials(images, tuple(kinds), usable, sum(len(sample.labels) for sample in samples) - usable)


def run_trials(trials: Trials, refiner: Refiner) -> RefinedIous:
    """Each image is decoded twice: to calibrate, which must see them all first, and to refine. Few are held at once."""
    priors = [dict.fromkeys(trials.kinds, refiner.find_prior(None))]
    by_prior = [*priors, _calibrate(trials, refiner)] if refiner.bundle.closeup else priors
    by_image = map_with_progress(partial(_refine, refiner, by_prior), trials.images, "Refining", refiner.workers)
    default, *calibrated = np.concatenate(by_image, axis=2)
    return RefinedIous(default, calibrated[0] if calibrated else None)


def _objects(sample: Sample) -> Sample:
    """The sample with only the rows that are a box around one object, and large enough to refine."""
    size = sample.size or sample.read_image().size
    is_object = ~np.isin(np.array(sample.shapes, str), ("crowd", "invalid"))
    return sample.select(np.flatnonzero(is_object & (box_sizes(clip(sample.boxes, size)).min(axis=1) >= MIN_SIDE)))


def _make_trial(sample: Sample, chosen: Mask, kinds: Sequence[str], seed: list[int]) -> Trial:
    """`chosen` has an entry for each box that is not difficult."""
    size = sample.size or sample.read_image().size
    truth, scored = clip(sample.boxes.astype(np.float64), size), ~sample.difficult
    scored[scored] = chosen
    given = {kind: jitter(truth, kind, size, np.random.default_rng([*seed, ERROR_KINDS.index(kind)])) for kind in kinds}
    return Trial(sample, scored, truth, given)


def _calibrate(trials: Trials, refiner: Refiner) -> dict[str, Prior]:
    """A prior for each kind of error, learnt as a user's would be: from the wrong boxes alone."""
    closeup = refiner.require_closeup("calibrate")
    collectors = {kind: EvidenceCollector(closeup) for kind in trials.kinds}

    def collect(scene: Scene, trial: Trial, kind: str) -> None:
        collectors[kind].add(scene, trial.given[kind][trial.scored])

    for trial, image in _with_images(trials.images, refiner.workers):
        # A collector takes its images in order, so it is the kinds that run in parallel.
        list(ordered_map(partial(collect, refiner.scene_of(image, "rgb"), trial), trials.kinds, refiner.workers))
        if not any(collector.room for collector in collectors.values()):
            break
    return {kind: learn_prior(collector.evidence(), closeup) for kind, collector in collectors.items()}


def _with_images(trials: Sequence[Trial], threads: int) -> Iterator[tuple[Trial, Image.Image]]:
    with closing(ordered_map(lambda trial: (trial, trial.sample.read_image()), trials, threads)) as pairs:
        yield from tqdm(pairs, "Calibrating", len(trials), leave=False, disable=None)


def _refine(refiner: Refiner, by_prior: Sequence[Mapping[str, Prior | None]], trial: Trial) -> Floats:
    """(priors, kinds, scored boxes) IoUs. They share one scene, so the backbone runs once at most."""
    scene = refiner.scene_of(trial.sample.read_image(), "rgb")

    def ious(given: Boxes, prior: Prior | None) -> Floats:
        return _ious(trial, refine_boxes(scene, refiner.bundle, given, [(prior, trial.scored)]).boxes)

    return np.array([[ious(given, priors[kind]) for kind, given in trial.given.items()] for priors in by_prior])


def _ious(trial: Trial, boxes: Boxes) -> Floats:
    return iou(boxes[trial.scored], trial.truth[trial.scored])
