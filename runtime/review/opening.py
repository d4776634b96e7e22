"""Finding what `refine-dataset` wrote at a path, and the annotations that it read."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from pathlib import Path

from ..cleaning.saved_moves import SavedMoves, dataset_key, moves_path
from ..datasets.alignment import Orientation
from ..datasets.dataset import Dataset
from ..datasets.formats import open_dataset
from ..datasets.paths import is_file
from ..errors import InputError
from .from_report import moves_from_report

logger = logging.getLogger("tightbox")


def open_moves(
    out: Path,
    annotations: Path | None = None,
    images: Path | None = None,
    report: Path | None = None,
    exif: Orientation | None = None,
) -> SavedMoves:
    """The other arguments are needed once: if the input has moved, or if tightbox 0.4.0 wrote the output."""
    typed, out = str(out), out.resolve()
    if os.path.lexists(moves_path(out)):
        moves = SavedMoves.load(out)
        if report is not None or exif not in (None, moves.orientation):
            raise InputError(f"{typed!r} already has its {moves_path(out).name!r}; leave out --report and --exif")
        if annotations is None and images is None and moves.source_is_untouched():
            return _with_images(moves)
        annotations, images = _input_paths(moves, annotations, images)
        dataset = open_input(moves, annotations, images)
        found = SavedMoves.of(dataset, annotations, images, out, moves.orientation, moves.results)
        moves = replace(found, output_digest=moves.output_digest)
    elif not out.exists():
        raise InputError(f"{typed!r} does not exist; give the path that was the --out of refine-dataset")
    elif annotations is None:
        raise InputError(
            f"{typed!r} has no {moves_path(out).name!r} beside it; give the path that was the --out of refine-dataset. "
            "If tightbox 0.4.0 wrote it, add --annotations with the annotations that it was made from"
        )
    else:
        moves = moves_from_report(out, annotations, images, report, exif)
        logger.info("Saved the report's moves in %r. Next time, --annotations is not needed.", str(moves_path(out)))
    _with_images(moves).save()
    return moves


def open_input(moves: SavedMoves, annotations: Path | None = None, images: Path | None = None) -> Dataset:
    """The annotations that the run read. Anything in them may have changed since, except for their boxes."""
    annotations, images = _input_paths(moves, annotations, images)
    if not os.path.exists(annotations):
        raise InputError(
            f"the annotations that were cleaned are not at {str(annotations)!r}; say where they are with --annotations"
        )
    dataset = open_dataset(annotations, images)
    if dataset_key(dataset) != moves.source.key:
        raise InputError(
            f"the boxes in {str(annotations)!r} are not those that were cleaned; "
            "give --annotations a copy from that time, or run refine-dataset again"
        )
    return dataset


def _input_paths(moves: SavedMoves, annotations: Path | None, images: Path | None) -> tuple[Path, Path | None]:
    if images is None and (folder := moves.source.image_folder) is not None and moves.path(folder).is_dir():
        images = moves.path(folder)
    return annotations or moves.path(moves.source.annotations), images


def _with_images(moves: SavedMoves) -> SavedMoves:
    names = [name for name, *_ in moves.source.images]
    if not any(is_file(moves.path(name)) for name in names):
        raise InputError(
            f"none of the images is there, such as {str(moves.path(names[0]))!r}; name their folder with --images"
        )
    return moves
