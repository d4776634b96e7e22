"""Where a run writes. It drafts everything in a hidden folder beside the output, and then moves it into place."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..datasets.dataset import Dataset
from ..errors import InputError, TightboxError, one_line
from ..system.atomic_write import remove_partial, write_atomically
from ..system.records import (
    RECORD_FILE,
    digest_of,
    encode_record,
    has_mark,
    is_companion,
    list_folder,
    marked,
    read_record,
    record_folder,
)
from ..system.replacing import OutputFolder, check_apart, check_named_file, check_unnamed_file, file_path, folder_path
from .saved_moves import moves_path

PathLike = str | os.PathLike[str]


@contextmanager
def open_destination(
    dataset: Dataset, out: PathLike | None, report: PathLike | None, overwrite: bool, annotations_only: bool = False
) -> Iterator[Destination]:
    """Check the paths, and provide the work folder. It is kept if the run fails, except in a dry run, with no `out`."""
    page = None if report is None else file_path(report, "--report").resolve()
    if page is not None and page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report {str(page)!r} must end in .html")
    with ExitStack() as stack:
        if out is None:
            path, work = None, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            path = (file_path if dataset.is_one_file else folder_path)(out, "--out").resolve()
            work = path.parent / f".{path.name}.partial"
            page = None if annotations_only else page or default_report(dataset, path)
        destination = Destination(dataset, path, page, report is not None, overwrite, work)
        destination.check()
        with _explaining_failures(destination):
            work.mkdir(parents=True, exist_ok=True)
            yield destination
            destination.clear()


def default_report(dataset: Dataset, out: Path) -> Path:
    return out.parent / f"{out.stem if dataset.is_one_file else out.name}.report.html"


@dataclass(frozen=True)
class Destination:
    dataset: Dataset
    out: Path | None
    report: Path | None
    report_is_named: bool
    """Whether the user chose the report's path."""
    overwrite: bool
    work: Path

    @property
    def table(self) -> Path | None:
        return self.report and self.report.with_suffix(".csv")

    @property
    def journal(self) -> Path:
        return self.work / "journal.sqlite"

    @property
    def draft(self) -> Path:
        """Where to write the annotations, after `start_drafts`."""
        return self._drafts / "out"

    @property
    def table_draft(self) -> Path:
        return self._drafts / "table"

    @property
    def _drafts(self) -> Path:
        return self.work / "tightbox-drafts"

    @property
    def _pending(self) -> Path:
        """The record of what an unfinished run put at paths that were free. Resuming replaces that unasked."""
        return self.work / "tightbox-pending"

    def check(self, draft: Path | None = None) -> None:
        self._check_paths()
        if self.out is not None and self.dataset.is_one_file:
            check_named_file(self.out, "--out", self._may_replace(self.out))
        elif self.out is not None:
            OutputFolder(self.out).check(self._may_replace(self.out), draft)
        self._check_report()

    def start_drafts(self) -> None:
        """Call it only with the journal open, which keeps other runs out."""
        shutil.rmtree(self._drafts, ignore_errors=True)
        self._drafts.mkdir()

    def publish(self, page: bytes = b"", before_replacing: Callable[[str], None] | None = None) -> None:
        """Put the drafts and the report's HTML in place. The output comes last, so that once it is there, all is.

        `before_replacing` is given the new output's digest, just before that output is put in place.
        """
        self.check(self.draft)  # Hours may have passed.
        drafts = {}
        if self.report is not None and self.table is not None:
            (self._drafts / "page").write_bytes(marked(page, {self.table.suffix: self.table_draft}))
            drafts = {self.report: self._drafts / "page", self.table: self.table_draft}
        if self.out is not None and not self.dataset.is_one_file:
            _check_label_caches(self.out, self.draft)
            record_folder(self.draft)
        may_replace = self.out is not None and self._may_replace(self.out)
        self._note_pending(drafts if self.out is None else drafts | {self.out: self.draft})
        if self.table is not None:
            self.table.unlink(missing_ok=True)  # Its record goes with the old report.
        for path, draft in drafts.items():
            remove_partial(path)
            with draft.open("rb") as source:
                write_atomically(path, source)  # Not renamed, as the report may be on another disk.
        if before_replacing is not None and (digest := digest_of_output(self.draft)):
            before_replacing(digest)
        if self.out is not None and self.dataset.is_one_file:
            self.draft.replace(self.out)
        elif self.out is not None:
            OutputFolder(self.out).replace_with(self.draft, may_replace)

    def clear(self) -> None:
        """Delete what the run keeps in the work folder, and the folder if that was all."""
        shutil.rmtree(self._drafts, ignore_errors=True)
        self.journal.unlink(missing_ok=True)
        Path(f"{self.journal}-journal").unlink(missing_ok=True)  # SQLite leaves one when it is killed.
        remove_partial(self._pending)
        self._pending.unlink(missing_ok=True)
        with suppress(OSError):
            self.work.rmdir()

    def _check_paths(self) -> None:
        paths = [each for each in (self.out, self.report, self.table) if each is not None]
        if len(set(paths)) < len(paths) or any({self.out, self.work} & set(each.parents) for each in paths):
            raise InputError("the report would lie in or on the output; give --report another path")
        if os.path.lexists(self.work) and not os.path.isdir(self.work):
            raise InputError(f"{str(self.work)!r} is in the way of the work folder; move it, or choose another --out")
        if self.out is not None and os.path.ismount(self.out):  # The work folder beside it would be on another disk.
            raise InputError(f"{str(self.out)!r} is a mount point; give --out a new name inside a mounted folder")
        for path in paths:
            check_outside_input(self.dataset, path, "--out" if path == self.out else "--report")

    def _check_report(self) -> None:
        if self.report is not None and self.table is not None:
            if not self.report_is_named:
                check_unnamed_file(self.report, "--report", has_mark)
            check_unnamed_file(self.table, "--report", partial(is_companion, owner=self.report))
            for path in (self.report, self.table):
                check_named_file(path, "the report", self._may_replace(path))
            if self.out is not None:
                check_unnamed_file(moves_path(self.out), "--out", has_mark)

    def _may_replace(self, path: Path) -> bool:
        return self.overwrite or self._is_pending(path)

    def _is_pending(self, path: Path) -> bool:
        digest = (read_record(self._pending) or {}).get(str(path))
        return digest is not None and digest == digest_of_output(path)

    def _note_pending(self, drafts: dict[Path, Path]) -> None:
        """A path that only --overwrite opened is left out, so that leaving the option out next time protects it."""
        free = (path for path in drafts if digest_of_output(path) is None or self._is_pending(path))
        write_atomically(self._pending, encode_record({str(path): digest_of_output(drafts[path]) for path in free}))


