"""Where a run writes. It drafts everything in a hidden folder beside the output, and then renames it into place."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..datasets.dataset import Dataset
from ..errors import InputError
from ..writing import remove_partial, write_atomically

_REPLACEABLE = (".xml", ".txt", ".yaml", ".yml", ".cache")  # YOLO's trainer leaves the last beside its labels.


@dataclass(frozen=True)
class Destination:
    out: Path | None
    report: Path | None
    work: Path

    @property
    def table(self) -> Path | None:
        return self.report and self.report.with_suffix(".csv")

    @property
    def _marker(self) -> Path:
        """While it exists, what lies at the outputs' paths may be this run's own."""
        return self.work / "publishing"

    def check(self, dataset: Dataset, fingerprint: str, overwrite: bool) -> None:
        overwrite = overwrite or (self._marker.is_file() and self._marker.read_text() == fingerprint)
        paths = [each for each in (self.out, self.report, self.table) if each is not None]
        if len(set(paths)) < len(paths) or any(self.out in each.parents for each in paths):
            raise InputError("the report would lie in or on the output; give --report another path")
        for path in paths:
            _check_apart(path, dataset)
            if os.path.lexists(path):
                _check_replaceable(path, path == self.out and not dataset.is_one_file, overwrite)

    def fresh_draft(self) -> Path:
        shutil.rmtree(self.work / "drafts", ignore_errors=True)
        (self.work / "drafts").mkdir()
        return self.work / "drafts/out"

    def publish(self, fingerprint: str, page: bytes, table: Path) -> None:
        """The output comes last, so that once it is there, all is."""
        write_atomically(self._marker, fingerprint.encode())
        if self.report is not None and self.table is not None:
            remove_partial(self.report)
            remove_partial(self.table)
            write_atomically(self.report, page)  # Not renamed, as the report may be on another disk.
            with table.open("rb") as source:
                write_atomically(self.table, source)
        if self.out is not None:
            if self.out.is_dir():
                self.out.rename(self.work / "drafts/replaced")
            (self.work / "drafts/out").replace(self.out)

    def clear(self) -> None:
        for each in sorted(self.work.iterdir(), key=lambda path: path == self._marker):
            shutil.rmtree(each) if each.is_dir() else each.unlink()
        self.work.rmdir()


def _check_apart(path: Path, dataset: Dataset) -> None:
    cure = "choose a path outside it, as the input is never written to"
    for folder in dataset.folders:
        if path.is_relative_to(folder.resolve()):
            raise InputError(f"{str(path)!r} is in the input folder {str(folder)!r}; {cure}")
    if path.exists():
        for file in (*dataset.files, *(sample.path for sample in dataset.samples)):
            if os.path.exists(file) and (file.resolve().is_relative_to(path) or file.samefile(path)):
                raise InputError(f"{str(path)!r} is or holds the input {str(file)!r}; {cure}")


def _check_replaceable(path: Path, by_folder: bool, overwrite: bool) -> None:
    if path.is_dir() != by_folder:
        raise InputError(f"{str(path)!r} exists, and is not a {'folder' if by_folder else 'file'}; name another")
    if by_folder:
        contents = [each for each in path.rglob("*") if not each.is_dir() or each.is_symlink()]
        if not contents:
            return
        for file in contents:
            if file.suffix.lower() not in _REPLACEABLE and file.name != ".DS_Store":
                raise InputError(
                    f"{str(path)!r} holds {file.name!r}, which replacing it would lose; give --out a new folder"
                )
    if not overwrite:
        raise InputError(f"{str(path)!r} exists; choose another name, or pass --overwrite to replace it")
