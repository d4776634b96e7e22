"""Where a YOLO dataset keeps its labels, its class names and its images."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..errors import InputError, one_line
from .files import IMAGE_SUFFIXES, files_below, is_file, read_lines

logger = logging.getLogger("tightbox")

MAX_BYTES = 64 << 20
MAX_YAML_BYTES = 1 << 20
_NAME_LISTS = ("classes.txt", "labels.txt")
_NOT_LABELS = (*_NAME_LISTS, "license.txt", "train.txt", "val.txt", "valid.txt", "test.txt")
Reader = Callable[[Path, int], bytes]


class Layout(NamedTuple):
    root: Path
    """The output repeats the paths below it."""
    folders: list[Path]
    labels: list[Path]
    others: list[Path]
    """Files that belong with the labels, and are copied as they are."""
    names: dict[int, str]
    has_keypoints: bool = False


def read_layout(path: Path, read: Reader) -> Layout:
    """From a data.yaml, a folder with one, or a folder of labels."""
    path = Path(os.path.abspath(path))
    settings = next(filter(is_file, (path, path / "data.yaml", path / "data.yml")), None)
    if settings is not None:
        return _from_yaml(settings, read)
    texts = files_below(path, [".txt"])
    inside = [each for each in texts if "labels" in each.relative_to(path).parts[:-1]] or texts
    labels = list(filter(_is_labels, inside))
    others = [each for each in texts if not _is_labels(each)]
    lists = [each for each in (*others, path.parent / "classes.txt") if each.name in _NAME_LISTS and is_file(each)]
    lines = read_lines(read(lists[0], MAX_BYTES), lists[0]) if lists else []
    return Layout(path, [path], labels, others, dict(enumerate(filter(None, map(str.strip, lines)))))


def pair_images(layout: Layout, images: Path | None) -> Iterator[list[Path]]:
    """For each label file, the images of its stem: one, if all is well. With none, the path that one should have."""

    @cache
    def by_stem(folder: Path) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
            stem, suffix = os.path.splitext(name)
            if suffix.lower() in IMAGE_SUFFIXES:
                found[stem].append(name)
        return found

    stems: dict[Path, list[str]] = defaultdict(list)
    for file in layout.labels:
        stems[file.parent].append(file.stem)
    chosen = {}
    for folder, wanted in stems.items():
        places = _image_folders(folder, layout.root, images, alone=len(stems) == 1)
        chosen[folder] = max(places, key=lambda each: (sum(stem in by_stem(each) for stem in wanted), each.is_dir()))
    for file in layout.labels:
        folder = chosen[file.parent]
        yield [folder / name for name in by_stem(folder).get(file.stem) or [f"{file.stem}.jpg"]]


def _image_folders(labels: Path, root: Path, images: Path | None, alone: bool) -> list[Path]:
    """The likeliest first. Splits may reuse a stem, so of several none is given another's folder if it has its own."""
    usual = [_swapped(labels, "labels", "images"), labels]
    if images is None:
        return [*usual, labels.parent / "images"]
    parts = labels.parts
    split = Path(*parts[len(parts) - parts[::-1].index("labels") :]) if "labels" in parts else Path()
    inside = labels.relative_to(root)
    mirrors = [images / each for each in (_swapped(inside, "labels", "images"), split) if each.parts]
    return [*mirrors, *([] if alone else usual), images]


def _swapped(path: Path, old: str, new: str) -> Path:
    """YOLO pairs a label with its image by replacing the last such folder name."""
    parts = list(path.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def _is_labels(file: Path) -> bool:
    """A note or a list lies among the labels at times. One with an image of its own is labels all the same."""
    name = file.name.lower()
    if name not in _NOT_LABELS and not name.startswith("readme"):
        return True
    folders = (file.parent, _swapped(file.parent, "labels", "images"))
    return any(is_file(folder / (file.stem + suffix)) for folder in folders for suffix in IMAGE_SUFFIXES)


def _from_yaml(path: Path, read: Reader) -> Layout:
    data = read(path, MAX_YAML_BYTES)
    try:
        settings = yaml.safe_load(data)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{str(path)!r} is not valid YAML ({one_line(error)}); repair it") from error
    if not isinstance(settings, dict):
        raise InputError(f"{str(path)!r} has no 'train' or 'val'; give a YOLO data.yaml, or the labels folder")
    folders = sorted(
        {each for split in _splits(settings, path) for each in _label_folders(split, path, settings, read)}
    )
    if not folders:  # Some tools write only the class names.
        folders = sorted(filter(Path.is_dir, (path.parent / "labels", *path.parent.glob("*/labels"))))
    texts = list(dict.fromkeys(file for folder in folders for file in files_below(folder, [".txt"])))
    others = [path, *(each for each in texts if not _is_labels(each))]
    root = Path(os.path.commonpath([path.parent, *folders]))
    names = settings.get("names")
    pairs = names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else [])
    known = {int(key): str(name) for key, name in pairs if str(key).isdecimal() and not isinstance(name, list | dict)}
    return Layout(root, folders, list(filter(_is_labels, texts)), others, known, "kpt_shape" in settings)


def _splits(settings: dict[str, Any], path: Path) -> Iterator[str]:
    for key in ("train", "val", "valid", "test"):
        value = settings.get(key) or []
        for each in value if isinstance(value, list) else [value]:
            if not isinstance(each, str) or not each.isprintable():
                raise InputError(f"{key!r} in {str(path)!r} is not a path; name a folder of images, or a list of them")
            yield each.replace("\\", "/")


def _label_folders(split: str, path: Path, settings: dict[str, Any], read: Reader) -> set[Path]:
    """`path:` often names another machine's folder, and Roboflow starts a split with a "../" that is not meant."""
    stated = settings.get("path")
    roots = [path.parent / stated.replace("\\", "/")] if isinstance(stated, str) else []
    parts = Path(split).parts
    tails = [Path(*parts[start:]) for start in range(1, len(parts)) if parts[0] in ("..", "/") or ":" in parts[0]]
    nearby = [path.parent / each for each in tails if ".." not in each.parts]
    places = [*(nearby if parts[:1] == ("..",) else []), *(root / split for root in (*roots, path.parent)), *nearby]
    for place in (Path(os.path.abspath(each)) for each in places):
        if is_file(place):
            lines = filter(None, map(str.strip, read_lines(read(place, MAX_BYTES), place)))
            listed = {os.path.dirname(line.replace("\\", "/")) for line in lines}
            found = {_swapped(Path(os.path.abspath(place.parent / each)), "images", "labels") for each in listed}
            return set(filter(os.path.isdir, found))
        for folder in (place / "labels", _swapped(place, "images", "labels")):
            if os.path.isdir(folder):
                return {folder}
    logger.warning("%r lists %r, where there are no labels.", str(path), split)
    return set()
