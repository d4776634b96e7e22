"""Tables for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

_MAX_CELL = 32


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Names in the first column and figures in the others. A cell may hold a user's text."""
    lines = [[_as_text(cell) for cell in row] for row in (header, *rows)]
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, figures, others)]) for name, *figures in lines)


def _as_text(cell: str) -> str:
    """Control characters are spelt out, so that a terminal does not obey them."""
    text = cell if cell.isprintable() else repr(cell)
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 3]}..."
