"""`Dataset`, which each format implements: annotations as read from disk, ready to be written with other boxes."""

from __future__ import annotations

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

from ..errors import InputError
from .sample import NO_BOX, NO_LABEL, Annotation, Sample
from .text_files import read_limited

logger = logging.getLogger("tightbox")
_MAX_WARNINGS = 20

Moves = Callable[[int], dict[int, list[float]]]
"""Takes a sample's number. Gives the new xyxy box of each of its rows that moved, in that sample's units."""


class OtherFormatError(InputError):
    """The file is valid JSON or XML that holds something else, such as another format or a tool's settings."""


class Dataset(ABC):
    """A subclass fills `samples` when it is created, reads its files through `read`, and implements `write`."""

    format: ClassVar[str]
    samples: list[Sample]
    is_one_file = False
    """Whether it is written as one file. Otherwise it is written as a folder."""
    whole_pixels = False
    """Whether all its coordinates are integers. New ones must be too, as the tools that read it may require that."""
    category: Any = 1
    """The category id to give to proposals, which have no class, so that they can be scored against it."""
    classes: Mapping[str, Any] = MappingProxyType({})
    """The classes that it declares, if its format does, and their ids."""

    def __init__(self) -> None:
        self.files: dict[Path, bytes] = {}
        """Every file that was read, and its digest."""
        self.folders: list[Path] = []
        """The folders in which a new file would become part of the dataset. No output may go there."""
        self.doubts: dict[int, str] = {}
        """The numbers of the samples whose image file is ambiguous, each with a message that says why."""
        self.faults: list[str] = []
        """For each invalid row: its file, its place there, what is wrong and the cure."""

    @abstractmethod
    def write(self, out: Path, moves: Moves) -> None:
        """Write the same annotations, except for the boxes that moved, to a path that does not exist yet."""

    def row_id(self, number: int, row: int) -> str:
        """How a person finds an object again: its id, or else its position in its image's list, from 1."""
        return str(row + 1)

    def read(self, file: Path, max_bytes: int) -> bytes:
        """Read a file and note its digest. Writers read each file a second time, and it must not have changed."""
        data = read_limited(file, max_bytes)
        digest = hashlib.blake2b(data, digest_size=16).digest()
        if self.files.setdefault(file, digest) != digest:
            raise InputError(f"{str(file)!r} changed while it was being worked on; run the command again")
        return data

    def checked(self, found: Annotation, place: str, boxes: bool) -> Annotation:
        """Note the fault of an invalid row at this `place`. Without `boxes`, only a missing label is a fault."""
        if not boxes:
            if found.fault and found.label == NO_LABEL:
                raise InputError(f"{place}: {found.fault}")
            return Annotation(NO_BOX, found.label, found.difficult and not found.shape)
        if found.fault:
            self.faults.append(f"{place}: {found.fault}")
        return found

    def report_faults(self) -> None:
        """Warn of each invalid row. If most rows are invalid, the file follows another convention: refuse it."""
        valid = sum(len(sample.shapes) - sample.shapes.count("invalid") for sample in self.samples)
        if len(self.faults) > valid:
            if len(self.faults) == 1:
                raise InputError(self.faults[0])
            raise InputError(
                f"{len(self.faults):,} of the {len(self.faults) + valid:,} boxes are invalid. "
                f"The first is in {self.faults[0]}"
            )
        for fault in self.faults[:_MAX_WARNINGS]:
            logger.warning("An invalid box is left alone: %s", fault)
        if len(self.faults) > _MAX_WARNINGS:
            logger.warning("%s more invalid boxes are left alone.", f"{len(self.faults) - _MAX_WARNINGS:,}")

    def refuse_doubts(self) -> None:
        """Raise an error if any sample's image is ambiguous. This is for callers that cannot skip an image."""
        if self.doubts:
            raise InputError(next(iter(self.doubts.values())))

    def doubt_shared_images(self, names: list[str]) -> None:
        """Add a doubt where samples with different `names` lead to one image file, as only one can be right."""
        first: dict[Path, int] = {}
        for number, sample in enumerate(self.samples):
            other = first.setdefault(sample.path, number)
            if names[other] != names[number]:
                self.doubts[other] = self.doubts[number] = (
                    f"both {names[other]!r} and {names[number]!r} lead to the image {str(sample.path)!r}; "
                    "give --images a folder that holds their subfolders"
                )


def warn_of(files: Sequence[Path | str], what: str) -> None:
    """Log one warning for any number of files that a reader skips. It names the first, and counts the rest."""
    if files:
        more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        logger.warning("%s: %.300r%s.", what, str(files[0]), more)
