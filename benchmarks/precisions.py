"""Measure what a refiner loses in fp16, bf16 and int8, and what int8 gains. It all runs in ONNX Runtime on the CPU.

Each of ANNOTATIONS is a COCO, VOC or YOLO dataset whose boxes are correct. The first images of each set the int8
scales, and the images after those are scored. fp16 and bf16 are simulated: tensors are rounded, but sums are not.

\b
Example:
  python benchmarks/precisions.py coco/val.json --limit 60
"""

from __future__ import annotations

import hashlib
import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import script
from harness.cases import JITTER_KINDS, Case, image_index, make_cases
from harness.reporting import format_cell, print_table, save_json
from harness.statistics import interval_half_width
from tqdm import tqdm

from runtime import Refiner
from runtime.backends import Options
from runtime.backends.onnx_runtime import OnnxRuntimeBackend
from runtime.bundles.manifest import MANIFEST, Bundle, read_bundle
from runtime.cli.main import run
from runtime.cli.options import PATH
from runtime.datasets import read_dataset
from runtime.geometry import iou

with script.exit_without_extra("train"):
    from harness.low_precision import any_layer, in_int8, is_pointwise, is_wide_pointwise, rounded_to_bf16

    from runtime.gpu.onnx_passes import rewrite

MAX_CALIBRATION_IMAGES = 24
Inputs = Sequence[dict[str, Any]]

# Each takes a graph, and the inputs that it got on the calibration images.
SIMULATED: dict[str, Callable[[bytes, Inputs], bytes]] = {
    "fp16": lambda graph, _: rewrite(graph, "fp16").SerializeToString(),
    "bf16, layers": lambda graph, _: rounded_to_bf16(graph, everywhere=False),
    "bf16, every tensor": lambda graph, _: rounded_to_bf16(graph, everywhere=True),
}
VARIANTS = SIMULATED | {
    "int8, all layers": partial(in_int8, choose=any_layer),
    "int8, pointwise": partial(in_int8, choose=is_pointwise),
    "int8, wide pointwise": partial(in_int8, choose=is_wide_pointwise),
}


class Recorder(OnnxRuntimeBackend):
    """Keeps the inputs of each graph, from which quantisation learns the range of its activations."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle, Options(threads=1))
        self.inputs: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def run(self, graph: str, **inputs: Any) -> dict[str, Any]:
        arrays = {name: each if isinstance(each, np.ndarray) else self.download(each) for name, each in inputs.items()}
        self.inputs[graph].append({name: each.copy() for name, each in arrays.items()})
        return super().run(graph, **inputs)


def record_inputs(bundle: Bundle, cases: Sequence[Case]) -> dict[str, list[dict[str, Any]]]:
    """For each graph that refining runs on a CPU. Only those graphs are converted."""
    recorder, rng = Recorder(bundle), np.random.default_rng(0)
    refiner = Refiner(bundle.folder, recorder)
    for case in cases:
        refiner.refine(case.sample.read_image(), rng.permutation(case.given)[:4], iterations=1)
    return recorder.inputs


def refiner_with_graphs(bundle: Bundle, converted: dict[str, bytes], folder: Path) -> Refiner:
    """The bundle keeps its manifest, in whatever format that is. Only the checksums change."""
    folder.mkdir()
    manifest = json.loads((bundle.folder / MANIFEST).read_bytes())
    for name, (file, _) in bundle.graphs.items():
        graph = converted.get(name) or bundle.read_graph(name)
        (folder / file).write_bytes(graph)
        manifest["graphs"][name]["sha256"] = hashlib.sha256(graph).hexdigest()
    (folder / MANIFEST).write_text(json.dumps(manifest))
    return Refiner(folder, "onnxruntime", threads=1)


def score(refiners: dict[str, Refiner], cases: Sequence[Case]) -> dict[str, dict[str, float | None]]:
    """The refiners take turns on each image. A case's boxes overlap, so each is refined as if it were alone."""
    found: dict[str, dict[str, list[Any]]] = {name: defaultdict(list) for name in refiners}
    for case in tqdm(cases, disable=None):
        image = case.sample.read_image()
        for name, refiner in refiners.items():
            start = time.process_time()
            result = refiner.refine(image, case.given, independent=True)
            found[name]["seconds"].append([time.process_time() - start])
            found[name]["iou"].append(iou(result.boxes, case.truth))
            found[name]["boxes"].append(result.boxes)
            found[name]["changed"].append(result.changed)
    columns = {name: {key: np.concatenate(each) for key, each in parts.items()} for name, parts in found.items()}
    fp32, figures = columns["fp32"], {}
    for name, column in columns.items():
        lost, distances = fp32["iou"] - column["iou"], np.abs(column["boxes"] - fp32["boxes"]).max(axis=1)
        figures[name] = {
            "mean IoU": float(column["iou"].mean()),
            "IoU lost": float(lost.mean()),
            "95% interval": interval_half_width(lost, image_index(cases)),
            "gate differs": float((column["changed"] != fp32["changed"]).mean()),
            "99th percentile px": float(np.percentile(distances, 99)),
            "CPU time over fp32's": None if name in SIMULATED else column["seconds"].sum() / fp32["seconds"].sum(),
        }
    return figures


@script.command(__doc__)
@click.argument("annotations", type=PATH, nargs=-1, required=True)
@script.model_option
@click.option(
    "--skip",
    type=click.IntRange(1),
    default=MAX_CALIBRATION_IMAGES,
    help=f"Do not score this many images at the start of each. Up to {MAX_CALIBRATION_IMAGES} of them set the scales.",
)
@script.limit_option("those that follow in each", default=100)
@script.out_option("precisions.json")
def main(annotations: tuple[Path, ...], model: Path | None, skip: int, limit: int, out: Path) -> None:
    bundle, datasets = read_bundle(model), [read_dataset(path) for path in annotations]
    calibration = [sample for samples in datasets for sample in samples[:skip][:MAX_CALIBRATION_IMAGES]]
    cases = make_cases([sample for samples in datasets for sample in samples[skip:][:limit]], JITTER_KINDS)
    inputs = record_inputs(bundle, make_cases(calibration, JITTER_KINDS))
    with tempfile.TemporaryDirectory() as scratch:
        refiners = {"fp32": Refiner(model, "onnxruntime", threads=1)}
        for name, convert in VARIANTS.items():
            converted = {graph: convert(bundle.read_graph(graph), inputs[graph]) for graph in inputs}
            refiners[name] = refiner_with_graphs(bundle, converted, Path(scratch, name))
        results = score(refiners, cases)
    box_count = sum(len(case.given) for case in cases)
    rows = ([name, *(format_cell(each, ".4f") for each in row.values())] for name, row in results.items())
    print_table(f"{box_count} boxes of four kinds, compared with fp32", ["graphs", *results["fp32"]], rows)
    save_json(out / "precisions.json", {"photos": len(cases), "boxes": box_count, "precisions": results})


if __name__ == "__main__":
    sys.exit(run(main))
