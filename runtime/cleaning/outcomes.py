"""What becomes of every box of a dataset: it is moved, held for a reason, or left alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..datasets.alignment import in_frame
from ..datasets.dataset import Dataset
from ..errors import InputError
from ..geometry import Boxes, Floats, Rows, Size, box_sizes, clip, iou, largest_move, pad, rescale
from ..inputs.checks import check_margin, check_max_move
from ..pipeline.neighbours import separate
from .plan import Plan
from .worker import Finding

OUTCOME_NAMES = (
    "moved",
    "unchanged",
    "held: for review",
    "held: cannot judge",
    "held: neighbour",
    "held: move too large",
    "held: quality too low",
    "left: crowd",
    "left: polygon",
    "left: keypoints",
    "left: rotation",
    "left: other shape",
    "left: locked",
    "left: invalid",
    "left: too small",
    "left: class not chosen",
    "left: image skipped",
)
MOVED, UNCHANGED, FOR_REVIEW, CANNOT_JUDGE, BLOCKED, TOO_FAR, TOO_POOR = range(7)
TOO_SMALL, NOT_CHOSEN, SKIPPED = range(len(OUTCOME_NAMES) - 3, len(OUTCOME_NAMES))
_LARGE_MOVE_IOU = 0.9  # A move is large if the new box overlaps the old one by less.
_SLACK_PX = 1.0  # Tools count pixels from 0 or from 1, so a box this far past an edge is not worth a change.


@dataclass(frozen=True)
class Policy:
    """The user's limits on moves. `refine_dataset` says what they mean."""

    margin: float = 0.0
    max_move: float | None = None
    min_quality: float | None = None

    def __post_init__(self) -> None:
        check_margin(self.margin)
        check_max_move(self.max_move)
        if (least := self.min_quality) is not None and not (isinstance(least, Real) and 0 <= float(least) <= 1):
            raise InputError(f"the least quality must be a fraction from 0 to 1, such as 0.5, not {least!r}")


class BoxResults(NamedTuple):
    """What is kept of `Outcomes` for a review. Each array has a row for each box."""

    codes: NDArray[np.uint8]
    tight: Boxes
    """In the dataset's own units. NaN where the model had no move to offer."""
    trust: Floats
    input_quality: Floats
    quality: Floats
    moves: Floats

    def new_boxes(self) -> Boxes:
        """What the run writes. NaN stands for a box that stays as it was given."""
        return np.where(self.codes[:, None] == MOVED, self.tight, np.nan)


def most_doubtful_first(codes: NDArray[np.uint8], trust: Floats) -> Rows:
    """The moves that calibration was not sure enough to make, and then the other boxes, each by rising trust."""
    return np.lexsort([trust, ~np.isin(codes, (FOR_REVIEW, CANNOT_JUDGE))])


