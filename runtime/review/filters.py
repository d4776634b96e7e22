"""Which boxes a person wants to see, and in what order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..cleaning.decisions import UNDECIDED, VERDICTS, Decisions
from ..cleaning.outcomes import OUTCOME_NAMES, most_doubtful_first
from ..cleaning.saved_moves import SavedMoves
from ..geometry import Floats, Mask, Rows

_PLAIN_BOXES_LEFT = ("left: too small", "left: class not chosen")


@dataclass(frozen=True)
class Filter:
    """Each field that is set narrows the choice. A range includes its ends, and no box that lacks the figure."""

    label: int | None = None
    """An index of the source's classes."""
    outcome: str | None = None
    decision: Literal["undecided", "decided", "accepted", "rejected", "edited", "in bulk"] | None = None
    image: str = ""
    """Part of the image's name, in either letter case."""
    min_quality: float | None = None
    max_quality: float | None = None
    min_move: float | None = None
    max_move: float | None = None
    order: Literal["doubt", "move", "image"] = "doubt"


class Catalogue:
    """Answers filters."""

    def __init__(self, moves: SavedMoves, image_names: list[str]) -> None:
        self._moves, self._image_names = moves, [name.casefold() for name in image_names]
        results = moves.results
        decidable = [not name.startswith("left") or name in _PLAIN_BOXES_LEFT for name in OUTCOME_NAMES]
        self.decidable: Mask = np.array(decidable)[results.codes]
        """Other rows are more than a plain box, or have no image. They can only be looked at."""
        self._orders = {
            "doubt": most_doubtful_first(results.codes, results.trust),
            "move": np.argsort(-results.moves, kind="stable"),
            "image": np.arange(len(results.codes)),
        }

    def select(self, wanted: Filter, decisions: Decisions) -> Rows:
        """Call it inside `decisions.current`."""
        moves, results = self._moves, self._moves.results
        chosen = _within(results.quality, wanted.min_quality, wanted.max_quality)
        chosen &= _within(results.moves, wanted.min_move, wanted.max_move)
        if wanted.label is not None:
            chosen &= moves.labels == wanted.label
        if wanted.outcome is not None:
            chosen &= np.array([name == wanted.outcome for name in OUTCOME_NAMES])[results.codes]
        if text := wanted.image.strip().casefold():
            chosen &= np.repeat([text in name for name in self._image_names], np.diff(moves.starts))
        if wanted.decision is not None:
            chosen &= self._having(wanted.decision, decisions)
        order = self._orders[wanted.order]
        return order[chosen[order]]

    def _having(self, decision: str, decisions: Decisions) -> Mask:
        if decision in VERDICTS:
            return self.decidable & (decisions.verdicts == VERDICTS.index(decision))
        decided = decisions.verdicts != UNDECIDED
        return decided & decisions.in_bulk if decision == "in bulk" else decided


def _within(values: Floats, low: float | None, high: float | None) -> Mask:
    inside = np.ones(len(values), bool)
    if low is not None:
        inside &= values >= low
    if high is not None:
        inside &= values <= high
    return inside
