"""A folder of annotation files that each stand alone, as one dataset."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from .dataset import Dataset, Moves, OtherFormatError, warn_of
from .image_paths import IMAGE_SUFFIXES
from .output_files import link_images_within, write_below
from .paths import files_below, files_in, is_class_list, is_note
from .splits import split_among

_MAX_COPIED_BYTES = 2 << 30


class FileFolder(Dataset):
    """All the files of one format below a folder. It has no samples if there is none. A subclass opens one file."""

    suffix: ClassVar[str]

    def __init__(self, path: Path, images: Path | None, boxes: bool = True) -> None:
        super().__init__()
        self.root, self.folders, self.samples = path, [path], []
        self._parts: list[tuple[Path, Dataset, int]] = []  # Each with the number of its first sample.
        self._part_of: list[int] = []  # For each sample, its index in `_parts`.
        others = []
        for file in files_below(path, [self.suffix]):
            try:
                self._add(file, self.open_file(file, images, boxes))
            except OtherFormatError:
                others.append(file)
        if not self.samples:
            return
        warn_of(others, f"Left alone, as it holds no {self.format} boxes")
        self._copied = [*others, *(each for each in files_in(path) if is_note(each) or is_class_list(each))]
        for file in self._copied:
            self.read(file, _MAX_COPIED_BYTES)
        # Reversed, so that the first file's id wins where two files number a class differently.
        self.classes = {name: key for _, part, _ in self._parts[::-1] for name, key in part.classes.items()}
        self.category = next(iter(self.classes.values()), 1)

    @abstractmethod
    def open_file(self, file: Path, images: Path | None, boxes: bool) -> Dataset:
        """Raises `OtherFormatError` for a file that holds something else."""

    def split_of(self, name: Path) -> str:
        """The split of the file at this path below the folder."""
        return split_among(name.parent.parts)

    def images_to_link(self) -> list[Path]:
        """Every image, as one with no annotations is a background, a frame of the video, or still to be labelled."""
        return files_below(self.root, IMAGE_SUFFIXES)

    def _add(self, file: Path, part: Dataset) -> None:
        first, split = len(self.samples), self.split_of(file.relative_to(self.root))
        self.samples += [replace(sample, split=sample.split or split) for sample in part.samples]
        self._part_of += [len(self._parts)] * len(part.samples)
        self._parts.append((file, part, first))
        self.files |= part.files
        self.faults += part.faults
        self.doubts |= {first + number: doubt for number, doubt in part.doubts.items()}

    def row_id(self, number: int, row: int) -> str:
        _, part, first = self._parts[self._part_of[number]]
        return part.row_id(number - first, row)

    def write(self, out: Path, moves: Moves) -> None:
        for file, part, first in self._parts:
            target = out / file.relative_to(self.root)
            target.parent.mkdir(parents=True, exist_ok=True)
            part.write(target, _shifted(first, moves))
        for file in self._copied:
            write_below(out, file.relative_to(self.root), self.read(file, _MAX_COPIED_BYTES))
        link_images_within(self.root, self.images_to_link(), out)


def _shifted(first: int, moves: Moves) -> Moves:
    """The moves of one part, whose samples start at number `first` of the whole."""
    return lambda number: moves(first + number)
