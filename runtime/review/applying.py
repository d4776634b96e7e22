"""Writing the annotations again with a review's decisions, under the rules of `refine-dataset`."""

from __future__ import annotations

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ..cleaning.decisions import Decisions
from ..cleaning.journal import Journal
from ..cleaning.output import digest_of_output, open_destination
from ..cleaning.publishing import output_name, publish_annotations
from ..cleaning.saved_moves import SavedMoves, moves_path
from ..errors import InputError
from .opening import open_input


@dataclass(frozen=True)
class Target:
    """Where a review's annotations go. What a run or this review wrote there is replaced, if it is unchanged."""

    moves: SavedMoves
    decisions: Decisions
    other: str | None = None
    """A path as the user typed it. None is the output that is being reviewed."""
    overwrite: bool = False

    @property
    def path(self) -> Path:
        return self.moves.out if self.other is None else Path(self.other).resolve()

    def check(self) -> None:
        if self.path in (moves_path(self.moves.out), self.decisions.path):
            raise InputError(f"{str(self.path)!r} holds this review; give --out another path")
        if not self.overwrite and digest_of_output(self.path) not in (None, *self._revisions()):
            cause = "has changed since tightbox wrote it" if self.path == self.moves.out else "exists"
            raise InputError(
                f"{str(self.path)!r} {cause}, and applying would replace it; give --out a new path, or pass --overwrite"
            )

    def is_up_to_date(self) -> bool:
        """Whether nothing was decided since it was written."""
        return os.path.exists(self.path) and self.decisions.revision in self._revisions().values()

    def apply(self) -> int:
        """Returns how many of the written boxes differ from the input's."""
        self.check()
        dataset = open_input(self.moves)
        with (
            open_destination(dataset, self.other or self.path, None, True, annotations_only=True) as destination,
            closing(Journal(destination.journal)) as journal,
        ):
            journal.begin("review")  # It keeps other runs out.
            destination.start_drafts()
            return publish_annotations(destination, self.moves, self.decisions, b"", lambda _: self.check())

    def _revisions(self) -> dict[str | None, int | None]:
        """For the digest of each output that tightbox has written there, the revision of the decisions in it."""
        of_run: dict[str | None, int | None] = {self.moves.output_digest: 0} if self.path == self.moves.out else {}
        return of_run | self.decisions.outputs(output_name(self.moves, self.path))
