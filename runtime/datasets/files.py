"""Opening annotation files, and finding the images that they name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path, PureWindowsPath

from ..errors import InputError, one_line


def read_limited(path: Path, max_bytes: int) -> bytes:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{str(path)!r} is over the limit of {max_bytes >> 20} MiB; split it into several files")
        return path.read_bytes()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {str(path)!r}: {one_line(error)}; check the path") from error


def image_path(folder: Path, name: str) -> Path:
    """Where an image should be, whichever way its slashes lean.

    An absolute name that does not exist here comes from the labeller's machine, so only its last part counts.
    """
    path = folder / name.replace("\\", "/")
    written = PureWindowsPath(name)
    return folder / written.name if written.anchor and not is_file(path) else path


def find_images(candidates: Sequence[Path], paths_in: Callable[[Path], Iterator[Path]]) -> Iterator[Path]:
    """The images' paths in the candidate folder that holds most of the first few. A tie goes to the earlier one."""

    def merit(folder: Path) -> tuple[int, bool]:
        return sum(map(is_file, islice(paths_in(folder), 20))), folder.is_dir()

    return paths_in(max(candidates, key=merit))


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # A name that is too long, or a folder that may not be read.
        return False
