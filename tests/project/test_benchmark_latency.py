"""benchmarks/latency.py, the profiler. No test here judges a speed."""

import json
import os
import runpy
import subprocess
import sys
import time
from importlib import import_module

import numpy as np
import pytest
from PIL import Image

from runtime import Refiner
from runtime.cli.main import run
from runtime.datasets import read_dataset
from runtime.inputs.images import read_image
from runtime.pipeline import refine
from runtime.pipeline.crops import Tiles

COFFEE = "examples/data/images/coffee.jpg"
# Every Python process that starts with this on its path finds only the packages that [cpu] installs.
ONLY_CPU_EXTRA = """
import pkgutil, site, sys
allowed = {"PIL", "click", "flatbuffers", "google", "numpy", "onnxruntime", "packaging", "tqdm", "yaml", "runtime",
           "training", "export"}
installed = {module.name for module in pkgutil.iter_modules(site.getsitepackages())}
sys.modules.update(dict.fromkeys(installed - allowed - set(sys.modules)))
"""


@pytest.fixture
def harness(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    return lambda name: import_module(f"harness.{name}")


@pytest.mark.slow
def test_it_profiles_a_dataset_with_only_the_cpu_extra(root, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ONLY_CPU_EXTRA)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run([sys.executable, *arguments], cwd=root, env=environment, capture_output=True, text=True)

    assert "ModuleNotFoundError" in python("-c", "import torch").stderr
    options = "--annotations examples/data/annotations.json --limit 2 --concurrency 3 --concurrency 1 --repeats 2"
    done = python("benchmarks/latency.py", *options.split(), "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("| onnxruntime fp32") == 4
    assert "pytorch" in done.stderr
    results = json.loads((tmp_path / "latency.json").read_text())
    assert [(row["backend"], row["concurrency"], row["calls"], row["boxes"]) for row in results["rows"]] == [
        ("onnxruntime", 1, 4, 2.5),
        ("onnxruntime", 3, 12, 2.5),
    ]
    for row in results["rows"]:
        assert 0 < row["median_ms"] <= row["p99_ms"]
        assert row["calls_per_second"] <= 2 * row["concurrency"] * 1e3 / row["median_ms"]
        assert sys.platform != "linux" or 30 < row["peak_mb"] < 400
    (start_up,) = results["start_up"]
    parts = [start_up[key] for key in ("import_ms", "open_ms", "first_call_ms")]
    assert min(parts) > 0
    assert start_up["total_ms"] == pytest.approx(sum(parts))


@pytest.mark.slow
def test_it_adds_pytorch_and_a_plot_where_they_are_installed(run_benchmark, tmp_path):
    options = ("--size", "320x240", "--boxes", 1, "--boxes", 4, "--repeats", 1, "--threads", 1)
    by_case = {(row["backend"], row["boxes"]): row for row in run_benchmark("latency", *options)["rows"]}
    assert set(by_case) >= {(backend, count) for backend in ("onnxruntime", "pytorch") for count in (1, 4)}
    ours, peer = by_case["onnxruntime", 4], by_case["pytorch", 4]
    assert ours["speed_over_pytorch"] == peer["median_ms"] / ours["median_ms"]
    with Image.open(tmp_path / "latency.png") as plot:
        assert plot.width > 300


@pytest.mark.slow
def test_it_takes_an_image_boxes_a_backend_and_a_precision(run_benchmark, root):
    options = ("--box", "129,15,447,318", "--box", "5,35,506,400", "--backend", "onnxruntime", "--precision", "fp32")
    (row,) = run_benchmark("latency", "--image", root / COFFEE, *options, "--decoded", "--repeats", 1)["rows"]
    assert (row["backend"], row["size"], row["boxes"], row["calls"]) == ("onnxruntime", "600x400", 2, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--box 1,1,50,50", "give --image"),
        (f"--image {COFFEE} --box 0.1,0.1,0.9,0.9", "covers a pixel or less"),
        (f"--image {COFFEE} --box 1,2,3", "not four numbers"),
        ("--image missing.jpg", "missing.jpg"),
        ("--annotations examples/data/annotations.json --boxes 5", "--annotations gives the images and boxes"),
        ("--size 640", "write it like 640x480"),
        pytest.param("--size 64x64 --backend onnxruntime --precision fp16", "does not support", marks=pytest.mark.slow),
    ],
)
def test_a_mistake_is_one_line(harness, root, tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(root)
    assert run(runpy.run_path("benchmarks/latency.py")["main"], [*options.split(), "--out", str(tmp_path)])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_dataset_is_timed_on_the_pixels_that_its_boxes_lie_on(harness, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (80, 40)).save(tmp_path / "turned.jpg", exif=exif)
    sizes = [(40, 80), (80, 40)]
    for number, (width, height) in enumerate(sizes):
        document = {
            "images": [{"id": 1, "file_name": "turned.jpg", "width": width, "height": height}],
            "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 20]}],
            "categories": [{"id": 1, "name": "thing"}],
        }
        (tmp_path / f"{number}.json").write_text(json.dumps(document))
    samples = [read_dataset(tmp_path / f"{number}.json")[0] for number in range(2)]
    images = harness("latency_inputs").of_dataset(samples, tmp_path).images
    assert [read_image(image.path).size for image in images] == sizes
    assert images[0].path == samples[0].path


def test_threads_that_work_at_once_share_the_time(harness):
    stages = harness("stages")
    events = [(0, 1, "a"), (1, 2, "b"), (3, 1, None), (4, 2, None), (5, 1, "a"), (7, 1, None)]
    assert stages.divide_time(stages.Event(*event) for event in events) == {"a": 4, "b": 2, "other": 1}


def test_the_stages_cover_a_call_on_several_threads_and_leave_the_runtime_as_it_was(harness, root):
    refiner, boxes = Refiner(backend="onnxruntime", threads=2), np.array([[129, 15, 447, 318], [5, 35, 506, 400]])
    before, results, moments = (dict(vars(refine)), dict(vars(Tiles)), dict(vars(refiner._backend))), [], []

    def call():
        moments.append(time.perf_counter())
        results.append(refiner.refine(root / COFFEE, boxes, iterations=1).boxes)
        moments.append(time.perf_counter())

    start = time.perf_counter()
    seconds = harness("stages").time_stages(refiner, call)
    assert moments[1] - moments[0] <= sum(seconds.values()) <= time.perf_counter() - start
    expected = {"decoding", "tiles and crops", "close-up", "backbone", "heads", "decision", "neighbours", "other"}
    assert set(seconds) == expected
    assert before == (vars(refine), vars(Tiles), vars(refiner._backend))
    call()
    np.testing.assert_array_equal(*results)
