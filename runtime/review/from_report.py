"""Rebuilding a run's moves from its input, its output and its report's CSV. tightbox 0.4.0 saved nothing else."""

from __future__ import annotations

import csv
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..cleaning.orientation import find_orientation
from ..cleaning.outcomes import MOVED, OUTCOME_NAMES, BoxResults
from ..cleaning.output import default_report, digest_of_output
from ..cleaning.publishing import write_boxes
from ..cleaning.report_csv import HEADER, as_text
from ..cleaning.saved_moves import SavedMoves
from ..cleaning.worker import check_orientation_is_known
from ..datasets import Sample
from ..datasets.alignment import Orientation, align, in_frame
from ..datasets.dataset import Dataset
from ..datasets.embedded_images import stored_header
from ..datasets.formats import open_dataset
from ..datasets.paths import short_names
from ..errors import InputError, one_line
from ..geometry import Boxes, Floats, Size, rescale
from ..refiner import Refiner

_TOLERANCE_PX = 0.02  # The CSV has two decimals.
_CODE, _RATIOS, _GIVEN, _TIGHT = 0, slice(1, 5), slice(5, 9), slice(9, 13)
"""The columns of a row of numbers: the CSV's own, from `outcome` on."""
_Rows = dict[tuple[str, ...], list[list[float]]]
"""The rows of numbers for each image, id and class. Ids need not be unique."""


def moves_from_report(
    out: Path, annotations: Path, images: Path | None, report: Path | None, exif: Orientation | None
) -> SavedMoves:
    dataset = open_dataset(annotations, images)
    table = (report or default_report(dataset, out)).with_suffix(".csv")
    rows = _read_table(table)
    orientation = exif or find_orientation(Refiner(threads=1), [each for each in dataset.samples if len(each.boxes)])
    written = defaultdict(list)
    for sample in open_dataset(out, images).samples:
        written[sample.path.stem, sample.labels].append(sample.boxes)

    found = []
    names = short_names([sample.path for sample in dataset.samples])
    for number, (sample, name) in enumerate(zip(dataset.samples, names, strict=True)):
        keys = [_key(name, dataset.row_id(number, row), label) for row, label in enumerate(sample.labels)]
        was_examined = any(not np.isnan(each[_GIVEN][0]) for key in keys for each in rows.get(key, ()))
        frame = _frame(sample, orientation) if sample.normalized and was_examined else (1, 1)
        numbers = _take_rows(rows, keys, in_frame(sample, frame))
        if numbers is None:
            raise InputError(
                f"{str(table)!r} does not list the boxes that {str(annotations)!r} has on {name!r}; "
                "give the annotations that were cleaned and that run's --report, or run refine-dataset again"
            )
        if not _take_tight_boxes(numbers, sample, frame, written[sample.path.stem, sample.labels]):
            raise InputError(
                f"the boxes that {str(out)!r} has on {name!r} are not those that {str(table)!r} lists; "
                "run refine-dataset again with a new --out, and review that"
            )
        found.append(numbers)
    numbers = np.concatenate(found)
    results = BoxResults(numbers[:, _CODE].astype(np.uint8), numbers[:, _TIGHT], *numbers[:, _RATIOS].T)
    moves = SavedMoves.of(dataset, annotations, images, out, orientation, results)
    return replace(moves, output_digest=_digest_if_ours(dataset, out, results))


def _read_table(table: Path) -> _Rows:
    if not table.is_file():
        raise InputError(f"the report's {str(table)!r} is missing; name the report with --report")
    rows: _Rows = defaultdict(list)
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file, restval=""):
                image, row_id, label, outcome, *figures = (row[column] for column in HEADER)
                numbers = [OUTCOME_NAMES.index(outcome), *(float(each or "nan") for each in figures)]
                if not outcome.startswith("left") and not np.isfinite(numbers[_GIVEN] + numbers[_TIGHT]).all():
                    raise ValueError(f"the row of {image!r:.60}, id {row_id:.20} lacks a coordinate")
                rows[image, row_id, label].append(numbers)
    except (KeyError, ValueError, csv.Error) as error:
        raise InputError(
            f"{str(table)!r} is not as tightbox 0.4.0 or later wrote it ({one_line(error)}); "
            "restore it, or run refine-dataset again"
        ) from error
    return rows


def _key(*texts: str) -> tuple[str, ...]:
    return tuple(as_text(text).encode(errors="backslashreplace").decode() for text in texts)


def _frame(sample: Sample, orientation: Orientation | None) -> Size:
    alignment = align(sample, stored_header(sample.path), orientation or "upright")
    check_orientation_is_known(sample, alignment, orientation)
    return alignment.frame


def _take_rows(rows: _Rows, keys: list[tuple[str, ...]], given: Boxes) -> Floats | None:
    """Remove the row of each of a sample's boxes, and return them. None if one is missing."""
    taken = []
    for key, box in zip(keys, given, strict=True):
        candidates = rows.get(key, [])
        errors = [np.abs(each[_GIVEN] - box).max() for each in candidates]
        errors = np.nan_to_num(errors, nan=_TOLERANCE_PX).tolist()  # A box that was left has no coordinates there.
        if not errors or min(errors) > _TOLERANCE_PX:
            return None
        taken.append(candidates.pop(errors.index(min(errors))))
    return np.array(taken, float).reshape(-1, _TIGHT.stop)


def _take_tight_boxes(numbers: Floats, sample: Sample, frame: Size, candidates: list[Boxes]) -> bool:
    """Put the tight boxes in the dataset's units. The moved ones come from the output, which has more decimals."""
    tight, moved = numbers[:, _TIGHT], numbers[:, _CODE] == MOVED
    tight[(tight == numbers[:, _GIVEN]).all(axis=1)] = np.nan
    tight[:] = rescale(tight, frame, (1, 1))
    expected = np.where(moved[:, None] & ~np.isnan(tight), tight, sample.boxes)
    for boxes in candidates:
        if (np.abs(rescale(boxes - expected, (1, 1), frame)) <= _TOLERANCE_PX).all():
            tight[moved] = boxes[moved]
            return True
    return False


def _digest_if_ours(dataset: Dataset, out: Path, results: BoxResults) -> str | None:
    """A folder's record guards it. A file has none, so it counts as ours only if we would write the same bytes."""
    digest = digest_of_output(out)
    if not dataset.is_one_file:
        return digest
    with tempfile.TemporaryDirectory() as folder:
        write_boxes(dataset, Path(folder, out.name), results.new_boxes())
        return digest if digest_of_output(Path(folder, out.name)) == digest else None
