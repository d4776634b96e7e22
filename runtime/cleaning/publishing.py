"""Writing a run's annotations with a review's decisions in them. `refine-dataset` and `review` both end here."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..datasets.dataset import Dataset
from ..geometry import Boxes
from .decisions import Decisions
from .output import Destination
from .saved_moves import SavedMoves


def publish_annotations(
    destination: Destination,
    moves: SavedMoves,
    decisions: Decisions | None,
    page: bytes,
    before_replacing: Callable[[str], None],
) -> int:
    """Draft the annotations and publish all drafts. Returns how many boxes differ from the input's."""
    assert destination.out is not None
    boxes, revision, name = moves.results.new_boxes(), 0, output_name(moves, destination.out)
    if decisions is not None:
        with decisions.current():
            boxes, revision = decisions.over(boxes), decisions.revision
    write_boxes(destination.dataset, destination.draft, boxes)
    digests = []

    def note_digest(digest: str) -> None:
        before_replacing(digest)
        digests.append(digest)
        if decisions is not None:  # First, so that after a kill the output is still known to be ours.
            decisions.note_output(name, digest, None)

    destination.publish(page, note_digest)
    if decisions is not None:
        decisions.note_output(name, digests[0], revision)
    return int(np.count_nonzero(~np.isnan(boxes[:, 0])))


def output_name(moves: SavedMoves, path: Path) -> str:
    """What `Decisions.note_output` calls a path."""
    return "" if path == moves.out else os.fspath(path)


def write_boxes(dataset: Dataset, path: Path, boxes: Boxes) -> None:
    """Write the dataset with a new box for each row of `boxes` that is not NaN."""
    starts = np.cumsum([0, *(len(sample.boxes) for sample in dataset.samples)])

    def moves(number: int) -> dict[int, list[float]]:
        own = boxes[starts[number] : starts[number + 1]]
        rows = np.flatnonzero(~np.isnan(own[:, 0]))
        return dict(zip(rows.tolist(), own[rows].tolist(), strict=True))

    dataset.write(path, moves)
