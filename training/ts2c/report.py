"""What can be said of a trained detector without any true box."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .data.labels import LabelledImage
from .model.contrast_heads import BoxClassifier
from .quality_losses import WEIGHT_PENALTY, image_logits

_IMAGES_PER_CLASS = 40
_FOLDS, _STEPS, _LEARNING_RATE, _BOXES = 4, 80, 0.02, 20
_MIN_SCORE = 0.3  # The default of `Detector.detect`.
_WHOLE_IMAGE = 0.8  # A box that covers this fraction of an image counts as the whole of it.
_MIN_GAIN_OVER_CHANCE, _MAX_WHOLE_IMAGES, _MAX_TOGETHER, _MIN_FOUND = 0.5, 0.5, 0.9, 0.5


class Observation(NamedTuple):
    """The detector's output on one training image."""

    labels: Tensor
    """(classes,): whether the image has each."""
    scores: Tensor
    """(classes,): the best score of each."""
    coverage: Tensor
    """(classes,): the fraction of the image that this best box covers."""
    descriptors: Tensor | None
    """(boxes, C): of the proposals that are most likely objects. None if the proposals have no objectness."""
    objectness: Tensor


class ClassReport(NamedTuple):
    images: int
    held_out_ap: float | None
    """How well the images that have the class are told from the others, when they are left out of training."""
    chance_ap: float
    found: float
    """The fraction of its images in which the detector finds it."""
    false_alarms: float
    """The fraction of the other images in which it does."""
    whole_image: float
    """The fraction of its images in which its best box covers nearly all."""
    companion: str | None
    """A class that is in nearly all of its images, and seldom elsewhere."""


def sample(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Enough images to measure each class, and as many with no class. They are taken in the order of their hashes."""
    counts: Counter[int | None] = Counter()
    chosen = []
    for image in sorted(images, key=lambda each: each.key):
        classes: Sequence[int | None] = image.present or [None]
        if min(counts[each] for each in classes) < _IMAGES_PER_CLASS:
            counts.update(classes)
            chosen.append(image)
    return chosen


def likeliest_rows(objectness: Tensor) -> tuple[Tensor, Tensor]:
    """The proposals that an `Observation` keeps, and their objectness. Too few are padded with rows of no weight."""
    rows = objectness.argsort(descending=True)[:_BOXES]
    padding = (0, _BOXES - len(rows))
    return functional.pad(rows, padding), functional.pad(objectness[rows], padding)


def measure(observations: Sequence[Observation], classes: Sequence[str]) -> dict[str, ClassReport]:
    labels = torch.stack([each.labels for each in observations])
    scores = torch.stack([each.scores for each in observations])
    coverage = torch.stack([each.coverage for each in observations])
    held_out = _held_out_logits(observations, labels)
    shared = labels.T.float() @ labels.float()
    together = (shared / torch.maximum(shared.diagonal(), shared.diagonal()[:, None])).fill_diagonal_(0)
    return {
        name: ClassReport(
            int(has.sum()),
            None if held_out is None or has.sum() < _FOLDS else _average_precision(held_out[:, number], has),
            _fraction(has),
            _fraction(scores[has, number] >= _MIN_SCORE),
            _fraction(scores[~has, number] >= _MIN_SCORE),
            _fraction(coverage[has, number] >= _WHOLE_IMAGE),
            classes[int(together[number].argmax())] if together[number].max() >= _MAX_TOGETHER else None,
        )
        for number, (name, has) in enumerate(zip(classes, labels.T, strict=True))
    }


def describe(report: dict[str, ClassReport], images: int) -> str:
    """A table, and advice for each class that needs it."""
    width = max(map(len, ["class", *report]))
    lines = [
        f"Measured without boxes, on {images} training images:",
        f"{'class':<{width}}  images  held-out AP  by chance  found  false alarms  whole image",
    ]
    for name, row in report.items():
        held_out = "-" if row.held_out_ap is None else f"{row.held_out_ap:.0%}"
        lines.append(
            f"{name:<{width}}  {row.images:>6}  {held_out:>11}  {row.chance_ap:>9.0%}  {row.found:>5.0%}  "
            f"{row.false_alarms:>12.0%}  {row.whole_image:>11.0%}"
        )
    lines += [f"{name}: {advice}." for name, row in report.items() if (advice := _advice(row))]
    lines.append("These figures say which images hold a class. Only true boxes can show how well the boxes fit.")
    return "\n".join(lines)


def _advice(row: ClassReport) -> str | None:
    if row.images < _FOLDS:
        return "it has too few images to measure; add more"
    if row.companion:
        return f"it nearly always appears with {row.companion}; add images that show one without the other"
    if row.held_out_ap is not None and row.held_out_ap - row.chance_ap < _MIN_GAIN_OVER_CHANCE * (1 - row.chance_ap):
        return "it is often missed in new images; check its labels, and add images in which it is large"
    if row.found < _MIN_FOUND:
        return f"it scores under {_MIN_SCORE} in most of its images; add images, or detect with a lower min_score"
    if row.whole_image > _MAX_WHOLE_IMAGES:
        return "its box is usually the whole image; unless it is that large, add similar scenes without it"
    return None


def _held_out_logits(observations: Sequence[Observation], labels: Tensor) -> Tensor | None:
    """(images, classes) by cross-validation: each image is scored by a new linear classifier that never saw it."""
    descriptors = [each.descriptors for each in observations if each.descriptors is not None]
    if len(descriptors) < _FOLDS:
        return None
    inputs, objectness = torch.stack(descriptors), torch.stack([each.objectness for each in observations])
    # Images are dealt to the folds in the order of their rarest class, so that each fold has some of every class.
    rarest = (labels / labels.sum(dim=0).clamp(min=1)).argmax(dim=1)
    folds, logits = rarest.argsort(stable=True).argsort() % _FOLDS, torch.zeros(labels.shape)
    for fold in range(_FOLDS):
        seen, classifier = folds != fold, BoxClassifier(inputs.shape[2], labels.shape[1])
        optimizer, seen_inputs = torch.optim.Adam(classifier.parameters(), _LEARNING_RATE), inputs[seen]
        for _ in range(_STEPS):
            predicted = image_logits(classifier(seen_inputs), objectness[seen])
            loss = functional.binary_cross_entropy_with_logits(predicted, labels[seen].float(), reduction="sum")
            optimizer.zero_grad()
            torch.autograd.backward(loss + WEIGHT_PENALTY * classifier.squared_weights())
            optimizer.step()
        logits[~seen] = image_logits(classifier(inputs[~seen]), objectness[~seen]).detach()
    return logits


def _average_precision(scores: Tensor, truth: Tensor) -> float:
    hits = truth[scores.argsort(descending=True)]
    return float((hits.cumsum(dim=0) / torch.arange(1, len(hits) + 1))[hits].mean())


def _fraction(flags: Tensor) -> float:
    return int(flags.sum()) / max(1, len(flags))
