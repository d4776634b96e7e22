"""The tables of benchmarks/accuracy.py, from each method's refined boxes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from runtime.geometry import Boxes, Floats, area, iou
from runtime.pipeline.gate import SPOILT_IOU_LOSS

from .cases import Case, image_index
from .reporting import print_table
from .scoring import blind_baseline, merged_pairs
from .statistics import interval_half_width, rank_correlation

MIXED = "mixed"
AREA_RANGES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's bounds.

# Each figure of a summary, and how the values of several datasets combine.
_FIGURES: dict[str, Callable[[list[Any]], Any]] = {
    "iou": fmean,
    "interval": lambda half_widths: math.hypot(*half_widths) / len(half_widths),
    "spoilt": fmean,
    "spoilt_boxes": sum,
    "merged_pairs": sum,
}
Table = dict[str, dict[str, Any]]
"""From a row's label to its figures."""


class Predictions(NamedTuple):
    """What came back for one case. Each array has one row for each input box."""

    boxes: dict[str, Boxes]
    """By method."""
    quality: Floats
    input_quality: Floats


class Results:
    """Several cases and their predictions, joined. Each array has one row for each input box."""

    def __init__(self, cases: Sequence[Case], predictions: Sequence[Predictions]) -> None:
        self.image_index = image_index(cases)
        self.image_sizes = np.array([case.size for case in cases])[self.image_index]
        self.kinds = np.concatenate([case.kinds for case in cases])
        self.given = np.concatenate([case.given for case in cases])
        self.truth = np.concatenate([case.truth for case in cases])
        self.mixed = np.concatenate([case.mixed for case in cases])
        self.boxes = {name: np.concatenate([each.boxes[name] for each in predictions]) for name in predictions[0].boxes}
        self.quality = np.concatenate([each.quality for each in predictions])
        self.input_quality = np.concatenate([each.input_quality for each in predictions])
        self.ious = {name: iou(boxes, self.truth) for name, boxes in {"input": self.given, **self.boxes}.items()}

    def summary(self, rows: np.ndarray, mixed: bool = False) -> dict[str, Any]:
        """Each method's figures on these rows. With `mixed`, "calibrated" means calibrated on the mixed boxes."""
        before = self.ious["input"][rows]
        ious = {"input": before, "blind": blind_baseline(self.given[rows], self.truth[rows], self.image_sizes[rows])}
        merged = {"input": 0, "blind": 0}
        image_starts = np.flatnonzero(np.diff(self.image_index[rows])) + 1
        given_by_image = np.split(self.given[rows], image_starts)
        for name in self.boxes:
            if name == MIXED:
                continue
            method = MIXED if mixed and name == "calibrated" else name
            ious[name] = self.ious[method][rows]
            merged[name] = sum(map(merged_pairs, given_by_image, np.split(self.boxes[method][rows], image_starts)))
        spoilt = {name: after < before - SPOILT_IOU_LOSS for name, after in ious.items()}
        return {
            "boxes": len(before),
            "iou": {name: float(each.mean()) for name, each in ious.items()},
            "interval": {name: interval_half_width(each, self.image_index[rows]) for name, each in ious.items()},
            "spoilt": {name: float(each.mean()) for name, each in spoilt.items()},
            "spoilt_boxes": {name: int(each.sum()) for name, each in spoilt.items()},
            "merged_pairs": merged,
        }

    def by_kind(self, kinds: Sequence[str]) -> Table:
        table = {kind: self.summary(self.kinds == kind) for kind in kinds if kind in self.kinds}
        if MIXED in self.boxes:
            for kind in ("exact", "rough"):
                if (rows := self.mixed & (self.kinds == kind)).any():
                    table[f"{MIXED}: the {kind}"] = self.summary(rows, mixed=True)
        return table

    def by_size(self, kinds: Sequence[str]) -> Table:
        areas = area(self.truth)
        return {
            f"{kind}, {name}": self.summary(rows)
            for kind in kinds
            for name, (low, high) in AREA_RANGES.items()
            if (rows := (self.kinds == kind) & (areas >= low) & (areas < high)).any()
        }

    def qualities(self, kinds: Sequence[str]) -> Table:
        """How well `quality` and `input_quality` predict the true IoU: their rank correlation and mean error."""
        groups = {"all": np.ones(len(self.kinds), bool), **{kind: self.kinds == kind for kind in kinds}}
        estimates = {
            "quality": (self.quality, self.ious["default"]),
            "input_quality": (self.input_quality, self.ious["input"]),
        }
        table: Table = {group: {} for group in groups}
        for group, rows in groups.items():
            for name, (predicted, actual) in estimates.items():
                table[group][f"{name} rank"] = rank_correlation(predicted[rows], actual[rows])
                table[group][f"{name} bias"] = float((predicted[rows] - actual[rows]).mean())
        return table


def mean_of_datasets(tables: Sequence[Table]) -> Table:
    """The rows that every table has. Each dataset weighs the same, whatever its size, and counts are summed."""
    means: Table = {}
    for label in tables[0]:
        if not all(label in table for table in tables):
            continue
        rows = [table[label] for table in tables]
        means[label] = {"boxes": sum(row["boxes"] for row in rows)}
        for figure, combine in _FIGURES.items():
            means[label][figure] = {name: combine([row[figure][name] for row in rows]) for name in rows[0][figure]}
    return means


def print_summaries(title: str, table: Table, cell_format: str, hide: Sequence[str] = ()) -> None:
    """Print a column for each method not in `hide`. `cell_format` names the figures to show, as in "{iou:.3f}"."""
    methods = [name for name in next(iter(table.values()))["iou"] if name not in hide]

    def cell(row: dict[str, Any], method: str) -> str:
        return cell_format.format(**{figure: row[figure][method] for figure in _FIGURES})

    rows = ([label, row["boxes"], *(cell(row, method) for method in methods)] for label, row in table.items())
    print_table(title, ["kind", "boxes", *methods], rows)