def check_outside_input(dataset: Dataset, path: Path, option: str) -> None:
    """Refuse an output that is, holds or would become a part of the dataset. `path` has its links resolved."""
    for folder in dataset.folders:
        if path.is_relative_to(folder.resolve()):
            raise InputError(
                f"{str(path)!r} is in the input folder {str(folder)!r}; "
                "choose a path outside it, as the input is never written to"
            )
    check_apart(path, [*dataset.files, *(sample.path for sample in dataset.samples)], option)


def digest_of_output(path: Path) -> str | None:
    """Of a file, or of the record of a folder. None if there is neither."""
    return digest_of(path / RECORD_FILE if path.is_dir() else path)


def _check_label_caches(out: Path, draft: Path) -> None:
    """YOLO trainers keep a folder's labels in FOLDER.cache, and trust it while the files' paths and total size hold.

    Moving boxes seldom changes either. The cache is not ours to delete, so the user has to.
    """
    stale = set()
    for name, path in list_folder(draft).items() if out.exists() else ():
        if path.suffix == ".txt" and digest_of(path) != digest_of(out / name):
            caches = ((out / folder).with_suffix(".cache") for folder in Path(name).parents[:-1])
            stale |= {str(cache) for cache in caches if cache.is_file()}
    if stale:
        raise InputError(
            f"a trainer would go on reading the old labels from {', '.join(map(repr, sorted(stale)))}; "
            "delete that cache, which the trainer rebuilds, and the same command then finishes"
        )


@contextmanager
def _explaining_failures(destination: Destination) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise TightboxError("another run is writing the same output; wait for it, or choose another") from error
        raise TightboxError(
            f"cannot write to {str(getattr(error, 'filename', None) or destination.work)!r} ({one_line(error)}); "
            "make room or fix that, and the same command then resumes"
        ) from error
    except sqlite3.DatabaseError as error:
        raise TightboxError(
            f"an earlier run's journal is damaged ({one_line(error)}); delete {str(destination.journal)!r}"
        ) from error
