"""What `tightbox evaluate` prints for a refiner: its trials' figures by kind of error and by class."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from runtime.geometry import Floats
from runtime.pipeline.gate import SPOILT_IOU_LOSS

from .tables import format_table
from .trials import RefinedIous, Trials

_MAX_CLASS_ROWS = 30
_HEADER = ("boxes", "IoU in", "default", "calibrated", "worse: default", "calibrated")


def score_refiner(trials: Trials, refined: RefinedIous) -> dict[str, Any]:
    """The figures, ready for JSON. The most common class comes first."""
    given, labels = trials.input_ious, trials.labels
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, label in enumerate(labels):
        rows_of[label].append(row)

    def figures(kinds: int | slice, rows: list[int] | slice) -> dict[str, Any]:
        before, default, calibrated = (None if each is None else each[kinds, rows] for each in (given, *refined))
        assert before is not None
        return {
            "boxes": before.shape[-1],
            "input": _mean(before),
            "default": _mean(default),
            "calibrated": _mean(calibrated),
            "worse_default": _fraction_worse(before, default),
            "worse_calibrated": _fraction_worse(before, calibrated),
        }

    def by_kind(rows: list[int] | slice) -> dict[str, Any]:
        return {kind: figures(number, rows) for number, kind in enumerate(trials.kinds)}

    return {
        "images": len(trials.images),
        "boxes": len(labels),
        "usable_boxes": trials.usable,
        "unusable_boxes": trials.unusable,
        "kinds": by_kind(slice(None)),
        "classes": {
            name: {**figures(slice(None), rows), "kinds": by_kind(rows)}
            for name, rows in sorted(rows_of.items(), key=lambda item: (-len(item[1]), item[0]))
        },
    }


def describe_scores(scores: dict[str, Any]) -> str:
    """The result of `score_refiner` as two tables, with what is needed to read them."""
    boxes, usable, classes = scores["boxes"], scores["usable_boxes"], list(scores["classes"].items())
    lines = [f"Boxes scored: {boxes:,} of {usable:,}. Images: {scores['images']:,}."]
    if boxes < usable:
        lines.append("The boxes were drawn at random. Raise --max-boxes to score more.")
    if unusable := scores["unusable_boxes"]:
        lines.append(f"Left out, as difficult, too small or not an upright box: {unusable:,} more.")
    lines += ["", format_table(("kind of error", *_HEADER), [_row(*each) for each in scores["kinds"].items()])]
    lines += ["", format_table(("class", *_HEADER), [_row(*each) for each in classes[:_MAX_CLASS_ROWS]])]
    if len(classes) > _MAX_CLASS_ROWS:
        lines.append(f"And {len(classes) - _MAX_CLASS_ROWS:,} more, which the JSON holds.")
    lines += [
        "",
        "The figures are mean IoU with your boxes, before and after refining. A class's row covers all kinds of error.",
        f'"worse" is the fraction of boxes that lost more than {SPOILT_IOU_LOSS} of IoU.',
        "Your boxes are taken as true. If they are loose themselves, a move onto the object counts as a loss.",
    ]
    if classes[0][1]["calibrated"] is None:
        lines.append("This model has no close-up stage, so it cannot be calibrated.")
    return "\n".join(lines)


def _mean(values: Floats | None) -> float | None:
    return None if values is None else round(float(np.mean(values)), 4)


def _fraction_worse(before: Floats, after: Floats | None) -> float | None:
    return None if after is None else _mean((before - after > SPOILT_IOU_LOSS).astype(float))


def _row(name: str, figures: dict[str, Any]) -> list[str]:
    formats = {"boxes": ",", "input": ".3f", "default": ".3f", "calibrated": ".3f"}
    formats |= {"worse_default": ".1%", "worse_calibrated": ".1%"}
    return [name, *("-" if figures[key] is None else format(figures[key], spec) for key, spec in formats.items())]
