"""Compare this tightbox's speed with an earlier release's and with small SAMs', on the same cores in the same run.

ANNOTATIONS is a COCO, VOC or YOLO dataset whose boxes are correct. Every input is made from its images. Each row runs
on every CPU backend that is installed, with default settings. The sides of a row take turns for a few rounds, and the
speed-up is the median of the rounds' ratios.

\b
The rows come in these groups:
  refine          a decoded image, with its own boxes or 20, sloppy or rough
  peers           the same calls, against the encoders of EdgeSAM and MobileSAM
  threads         two threads against one
  busy            a call beside a process that keeps one core busy
  jpeg            a 12-megapixel JPEG from its path
  refine_many, calibrate, propose
                  each on ordinary images and on 12-megapixel ones
  refine-dataset  the command, including its start
  start           'tightbox refine' with one box, from start to end

\b
Example:
  python benchmarks/speed.py voc07/ImageSets/Main/val.txt --against 813fd18 --only refine --only threads
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import click
from harness import script
from harness.peers import SMALL_SAMS, sam, small_sam_encoder
from harness.releases import Release, other_release, this_release
from harness.reporting import print_table, save_json
from harness.speed_inputs import Inputs, Pair, as_files, decoded
from harness.turns import Job, busy_process, compare, take_turns
from tqdm import tqdm

from runtime import Refiner
from runtime.backends import BACKENDS
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import read_dataset

CPU_BACKENDS = [name for name, backend in reversed(BACKENDS.items()) if backend.device_type == "cpu"]
SAM_2 = "SAM 2.1"
FEW_IMAGES = 20


class Contender(NamedTuple):
    """One release on one backend."""

    release: Release
    backend: str
    threads: int | None = None

    @property
    def refiner(self) -> Refiner:
        return open_refiner(self)


@cache
def open_refiner(contender: Contender) -> Refiner:
    return contender.release.package.Refiner(backend=contender.backend, threads=contender.threads)


def refine(contender: Contender, pairs: Sequence[Pair]) -> Job:
    return Job(lambda: [contender.refiner.refine(*pair) for pair in pairs], len(pairs))


def refine_many(contender: Contender, pairs: Sequence[Pair]) -> Job:
    return Job(lambda: list(contender.refiner.refine_many(pairs)), len(pairs))


def calibrate(contender: Contender, pairs: Sequence[Pair]) -> Job:
    return Job(lambda: contender.refiner.calibrate(pairs), len(pairs))


def propose(contender: Contender, pairs: Sequence[Pair]) -> Job:
    return Job(lambda: [contender.refiner.propose(image) for image, _ in pairs], len(pairs))


def dataset_command(contender: Contender, annotations: Path) -> Job:
    def clean() -> None:
        with tempfile.TemporaryDirectory() as folder:  # With a journal from the last round, it would only resume.
            options = ("--out", Path(folder, "tight.json"), "--backend", contender.backend)
            contender.release.run_command("refine-dataset", annotations, *options)

    return Job(clean)


def refine_command(contender: Contender, pairs: Sequence[Pair]) -> Job:
    path, boxes = pairs[0]
    options = ("--box", ",".join(map(str, boxes[0])), "--backend", contender.backend)
    return Job(partial(contender.release.run_command, "refine", path, *options))


def peer_job(name: str, pairs: Sequence[Pair]) -> Job:
    """A small SAM's encoder takes as long for any image. SAM 2.1 takes seconds, so it gets only the first."""
    return Job(partial(sam, *pairs[0]) if name == SAM_2 else small_sam_encoder(name))


class Row(NamedTuple):
    group: str
    name: str
    job: Callable[[Contender, Any], Job]
    make_input: Callable[[Inputs], Any]


def _refine_rows(group: str) -> list[Row]:
    return [
        Row(group, "own boxes, sloppy", refine, lambda inputs: decoded(inputs.photos[:FEW_IMAGES])),
        Row(group, "own boxes, rough", refine, lambda inputs: decoded(inputs.photos[:FEW_IMAGES], "rough")),
        Row(group, "20 boxes, sloppy", refine, lambda inputs: decoded(inputs.crowded)),
        Row(group, "20 boxes, rough", refine, lambda inputs: decoded(inputs.crowded, "rough")),
    ]


