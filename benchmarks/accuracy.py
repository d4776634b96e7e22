"""Mean IoU with the true box, ours beside its peers', on a COCO .json, a VOC folder or a VOC split .txt."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from cases import JITTERS, MIN_SIDE, REAL, Case, make_case
from peers import PEERS, peer_answers
from reporting import print_table, save_json
from scoring import SPOILT, blind, interval, rank_correlation
from sheet import draw_worst
from tqdm import tqdm

from runtime import InputError, Prior, Refiner
from runtime.cli import run
from runtime.datasets import read_dataset
from runtime.geometry import Floats, area, iou

MIXED = "mixed"
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's bounds, by box area.
Table = dict[str, dict[str, Any]]


def source_rows(case: Case, source: str) -> np.ndarray:
    return case.mixed if source == MIXED else case.kinds == source


def calibrate(refiner: Refiner, cases: Sequence[Case], source: str) -> Prior:
    """From the very boxes that are then scored, as a user would. It never sees their truth."""
    return refiner.calibrate((case.sample.read_image(), case.given[source_rows(case, source)]) for case in cases)


def answer(
    refiner: Refiner, case: Case, priors: dict[str, Prior], peers: Sequence[str], passes: int
) -> dict[str, Floats]:
    """Each method's boxes for one photo, and the default's two qualities."""
    scene = refiner.encode(case.sample.read_image())
    default = refiner.refine(scene, case.given)
    found: dict[str, Floats] = {name: peer_answers(name, case.sample, case.given) for name in peers}
    found |= {"default": default.boxes, "quality": default.quality, "input quality": default.input_quality}
    for source, prior in priors.items():
        rows, column = source_rows(case, source), MIXED if source == MIXED else "calibrated"
        found.setdefault(column, case.given.copy())[rows] = refiner.refine(scene, case.given[rows], prior=prior).boxes
    for count in range(1, passes + 1):
        found[f"{count} forced"] = refiner.refine(scene, case.given, iterations=count).boxes
    return found


class Results:
    """One row an input box, over all photos."""

    def __init__(self, cases: Sequence[Case], answers: Sequence[dict[str, Floats]]) -> None:
        self.photos = np.repeat(np.arange(len(cases)), [len(case.given) for case in cases])
        self.kinds, self.given, self.truth, self.mixed = (
            np.concatenate([getattr(case, name) for case in cases]) for name in ("kinds", "given", "truth", "mixed")
        )
        self.sizes = np.array([case.size for case in cases])[self.photos]
        self.boxes = {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}
        self.quality, self.input_quality = self.boxes.pop("quality"), self.boxes.pop("input quality")
        self.ious = {name: iou(boxes, self.truth) for name, boxes in {"input": self.given, **self.boxes}.items()}

    def summary(self, rows: np.ndarray, mixed: bool = False) -> dict[str, Any]:
        before = self.ious["input"][rows]
        columns = {"input": before, "blind": blind(self.given[rows], self.truth[rows], self.sizes[rows])}
        for name in (name for name in self.boxes if name != MIXED):
            columns[name] = self.ious[MIXED if mixed and name == "calibrated" else name][rows]
        return {
            "boxes": len(before),
            "iou": {name: float(each.mean()) for name, each in columns.items()},
            "interval": {name: interval(each, self.photos[rows]) for name, each in columns.items()},
            "spoilt": {name: float((each < before - SPOILT).mean()) for name, each in columns.items()},
        }

    def by_kind(self, kinds: Sequence[str]) -> Table:
        table = {kind: self.summary(self.kinds == kind) for kind in kinds}
        for kind in ("exact", "rough") if MIXED in self.boxes else ():
            if (rows := self.mixed & (self.kinds == kind)).any():
                table[f"{MIXED}: the {kind}"] = self.summary(rows, mixed=True)
        return table

    def by_size(self, kinds: Sequence[str]) -> Table:
        return {
            f"{kind}, {name}": self.summary(rows)
            for kind in kinds
            for name, (low, high) in SIZES.items()
            if (rows := (self.kinds == kind) & (area(self.truth) >= low) & (area(self.truth) < high)).any()
        }

    def qualities(self, kinds: Sequence[str]) -> Table:
        groups = {"all": np.ones(len(self.kinds), bool), **{kind: self.kinds == kind for kind in kinds}}
        pairs = {"quality": (self.quality, "default"), "input_quality": (self.input_quality, "input")}
        return {
            group: {
                f"{name} {figure}": value
                for name, (expected, method) in pairs.items()
                for figure, value in (
                    ("rank", rank_correlation(expected[rows], self.ious[method][rows])),
                    ("bias", float((expected[rows] - self.ious[method][rows]).mean())),
                )
            }
            for group, rows in groups.items()
        }


def show(title: str, table: Table, cell: str, skip: Sequence[str] = ()) -> None:
    methods = [name for name in next(iter(table.values()))["iou"] if name not in skip]
    rows = (
        [
            label,
            row["boxes"],
            *(cell.format(*(row[key][name] for key in ("iou", "interval", "spoilt"))) for name in methods),
        ]
        for label, row in table.items()
    )
    print_table(title, ["kind", "boxes", *methods], rows)


@click.command(help=__doc__)
@click.argument("annotations", type=click.Path(path_type=Path))
@click.option("--images", type=click.Path(path_type=Path), help="The image folder, if it is not in a usual place.")
@click.option("--model", type=click.Path(path_type=Path), help="A bundle. Default: the shipped one.")
@click.option("--skip", type=click.IntRange(0), default=0, help="Leave out the first images, kept for tuning.")
@click.option("--limit", type=click.IntRange(1), help="Score this many images at most.")
@click.option("--class", "classes", multiple=True, help="Score only this class. Repeat for more.")
@click.option("--exclude-class", "exclude_classes", multiple=True)
@click.option("--kind", "kinds", type=click.Choice(JITTERS + REAL), multiple=True, help="Default: all six.")
@click.option("--peer", "peers", type=click.Choice([*PEERS, "none"]), multiple=True, help="Default: both.")
@click.option("--quick", is_flag=True, help="Only the jittered kinds and no peer, so nothing is downloaded.")
@click.option("--passes", type=click.IntRange(0), default=0, help="Also score up to this many forced passes.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="out", help="Folder for accuracy.json and worst.png.")
def main(
    annotations: Path,
    images: Path | None,
    model: Path | None,
    skip: int,
    limit: int | None,
    classes: tuple[str, ...],
    exclude_classes: tuple[str, ...],
    kinds: Sequence[str],
    peers: Sequence[str],
    quick: bool,
    passes: int,
    seed: int,
    out: Path,
) -> None:
    refiner, samples = Refiner(model), read_dataset(annotations, images, classes, exclude_classes)[skip:][:limit]
    kinds = list(dict.fromkeys(kinds)) or (JITTERS if quick else JITTERS + REAL)
    peers = [name for name in PEERS if name in peers or not (peers or quick)]
    made = (make_case(sample, kinds, seed) for sample in tqdm(samples, "Input boxes", leave=False, disable=None))
    cases = [case for case in made if case and len(case.given)]
    if not cases:
        raise InputError(f"no object with sides of {MIN_SIDE} px or more is left; check --skip and the class filter")
    kinds = [kind for kind in kinds if any(kind in case.kinds for case in cases)]
    sources = [*kinds, *([MIXED] if {"exact", "rough"} <= set(kinds) else [])] if refiner.bundle.closeup else []
    priors = {each: calibrate(refiner, cases, each) for each in tqdm(sources, "Priors", leave=False, disable=None)}
    results = Results(cases, [answer(refiner, case, priors, peers, passes) for case in tqdm(cases, disable=None)])

    overall, by_size = results.by_kind(kinds), results.by_size(kinds)
    qualities = results.qualities(kinds) if priors else {}
    show(f"Mean IoU on {len(samples)} images, with 95% intervals", overall, "{0:.3f} ±{1:.3f}")
    show(f"Boxes made worse by over {SPOILT}", overall, "{2:.1%}", skip=["input"])
    show("By object size", by_size, "{0:.3f}")
    if qualities:
        rows = (
            [group, *("" if each is None else f"{each:.3f}" for each in row.values())]
            for group, row in qualities.items()
        )
        print_table("Expected against true IoU: rank correlation, and mean error", ["kind", *qualities["all"]], rows)
    print("", *(f"{source}: {prior}" for source, prior in priors.items()), sep="\n")
    print("\nblind: the best fixed shrink or growth. mixed: a source with four exact boxes to one rough.")
    report = {"images": len(samples), "seed": seed, "overall": overall, "by_size": by_size, "quality": qualities}
    save_json(out / "accuracy.json", report)
    photos = [cases[number].sample for number in results.photos]
    draw_worst(photos, results.kinds, results.given, results.boxes["default"], results.truth).save(out / "worst.png")


if __name__ == "__main__":
    sys.exit(run(main))
