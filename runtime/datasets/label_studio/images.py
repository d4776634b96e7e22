"""Finding the image files that a Label Studio export names by their URLs. Nothing is downloaded."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..coco.images import locate_images
from ..image_paths import is_image_name
from ..paths import is_file

_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=([^&]*)")
_URL = re.compile(r"(?:[\w+-]{2,}://[^/]*|(?=/data/upload/))([^?#]*)")
_UPLOAD_PREFIX = re.compile(r"^(.*/upload/(?:\d+/)?)[0-9a-f]{8}-")


def image_name(data: Mapping[str, Any], image_tag: str | None, item: Any) -> str | None:
    """The path in a task's `data` that an <Image> tag shows. None if that is not clear.

    The export does not say which field a tag reads. It is the one of the tag's own name, or else the only image.
    """
    names = {}
    for key, value in data.items():
        if isinstance(value, list) and (item or 0) in range(len(value)):
            value = value[int(item or 0)]
        if isinstance(value, str):
            names[key] = _path_in(value)
    if image_tag in names:
        return names[image_tag]
    found = set(filter(is_image_name, names.values()))
    return found.pop() if len(found) == 1 else None


def _path_in(url: str) -> str:
    """A URL gives an absolute path, as from another machine, of which only the last parts need to match."""
    found = _LOCAL_FILE.search(url) or _URL.match(url)
    return f"/{unquote(found[1]).lstrip('/')}" if found else url


def locate_task_images(file: Path, names: Sequence[str], images: Path | None) -> tuple[list[Path], dict[int, str]]:
    """As `locate_images`. Label Studio puts eight random digits before an upload's name, which the original lacks."""
    paths, doubts = locate_images(file, names, images)
    missing = [number for number, path in enumerate(paths) if not is_file(path) and number not in doubts]
    uploads = [number for number in missing if _UPLOAD_PREFIX.match(names[number])]
    if uploads:
        originals, more = locate_images(file, [_UPLOAD_PREFIX.sub(r"\1", names[each]) for each in uploads], images)
        doubts |= {uploads[index]: doubt for index, doubt in more.items()}
        for number, original in zip(uploads, originals, strict=True):
            paths[number] = original
    return paths, doubts
