"""The report's CSV: a row for each box, those held for review first, and then the least trusted."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path

from .outcomes import OUTCOME_NAMES, Outcomes, most_doubtful_first

_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")
_SIDES = ("x1", "y1", "x2", "y2")
HEADER = (
    *("image", "id", "class", "outcome", "trust", "input_quality", "quality", "move"),
    *_SIDES,
    *(f"tight_{side}" for side in _SIDES),
)


def write_csv(path: Path, outcomes: Outcomes, names: Sequence[str]) -> None:
    trust = outcomes.trust()
    # Excel reads UTF-8 only after a byte-order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER)
        for index in most_doubtful_first(outcomes.codes, trust):
            number, row = outcomes.locate(index)
            texts = (names[number], outcomes.dataset.row_id(number, row), outcomes.dataset.samples[number].labels[row])
            ratios = (each[index] for each in (trust, outcomes.input_quality, outcomes.quality, outcomes.moves))
            pixels = (*outcomes.given[index].tolist(), *outcomes.tight[index].tolist())
            figures = [*(_figure(each, 4) for each in ratios), *(_figure(each, 2) for each in pixels)]
            writer.writerow([*map(as_text, texts), OUTCOME_NAMES[outcomes.codes[index]], *figures])


def _figure(value: float, digits: int) -> str:
    return "" if math.isnan(value) else f"{value:.{digits}f}"


def as_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula. In some countries it also starts one at a semicolon."""
    return _FORMULA.sub(r"\1'", text)
