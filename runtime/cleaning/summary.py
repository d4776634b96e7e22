"""What a run did, in figures and in words."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..priors import Prior


@dataclass(frozen=True)
class Summary:
    """What `refine_dataset` returns. Print it to read that in words."""

    format: str
    images: int
    outcomes: dict[str, int]
    """How many boxes were "moved", "unchanged", held or left alone, with the reason in the key."""
    skipped: list[tuple[Path, str]]
    """The images that could not be used, and why. Their boxes are as they were."""
    prior: Prior | None
    out: Path | None
    report: Path | None
    table: Path | None
    """The report's CSV."""
    notes: list[str]
    """What calibration concluded about the set and its classes, in plain words, with the way on."""
    commands: list[str] = field(default_factory=list)
    """If the model cannot judge the set or a class: the shell commands that adapt it, and clean the set again."""

    @property
    def boxes(self) -> int:
        return sum(self.outcomes.values())

    @property
    def moved(self) -> int:
        return self.outcomes["moved"]

    def to_dict(self) -> dict[str, Any]:
        """The paths, counts and notes, ready for JSON."""
        paths = {"out": self.out, "report": self.report, "table": self.table}
        return {
            **{name: None if path is None else str(path) for name, path in paths.items()},
            "images": self.images,
            "boxes": self.boxes,
            "outcomes": self.outcomes,
            "skipped": [str(path) for path, _ in self.skipped],
            "notes": self.notes,
            "commands": self.commands,
        }

    def __str__(self) -> str:
        return "\n".join([self.counts(), *self.notes, *(f"  {command}" for command in self.commands)])

    def counts(self) -> str:
        """The outcomes, in a sentence."""
        counts = (
            f"{count:,} {' ('.join(outcome.split(': '))}{')' * (':' in outcome)}"
            for outcome, count in self.outcomes.items()
            if count or outcome == "moved"
        )
        text = f"{self.format}, {_count(self.boxes, 'box', 'boxes')} in {_count(self.images, 'image', 'images')}: "
        skipped = f" {_count(len(self.skipped), 'image was', 'images were')} skipped." if self.skipped else ""
        return f"{text}{', '.join(counts)}.{skipped}"


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
