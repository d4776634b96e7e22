"""Compare the shipped detector's speed with an earlier release's, on the same cores in the same run.

ANNOTATIONS is a COCO, VOC or YOLO dataset. Its images are decoded beforehand, and each gets one `detect` call with the
default arguments. This release runs with its defaults, and on each CPU backend in each precision. The earlier one runs
its own detector on ONNX Runtime. They take turns, and the speed-up is the median of the rounds' ratios.

The earlier release exports its detector first, which needs the train extra. --their-model skips that.

\b
Example:
  python benchmarks/detector_speed.py voc07/ImageSets/Main/val.txt --against 813fd18
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from harness import script
from harness.models import open_model, working_backends
from harness.releases import other_release
from harness.reporting import print_table, save_json
from harness.turns import Job, compare, take_turns
from PIL import Image

from runtime import Detector
from runtime.backends import BACKENDS
from runtime.bundles.registry import SHIPPED_DETECTOR
from runtime.cli.main import run
from runtime.cli.options import MODEL, PATH
from runtime.datasets import read_dataset

EARLIER = "earlier"


def detect(detector: Detector, images: Sequence[Image.Image]) -> Job:
    return Job(lambda: [detector.detect(image) for image in images], len(images))


def open_ours(model: Path, threads: int) -> dict[str, Detector]:
    """One for each CPU backend and precision, by its label. The label of the one that "auto" takes says so."""
    labels = [label for label in working_backends(model) if BACKENDS[label.split()[0]].device_type == "cpu"]
    default = Detector(model, threads=threads)
    detectors = {f"{default.backend} {default.precision} (default)": default}
    for label in labels:
        if label not in (default.backend, f"{default.backend} {default.precision}"):
            detectors[label] = open_model(Detector, model, label, threads)
    return detectors


@script.command(__doc__)
@click.argument("annotations", type=PATH)
@script.images_option
@script.against_option
@click.option("--model", type=MODEL, default=SHIPPED_DETECTOR.name, help="The detector that this release runs.")
@click.option("--their-model", type=PATH, help="A detector's bundle that the earlier release exported.")
@click.option("--seconds", type=click.FloatRange(0), default=30, help="How long to time, in 3 rounds or more.")
@script.threads_option
@script.skip_option()
@script.limit_option(default=5)
@script.out_option("detector_speed.json")
def main(
    annotations: Path,
    images: Path | None,
    against: str,
    model: Path,
    their_model: Path | None,
    seconds: float,
    threads: int,
    skip: int,
    limit: int,
    out: Path,
) -> None:
    decoded = [sample.read_image() for sample in read_dataset(annotations, images)[skip:][:limit]]
    with tempfile.TemporaryDirectory() as folder:
        earlier = other_release(against, Path(folder), with_training=their_model is None)
        if their_model is None:
            their_model = Path(folder, "detector")
            print(f"Exporting the detector of {earlier.version}...", file=sys.stderr)
            earlier.run_command("export", SHIPPED_DETECTOR.name, "--out", their_model)
        ours = open_ours(model, threads)
        detectors = ours | {EARLIER: earlier.package.Detector(their_model, "onnxruntime", threads)}
        timings = take_turns({label: detect(each, decoded) for label, each in detectors.items()}, seconds)
    rows: list[dict[str, Any]] = [{"backend": label, **compare(timings[label], timings[EARLIER])} for label in ours]
    print_table(
        f"Median milliseconds for one image, with threads={threads}",
        ["backend", "ms", f"{earlier.version}'s ms", "speed-up", "range", "CPU ms", "its CPU ms"],
        (
            "{backend}|{ms:.0f}|{their_ms:.0f}|{speed_up:.2f}x|{lowest:.2f} to {highest:.2f}"
            "|{cpu_ms:.0f}|{their_cpu_ms:.0f}".format(**row).split("|")
            for row in rows
        ),
    )
    print("\nrange: the lowest and the highest speed-up in any round. CPU ms: the time of all threads together.")
    save_json(
        out / "detector_speed.json", {"against": against, "images": len(decoded), "threads": threads, "rows": rows}
    )


if __name__ == "__main__":
    sys.exit(run(main))
