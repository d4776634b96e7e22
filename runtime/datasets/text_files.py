"""Reading an annotation file within a size limit, and converting between its bytes and text."""

from __future__ import annotations

import json
import re
from pathlib import Path

from ..errors import InputError, one_line

NOT_UTF8 = re.compile("[\udc80-\udcff\ufffd]")
"""Finds the characters that stand for bytes of another encoding in the result of `decode`."""
MAX_DEPTH = 100
"""The deepest nesting allowed in JSON and XML."""


def read_limited(path: Path, max_bytes: int) -> bytes:
    """A file's bytes. A larger file than `max_bytes` is refused before it is read."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{str(path)!r} is over the limit of {max_bytes >> 20} MiB; split it into several files")
        return path.read_bytes()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {str(path)!r}: {one_line(error)}; check the path") from error


def read_lines(data: bytes, path: Path) -> list[str]:
    """The lines of a file that must be valid UTF-8 throughout, each with its line ending."""
    try:
        return data.decode("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def decode(data: bytes, path: Path) -> str:
    """The text of a file of which only a part may be needed. Invalid bytes are kept, and `encode` restores them."""
    try:
        return data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def encode(text: str) -> bytes:
    """UTF-8 with no byte-order mark."""
    return text.encode(errors="surrogateescape")


def not_utf8(path: Path) -> InputError:
    return InputError(f"{str(path)!r} is not UTF-8 text; save it as UTF-8")
