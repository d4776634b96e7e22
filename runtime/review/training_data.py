"""A COCO file of only the boxes that a person looked at, to fine-tune on."""

from __future__ import annotations

import json
import shlex
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..cleaning.decisions import UNDECIDED, Decisions
from ..cleaning.output import check_outside_input
from ..cleaning.saved_moves import SavedMoves
from ..datasets.alignment import in_frame
from ..datasets.coco.results import to_bbox
from ..errors import InputError
from ..system.atomic_write import write_atomically
from ..system.replacing import check_apart, check_named_file, file_path
from .crops import alignment_of
from .opening import open_input

_OPTION = "--training-data"
_MINUTES = 5


class TrainingData(NamedTuple):
    boxes: int
    images: int
    left_out: dict[str, int]
    """For each reason, how many decided boxes are not in the file."""
    command: str
    """The shell command that fine-tunes on it."""


def write_training_data(moves: SavedMoves, decisions: Decisions, typed: str, overwrite: bool) -> TrainingData:
    path = file_path(typed, _OPTION)
    if path.suffix.lower() != ".json":
        raise InputError(f"{_OPTION} {typed!r} will be a COCO file; give a name that ends in .json")
    check_outside_input(open_input(moves), path.resolve(), _OPTION)
    check_apart(path, [moves.out], _OPTION)
    check_named_file(path, _OPTION, overwrite)

    with decisions.current():
        chosen, in_bulk = decisions.verdicts != UNDECIDED, decisions.in_bulk.copy()
        boxes = np.where(np.isnan(decisions.boxes), moves.given, decisions.boxes)
    is_held_out = np.repeat([split in ("val", "test") for *_, split in moves.source.images], np.diff(moves.starts))
    reasons = {"decided in bulk": in_bulk, "in a val or test split": is_held_out, "marked difficult": moves.difficult}
    left_out = {}
    for reason, mask in reasons.items():
        if count := int((chosen & mask).sum()):
            left_out[reason] = count
        chosen &= ~mask
    numbers = sorted(set(map(moves.sample_of, np.flatnonzero(chosen).tolist())))
    if len(numbers) < 2:
        others = "".join(f", and {count:,} {reason} cannot be used" for reason, count in left_out.items())
        raise InputError(
            f"fine-tuning needs boxes on at least 2 images, but those that you decided are on {len(numbers)}{others}; "
            "decide more boxes one by one"
        )

    images: list[dict[str, Any]] = []
    rows: list[dict[str, Any]] = []
    for number in numbers:
        sample, alignment, own = moves.sample(number), alignment_of(moves, number), moves.rows(number)
        width, height = alignment.image_size  # A few boxes could not show that the image was resized.
        images.append({"id": number + 1, "file_name": sample.path.as_posix(), "width": width, "height": height})
        pixels = alignment.on_image(in_frame(replace(sample, boxes=boxes[own]), alignment.frame)).round(3)
        for box, label in zip(pixels[chosen[own]].tolist(), moves.labels[own][chosen[own]].tolist(), strict=True):
            bbox = to_bbox(box)
            row = {"id": len(rows) + 1, "image_id": number + 1, "category_id": label + 1, "bbox": bbox}
            rows.append(row | {"area": round(bbox[2] * bbox[3], 3), "iscrowd": 0})
    categories = [{"id": number, "name": name} for number, name in enumerate(moves.source.classes, 1)]
    write_atomically(path, json.dumps({"images": images, "annotations": rows, "categories": categories}).encode())

    # These labels are a person's own, so training must not correct them.
    words = ["--data", typed, "--set", "data.noisy_labels=false", "--exif", moves.orientation or "upright"]
    command = shlex.join(
        ["tightbox", "train", "ubbr-finetune", *words, "--minutes", str(_MINUTES), "--out", "runs/reviewed"]
    )
    return TrainingData(len(rows), len(images), left_out, command)
