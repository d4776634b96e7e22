"""A prior: how a source's boxes tend to be off, known before any image is seen."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from .errors import InputError, one_line
from .geometry import Boxes, Floats, Size, box_sizes
from .system.atomic_write import write_atomically

Kind = Literal["exact", "near", "sloppy", "shaky", "crowd", "scaled", "rough", "proposal"]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""The kinds of error that the close-up stage tells apart, in the order of its outputs.

No error; slight; too large; some sides right and some wrong; as a crowd worker draws; the right centre and shape at
the wrong size; far off at random; far off, on edges in the image.
"""

LATER_KINDS = ("crowd", "scaled")
"""The kinds that priors of format 1, and bundles and checkpoints of formats 2 and 3, do not have."""
IS_EARLY = ~np.isin(KINDS, LATER_KINDS)

MOVING = KINDS[1:]
"""The moving kinds. Each has a distribution for each side. An exact box needs none."""

FAR = ("rough", "proposal")
"""The object may lie partly outside the close-up of such a box, so the first stage moves it for a second one."""

FORMAT_VERSION = 2
KNOTS = np.array([-50, -35, -25, -18, -12, -8, -5, -2.5, 0, 2.5, 5, 8, 12, 16, 20, 25, 35, 50, 75]) / 100
"""Offsets of a true side, inward from the given one and in box sides, at which a tilt has its values."""
TILTS_SHAPE = (len(MOVING), 4, len(KNOTS))

Verdict = Literal["", "tight", "off", "far", "unsure"]
"""How a source's boxes look as a whole: tight, somewhat off, far off, or beyond the model to judge."""

