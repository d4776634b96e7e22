"""Measure a video stream: how steady its boxes are, how accurate, whether they lag, and what a frame costs.

ANNOTATIONS are one or more datasets whose boxes are correct. Each image becomes several short clips with sensor noise,
and a made-up tracker follows up to three of its objects. The stream is compared with calling refine on each frame, and
with a plain filter on those results. Last, it runs on many frames of tracks that come and go, to show its memory.

\b
Example:
  python benchmarks/video.py cells/annotations.json --limit 10
"""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from harness import clips, script
from harness.measuring import resident_megabytes
from harness.reporting import format_cell, print_table, save_json

from runtime import InputError, Refiner
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import read_dataset
from runtime.geometry import Boxes, Floats, box_sizes, clip, iou, pairwise_iou

METHODS = ("input", "frame by frame", "plain filter", "stream")
LEAP = 0.1
FILTER_GAIN, FILTER_VELOCITY_GAIN = 0.15, 0.01


class Trial(NamedTuple):
    scenario: clips.Scenario
    kind: str = "sloppy"
    jitter: float = clips.JITTER
    afresh: bool = False
    first_scored_frame: int = 0


TRIALS = {
    "pan": Trial(clips.pan),
    "fast pan": Trial(clips.fast_pan),
    "fast object": Trial(clips.fast_object),
    "zoom": Trial(clips.zoom),
    "cut": Trial(clips.cut, first_scored_frame=clips.CUT_FRAME + 1),
    "crossing": Trial(clips.crossing),
}
OTHER_TRACKERS = {
    "pan, sloppy afresh": Trial(clips.pan, afresh=True),
    "pan, rough": Trial(clips.pan, "rough"),
    "pan, near": Trial(clips.pan, "near"),
    "pan, exact": Trial(clips.pan, "exact"),
    "pan, exact with no jitter": Trial(clips.pan, "exact", jitter=0),
}


class PlainFilter:
    """An alpha-beta filter on each side of each box. It starts again when the number of boxes changes."""

    def __init__(self) -> None:
        self._boxes: Boxes = np.zeros((0, 4))
        self._velocity: Boxes = np.zeros((0, 4))

    def update(self, boxes: Boxes) -> Boxes:
        if len(boxes) != len(self._boxes):
            self._boxes, self._velocity = boxes, np.zeros(boxes.shape)
        predicted = self._boxes + self._velocity
        self._boxes = predicted + FILTER_GAIN * (boxes - predicted)
        self._velocity = self._velocity + FILTER_VELOCITY_GAIN * (boxes - predicted)
        return self._boxes


def run_clip(
    refiner: Refiner, frames: Iterable[clips.Frame], trial: Trial, rng: np.random.Generator
) -> dict[str, list[Floats]]:
    """For each measure, arrays of (boxes, methods). "seconds" has a row for each frame."""
    tracker, stream, plain = clips.Tracker(trial.kind, trial.jitter, trial.afresh, rng), refiner.video(), PlainFilter()
    found: dict[str, list[Floats]] = defaultdict(list)
    last_errors: Boxes = np.zeros(4)
    for number, frame in enumerate(frames):
        pixels, given = clips.with_noise(frame.image, rng), tracker.boxes(frame)
        truth, visible = clip(frame.truth, frame.image.size), clips.is_visible(frame)
        start = time.perf_counter()
        alone = refiner.refine(pixels, given).boxes
        middle = time.perf_counter()
        streamed = stream.refine(pixels, given, ids=range(len(given))).boxes
        found["seconds"].append(np.array([[0, middle - start, middle - start, time.perf_counter() - middle]]))
        boxes = np.stack([given, alone, plain.update(alone), streamed])
        if number >= trial.first_scored_frame:
            found["iou"].append(iou(boxes, truth).T[visible])
            # A box has swapped if it fits another object clearly better than its own, and the tracker's box does not.
            margins = np.array([pairwise_iou(each, truth).max(axis=1) - iou(each, truth) for each in boxes])
            found["swapped"].append(((margins > LEAP) & (margins[0] == 0)).T[visible])
        if number > trial.first_scored_frame:
            steps = np.abs(boxes - truth - last_errors) / np.tile(np.maximum(box_sizes(truth), 1), 2)
            found["step"].append(steps.max(axis=2).T[visible])
        last_errors = boxes - truth
    return found


