"""benchmarks/speed.py and its parts. No test here judges a speed."""

import shutil
from importlib import import_module

import pytest

from runtime import InputError, Refiner
from runtime.datasets import read_dataset
from runtime.geometry import pairwise_iou


@pytest.fixture
def harness(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    return lambda name: import_module(f"harness.{name}")


@pytest.mark.slow
def test_every_group_runs_against_a_release_in_a_folder(harness, run_benchmark, root, tmp_path, monkeypatch):
    # The earlier release is this one, with a command that leaves a trace. Its peer's graph is already in the cache.
    release, trace = tmp_path / "release", tmp_path / "trace"
    shutil.copytree(root / "runtime", release / "runtime")
    (release / "runtime/traced.py").write_text(f"from .cli.refine import refine\nopen({str(trace)!r}, 'w').close()")
    setup = (root / "setup.cfg").read_text().replace("runtime.cli.refine:", "runtime.traced:")
    (release / "setup.cfg").write_text(setup.replace("version = ", "version = 0!", 1))
    monkeypatch.setenv("TIGHTBOX_CACHE", str(tmp_path))
    (tmp_path / "peers").mkdir()
    header = '<ir_version: 9, opset_import: ["": 18]> peer (float[1,3,1024,1024] pixels) => (float[1,3,1024,1024] y)'
    graph = import_module("onnx.parser").parse_model(header + "{ y = Relu(pixels) }")
    (tmp_path / "peers/EdgeSAM-encoder.onnx").write_bytes(graph.SerializeToString())
    monkeypatch.setattr(harness("turns"), "MIN_ROUNDS", 1)
    monkeypatch.setattr(harness("speed_inputs"), "LARGE_SIZE", (1000, 750))
    monkeypatch.setattr(harness("speed_inputs"), "MANY_BOXES", 4)

    options = ("--against", release, "--backend", "onnxruntime", "--peer", "EdgeSAM", "--limit", 1, "--seconds", 0)
    rows = run_benchmark("speed", root / "examples/data/annotations.json", *options)["rows"]
    against = {row["group"]: row["against"] for row in rows}
    assert (against.pop("peers"), against.pop("threads")) == ("EdgeSAM", "one thread")
    assert " ".join(against) == "refine busy jpeg refine_many calibrate propose refine-dataset start"
    assert all(version.startswith("0!") for version in against.values())
    assert all(row["speed_up"] == pytest.approx(row["their_ms"] / row["ms"]) for row in rows)
    assert trace.exists()


def test_an_unknown_release_is_named(harness, tmp_path):
    with pytest.raises(InputError, match="'--no-such-release' is neither a folder"):
        harness("releases").other_release("--no-such-release", tmp_path)


def test_jobs_take_turns_in_both_orders_after_a_warm_up(harness, monkeypatch):
    turns, order = harness("turns"), []
    monkeypatch.setattr(turns, "_PAUSE_SECONDS", 0)
    timings = turns.take_turns({name: turns.Job(lambda name=name: order.append(name)) for name in "ab"}, 0)
    assert "".join(order) == "ababbaab"
    assert len(timings["a"].seconds) == 3


def test_a_speed_up_is_taken_within_each_round(harness):
    turns = harness("turns")
    result = turns.compare(turns.Timings([1, 2, 5], [1, 1, 1]), turns.Timings([2, 12, 10], [1, 1, 1]))
    assert (result["speed_up"], result["lowest"], result["highest"]) == (2, 2, 6)


def test_a_crowded_image_has_its_own_objects_and_distinct_further_boxes(harness, root, tmp_path):
    samples = read_dataset(root / "examples/data/annotations.json")[:1]
    (photo,) = harness("speed_inputs").Inputs(samples, Refiner(threads=1), tmp_path).crowded
    assert photo.truth[:3].tolist() == samples[0].boxes.tolist()
    assert (pairwise_iou(photo.truth[3:], photo.truth) >= 0.3).sum(axis=1).tolist() == [1] * 17


@pytest.mark.slow
@pytest.mark.parametrize("name", ["EdgeSam", "MobileSam"])
def test_a_small_sam_gives_sams_feature_map(harness, name):
    import torch

    model = getattr(harness("sam_encoders"), name)().eval()
    assert model(torch.zeros(1, 3, 64, 64)).shape == (1, 256, 4, 4)
    assert 5e6 < sum(weights.numel() for weights in model.parameters()) < 6e6
