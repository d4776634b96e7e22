"""The half of benchmarks/parity.py that compares detectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from export.parity import TOLERANCE_OF_SCORES, TOLERANCE_PX, Case, detector_differences
from export.torch_backend import torch_detector
from runtime import Detector
from runtime.datasets import Sample
from training.data.proposals import ProposalSource
from training.evaluation.scores import detect_all, of_known_classes
from training.evaluation.voc import average_precisions
from training.ts2c.checkpoint import load_detector

from .models import open_model, working_backends
from .reporting import format_cell, print_table

# The largest differences allowed, in pixels, in a score and in points of mAP. bf16 rounds 8 times as coarsely as fp16.
_LIMITS = {"fp32": (TOLERANCE_PX, TOLERANCE_OF_SCORES, 0.2), "fp16": (2.0, 0.05, 0.2), "bf16": (16.0, 0.4, 0.2)}
_LIMITS["int8"] = (32.0, 0.5, 1.5)


def compare_detectors(
    model: Path, checkpoint: str, cases: Callable[[], Iterable[Case]], samples: Sequence[Sample]
) -> tuple[dict[str, Any], list[str]]:
    """Print and return each backend's figures. Also return the labels of the backends that exceed a limit."""

    def mean_ap(detector: Detector, proposals: ProposalSource | None) -> float | None:
        if not samples:
            return None
        known = of_known_classes(samples, detector.labels)
        by_class = average_precisions(known, detect_all(detector, known, proposals))
        return 100 * float(np.mean(list(by_class.values())))

    reference = torch_detector(model, load_detector(checkpoint), threads=1)
    expected_map = mean_ap(reference, ProposalSource())
    figures: dict[str, Any] = {"pytorch": {"px": None, "score": None, "mAP": expected_map, "mAP, own proposals": None}}
    failed = []
    for label in working_backends(model):
        other = open_model(Detector, model, label, threads=1)
        pixels, score = detector_differences(reference._backend, other._backend, other.bundle.resizing, cases())
        found_map = mean_ap(other, ProposalSource())
        figures[label] = {"px": pixels, "score": score, "mAP": found_map, "mAP, own proposals": mean_ap(other, None)}
        map_difference = abs((found_map or 0) - (expected_map or 0))
        if not np.less_equal([pixels, score, map_difference], _LIMITS[other.precision]).all():
            failed.append(label)
    print_table(
        f"Largest difference from PyTorch, and mAP on {len(samples)} images with Selective Search's proposals",
        ["backend", *figures["pytorch"]],
        ([label, *(format_cell(value, ".4g") for value in row.values())] for label, row in figures.items()),
    )
    return figures, failed
