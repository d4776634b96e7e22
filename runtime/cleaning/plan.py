"""What a run decides before it moves any box: the prior for each class, and which moves wait for a person."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..bundles.manifest import CloseUpSettings
from ..datasets.alignment import Orientation
from ..geometry import Mask
from ..pipeline.calibrate import learn_prior
from ..pipeline.diagnosis import MIN_BOXES, Diagnosis
from ..pipeline.evidence import Evidence
from ..priors import Prior, Verdict

_MAX_NAMED = 8
_DOUBT = "the boxes may be off, or their objects may confuse it"
_WAYS_ON = (
    "If the boxes are off, say how with --prior loose, close or rough. If the model does not know your objects, "
    "fine-tune it with 'tightbox train ubbr-finetune'."
)


@dataclass(frozen=True)
class Plan:
    orientation: Orientation | None = "upright"
    """How to read a rotated image whose size cannot tell. With None, it is skipped."""
    prior: Prior | None = None
    """The user's, or the one learnt from the whole set."""
    verdict: Verdict = ""
    """Of each class that has none of its own. Tight ones keep their large moves for review, and unsure ones all."""
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """Of the classes that differ from the rest."""
    priors: dict[Verdict, Prior] = field(default_factory=dict)
    """If some do, the prior for each verdict."""

    def verdicts_of(self, labels: Sequence[str]) -> np.ndarray:
        return np.array([self.verdicts.get(label, self.verdict) for label in labels], str)

    def groups(self, labels: Sequence[str]) -> list[tuple[Prior | None, Mask]]:
        """Each prior, and the boxes that it serves."""
        verdicts = self.verdicts_of(labels)
        return [(self.priors.get(each, self.prior), verdicts == each) for each in sorted(set(verdicts.tolist()))]

    @property
    def is_unsure(self) -> bool:
        """Whether the model cannot judge the set, or one of its classes."""
        return "unsure" in (self.verdict, *self.verdicts.values())

    def notes(self, any_held: bool = False) -> list[str]:
        """What was concluded, in plain words, with the way on."""
        notes = []
        if names := self._named("unsure"):
            notes.append(
                f"The model cannot judge {names}: {_DOUBT}. Their moves are held for review. "
                f"To work on one class alone, pass --class. {_WAYS_ON}"
            )
        if names := self._named("off"):
            notes.append(f"The boxes of {names} look looser than the rest, and are tightened.")
        if names := self._named("tight"):
            notes.append(f"The boxes of {names} look tight already, so their large moves are held for review.")
        rest = "the other classes" if self.verdicts else "this set"
        if self.verdict == "tight":
            held = " Large moves are held for review. To make such moves anyway, run again with --prior close."
            notes.append(f"The boxes of {rest} look tight already.{held if any_held else ''}")
        elif self.verdict == "unsure":
            too_few = self.prior is not None and self.prior.boxes < MIN_BOXES
            cause = "there are too few boxes" if too_few else _DOUBT
            notes.append(f"The model cannot judge {rest}: {cause}. Every move is held for review. {_WAYS_ON}")
        return notes

    def _named(self, verdict: Verdict) -> str:
        names = [f"{name!r:.60}" for name, each in self.verdicts.items() if each == verdict]
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        return f"class{'es' * (len(names) > 1)} {', '.join(names[:_MAX_NAMED])}{more}" if names else ""

    def to_json(self) -> str:
        priors = {verdict: prior.to_json() for verdict, prior in self.priors.items()}
        return json.dumps(vars(self) | {"prior": self.prior and self.prior.to_json(), "priors": priors})

    @classmethod
    def from_json(cls, text: str) -> Plan:
        fields = json.loads(text)
        priors = {verdict: Prior.from_json(each) for verdict, each in fields["priors"].items()}
        return cls(**fields | {"prior": fields["prior"] and Prior.from_json(fields["prior"]), "priors": priors})


def plan_from_evidence(orientation: Orientation | None, evidence: Evidence | None, closeup: CloseUpSettings) -> Plan:
    """Judge the set, and each class that has enough boxes: one class can confuse the model in an easy set."""
    prior = learn_prior(evidence, closeup)
    if evidence is None:
        return Plan(orientation, prior, "unsure")
    names, classes, counts = np.unique(evidence.labels, return_inverse=True, return_counts=True)

    def judge(members: Mask) -> Verdict:
        if members.all() or members.sum() < MIN_BOXES:
            return prior.verdict
        return _within(prior.verdict, Diagnosis.of(evidence.select(members), closeup))

    rare = counts < MIN_BOXES  # These are judged together.
    of_rare = judge(rare[classes])
    by_class = [of_rare if rare[number] else judge(classes == number) for number in range(len(names))]
    usual = of_rare if rare.any() else by_class[counts.argmax()]
    verdicts = {name: verdict for name, verdict in zip(names, by_class, strict=True) if verdict != usual}
    of_boxes, found = np.array(by_class)[classes], sorted(set(by_class)) if verdicts else []
    priors = {each: learn_prior(evidence.select(of_boxes == each), closeup) for each in found}
    return Plan(orientation, prior, usual, verdicts, priors)


def _within(of_set: Verdict, of_class: Diagnosis) -> Verdict:
    """A class may always be treated with more care than its set, but with less only where the case is plain."""
    if of_class.verdict == "tight":
        return "tight"
    if of_set == "far":
        return "far"
    moves = of_class.verdict == "off" if of_set == "off" else of_class.is_plainly_loose()
    return "off" if moves else "unsure"
