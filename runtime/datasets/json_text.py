"""Parsing JSON within limits, and replacing some of its numbers with no other character changing."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, one_line
from .text_files import MAX_DEPTH, not_utf8

Place = tuple[str | int, ...]
"""The keys and indices that lead from the top of a document to one value."""
_SEPARATORS = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def parse_json(data: bytes, path: Path) -> Any:
    too_deep = InputError(f"{str(path)!r} is nested over the limit of {MAX_DEPTH} levels; export it again")
    try:
        document = json.loads(data)
    except RecursionError:
        raise too_deep from None
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error
    except ValueError as error:
        raise InputError(f"{str(path)!r} is not valid JSON ({one_line(error)}); export it again") from error
    containers = [[document]]  # The lists and objects at one depth, starting from the top.
    for _ in range(MAX_DEPTH + 1):
        contents = (each.values() if isinstance(each, dict) else each for each in containers)
        containers = [value for values in contents for value in values if type(value) in (dict, list)]
    if containers:
        raise too_deep
    return document


def with_numbers(data: bytes, numbers: Mapping[Place, float]) -> bytes:
    """Valid JSON with the values at these places replaced, as UTF-8 without a byte-order mark."""
    text = data.decode(json.detect_encoding(data), "surrogatepass")
    containers = {place[:length] for place in numbers for length in range(len(place))}
    spans: dict[Place, tuple[int, int]] = {}  # Of a repeated key, the last counts, as it does for `json.loads`.

    def skip(index: int) -> int:
        found = _SEPARATORS.match(text, index)
        assert found is not None
        return found.end()

    def visit(place: Place, start: int) -> int:
        """Note the spans in the value that begins at `start`, and return where it ends."""
        if place not in containers or text[start] not in "[{":
            end = _DECODER.raw_decode(text, start)[1]
            if place in numbers:
                spans[place] = start, end
            return end
        index, position = skip(start + 1), 0
        while text[index] not in "]}":
            key, index = _DECODER.raw_decode(text, index) if text[start] == "{" else (position, index)
            index, position = skip(visit((*place, key), skip(index))), position + 1
        return index + 1

    def parts() -> Iterator[str]:
        done = 0
        for (start, end), number in sorted((spans[place], number) for place, number in numbers.items()):
            yield from (text[done:start], json.dumps(number))
            done = end
        yield text[done:]

    if numbers:
        visit((), skip(0))
    # UTF-8 cannot hold a lone surrogate. backslashreplace writes one as \udXXX, which is JSON's own escape.
    return "".join(parts()).encode(errors="backslashreplace")
