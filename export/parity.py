"""Parity: how far one backend's outputs are from those of a reference backend."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from runtime import Refiner
from runtime.backends import Backend
from runtime.backends.onnx_runtime import import_onnxruntime, session_options
from runtime.geometry import Boxes, Floats, Size, clip
from runtime.inputs.resizing import Resizing, resize
from runtime.pipeline.detect import score_proposals
from runtime.pipeline.first_stage import run_head
from runtime.system.cpus import usable_cpus

TOLERANCE_PX = 0.01
TOLERANCE_OF_SCORES = 1e-3
TOLERANCE_OF_INT8 = 0.4
"""For `feature_difference` on `drawn_cases`. DINOv2-small gives about 0.25 there, and half of that on photographs."""
Case = tuple[Image.Image, Boxes]


class Differences(NamedTuple):
    """The largest difference of any coordinate, in image pixels, at each forced pass."""

    same_start: list[float]
    """Both refiners begin the pass from the reference's boxes. This is the backend's own error."""
    chained: list[float]
    """Each refiner continues from its own boxes. On a sensitive input, every pass magnifies the rounding error."""


def largest_differences(reference: Refiner, other: Refiner, cases: Iterable[Case], passes: int) -> Differences:
    largest = np.zeros((2, passes))
    for image, boxes in cases:
        reference_scene, scene = reference.encode(image), other.encode(image)
        expected = chained = boxes
        for index in range(passes):
            same_start, chained = (
                other.refine(scene, start, iterations=1, independent=True).boxes for start in (expected, chained)
            )
            expected = reference.refine(reference_scene, expected, iterations=1, independent=True).boxes
            errors = np.abs(np.stack([same_start, chained]) - expected).max(axis=(1, 2))
            largest[:, index] = np.maximum(largest[:, index], errors)
    return Differences(*largest.tolist())


def drawn_cases() -> Iterator[Case]:
    """Fixed synthetic images of several sizes, with several numbers of boxes, since the graphs take any of both."""
    rng = np.random.default_rng(0)
    for size, count in (((640, 480), 20), ((333, 500), 1), ((900, 120), 7)):
        yield drawn_case(size, count, rng)


def drawn_case(size: Size, count: int, rng: np.random.Generator) -> Case:
    """Ellipses on a blurred random background, and a rough box for each. Some extend past the image's edge."""
    image = Image.fromarray(rng.integers(0, 256, (12, 12, 3), dtype=np.uint8)).resize(size, Image.Resampling.BICUBIC)
    centres, halves = rng.uniform(0.1, 0.9, (count, 2)) * size, rng.uniform(0.04, 0.25, (count, 2)) * size
    boxes = np.hstack([centres - halves, centres + halves])
    for box in boxes.tolist():
        ImageDraw.Draw(image).ellipse(box, fill=tuple(rng.integers(0, 256, 3).tolist()))
    return image, boxes + rng.uniform(-0.4, 0.4, boxes.shape) * np.tile(halves, 2)


def compare_defaults(reference: Refiner, other: Refiner, cases: Iterable[Case]) -> dict[str, float]:
    """Compare two refiners as users call them.

    "gate" is the fraction of boxes that one moves and the other leaves. "px_99" is the 99th percentile of the
    difference between their boxes after one forced pass, in pixels.
    """
    differing, errors = [], []
    for image, boxes in cases:
        scenes = [(refiner, refiner.encode(image)) for refiner in (reference, other)]
        differing.append(
            np.not_equal(*(refiner.refine(scene, boxes, independent=True).changed for refiner, scene in scenes))
        )
        moved = [refiner.refine(scene, boxes, iterations=1, independent=True).boxes for refiner, scene in scenes]
        errors.append(np.abs(moved[0] - moved[1]).max(axis=1))
    return {"gate": float(np.concatenate(differing).mean()), "px_99": float(np.percentile(np.concatenate(errors), 99))}


def proposer_difference(reference: Refiner, other: Refiner, cases: Iterable[Case]) -> float:
    """The largest difference in the outputs used for proposals: scores, and seed boxes as fractions of the image."""
    errors = []
    for image, boxes in cases:
        predictions = []
        for scene in (reference.encode(image), other.encode(image)):
            backend, start = scene.backend, clip(scene.to_input(boxes), scene.input_size).astype(np.float32)
            seeds, objectness = map(backend.download, backend.run("seeder", features=scene.features()).values())
            (scores,) = run_head(backend, scene.features(), start, ["scores"])
            normalized_seeds = clip(seeds, scene.input_size) / (scene.input_size * 2)
            predictions.append(np.hstack([normalized_seeds.ravel(), objectness.ravel(), scores]))
        errors.append(np.abs(predictions[0] - predictions[1]).max())
    return float(np.max(errors))


def shared_proposals(reference: Refiner, other: Refiner, cases: Iterable[Case]) -> float:
    """The fraction of the reference's 100 proposals that the other has too, to half a pixel."""
    matched = []
    for image, _ in cases:
        expected, actual = reference.propose(image).boxes, other.propose(image).boxes
        distance_to_nearest = np.abs(expected[:, None] - actual).max(axis=2).min(axis=1)
        matched.append(distance_to_nearest < 0.5)
    return float(np.hstack(matched).mean())


def detector_differences(
    reference: Backend, other: Backend, resizing: Resizing, cases: Iterable[Case]
) -> tuple[float, float]:
    """The largest difference of a box, in pixels, and of a score. Both are taken before NMS."""
    errors = []
    for image, boxes in cases:
        proposals = clip(boxes, image.size)
        predictions = (
            score_proposals(each, resizing, each.load_image(image, "rgb"), proposals) for each in (reference, other)
        )
        errors += [[np.abs(a - b).max() for a, b in zip(*pair, strict=True)] for pair in zip(*predictions, strict=True)]
    box_error, score_error = np.max(errors, axis=0).tolist()
    return box_error, score_error


def feature_difference(reference: bytes, other: bytes, resizing: Resizing, cases: Iterable[Case]) -> float:
    """The length of the difference between two backbone graphs' features, as a fraction of the reference's length."""
    inputs = [{"pixels": resize(image, resizing.size_for(image.size))} for image, _ in cases]

    def features(graph: bytes) -> Floats:
        session = import_onnxruntime().InferenceSession(graph, session_options(usable_cpus()), ["CPUExecutionProvider"])
        return np.hstack([session.run(None, each)[0].ravel() for each in inputs])

    expected = features(reference)
    return float(np.linalg.norm(features(other) - expected) / np.linalg.norm(expected))
