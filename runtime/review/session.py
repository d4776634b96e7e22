"""`Review`: what the page asks for and what it changes, with no web code."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..cleaning.decisions import ACCEPTED, EDITED, UNDECIDED, VERDICTS, ConflictError, Decisions
from ..cleaning.outcomes import OUTCOME_NAMES
from ..cleaning.saved_moves import SavedMoves, moves_path
from ..cleaning.worker import stamp_of
from ..datasets.alignment import in_frame
from ..datasets.paths import short_names
from ..errors import InputError
from ..geometry import Boxes, Floats, Rows, Size, box_sizes, rescale
from .applying import Target
from .crops import alignment_of
from .filters import Catalogue, Filter
from .sampling import estimate

Json = dict[str, Any]
_SLACK_PX = 0.01


class Review:
    """A box is named by its index in the dataset. Boxes come and go in the pixels of their frame."""

    def __init__(self, moves: SavedMoves, out: str | None = None, overwrite: bool = False) -> None:
        """`out` and `overwrite` are for applying. See `Target`."""
        self.moves, self._stamp = moves, stamp_of(moves_path(moves.out))
        self.decisions = Decisions(moves.out, moves.source.key, len(moves.given))
        self.target = Target(moves, self.decisions, out, overwrite)
        self._names = short_names([moves.path(name) for name, *_ in moves.source.images])
        self._catalogue, self._new_boxes = Catalogue(moves, self._names), moves.results.new_boxes()
        identity = ascii((moves.out, self._stamp, self.decisions.recall("id")))
        self.id = hashlib.sha256(identity.encode()).hexdigest()[:16]
        """It survives a restart, and tells a page that was left open if the server now shows something else."""

    def close(self) -> None:
        self.decisions.close()

    def overview(self) -> Json:
        moves = self.moves
        outcomes = zip(OUTCOME_NAMES, np.bincount(moves.results.codes).tolist(), strict=False)
        return {
            "id": self.id,
            "name": moves.out.name,
            "target": str(self.target.path),
            "format": moves.source.format,
            "whole_pixels": moves.source.whole_pixels,
            "boxes": len(moves.given),
            "images": len(self._names),
            "classes": list(zip(moves.source.classes, np.bincount(moves.labels).tolist(), strict=True)),
            "outcomes": [(name, count) for name, count in outcomes if count],
            "progress": self.progress(),
        }

    def progress(self) -> Json:
        with self.decisions.current():
            return {
                "revision": self.decisions.revision,
                "counts": self._counts(self.decisions.verdicts[self._catalogue.decidable]),
                "applied": self.target.is_up_to_date(),
                "sample": self._sample(),
            }

    def select(self, wanted: Filter) -> Json:
        """The boxes that pass a filter, in order, and the counts that a decision about all of them needs."""
        with self.decisions.current():
            indices = self._catalogue.select(wanted, self.decisions)
            counts = self._counts(self.decisions.verdicts[indices[self._catalogue.decidable[indices]]])
            return {"indices": indices.tolist(), "counts": counts, "revision": self.decisions.revision}

    def box(self, index: int) -> Json:
        """One box, with the others of its image. If that image cannot be shown, `problem` says why."""
        moves, results = self.moves, self.moves.results
        number = moves.sample_of(self._checked(index))
        figures = {"input_quality": results.input_quality, "quality": results.quality, "move": results.moves}
        with self.decisions.current():
            rows, verdict = moves.rows(number), int(self.decisions.verdicts[index])
            written = self._or_given(self.decisions.over(self._new_boxes, rows), rows)
            facts: Json = {
                "index": index,
                "label": moves.source.classes[moves.labels[index]],
                "id": moves.source.ids[index],
                "image": number,
                "image_name": self._names[number],
                "outcome": OUTCOME_NAMES[results.codes[index]],
                "decidable": bool(self._catalogue.decidable[index]),
                "verdict": VERDICTS[verdict],
                "in_bulk": bool(self.decisions.in_bulk[index]),
                "action": int(self.decisions.actions[index]),
                **{name: None if math.isnan(each[index]) else float(each[index]) for name, each in figures.items()},
            }
        try:
            alignment = alignment_of(moves, number)
        except InputError as error:
            return facts | {"problem": str(error), "decidable": False}
        sample = moves.sample(number)
        tight = self._or_given(results.tight[rows], rows)
        given, tight, written = (
            in_frame(replace(sample, boxes=each), alignment.frame).round(3) for each in (sample.boxes, tight, written)
        )
        row = index - rows.start
        return facts | {
            "frame": alignment.frame,
            "image_size": alignment.image_size,
            "given": given[row].tolist(),
            "tight": tight[row].tolist(),
            "written": written[row].tolist(),
            "neighbours": {
                name: np.delete(each, row, axis=0).tolist() for name, each in (("given", given), ("written", written))
            },
        }

    def decide(self, index: int, verdict: str, seen: int, box: Sequence[float] | None = None) -> int:
        """Returns the action, for `undo`. `seen` is the box's `action`, and `box` goes with the verdict "edited"."""
        self._check_run()
        code = VERDICTS.index(verdict)
        if not self._catalogue.decidable[self._checked(index)]:
            outcome = OUTCOME_NAMES[self.moves.results.codes[index]]
            raise InputError(f"this box cannot be changed ({outcome}); go on to the next one")
        if (box is None) == (code == EDITED):
            raise InputError("a box goes with the verdict 'edited', and with no other; send both or neither")
        chosen = self._chosen(np.array([index]), code)[0] if box is None else self._edited(index, np.array(box, float))
        return self.decisions.decide(index, code, chosen, seen)

    def decide_all(self, wanted: Filter, verdict: str, seen: int) -> int:
        """Decide the filter's undecided boxes, or with the verdict "undecided" clear the others.

        `seen` is the `revision` that `select` gave.
        """
        self._check_run()
        code = VERDICTS.index(verdict)
        with self.decisions.current():
            indices = self._changeable(wanted, undecided=code != UNDECIDED)
        return self.decisions.decide_many(indices, code, self._chosen(indices, code), seen)

    def undo(self, action: int) -> None:
        self._check_run()
        self.decisions.undo(action)

    def draw_sample(self, wanted: Filter, size: int) -> None:
        """Draw from the filter's undecided boxes. It replaces the earlier sample."""
        self._check_run()
        with self.decisions.current():
            population = self._changeable(wanted, undecided=True)
        drawn = np.random.default_rng().choice(population, min(size, len(population)), replace=False)
        sample = {"filter": asdict(wanted), "population": len(population), "indices": drawn.tolist()}
        self.decisions.note("sample", json.dumps(sample))

    def apply(self) -> Json:
        self._check_run()
        changed = self.target.apply()
        return {"out": str(self.target.path), "changed": changed, "decisions": self.progress()["counts"]}

    def _sample(self) -> Json | None:
        if (text := self.decisions.recall("sample")) is None:
            return None
        sample = json.loads(text)
        indices = sample["indices"]
        # Nobody looked at a box that was decided in bulk.
        found = estimate(np.where(self.decisions.in_bulk[indices], UNDECIDED, self.decisions.verdicts[indices]))
        return sample | {"estimate": found and found._asdict()}

    def _changeable(self, wanted: Filter, undecided: bool) -> Rows:
        indices = self._catalogue.select(wanted, self.decisions)
        indices = indices[self._catalogue.decidable[indices]]
        indices = indices[(self.decisions.verdicts[indices] == UNDECIDED) == undecided]
        if not len(indices):
            raise InputError(f"no box in this filter is {'undecided' if undecided else 'decided'}; change the filter")
        return indices

    def _chosen(self, indices: Rows, verdict: int) -> Floats:
        return self.moves.results.tight[indices] if verdict == ACCEPTED else np.full((len(indices), 4), np.nan)

    def _edited(self, index: int, box: Floats) -> Floats:
        """A drawn box as it is stored. A side may be past the image's edge only as far as it already was."""
        number = self.moves.sample_of(index)
        sample, frame = self.moves.sample(number), alignment_of(self.moves, number).frame
        given = in_frame(sample, frame)[index - self.moves.rows(number).start]
        if self.moves.source.whole_pixels:
            box = box.round()
        if not (box_sizes(box) > 0).all() or not _is_within(box, given, frame):
            raise InputError("a box needs a width and a height, and must stay inside its image; draw it again")
        if np.abs(box - given).max() < _SLACK_PX:
            return np.full(4, np.nan)
        return rescale(box, frame, (1, 1)) if sample.normalized else box

    def _or_given(self, boxes: Boxes, rows: slice) -> Boxes:
        return np.where(np.isnan(boxes), self.moves.given[rows], boxes)

    def _checked(self, index: int) -> int:
        if not 0 <= index < len(self.moves.given):
            raise InputError(f"there is no box {index}; they run from 0 to {len(self.moves.given) - 1}")
        return index

    def _check_run(self) -> None:
        if stamp_of(moves_path(self.moves.out)) != self._stamp:
            raise ConflictError(
                f"{self.moves.out.name!r} was cleaned again or moved since this review began; "
                "start tightbox review again, which keeps your decisions"
            )

    @staticmethod
    def _counts(verdicts: np.ndarray) -> dict[str, int]:
        return dict(zip(VERDICTS, np.bincount(verdicts, minlength=len(VERDICTS)).tolist(), strict=True))


def _is_within(box: Floats, given: Floats, frame: Size) -> bool:
    low, high = np.minimum(given[:2], 0) - _SLACK_PX, np.maximum(given[2:], frame) + _SLACK_PX
    return bool((box[:2] >= low).all() and (box[2:] <= high).all())
