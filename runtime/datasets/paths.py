"""Listing folders and comparing paths. Hidden files, whose names start with a dot, are never listed."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from ..errors import InputError, one_line


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, but it never raises."""
    try:
        return path.is_file()
    except (OSError, ValueError):  # A name that is too long, or a folder that may not be read.
        return False


def is_note(file: Path) -> bool:
    """Whether it is a README or a licence, which exports put beside their annotations."""
    stem = file.stem.lower()
    return file.suffix.lower() in ("", ".txt", ".md") and (stem.startswith("readme") or stem in ("license", "licence"))


def is_class_list(file: Path) -> bool:
    return file.name in ("labelmap.txt", "labels.txt", "label_list.txt", "classes.txt")


def names_in(folder: Path) -> list[str]:
    """The sorted names of a folder's files and subfolders. A folder that cannot be read has none."""
    try:
        return sorted(name for name in os.listdir(folder) if name[0] != ".")
    except (OSError, ValueError):  # Whatever is wanted from it is then reported as missing.
        return []


def files_in(folder: Path) -> list[Path]:
    """The files directly in a folder, sorted."""
    return [folder / name for name in names_in(folder) if is_file(folder / name)]


def files_below(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The files with one of these lower-case extensions, at any depth, in a fixed order. Links are followed."""

    def fail(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename!r}: {one_line(error)}; check the folder's permissions")

    found, seen = [], set()
    for here, subfolders, names in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(here)
        if real in seen:  # A link may lead back up.
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if name[0] != ".")
        wanted = (name for name in names if name[0] != "." and os.path.splitext(name)[1].lower() in suffixes)
        found += [Path(here, name) for name in sorted(wanted)]
    return found


def swap_folder(path: Path, old: str, new: str) -> Path:
    """Rename the last folder called `old`, if any. Formats pair files in this way, as in images/a.jpg, labels/a.txt."""
    parts = list(path.parts)
    if old in parts:
        last = len(parts) - 1 - parts[::-1].index(old)
        parts[last] = new
    return Path(*parts)


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each path, relative to the deepest folder that holds them all. So no name shows where the set is kept."""
    absolute = [os.path.abspath(path) for path in paths]
    if not absolute:
        return []
    common = os.path.commonpath({os.path.dirname(path) for path in absolute})
    start = len(common.rstrip(os.sep)) + 1
    return [path[start:].replace(os.sep, "/") for path in absolute]
