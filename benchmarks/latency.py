"""Profile a refiner or a detector as you deploy it: latency, throughput, memory, start-up and the time in each stage.

Give your own images and boxes with --annotations, or with --image and --box. Otherwise it times random boxes on a
sample image. It needs only the extra for your backend, such as [cpu].

Without --backend, it times every backend that works here, and the same model in PyTorch if that is installed.

\b
Example:
  python benchmarks/latency.py --annotations examples/data/annotations.json --concurrency 1 --concurrency 4
"""

from __future__ import annotations

import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from harness import latency_worker, script
from harness.cases import SEARCH_MAX_SIDE
from harness.latency_inputs import SAMPLE_IMAGE, Workload, image_sets, of_dataset, with_given_boxes, with_random_boxes
from harness.latency_report import Row, plot, show
from harness.latency_worker import COMPILED, EAGER, PYTORCH_BACKENDS, Opened, Round, Subject
from harness.measuring import resident_megabytes, seconds_for
from harness.models import is_detector
from harness.reporting import machine, save_json
from tqdm import tqdm

from runtime import BundleError, InputError, TightboxError
from runtime.backends import BACKENDS, CPU_BACKEND
from runtime.bundles.graphs import ALL_PRECISIONS
from runtime.bundles.manifest import read_any_bundle
from runtime.cli.main import run
from runtime.cli.options import PATH, device_option, engines_option
from runtime.cli.refine import _parse_box
from runtime.datasets import read_dataset
from runtime.geometry import Size
from runtime.gpu import has_nvidia_driver
from runtime.inputs.box_formats import BoxForm
from runtime.inputs.images import read_image

SIZES, BOX_COUNTS = ((640, 480), (1920, 1080), (4000, 3000)), (1, 10, 100)
SECONDS_PER_ROW = 3
MIN_REPEATS, MAX_ROUNDS = 3, 5


class Worker(NamedTuple):
    """A process with one subject's model open in it."""

    subject: Subject
    opened: Opened
    process: ProcessPoolExecutor

    def call(self, function: Any, *args: Any) -> Any:
        return self.process.submit(function, *args).result()


def list_backends(model: Path | None, precisions: Sequence[str], compiled: bool) -> list[tuple[str, str]]:
    """Each backend that seems to be installed, in each of its precisions or in those of them that were asked for."""
    offered = {name: backend.precisions for name, backend in BACKENDS.items() if backend.is_available()}
    if CPU_BACKEND.name in offered and read_any_bundle(model).has_int8:
        offered[CPU_BACKEND.name] += ("int8",)
    if find_spec("torch"):
        devices = ("", "-cuda") if has_nvidia_driver() else ("",)
        offered |= {name + device: ("fp32",) for name in (EAGER, COMPILED)[: 1 + compiled] for device in devices}
    if missing := [name for name in (*BACKENDS, EAGER) if name not in offered]:
        print(f"Not available here: {', '.join(missing)}", file=sys.stderr)
    return [(name, each) for name in offered for each in offered[name] if not precisions or each in precisions]


def start_workers(subjects: Sequence[Subject], named: bool, stack: ExitStack) -> list[Worker]:
    """One after another, so that each one's start-up is timed alone. If the user `named` them, each must open."""
    workers: dict[tuple[str, str], Worker] = {}
    for subject in subjects:
        process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        try:
            opened = process.submit(latency_worker.open_model, subject).result()
        except TightboxError as error:
            if named or isinstance(error, BundleError):
                raise
            print(f"Leaving out {subject.backend} {subject.precision}: {error}", file=sys.stderr)
            process.shutdown()
        else:  # "auto" may turn out to be one of the others.
            workers.setdefault((opened.backend, opened.precision), Worker(subject, opened, process))
    if not named and not any(backend in BACKENDS for backend, _ in workers):
        raise TightboxError("no backend works here with these options; run 'tightbox doctor' to see what does")
    return list(workers.values())


def time_calls(workers: Sequence[Worker], concurrency: int, repeats: int | None) -> list[list[Round]]:
    """Each worker's rounds. The workers take turns, so that a change in the machine's load affects them all alike."""
    plans = []
    for worker in workers:
        _, warm = (worker.call(latency_worker.time_round, concurrency, 1) for _ in range(2))
        total = repeats or max(MIN_REPEATS, round(SECONDS_PER_ROW / warm.seconds))
        plans.append([len(part) for part in np.array_split(range(total), MAX_ROUNDS)])
    rounds: list[list[Round]] = [[] for _ in workers]
    for turn in range(MAX_ROUNDS):
        for worker, plan, done in zip(workers, plans, rounds, strict=True):
            if plan[turn]:
                done.append(worker.call(latency_worker.time_round, concurrency, plan[turn]))
    return rounds


