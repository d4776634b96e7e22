"""Grouping a CVAT file's shapes by image, and finding each image's file.

"CVAT for images" has an <image> for each, with its shapes inside. "CVAT for video" has a <track> for each object, with
a shape for each frame number, and names no image at all.
"""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ...errors import InputError
from ...geometry import Size
from ..image_paths import IMAGE_SUFFIXES, ImageFolders, find_images, image_path, is_image_name
from ..paths import files_below
from ..values import parse_flag, parse_size

logger = logging.getLogger("tightbox")
_FOR_IMAGES = 'export it as "CVAT for images", which names each image'


class Shape(NamedTuple):
    element: Element
    label: str | None
    row_id: str


@dataclass
class Frame:
    name: str
    """The image's path below the folder of images. A video's frame has no extension."""
    subset: str
    size: Size | None
    number: int | None = None
    """The frame number that the tracks give it. None for an <image>."""
    shapes: list[Shape] = field(default_factory=list)


def image_frames(root: Element) -> Iterator[Frame]:
    for position, image in enumerate(root.iterfind("image"), 1):
        if not (name := image.get("name")):
            raise InputError(f"<image> {position} has no name; add its file's name, or remove it")
        elements = (each for each in image if each.tag != "tag")  # A tag describes the whole image.
        shapes = [Shape(each, each.get("label"), str(row)) for row, each in enumerate(elements, 1)]
        yield Frame(name, image.get("subset", ""), parse_size(image.get("width"), image.get("height")), None, shapes)


def track_frames(root: Element) -> list[Frame]:
    """The frames that show an object. A shape with outside="1" only marks where its track ends or pauses."""
    sizes = {task.findtext("id"): _video_size(task) for task in root.iterfind("meta/project/tasks/task")}
    only_size = None if sizes else _video_size(root.find("meta"))
    frames: dict[tuple[str, str, int], Frame] = {}
    markers = 0
    for track in root.iterfind("track"):
        subset, task, row_id = track.get("subset", ""), track.get("task_id", ""), f"track {track.get('id', '?')}"
        for element in track:
            if parse_flag(element.get("outside")):
                markers += 1
                continue
            number = _whole_number(element.get("frame"), f"a frame number of {row_id:.40}")
            if (key := (subset, task, number)) not in frames:
                frames[key] = Frame(_frame_name(number), subset, sizes.get(task, only_size), number)
            frames[key].shapes.append(Shape(element, track.get("label"), row_id))
    if markers:
        logger.info('Shapes that only mark the end of a track (outside="1") are left alone: %s.', f"{markers:,}")
    return [frames[key] for key in sorted(frames)]


def locate_frames(root: Element, frames: list[Frame], file: Path, images: Path | None) -> list[Path]:
    """Each frame's image. In a project's export, each subset has a folder of its own."""
    listings, by_subset = ImageFolders(), defaultdict(list)
    for index, frame in enumerate(frames):
        by_subset[frame.subset].append(index)
    tops = [images] if images else [file.parent / "images", file.parent, file.absolute().parent.parent / "images"]
    has_tracks = any(frame.number is not None for frame in frames)
    if has_tracks and any(mode.text == "annotation" for mode in root.iterfind("meta//mode")):
        return _locate_in_order(root, frames, next((top for top in tops if top.is_dir()), tops[0]))
    paths: dict[int, Path] = {}
    for subset, indices in by_subset.items():
        folders = [top / below for top in tops for below in (subset, file.stem, "")]
        found = find_images(folders, partial(_paths_in, listings, [frames[index] for index in indices]))
        paths.update(zip(indices, found, strict=True))
    if has_tracks:
        _refuse_frames_counted_from_one(root, listings.by_stem(paths[0].parent))
    return [paths[index] for index in range(len(frames))]


def _paths_in(listings: ImageFolders, frames: list[Frame], folder: Path) -> Iterator[Path]:
    for frame in frames:
        if is_image_name(frame.name):
            yield image_path(folder, frame.name)
        else:
            path = folder / frame.name
            yield path.parent / listings.by_stem(path.parent).get(path.name, [f"{path.name}.PNG"])[0]


def _locate_in_order(root: Element, frames: list[Frame], folder: Path) -> list[Path]:
    """In a task that was made from image files, a frame number is a position in the order of their names."""
    files = sorted(files_below(folder, IMAGE_SUFFIXES), key=str)
    size = _whole_number(root.findtext("meta/*/size", "0"), "the task's <size>")
    if root.find("meta/project") is not None or files != sorted(files, key=_natural_key):
        raise InputError(f"its tracks number their images, and the order of those is not clear; {_FOR_IMAGES}")
    if len(files) != size:
        raise InputError(
            f"its tracks number {size:,} images, but {str(folder)!r} holds {len(files):,}; "
            f"give --images a folder with just the task's images, or {_FOR_IMAGES}"
        )
    start = _whole_number(root.findtext("meta/*/start_frame", "0"), "<start_frame>")
    step = re.search(r"step\s*=\s*([1-9]\d{0,8})", root.findtext("meta/*/frame_filter", ""))
    by_number = {start + position * int(step[1] if step else 1): each for position, each in enumerate(files)}
    return [by_number.get(frame.number or 0, folder / frame.name) for frame in frames]


def _natural_key(path: Path) -> str:
    """Sorts 2.png before 10.png. CVAT offers both orders, and its export does not say which was chosen."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(path))


def _refuse_frames_counted_from_one(root: Element, stems: dict[str, list[str]]) -> None:
    """ffmpeg counts from 1 unless it is told otherwise, which would put every box on the frame before its own."""
    first, last = (root.findtext(f"meta/*/{tag}", "") for tag in ("start_frame", "stop_frame"))
    is_shifted = _frame_name(0) not in stems and _frame_name(1) in stems
    if first == "0" and is_shifted and _frame_name(_whole_number(last, "<stop_frame>") + 1) in stems:
        raise InputError(
            "its frames count from 0, but the images count from frame_000001; "
            "export it with its images, or extract them again with ffmpeg's -start_number 0"
        )


def _frame_name(number: int) -> str:
    return f"frame_{number:06d}"


def _video_size(holder: Element | None) -> Size | None:
    size = None if holder is None else holder.find(".//original_size")
    return None if size is None else parse_size(size.findtext("width"), size.findtext("height"))


def _whole_number(text: str | None, what: str) -> int:
    if text is None or not re.fullmatch(r"\s*\d{1,9}\s*", text):
        raise InputError(f"{what} is {'missing' if text is None else repr(text):.40}; it must be a whole number")
    return int(text)
