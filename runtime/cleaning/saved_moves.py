"""`OUT.moves.npz`: every box of a run and its outcome, so that a review can open without reading the dataset."""

from __future__ import annotations

import hashlib
import io
import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..datasets import Sample
from ..datasets.alignment import Orientation
from ..datasets.dataset import Dataset
from ..errors import InputError
from ..geometry import Boxes, Rows
from ..system.atomic_write import remove_partial, write_atomically
from ..system.records import has_mark, marked
from .outcomes import OUTCOME_NAMES, BoxResults
from .worker import stamp_of

FORMAT_VERSION = 1
_ARRAYS = ("starts", "given", "labels", "difficult")


def moves_path(out: Path) -> Path:
    return Path(f"{out}.moves.npz")


def dataset_key(dataset: Dataset) -> str:
    """Two datasets with one key have the same boxes in the same order, wherever their files are kept."""
    digest = hashlib.sha256()
    for sample in dataset.samples:
        digest.update(json.dumps([sample.path.stem, sample.labels, sample.shapes]).encode())
        digest.update(sample.boxes.astype("<f4").tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Source:
    """The input of a run. Each path is relative to the output's parent, so that the two can be moved together."""

    annotations: str
    image_folder: str | None
    stamps: dict[str, str]
    """The size and time of each file that was read."""
    key: str
    format: str
    whole_pixels: bool
    classes: list[str]
    ids: list[str]
    """For each box."""
    images: list[tuple[str, list[int] | None, bool, str]]
    """For each sample: its path, its stated size, whether its boxes are fractions, and its split."""


@dataclass(frozen=True)
class SavedMoves:
    """Boxes are in the dataset's order and in its own units, which for YOLO are fractions of the image."""

    out: Path
    output_digest: str | None
    """Of what the run wrote at `out`, if that is known."""
    orientation: Orientation | None
    source: Source
    starts: Rows
    """The row at which each sample's boxes begin, and then the number of boxes."""
    given: Boxes
    labels: Rows
    """Indices of `source.classes`."""
    difficult: NDArray[np.bool_]
    results: BoxResults

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        annotations: Path,
        images: Path | None,
        out: Path,
        orientation: Orientation | None,
        results: BoxResults,
    ) -> SavedMoves:
        """`annotations` and `images` are what `dataset` was opened with."""

        @cache
        def relative_folder(folder: Path) -> str:
            if os.pardir in folder.parts:  # After a link, it does not lead where the text suggests.
                folder = folder.resolve()
            try:
                return Path(os.path.relpath(folder, out.parent)).as_posix()
            except ValueError:  # It is on another drive.
                return os.path.abspath(folder)

        def relative(path: Path) -> str:
            return f"{relative_folder(path.parent)}/{path.name}"

        samples = dataset.samples
        classes = sorted({label for sample in samples for label in sample.labels})
        numbers = {name: number for number, name in enumerate(classes)}
        source = Source(
            annotations=relative(annotations),
            image_folder=None if images is None else relative(images),
            stamps={relative(file): stamp_of(file) for file in dataset.files},
            key=dataset_key(dataset),
            format=dataset.format,
            whole_pixels=dataset.whole_pixels,
            classes=classes,
            ids=[dataset.row_id(number, row) for number, each in enumerate(samples) for row in range(len(each.labels))],
            images=[
                (relative(each.path), list(each.size) if each.size else None, each.normalized, each.split)
                for each in samples
            ],
        )
        return cls(
            out,
            None,
            orientation,
            source,
            starts=np.cumsum([0, *(len(sample.boxes) for sample in samples)]),
            given=np.concatenate([sample.boxes for sample in samples]),
            labels=np.fromiter((numbers[label] for sample in samples for label in sample.labels), np.intp),
            difficult=np.concatenate([sample.difficult for sample in samples]),
            results=results,
        )

    def save(self) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "output_digest": self.output_digest,
            "orientation": self.orientation,
            "outcomes": OUTCOME_NAMES,
            "source": vars(self.source),
        }
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _ARRAYS} | self.results._asdict()
        data = io.BytesIO()
        np.savez_compressed(data, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
        remove_partial(moves_path(self.out))
        write_atomically(moves_path(self.out), marked(data.getvalue()))

    @classmethod
    def load(cls, out: Path) -> SavedMoves:
        path = moves_path(out)
        if not has_mark(path):
            raise InputError(
                f"{str(path)!r} is damaged, or tightbox did not write it; "
                "delete it and run refine-dataset again, which keeps your decisions"
            )
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(f"{str(path)!r} was written by a newer tightbox; upgrade tightbox")
            results = BoxResults(*(arrays[name] for name in BoxResults._fields))
            codes = np.array([OUTCOME_NAMES.index(name) for name in header["outcomes"]], np.uint8)[results.codes]
            return cls(
                out,
                header["output_digest"],
                header["orientation"],
                Source(**header["source"]),
                **{name: arrays[name] for name in _ARRAYS},
                results=results._replace(codes=codes),
            )

    def path(self, relative: str) -> Path:
        """One of the source's paths, made absolute."""
        return Path(os.path.normpath(os.path.join(self.out.parent, relative)))

    def source_is_untouched(self) -> bool:
        return all(stamp_of(self.path(name)) == stamp for name, stamp in self.source.stamps.items())

    def sample_of(self, index: int) -> int:
        """The number of a box's sample."""
        return int(np.searchsorted(self.starts, index, side="right")) - 1

    def rows(self, number: int) -> slice:
        """The indices of a sample's boxes."""
        return slice(int(self.starts[number]), int(self.starts[number + 1]))

    def sample(self, number: int) -> Sample:
        """The sample as it was read, except that its shapes are blank: the outcomes name them."""
        path, size, normalized, split = self.source.images[number]
        rows = self.rows(number)
        labels = tuple(self.source.classes[each] for each in self.labels[rows])
        return Sample(
            self.path(path),
            (size[0], size[1]) if size else None,
            self.given[rows],
            labels,
            self.difficult[rows],
            shapes=("",) * len(labels),
            normalized=normalized,
            split=split,
        )