class Outcomes:
    """Each array has a row for each box, in the dataset's order. A number is NaN where the model was not asked.

    `codes` indexes `OUTCOME_NAMES`, and `starts` holds the row at which each sample's boxes begin.
    """

    def __init__(self, dataset: Dataset, findings: Iterable[Finding], rows: list[Rows], plan: Plan, policy: Policy):
        self.dataset, self.plan, self.policy = dataset, plan, policy
        self.starts = np.cumsum([0, *(len(sample.boxes) for sample in dataset.samples)])
        count = self.starts[-1]
        self.codes = np.fromiter(
            (
                OUTCOME_NAMES.index(f"left: {shape}") if shape else NOT_CHOSEN
                for each in dataset.samples
                for shape in each.shapes
            ),
            np.uint8,
        )
        self.given, self.tight = np.full((2, count, 4), np.nan)
        """In pixels. For a box that is held, `tight` is where it would have gone."""
        self.quality, self.input_quality, self.moves = np.full((3, count), np.nan)
        self.frames = np.zeros((len(dataset.samples), 2), np.int64)
        self.skipped: dict[int, str] = {}
        """For each image that was skipped, the reason."""
        for finding in findings:
            if finding.problem:
                self.skipped[finding.number] = finding.problem
                self.codes[self.starts[finding.number] + rows[finding.number]] = SKIPPED
            elif len(finding.table):
                self._decide(finding, rows[finding.number])

    def _decide(self, finding: Finding, rows: Rows) -> None:
        policy, frame, indices = self.policy, finding.frame, self.starts[finding.number] + rows
        sample = self.dataset.samples[finding.number]
        all_boxes, verdicts = in_frame(sample, frame), self.plan.verdicts_of(sample.labels)[rows]
        given, (quality, input_quality, blocked, too_small) = all_boxes[rows], finding.table[:, 4:].T
        tight = self._as_written(finding.table[:, :4], given, frame, 0)
        new = self._as_written(finding.table[:, :4], given, frame, policy.margin) if policy.margin else tight
        moves = largest_move(given, tight)
        stays = (new == given).all(axis=1)
        # The first reason that holds is the outcome.
        reasons = {
            TOO_SMALL: too_small > 0,
            BLOCKED: stays & (blocked > 0),
            UNCHANGED: stays,
            CANNOT_JUDGE: (verdicts == "unsure") & (moves > 0),
            FOR_REVIEW: (verdicts == "tight") & (iou(tight, given) < _LARGE_MOVE_IOU),
            TOO_FAR: moves > (np.inf if policy.max_move is None else policy.max_move),
            TOO_POOR: quality < (policy.min_quality or 0),
        }
        codes = np.select(list(reasons.values()), list(reasons), MOVED)
        # A held box is back where it was given, and rounding has shifted others. Neither may leave two boxes merged.
        written = all_boxes.copy()
        written[rows[codes == MOVED]] = tight[codes == MOVED]
        codes[separate(all_boxes, written).blocked[rows]] = BLOCKED

        self.codes[indices], self.given[indices], self.tight[indices] = codes, given, new
        self.quality[indices] = np.where(codes == MOVED, quality, input_quality)
        self.input_quality[indices], self.moves[indices] = input_quality, moves
        self.frames[finding.number] = frame

    def _as_written(self, tight: Boxes, given: Boxes, frame: Size, margin: float) -> Boxes:
        """With the margin, and in whole pixels if the set has no others."""
        inside = clip(given, frame)
        beyond = np.abs(inside - given) > _SLACK_PX + 0.01  # Such a side marks a part of the object that is cut off.
        new = np.where(beyond, given, pad(tight, margin, frame))
        if self.dataset.whole_pixels:
            new = new.round()
        only_clipped = (beyond | (np.abs(new - inside) < 0.01)).all(axis=1)
        return np.where((only_clipped | (box_sizes(clip(new, frame)).min(axis=1) <= 0))[:, None], given, new)

    def counts(self) -> dict[str, int]:
        """How many boxes have each outcome."""
        return dict(zip(OUTCOME_NAMES, np.bincount(self.codes, minlength=len(OUTCOME_NAMES)).tolist(), strict=True))

    def examined(self) -> int:
        """How many boxes the model judged."""
        return int((self.codes <= TOO_POOR).sum())

    def results(self) -> BoxResults:
        tight = np.where((self.tight != self.given).any(axis=1, keepdims=True), self.tight, np.nan)
        for number, sample in enumerate(self.dataset.samples):
            if sample.normalized and self.frames[number].all():
                rows = slice(*self.starts[number : number + 2])
                tight[rows] = rescale(tight[rows], tuple(self.frames[number]), (1, 1))
        return BoxResults(self.codes, tight, self.trust(), self.input_quality, self.quality, self.moves)

    def locate(self, index: int) -> tuple[int, int]:
        """A box's sample, and its row there."""
        number = int(np.searchsorted(self.starts, index, side="right")) - 1
        return number, int(index - self.starts[number])

    def trust(self) -> Floats:
        """Low for a box that a person should check: its quality was low before or after, or it moved far."""
        return np.fmin(np.fmin(self.input_quality, self.quality), iou(self.given, self.tight))
