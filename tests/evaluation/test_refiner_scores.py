"""`tightbox evaluate` on a refiner."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from shapes import write_coco, write_voc

from runtime.bundles.manifest import write_detector_bundle
from runtime.cli.main import run
from runtime.datasets import Sample, read_dataset
from runtime.geometry import iou
from training.engine.checkpoint_paths import find_checkpoint
from training.evaluation import trials as trials_module
from training.evaluation.commands import evaluate
from training.evaluation.refiner_scores import describe_scores, score_refiner
from training.evaluation.trials import ERROR_KINDS, RefinedIous, make_trials, run_trials


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("scored"), 4)


@pytest.fixture
def command(capsys):
    def run_command(*args, fails=None):
        status, printed = run(evaluate, list(map(str, args))), capsys.readouterr()
        assert bool(status) == bool(fails), printed.err
        if fails:
            assert (printed.out, printed.err.count("\n"), fails in printed.err) == ("", 1, True), printed.err
            return None
        return json.loads(printed.out), printed.err

    return run_command


def test_the_shipped_refiner_is_scored_by_kind_and_class(command, data):
    scores, tables = command("--data", data)
    kinds = scores["kinds"]
    assert (scores["images"], scores["boxes"], tuple(kinds)) == (4, 8, ERROR_KINDS)
    assert (kinds["exact"]["input"], kinds["exact"]["worse_default"]) == (1, 0)
    assert kinds["sloppy"]["input"] < 0.8 < 0.9 < min(kinds["sloppy"]["default"], kinds["sloppy"]["calibrated"])
    assert {name: each["boxes"] for name, each in scores["classes"].items()} == {"block": 4, "disc": 4}
    by_class = [each["kinds"]["rough"]["default"] for each in scores["classes"].values()]
    assert np.mean(by_class) == pytest.approx(kinds["rough"]["default"], abs=2e-4)
    assert f"{kinds['rough']['calibrated']:.3f}" in tables
    assert "--max-boxes" not in tables


def test_the_figures_are_those_of_the_public_calls(refiner, data):
    trials = make_trials(read_dataset(data), ["sloppy"], 100)
    pairs = [(each.sample.path, each.given["sloppy"]) for each in trials.images]
    truth = np.vstack([each.truth for each in trials.images])
    for prior, ours in zip((None, refiner.calibrate(pairs)), run_trials(trials, refiner), strict=True):
        theirs = np.vstack([refiner.refine(*pair, prior=prior).boxes for pair in pairs])
        np.testing.assert_allclose(ours[0], iou(theirs, truth), atol=1e-3)


def test_a_limit_draws_boxes_keeps_their_neighbours_and_decodes_twice(refiner, data, monkeypatch):
    samples, decoded, calls = read_dataset(data), Counter(), []
    read_image, refine_boxes = Sample.read_image, trials_module.refine_boxes
    monkeypatch.setattr(Sample, "read_image", lambda self: decoded.update([self.path]) or read_image(self))
    monkeypatch.setattr(trials_module, "refine_boxes", lambda *args: calls.append(args) or refine_boxes(*args))
    trials = make_trials(samples, ["near", "sloppy"], 1)
    scores = score_refiner(trials, run_trials(trials, refiner))
    assert list(decoded.values()) == [2]
    assert {(len(boxes), groups[0][1].sum()) for _, _, boxes, groups in calls} == {(2, 1)}
    assert "1 of 8" in describe_scores(scores)
    assert "--max-boxes" in describe_scores(scores)


def test_the_boxes_depend_on_the_seed_and_not_on_the_format_or_order(data, tmp_path):
    def boxes(samples, seed):
        trials = make_trials(samples, ERROR_KINDS, 5, seed)
        assert trials.input_ious.shape == (6, 5)
        return trials.input_ious

    coco, voc = read_dataset(data), read_dataset(write_voc(tmp_path, 4))
    np.testing.assert_array_equal(boxes(coco, 0), boxes(voc[::-1], 0))
    assert not np.array_equal(boxes(coco, 0), boxes(coco, 1))


def test_boxes_that_cannot_be_scored_are_counted(data):
    first, second, third, _ = read_dataset(data)
    samples = [
        replace(first, difficult=np.array([True, False])),
        replace(second, difficult=np.array([True, False]), shapes=("crowd", "polygon")),
        replace(third, boxes=np.array([[5, 5, 5.5, 40], [900, 5, 950, 40]], np.float32)),
    ]
    trials = make_trials(samples, ["exact"], 100)
    assert (trials.usable, trials.unusable) == (2, 4)
    assert [each.scored.tolist() for each in trials.images] == [[False, True], [True]]


def test_losses_are_counted_and_class_names_stay_text(data):
    names = ("\x1b[2Jcat\n", "x" * 5000)
    trials = make_trials([replace(each, labels=names) for each in read_dataset(data)], ["exact"], 100)
    scores = score_refiner(trials, RefinedIous(np.array([[0.89, 0.91] * 4]), None))
    assert [scores["classes"][name]["worse_default"] for name in names] == [1, 0]
    assert (scores["kinds"]["exact"]["worse_default"], scores["kinds"]["exact"]["calibrated"]) == (0.5, None)
    lines = describe_scores(scores).split("\n")
    assert all(line.isprintable() and len(line) < 120 for line in lines)
    assert any(line.startswith(r"'\x1b[2Jcat\n'") for line in lines)


def test_a_name_a_bundle_a_run_and_a_checkpoint_all_work(command, data, root, bundle_copy, tmp_path):
    def figures(*model):
        kinds = command(*model, "--data", data, "--max-boxes", 1)[0]["kinds"]
        return [each["default"] for each in kinds.values()]

    weights = root / "training/weights/ubbr-fast.safetensors"
    (tmp_path / "run").mkdir()
    (tmp_path / "run/model.safetensors").symlink_to(weights)
    shipped = figures()
    assert figures("ubbr-fast") == figures(bundle_copy) == shipped
    assert figures(tmp_path / "run") == figures(weights) == pytest.approx(shipped, abs=0.02)


def test_a_one_stage_bundle_has_no_calibrated_figures(command, data, root):
    scores, tables = command(root / "tests/stored/v1/bundle", "--data", data, "--max-boxes", 2)
    assert scores["kinds"]["rough"]["calibrated"] is None
    assert "cannot be calibrated" in tables


def test_options_for_another_kind_of_model_are_refused(command, data, refiner, tmp_path):
    graphs, defaults = {"trunk": b"", "detector": b""}, {"nms_iou": 0.3, "proposals": 9}
    write_detector_bundle(tmp_path, graphs, refiner.bundle.resizing, ["disc"], defaults, {})
    command("--data", data, "--refine", fails="are for a detector's bundle, and this model is a refiner; leave them")
    command("ubbr-coco60", "--data", data, "--proposals", "selective-search", fails="this model is a refiner")
    command("ubbr-coco60", "--data", data, "--backend", "onnxruntime", fails="a checkpoint runs in PyTorch")
    command(data, "--data", data, "--seed", 0, fails="are for a refiner")
    command(tmp_path, "--data", data, "--max-boxes", 9, fails="this model is a detector")
    command("ts2c-voc07", "--data", data, "--seed", 0, fails="this model is a detector")
    command(find_checkpoint("ts2c-voc07"), "--data", data, fails="run 'tightbox export'")
    command("no-such-model", "--data", data, fails="does not exist")


def test_a_bundle_is_scored_without_the_train_extra(data):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "pycocotools", "pydantic", "safetensors", "scipy"]))
from training.evaluation.commands import evaluate
evaluate(["--data", {str(data)!r}, "--max-boxes", "1"])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["boxes"] == 1