def measure_trial(
    refiner: Refiner, stills: Sequence[clips.Still], trial: Trial, frames: int, seed: int
) -> dict[str, dict[str, float]]:
    found: dict[str, list[Floats]] = defaultdict(list)
    for number, still in enumerate(stills):
        rng = np.random.default_rng([seed, number])
        for name, parts in run_clip(
            refiner, trial.scenario(still, stills[number - 1], frames, rng), trial, rng
        ).items():
            found[name] += parts
    ious, steps, swapped, seconds = (np.concatenate(found[name]) for name in ("iou", "step", "swapped", "seconds"))
    figures = {
        "mean IoU": ious.mean(axis=0),
        "95th percentile of steps": np.percentile(steps, 95, axis=0),
        "steps over a tenth": (steps > LEAP).mean(axis=0),
        "swapped": swapped.mean(axis=0),
        "ms a frame": seconds.mean(axis=0) * 1e3,
    }
    return {
        method: {name: float(each[column]) for name, each in figures.items()} for column, method in enumerate(METHODS)
    }


def measure_memory(refiner: Refiner, frames: int) -> dict[str, Any]:
    """A new track begins every 25 frames, and is in two of them. Most frames are empty, to keep the run short."""
    image, stream = np.zeros((64, 64, 3), np.uint8), refiner.video()
    image[20:44, 20:44] = 200
    megabytes, most_tracks = [], 0
    for number in range(frames):
        ids = [number // 25] if number % 25 in (0, 3) else []
        stream.refine(image, [[18, 18, 46, 46]] * len(ids), ids=ids)
        most_tracks = max(most_tracks, len(stream.ids))
        if (number + 1) % max(1, frames // 10) == 0:
            megabytes.append(resident_megabytes())
    return {"frames": frames, "most_tracks": most_tracks, "resident_mb_by_tenth": megabytes}


@script.command(__doc__)
@click.argument("annotations", nargs=-1, required=True, type=PATH)
@script.images_option
@script.model_option
@script.skip_option("each dataset")
@script.limit_option("each dataset", default=20)
@click.option("--frames", type=click.IntRange(2), default=40, help="How many frames each slow pan has.")
@click.option(
    "--other-trackers", is_flag=True, help="Also pan with rough, near and exact boxes, and with fresh errors."
)
@click.option(
    "--memory-frames", type=click.IntRange(0), default=100_000, help="How long the memory test is. 0 leaves it out."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of the noise and the tracker's errors.")
@script.out_option("video.json")
def main(
    annotations: Sequence[Path],
    images: Path | None,
    model: Path | None,
    skip: int,
    limit: int,
    frames: int,
    other_trackers: bool,
    memory_frames: int,
    seed: int,
    out: Path,
) -> None:
    stills = [
        each for path in annotations for each in islice(clips.read_stills(read_dataset(path, images)[skip:]), limit)
    ]
    if not stills:
        raise InputError(
            f"no image has an object with sides of {clips.MIN_OBJECT_SIDE} px or more; check the annotations and --skip"
        )
    refiner, trials = Refiner(model, threads=1), TRIALS | (OTHER_TRACKERS if other_trackers else {})
    refiner.refine(stills[0].image, stills[0].boxes, iterations=1)  # So that no timed call loads a graph.
    results = {name: measure_trial(refiner, stills, trial, frames, seed) for name, trial in trials.items()}
    formats = (".3f", ".2%", ".2%", ".2%", ".1f")
    rows = (
        [name, method, *map(format_cell, figures.values(), formats)]
        for name, by_method in results.items()
        for method, figures in by_method.items()
    )
    print_table(f"Clips from {len(stills)} images", ["clip", "boxes", *results["pan"]["stream"]], rows)
    print("\nA step is the most that any side moves between two frames, less its true motion, over the object's size.")

    memory = measure_memory(refiner, memory_frames)
    if memory_frames:
        megabytes = " ".join(f"{each or 0:.1f}" for each in memory["resident_mb_by_tenth"])
        header = ["frames", "most tracks remembered", "resident MB after each tenth of the frames"]
        print_table("Tracks that come and go", header, [[memory_frames, memory["most_tracks"], megabytes]])
    save_json(out / "video.json", {"seed": seed, "images": len(stills), "clips": results, "memory": memory})


if __name__ == "__main__":
    sys.exit(run(main))