def measure(
    workers: Sequence[Worker], workload: Workload, concurrencies: Sequence[int], repeats: int | None
) -> Iterator[Row]:
    """A row for each concurrency and worker. The workers have the workload loaded."""
    stages: dict[Subject, dict[str, float]] = {}
    for concurrency in concurrencies:
        rows = []
        for worker, rounds in zip(workers, time_calls(workers, concurrency, repeats), strict=True):
            milliseconds = np.concatenate([each.call_seconds for each in rounds]) * 1e3
            if worker.subject not in stages:
                one_round = len(rounds[0].call_seconds) // (concurrency * len(workload.images))
                stages[worker.subject] = worker.call(latency_worker.stage_milliseconds, worker.subject, one_round)
            rows.append(
                {
                    "backend": worker.opened.backend,
                    "precision": worker.opened.precision,
                    "device": worker.opened.device_type,
                    "size": workload.size,
                    "images": len(workload.images),
                    "boxes": workload.box_count,
                    "concurrency": concurrency,
                    "calls": len(milliseconds),
                    "median_ms": float(np.median(milliseconds)),
                    "p99_ms": float(np.percentile(milliseconds, 99, method="higher")),
                    "calls_per_second": len(milliseconds) / sum(each.seconds for each in rounds),
                    "peak_mb": worker.call(resident_megabytes, True),
                    "stages_ms": stages[worker.subject],
                }
            )
        yield from with_speed_over_pytorch(rows)


def with_speed_over_pytorch(rows: Sequence[Row]) -> Iterator[Row]:
    """Each row is compared with eager PyTorch on the same type of device, if that was timed."""
    eager = {row["device"]: row["median_ms"] for row in rows if row["backend"] in (EAGER, f"{EAGER}-cuda")}
    for row in rows:
        yield row | {"speed_over_pytorch": eager[row["device"]] / row["median_ms"] if row["device"] in eager else None}


def start_up_row(worker: Worker, first_call_seconds: float) -> Row:
    """The worker has imported this script too, so a plain interpreter times the import."""
    program = "import time; start = time.perf_counter(); import runtime; print(time.perf_counter() - start)"
    import_seconds = float(
        subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, check=True).stdout
    )
    parts = {"import_ms": import_seconds, "open_ms": worker.opened.seconds, "first_call_ms": first_call_seconds}
    times = {name: seconds * 1e3 for name, seconds in (parts | {"total_ms": sum(parts.values())}).items()}
    return {"backend": worker.opened.backend, "precision": worker.opened.precision, **times}


def selective_search_milliseconds(workload: Workload) -> float | None:
    """On the first image. It is what a detector's own proposals replace."""
    if not find_spec("cv2"):
        print('Leaving out Selective Search: it needs pip install "tightbox[bench]"', file=sys.stderr)
        return None
    from training.data.selective_search import search

    image = read_image(workload.images[0].path)
    image.thumbnail((SEARCH_MAX_SIDE, SEARCH_MAX_SIDE))
    return float(np.median([seconds_for(partial(search, image)) for _ in range(MIN_REPEATS)])) * 1e3


def make_workloads(
    scratch: Path,
    annotations: Path | None,
    image_folder: Path | None,
    limit: int,
    paths: Sequence[Path],
    box_texts: Sequence[str],
    sizes: Sequence[Size],
    counts: Sequence[int],
) -> list[Workload]:
    if annotations:
        if paths or box_texts or sizes or counts:
            raise click.UsageError("--annotations gives the images and boxes; drop --image, --box, --size and --boxes")
        samples = [sample for sample in read_dataset(annotations, image_folder) if len(sample.boxes)][:limit]
        if not samples:
            raise InputError(f"{str(annotations)!r} has no boxes; time random ones with --image FILE")
        return [of_dataset(samples, scratch)]
    if image_folder:
        raise click.UsageError("--images is the folder for --annotations; give that too, or name a file with --image")
    if box_texts and (not paths or sizes or counts):
        raise click.UsageError("--box is in the pixels of your own image; give --image, and no --size or --boxes")
    sets = list(image_sets(paths or [SAMPLE_IMAGE], sizes or (() if paths else SIZES), scratch))
    if box_texts:
        return [with_given_boxes(sets[0], BoxForm("xyxy", "pixels").read([_parse_box(text) for text in box_texts]))]
    return [with_random_boxes(images, count) for images in sets for count in sorted({*(counts or BOX_COUNTS)})]


def parse_size(text: str) -> Size:
    width, _, height = text.lower().partition("x")
    if not (width.isdecimal() and height.isdecimal() and int(width) and int(height)):
        raise click.BadParameter(f"{text!r} is not a size; write it like 640x480")
    return int(width), int(height)


