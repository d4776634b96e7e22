"""Finding the image files that annotations name."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path, PureWindowsPath

from .paths import is_file, names_in

READABLE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif"),
    *(".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo", ".apng", ".avifs", ".dib"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
)
"""The file extensions of the formats that `runtime.inputs.images` decodes."""
_UNREADABLE_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".dcm", ".dicom", ".nii", ".fits", ".exr", ".hdr"),
    *(".psd", ".tga", ".pcx", ".qoi", ".pam", ".dds"),
    *(".raw", ".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw"),
)
IMAGE_SUFFIXES = (*READABLE_SUFFIXES, *_UNREADABLE_SUFFIXES)
"""Includes formats that we cannot decode, so that such an image is reported instead of being overlooked."""
_MAX_PATHS_TRIED = 20


def is_image_name(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


class ImageFolders:
    """Looks images up by their stem, and lists each folder only once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def by_stem(self, folder: Path) -> dict[str, list[str]]:
        """The file names for each stem. A camera's RAW file counts only if no readable image has its stem."""
        if folder not in self._listings:
            readable: dict[str, list[str]] = {}
            unreadable: dict[str, list[str]] = {}
            for name in filter(is_image_name, names_in(folder)):
                stem, suffix = os.path.splitext(name)
                group = readable if suffix.lower() in READABLE_SUFFIXES else unreadable
                group.setdefault(stem, []).append(name)
            self._listings[folder] = unreadable | readable
        return self._listings[folder]

    def paired(self, folder: Path, file: Path, name: str) -> Path:
        """The image of an annotation file that describes one image, and calls it `name`.

        Tools pair such files by stem, and the name inside goes stale when people rename a pair. So the stem wins.
        """
        stated = image_path(folder, name)
        if stated.stem == file.stem and is_file(stated):
            return stated
        same_stem = self.by_stem(folder).get(file.stem)
        return folder / same_stem[0] if same_stem else stated


def image_path(folder: Path, name: str) -> Path:
    """Where an image is, or should be if it is missing. Backslashes and the extension's letter case do not matter.

    An absolute name that does not exist here comes from the labeller's machine, so only its last parts count.
    """
    path = folder / name.replace("\\", "/")
    if is_file(path):
        return path
    written = PureWindowsPath(name)
    parts = written.parts
    # A relative name may repeat the folder's own name, as "images/a.jpg" does for the folder "images".
    starts = (start for start in range(1, len(parts)) if written.anchor or parts[start - 1] == folder.name)
    candidates = [path, *(folder.joinpath(*parts[start:]) for start in starts)]
    for candidate in candidates:
        suffix = candidate.suffix
        for spelling in (suffix, suffix.lower(), suffix.upper(), suffix.title()):
            if is_file(found := candidate.parent / (candidate.stem + spelling)):
                return found
    is_from_elsewhere = written.anchor and not os.path.isdir(path.parent)
    return candidates[-1] if is_from_elsewhere else path


def find_images(candidates: Sequence[Path], paths_in: Callable[[Path], Iterator[Path]]) -> Iterator[Path]:
    """The images' paths in the candidate folder that holds most of the first few. A tie goes to the earlier folder.

    `paths_in` gives the paths that the images would have in a folder.
    """

    def score(folder: Path) -> tuple[int, bool]:
        return sum(map(is_file, islice(paths_in(folder), _MAX_PATHS_TRIED))), folder.is_dir()

    return paths_in(max(candidates, key=score))