ROWS = [
    *_refine_rows("refine"),
    Row("refine", "20 boxes on the same objects", refine, lambda inputs: decoded(inputs.repeated)),
    Row("refine", "12 MP, objects of 64 images", refine, lambda inputs: decoded([inputs.mosaic])),
    *_refine_rows("peers"),
    Row("threads", "20 boxes, sloppy", refine, lambda inputs: decoded(inputs.crowded)),
    Row("busy", "own boxes, sloppy", refine, lambda inputs: decoded(inputs.photos[:FEW_IMAGES])),
    Row("busy", "20 boxes, sloppy", refine, lambda inputs: decoded(inputs.crowded[:4])),
    Row("jpeg", "large boxes", refine, lambda inputs: as_files(inputs.enlarged)),
    Row("jpeg", "small boxes", refine, lambda inputs: as_files(inputs.small_objects)),
    Row("refine_many", "files", refine_many, lambda inputs: as_files(inputs.photos[: 2 * FEW_IMAGES])),
    Row("refine_many", "12 MP files", refine_many, lambda inputs: as_files(inputs.enlarged + inputs.small_objects)),
    Row("calibrate", "files", calibrate, lambda inputs: as_files(inputs.photos[: 2 * FEW_IMAGES])),
    Row("calibrate", "12 MP files", calibrate, lambda inputs: as_files([*inputs.enlarged, inputs.mosaic])),
    Row("propose", "decoded images", propose, lambda inputs: decoded(inputs.photos[:10])),
    Row("propose", "12 MP files", propose, lambda inputs: as_files(inputs.enlarged)),
    Row("refine-dataset", "all images", dataset_command, lambda inputs: inputs.dataset(inputs.photos, "ordinary")),
    Row(
        "refine-dataset",
        "12 MP files",
        dataset_command,
        lambda inputs: inputs.dataset([*inputs.enlarged, inputs.small_objects[0]], "large"),
    ),
    Row("start", "one image", refine_command, lambda inputs: as_files(inputs.photos[:1])),
    Row("start", "a 12 MP file", refine_command, lambda inputs: as_files(inputs.enlarged[:1])),
]
GROUPS = list(dict.fromkeys(row.group for row in ROWS))


def measure(
    row: Row, given: Any, ours: Sequence[Contender], earlier: Contender, peers: Sequence[str], seconds: float
) -> Iterator[dict[str, Any]]:
    """A result for each of our backends, and for each thing that the row compares it with."""
    jobs: dict[Contender | str, Job] = {}
    comparisons: list[tuple[Contender, Contender | str, str]] = []
    for contender in ours:
        if row.group == "peers":
            comparisons += [(contender, peer, peer) for peer in peers]
        elif row.group == "threads":
            comparisons.append((contender._replace(threads=2), contender._replace(threads=1), "one thread"))
        else:
            comparisons.append((contender, earlier, earlier.release.version))
    for comparison in comparisons:
        jobs |= {
            side: peer_job(side, given) if isinstance(side, str) else row.job(side, given) for side in comparison[:2]
        }
    with busy_process() if row.group == "busy" else nullcontext():
        timings = take_turns(jobs, seconds)
    for contender, other, against in comparisons:
        backend = f"{contender.backend} {contender.refiner.precision}"
        names = {"group": row.group, "input": row.name, "backend": backend, "against": against}
        yield names | compare(timings[contender], timings[other])


def show(results: Sequence[dict[str, Any]]) -> None:
    print_table(
        "Median milliseconds for one image, or for one whole command",
        ["group", "input", "backend", "ms", "against", "its ms", "speed-up", "range", "CPU ms", "its CPU ms"],
        (
            "{group}|{input}|{backend}|{ms:.1f}|{against}|{their_ms:.1f}|{speed_up:.2f}x|{lowest:.2f} to {highest:.2f}"
            "|{cpu_ms:.1f}|{their_cpu_ms:.1f}".format(**result).split("|")
            for result in results
        ),
    )
    print("\nrange: the lowest and the highest speed-up in any round. CPU ms: the time of all threads together.")
    if any(result["against"] in SMALL_SAMS for result in results):
        print(f"{' and '.join(SMALL_SAMS)}: the encoder alone, with random weights, so a lower bound on their time.")


@script.command(__doc__)
@click.argument("annotations", type=PATH)
@script.images_option
@script.against_option
@click.option("--only", type=click.Choice(GROUPS), multiple=True, help="Run only this group. Repeat for more.")
@click.option(
    "--backend",
    "backends",
    type=click.Choice(CPU_BACKENDS),
    multiple=True,
    help="Time only this backend. Repeat for more. The earlier release always runs on ONNX Runtime.",
)
@click.option(
    "--peer",
    "peers",
    type=click.Choice([*SMALL_SAMS, SAM_2]),
    multiple=True,
    default=SMALL_SAMS,
    help="Repeat for more. SAM 2.1 is the whole of its tiny model in PyTorch. It is downloaded, and adds minutes.",
)
@click.option("--seconds", type=click.FloatRange(0), default=3, help="How long to time each row, in 3 rounds or more.")
@script.skip_option()
@script.limit_option(default=60)
@script.out_option("speed.json")
def main(
    annotations: Path,
    images: Path | None,
    against: str,
    only: tuple[str, ...],
    backends: tuple[str, ...],
    peers: tuple[str, ...],
    seconds: float,
    skip: int,
    limit: int,
    out: Path,
) -> None:
    if not backends:
        backends = tuple(name for name in CPU_BACKENDS if BACKENDS[name].is_available())
        for name in sorted({*CPU_BACKENDS} - {*backends}):
            print(f"Leaving out {name}: it is not installed", file=sys.stderr)
    rows = [row for row in ROWS if row.group in (only or GROUPS)]
    results: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        earlier, release = Contender(other_release(against, scratch), "onnxruntime"), this_release(scratch)
        ours = [Contender(release, backend) for backend in backends]
        # The earlier release proposes the further boxes, so that they stay the same while this one changes.
        inputs = Inputs(read_dataset(annotations, images)[skip:][:limit], earlier.refiner, scratch)
        for row in tqdm(rows, disable=None):
            results += measure(row, row.make_input(inputs), ours, earlier, peers, seconds)
    show(results)
    save_json(out / "speed.json", {"against": against, "images": len(inputs.photos), "rows": results})


if __name__ == "__main__":
    sys.exit(run(main))