@script.command(__doc__)
@click.option("--annotations", type=PATH, help="Your images and boxes, in a format that refine-dataset reads.")
@click.option("--images", "image_folder", type=PATH, help="The image folder, if it is not beside --annotations.")
@script.limit_option("--annotations", default=20)
@click.option("--image", "paths", type=PATH, multiple=True, help="An image of your own. Repeat for more.")
@click.option(
    "--box", "box_texts", metavar="X1,Y1,X2,Y2", multiple=True, help="A box on --image, in pixels. Repeat for more."
)
@click.option(
    "--size",
    "sizes",
    type=parse_size,
    metavar="WxH",
    multiple=True,
    help="Resize the image to this. Repeat for more. Default: 640x480, 1920x1080 and 4000x3000, or --image's own size.",
)
@click.option(
    "--boxes",
    "counts",
    type=click.IntRange(1),
    multiple=True,
    help="A number of random boxes to time. Repeat for more. Default: 1, 10 and 100.",
)
@click.option("--decoded", is_flag=True, help="Pass each image as an array, as from a camera. Default: as its path.")
@click.option(
    "--backend",
    "backends",
    type=click.Choice(["auto", *BACKENDS, *PYTORCH_BACKENDS]),
    metavar="NAME",
    multiple=True,
    help=f"Time only this backend: auto, {', '.join([*BACKENDS, *PYTORCH_BACKENDS])}. Repeat for more.",
)
@click.option(
    "--precision",
    "precisions",
    type=click.Choice(ALL_PRECISIONS),
    multiple=True,
    help="Time only this precision. Repeat for more. Default: all, or with --backend, the one that it would choose.",
)
@click.option(
    "--concurrency",
    "concurrencies",
    type=click.IntRange(1, 256),
    multiple=True,
    default=[1],
    help="How many threads call the model at once. Repeat for more.",
)
@script.threads_option
@device_option
@engines_option
@script.model_option
@script.checkpoint_option
@click.option("--compile", "compiled", is_flag=True, help="Time torch.compile too. It takes minutes to start.")
@click.option(
    "--repeats",
    type=click.IntRange(1),
    help=f"How often each thread's call on each image is timed. Default: enough for {SECONDS_PER_ROW} seconds a row.",
)
@script.out_option("latency.json and, if matplotlib is installed, latency.png")
def main(
    decoded: bool,
    backends: tuple[str, ...],
    precisions: tuple[str, ...],
    concurrencies: tuple[int, ...],
    threads: int,
    device: int,
    engines: Path | None,
    model: Path | None,
    checkpoint: str | None,
    compiled: bool,
    repeats: int | None,
    out: Path,
    **inputs: Any,
) -> None:
    detects = is_detector(model)
    if compiled and (backends or not find_spec("torch")):
        backends += (COMPILED,)
    with ExitStack() as stack:
        workloads = make_workloads(Path(stack.enter_context(tempfile.TemporaryDirectory())), **inputs)
        out.mkdir(parents=True, exist_ok=True)  # If that fails, it should fail before the timing.
        named = [(backend, precision) for backend in backends for precision in precisions or [None]]
        subjects = [
            Subject(*each, model, checkpoint, threads, device, engines)
            for each in named or list_backends(model, precisions, compiled)
        ]
        rows: list[Row] = []
        start_up: list[Row] = []
        progress = stack.enter_context(tqdm(total=len(workloads), disable=None, leave=False))
        for images, group in groupby(workloads, lambda workload: workload.images):
            with ExitStack() as processes:  # New ones for each size of image, so that its peak memory is its own.
                workers = start_workers(subjects, bool(named), processes)
                subjects = [worker.subject for worker in workers]
                for workload in [*group, *([Workload(images, None)] if detects else [])]:
                    first_calls = [
                        worker.call(latency_worker.load_workload, worker.subject, workload, decoded)
                        for worker in workers
                    ]
                    start_up = start_up or list(map(start_up_row, workers, first_calls))
                    search = {} if workload.boxes else {"selective_search_ms": selective_search_milliseconds(workload)}
                    rows += (row | search for row in measure(workers, workload, sorted({*concurrencies}), repeats))
                    progress.update(bool(workload.boxes))
    here = machine()
    print(f"{here['cpu']}, {here['usable_cpus']} usable CPUs, threads={threads}")
    show(rows, start_up)
    save_json(out / "latency.json", {"threads": threads, "decoded": decoded, "rows": rows, "start_up": start_up})
    if find_spec("matplotlib"):
        plot(rows, out / "latency.png")


if __name__ == "__main__":
    sys.exit(run(main))
