"""The benchmarks run and report what they say. No test here judges a speed."""

import json
import subprocess
import sys

import pytest
from PIL import Image


@pytest.fixture
def run_benchmark(root, tmp_path):
    def run(name, *args):
        command = [sys.executable, root / f"benchmarks/{name}.py", *args, "--out", tmp_path]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "| ---" in done.stdout
        return json.loads((tmp_path / f"{name}.json").read_text())

    return run


def test_latency(run_benchmark, tmp_path):
    rows = run_benchmark("latency", "--size", "320x240", "--boxes", 1, "--boxes", 10, "--repeats", 2)["rows"]
    by_case = {(row["backend"], row["boxes"]): row for row in rows}
    assert set(by_case) == {(backend, count) for backend in ("onnxruntime", "pytorch") for count in (1, 10)}
    ours, peer = by_case["onnxruntime", 10], by_case["pytorch", 10]
    assert list(ours["ms"]) == ["decode", "encode", "pass 1", "pass 2", "pass 3", "refine"]
    assert ours["speed_over_pytorch"] == peer["ms"]["refine"]["median"] / ours["ms"]["refine"]["median"]
    with Image.open(tmp_path / "latency.png") as plot:
        assert plot.width > 300


def test_accuracy(run_benchmark, shapes_json, tiny_bundle):
    results = run_benchmark("accuracy", shapes_json, "--model", tiny_bundle, "--skip", 100, "--class", "disc")
    rough, sloppy, exact = (results["overall"][kind] for kind in ("rough", "sloppy", "exact"))
    assert rough["boxes"] == 20
    assert rough["input"] <= rough["blind"] < rough["1 pass"]
    assert sloppy["input"] < sloppy["blind"]
    assert exact["input"] == exact["blind"] == 1
    assert sum(row["boxes"] for name, row in results["by_size"].items() if name.startswith("near")) == 20


def test_parity(run_benchmark):
    differences = run_benchmark("parity", "--boxes", 20)["largest_px_by_pass"]["onnxruntime"]
    assert len(differences["chained"]) == 3
    assert differences["same_start"][0] == differences["chained"][0]
    assert 0 < max(differences["same_start"]) < 0.01


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory(run_benchmark):
    results = run_benchmark("memory", "--photos", 100)
    assert max(results["resident_mb"].values()) <= results["peak_mb"] < 300
