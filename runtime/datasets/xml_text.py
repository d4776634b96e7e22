"""XML whose numbers can be replaced with no other byte changing: not a comment, a line ending or the encoding."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ..errors import InputError, one_line
from .text_files import MAX_DEPTH

_ATTRIBUTE = re.compile(r"""(\s(\S+?)\s*=\s*)("[^"]*"|'[^']*')""", re.ASCII)
_START_TAG = re.compile(r"""<(?:[^>"']|"[^"]*"|'[^']*')*+>""")
_CHUNK_BYTES = 512


class XmlText:
    """A parsed file, `root`, that remembers where in the bytes each element's text lies."""

    def __init__(self, data: bytes) -> None:
        self._data, self._builder = data, TreeBuilder()
        self._starts: list[int | None] = []  # Where the content of each open element begins, once that is known.
        self._spans: dict[Element, tuple[int, int]] = {}
        self.offsets: dict[Element, int] = {}
        """Where each element's start tag begins."""
        self._parser = parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = self._text, _refuse_doctype
        parser.StartCdataSectionHandler = self._note_content_start
        try:
            parser.Parse(data, True)
        except InputError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as error:  # The last two: an unknown encoding.
            raise InputError(f"it is not valid XML ({one_line(error)}); repair it or export it again") from error
        finally:
            del self._parser  # Its handlers refer to this object, which would make a reference cycle.
        self.root: Element = self._builder.close()

    def replaced(self, numbers: Mapping[Element, str]) -> bytes:
        """The file, with the text of these elements replaced."""
        parts, done = [], 0
        for (start, end), text in sorted((self._spans[element], text) for element, text in numbers.items()):
            parts += [self._data[done:start], text.encode(_encoding_at(self._data, end))]
            done = end
        return b"".join([*parts, self._data[done:]])

    def _note_content_start(self) -> None:
        if self._starts and self._starts[-1] is None:
            self._starts[-1] = self._parser.CurrentByteIndex

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._starts) >= MAX_DEPTH:
            raise InputError(f"it is nested over the limit of {MAX_DEPTH} levels; export it again")
        self._starts.append(None)
        self.offsets[self._builder.start(tag, attributes)] = self._parser.CurrentByteIndex

    def _text(self, text: str) -> None:
        self._note_content_start()
        self._builder.data(text)

    def _end(self, tag: str) -> None:
        element, start = self._builder.end(tag), self._starts.pop()
        if start is not None:
            self._spans[element] = (start, self._parser.CurrentByteIndex)


def with_attributes(data: bytes, values: Mapping[int, Mapping[str, str]]) -> bytes:
    """The file, with new values for some attributes of the start tags at these `XmlText.offsets`."""
    bounds = [*sorted(values), len(data)]
    parts = [data[: bounds[0]]]
    for start, end in pairwise(bounds):
        encoding = _encoding_at(data, start)
        text = data[start:end].decode(encoding)
        tag = _START_TAG.match(text)
        assert tag is not None
        new_tag = _ATTRIBUTE.sub(partial(_with_value, values[start]), tag[0])
        parts.append((new_tag + text[tag.end() :]).encode(encoding))
    return b"".join(parts)


def _with_value(values: Mapping[str, str], attribute: re.Match[str]) -> str:
    before, name, quote = attribute[1], attribute[2], attribute[3][0]
    return f"{before}{quote}{values[name]}{quote}" if name in values else attribute[0]


def _encoding_at(data: bytes, tag_start: int) -> str:
    """A tag's "<" shows whether the file is UTF-16. Any other encoding writes markup and digits as Latin-1 does."""
    return {b"<\0": "utf-16-le", b"\0<": "utf-16-be"}.get(data[tag_start : tag_start + 2], "latin-1")


def root_tag(file: Path) -> str:
    """The root element's name, from the start of the file alone. Empty if it is unreadable, as a reader then says."""
    tags: list[str] = []
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = lambda tag, _: tags.append(tag), _refuse_doctype
    with suppress(OSError, InputError, expat.ExpatError, LookupError, ValueError), file.open("rb") as stream:
        while not tags and (chunk := stream.read(max(_CHUNK_BYTES, stream.tell()))):
            parser.Parse(chunk)
    return tags[0] if tags else ""


def _refuse_doctype(*_: object) -> None:
    """Entities can only be declared in a DOCTYPE, and annotation files have none."""
    raise InputError("it has a DOCTYPE, which could declare entities; remove that")
