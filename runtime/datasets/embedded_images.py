"""Reading a sample's image, which is an image file, or else lies inside a LabelMe file as its "imageData"."""

from __future__ import annotations

import base64
from pathlib import Path

from ..errors import InputError, one_line
from ..inputs.images import Header, MaxReduction, StoredImage, read_header, read_image, read_stored
from .json_text import parse_json
from .text_files import read_limited

MAX_BYTES = 512 << 20
"""The limit for a LabelMe file, with its image."""


def stored_image(path: Path, max_reduction: MaxReduction | None = None) -> StoredImage:
    """As `read_stored`. An embedded image is always upright, as LabelMe shows it."""
    if not _is_labelme_file(path):
        return read_stored(path, max_reduction)
    data = _image_data(path)
    try:
        return StoredImage(read_image(data), None, _name(path))
    except InputError as error:
        raise InputError(f"{str(path)!r}: {error}") from error


def stored_header(path: Path) -> Header:
    """As `read_header`. An embedded image is decoded."""
    return Header(stored_image(path).pixels.size, None) if _is_labelme_file(path) else read_header(path)


def _is_labelme_file(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _name(path: Path) -> str:
    return f"the imageData of {str(path)!r}"


def _image_data(path: Path) -> bytes:
    document = parse_json(read_limited(path, MAX_BYTES), path)
    try:
        return base64.b64decode(document["imageData"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{_name(path)} is not base64 ({one_line(error)}); put the image file beside it, under the same name"
        ) from error
