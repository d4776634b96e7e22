"""A table of files and their labels, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from runtime.datasets.files import IMAGE_SUFFIXES, find_images, image_path, read_limited, read_lines
from runtime.errors import InputError, one_line

TABLE_SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 256 << 20
_LABEL_HEADING = re.compile(r"((image|object)\W*)?(labels?|class(es)?|tags?|categor(y|ies))(\W*names?)?\W*\d*")
_FILE_HEADING = re.compile(r"(file|image|img|photo|picture|path)\W*(name|path|file)?")
_YES, _NO = {"1", "1.0", "true", "yes", "y", "x"}, {"0", "0.0", "false", "no", "n", ""}
_FORM = "write a header, 'file,labels', and rows such as 'a.jpg,cat;dog'"
_Lines = list[tuple[int, list[str]]]


class Row(NamedTuple):
    path: Path
    labels: list[str]


def read_table(path: Path, images: Path | None) -> tuple[list[Row], list[str]]:
    """Its rows, and the classes that have a column of their own."""
    try:
        lines = _cells(read_lines(read_limited(path, MAX_BYTES), path))
    except csv.Error as error:
        raise InputError(f"{str(path)!r} is not valid CSV ({one_line(error)}); check its quotes") from error
    first = next((at for at, (_, cells) in enumerate(lines) if any(map(_is_image, cells))), None)
    if first is None:
        raise InputError(f"{str(path)!r} names no file that ends in {', '.join(IMAGE_SUFFIXES)}; {_FORM}")
    column = next(at for at, cell in enumerate(lines[first][1]) if _is_image(cell))
    heading = next((at for at in range(first) if _FILE_HEADING.fullmatch(_plain(_at(lines[at][1], column)))), first - 1)
    header, body = lines[heading][1] if heading >= 0 else [], lines[heading + 1 :]
    body = [(number, cells) for number, cells in body if cells != header]
    for number, cells in body:
        if not _is_image(name := _at(cells, column)):
            raise InputError(f"{str(path)!r}, line {number}: {name!r:.80} is not an image's file name; {_FORM}")
    labels, declared = _labels(path, header, body, column)
    known = {label for each in labels for label in each}
    if joined := min((label for label in known if " " in label and set(label.split()) <= known), default=None):
        raise InputError(
            f"{str(path)!r} has the label {joined!r:.80}, and each of its words too; "
            "put ';' between two labels, or '_' between the words of one"
        )
    folders = [images] if images else [path.parent, path.parent / "images", path.with_suffix("")]
    paths = find_images(folders, lambda folder: (image_path(folder, cells[column]) for _, cells in body))
    return list(map(Row, paths, labels)), declared


def _cells(text: list[str]) -> _Lines:
    """The lines that hold anything. The delimiter is the one that most often sets a file's name apart."""

    def split(delimiter: str, lines: list[str], strict: bool) -> _Lines:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [(number, cells) for number, cells in rows if any(cells)]

    def merit(delimiter: str) -> tuple[int, int]:
        rows = [cells for _, cells in split(delimiter, text[:200], False) if len(cells) > 1]
        return sum(any(map(_is_image, cells)) for cells in rows), len(rows)

    return split(max(",;\t|", key=merit), text, True)


def _labels(path: Path, header: list[str], body: _Lines, file_column: int) -> tuple[list[list[str]], list[str]]:
    """Labels are written out in one column or several, or else ticked in a column for each class."""
    width = max(len(cells) for _, cells in body)
    others = [at for at in range(max(width, len(header))) if at != file_column]
    named = [at for at in others if _LABEL_HEADING.fullmatch(_plain(_at(header, at)))]
    titled = [at for at in others if _at(header, at)]
    ticked = [at for at in titled if all(_at(cells, at).lower() in _YES | _NO for _, cells in body)]
    if not named and ticked and ticked == titled:
        return [[header[at] for at in ticked if _at(cells, at).lower() in _YES] for _, cells in body], [
            header[at] for at in ticked
        ]
    if not named and len(titled) > 1:
        raise InputError(
            f"cannot tell which columns of {str(path)!r} hold labels; name them 'labels', or keep only a column of "
            f"1 and 0 for each class (column {header[min(set(titled) - set(ticked))]!r:.60} holds something else)"
        )
    columns = named or titled or [at for at in others if at > file_column]
    if columns and not any(header[columns[-1] + 1 :]):  # Labels that were typed with commas spill to the right.
        columns = sorted({*columns, *(at for at in others if at > columns[-1])})
    elif spilt := next((number for number, cells in body if any(cells[len(header) :])), None):
        raise InputError(
            f"{str(path)!r}, line {spilt}: there are more cells than headings; put quotes around the labels"
        )
    parts = ((part for at in columns for part in re.split(r"[,;|\r\n]", _at(cells, at))) for _, cells in body)
    return [[label for part in each if (label := part.strip(" \t\xa0[]'\""))] for each in parts], []


def _is_image(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES


def _at(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _plain(heading: str) -> str:
    return heading.lower().replace("_", " ")