_UNSURE = " The model cannot tell whether these boxes are off or their objects confuse it, so check what it moves."
_SIDES = ("left", "top", "right", "bottom")
_MAX_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Prior:
    """What `Refiner.calibrate` learnt about a source. Print it to read that in words.

    It is a mix of kinds of error, and within each kind any shape for each side.
    """

    shares: Floats
    """(kinds,): the fraction of boxes that have each kind of error, summing to 1."""
    tilts: Floats
    """(moving kinds, 4, knots): how much more often than in the model's training a side is off by each amount."""
    boxes: int = 0
    """How many it was learnt from."""
    far: float = 0.0
    """The fraction of them that are far off. Like the two below, it serves only to put the prior in words."""
    offsets: tuple[float, ...] = (0.0,) * 4
    """How far out each side is on average, in box sides, among the boxes that are somewhat off."""
    spread: float = 0.0
    """The deviation about those means."""
    verdict: Verdict = ""
    """Empty for a prior that was not learnt, or was saved with none."""

    @classmethod
    def of(cls, shares: dict[str, float]) -> Prior:
        weights = np.array([shares.get(kind, 0.0) for kind in KINDS], np.float64)
        if set(shares) - set(KINDS) or not (np.isfinite(weights).all() and weights.min() >= 0 and weights[1:].any()):
            raise ValueError(f"shares must be numbers, 0 or more, for some of {', '.join(KINDS)}")
        return cls(weights / weights.sum(), np.ones(TILTS_SHAPE))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A prior that was pickled before format 2 lacks the later kinds."""
        self.__dict__.update(state)
        if len(self.shares) < len(KINDS):
            shares, tilts = np.zeros(len(KINDS)), np.ones(TILTS_SHAPE)
            shares[IS_EARLY], tilts[IS_EARLY[1:]] = self.shares, self.tilts
            self.__dict__.update(shares=shares, tilts=tilts)

    def __str__(self) -> str:
        if not self.boxes:
            return "No boxes were seen, so this is the default prior."
        return self._figures() + _UNSURE * (self.verdict == "unsure")

    def _figures(self) -> str:
        tight, far = self.shares[0], self.far
        text = (
            f"From {self.boxes:,} box{'es' * (self.boxes != 1)}: about {tight:.0%} are already tight, "
            f"{max(0, 1 - tight - far):.0%} somewhat off and {far:.0%} far off."
        )
        if 1 - tight - far < 0.05:
            return text
        if max(self.offsets) - min(self.offsets) < 0.04:
            sides_are = f"sides are {_in_words(sum(self.offsets) / 4)}"
        else:
            sides_are = ", ".join(
                f"{side} sides are {_in_words(by)}" for side, by in zip(_SIDES, self.offsets, strict=True)
            )
        return f"{text} In those somewhat off, {sides_are}, give or take {self.spread:.0%} of the box."

    def __repr__(self) -> str:
        return f"<Prior: {self}>"

    def to_json(self) -> str:
        document = {
            "format_version": FORMAT_VERSION,
            "summary": str(self),
            "boxes": self.boxes,
            "far": self.far,
            "offsets": self.offsets,
            "spread": self.spread,
            "verdict": self.verdict,
            "shares": dict(zip(KINDS, self.shares.tolist(), strict=True)),
            "tilts": dict(zip(MOVING, self.tilts.tolist(), strict=True)),
        }
        return json.dumps(document) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "this JSON") -> Prior:
        try:
            document = json.loads(text)
            if document["format_version"] > FORMAT_VERSION:
                raise InputError(f"{name} holds a prior from a newer tightbox; upgrade tightbox")
            return _parse(document)
        except InputError:
            raise
        except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else one_line(error)
            raise InputError(
                f"{name} is damaged or is not a prior ({cause}); calibrate again, and save that"
            ) from error

    def save(self, path: str | os.PathLike[str]) -> None:
        try:
            write_atomically(Path(path), self.to_json().encode())
        except OSError as error:
            raise InputError(f"cannot write {os.fspath(path)!r}: {one_line(error)}; choose another path") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Prior:
        name = repr(os.fspath(path))
        try:
            with open(path, "rb") as file:
                text = file.read(_MAX_BYTES)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot open the prior {name}: {one_line(error)}; check the path") from error
        return cls.from_json(text, name)


def _parse(document: Any) -> Prior:
    stored = document["tilts"]
    if document["format_version"] == 1:
        stored = dict.fromkeys(LATER_KINDS, np.ones(TILTS_SHAPE[1:])) | stored
    tilts = np.array([stored[kind] for kind in MOVING], np.float64)
    if tilts.shape != TILTS_SHAPE or not ((tilts >= 1e-12) & (tilts <= 1e12)).all():
        raise ValueError(f"each kind's tilts must be 4 rows of {len(KNOTS)} positive numbers")
    offsets = tuple(np.array(document["offsets"], np.float64).reshape(4).tolist())
    shares = Prior.of(document["shares"]).shares
    if (verdict := document.get("verdict", "")) not in get_args(Verdict):
        raise ValueError(f"its verdict is {verdict!r:.40}")
    return Prior(
        shares, tilts, int(document["boxes"]), float(document["far"]), offsets, float(document["spread"]), verdict
    )


def _in_words(offset: float) -> str:
    return "in the right place" if abs(offset) < 0.005 else f"{abs(offset):.0%} too far {'out' if offset > 0 else 'in'}"


def tilt_at(tilts: Floats, offsets: Floats) -> Floats:
    """Tilts (K, 4, knots) at offsets (..., K, 4, bins), by straight lines between the knots."""
    place = np.interp(offsets, KNOTS, np.arange(len(KNOTS)))
    below = np.minimum(place.astype(np.intp), len(KNOTS) - 2)
    flat = np.asarray(tilts.ravel(), like=offsets)
    index = below + np.arange(0, tilts.size, len(KNOTS)).reshape(-1, 4, 1)
    low, high = flat[index], flat[index + 1]
    return low + (high - low) * (place - below)


def free_sides(boxes: Boxes, size: Size) -> np.ndarray:
    """(N, 4): false for a side on the image's edge. It was clipped there, and says nothing of its source's habits."""
    return np.abs(boxes - (0, 0, *size)) > box_sizes(boxes)[..., [0, 1, 0, 1]] * 1e-3
