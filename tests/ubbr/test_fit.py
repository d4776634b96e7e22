"""Whole runs, on drawn shapes."""

import csv
import shutil
import subprocess
import time

import numpy as np
import pytest
import torch
from shapes import draw_shapes, write_coco, write_voc

from export.bundling import export_bundle
from runtime import InputError, Prior, Refiner
from runtime.geometry import iou
from runtime.priors import KINDS
from training.data.jitter import jitter
from training.data.source import Source
from training.engine import resume
from training.engine.hardware import Hardware
from training.engine.resume import SafetensorsIO
from training.recipes.loader import load_recipe
from training.recipes.ubbr_schema import DataRecipe
from training.ubbr.checkpoint import load_checkpoint
from training.ubbr.data.batches import TrainingBatches
from training.ubbr.data.corpus import load_corpus
from training.ubbr.fit import fit
from training.ubbr.model.closeup import CloseUpNet
from training.ubbr.task import UbbrTask

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def state(run):
    return SafetensorsIO().load_checkpoint(run / "resume.safetensors")


def logged(run, column):
    files = sorted(run.glob("logs/*/metrics.csv"))
    rows = [row for file in files for row in csv.DictReader(file.read_text().splitlines())]
    return [float(row[column]) for row in rows if row.get(column)]


def test_a_tiny_model_learns_to_tighten_boxes_that_it_never_saw(tiny_bundle):
    refiner, rng, before, after = Refiner(tiny_bundle), np.random.default_rng(99), [], []
    for _ in range(40):
        image, truth, _ = draw_shapes(rng, size=(320, 240))
        rough = jitter(truth, "rough", image.size, rng)
        before.append(iou(rough, truth))
        after.append(iou(refiner.refine(image, rough).boxes, truth))
    assert np.mean(before) < 0.55
    assert np.mean(after) > 0.8


def test_a_one_stage_model_gains_a_close_up_that_learns_the_kinds_apart(
    root, tiny_run, shapes_json, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "training.ubbr.fit.CloseUpNet", lambda recipe, pretrained: CloseUpNet(recipe)
    )  # Nothing is downloaded.
    recipe = load_recipe(
        root / "tests/support/recipes/tiny-closeup.yaml", [f"train.init={tiny_run}", "train.freeze_first_stage=true"]
    )
    checkpoint = load_checkpoint(fit(recipe, [Source(shapes_json)], tmp_path / "run").weights)
    torch.testing.assert_close(checkpoint.model.head.state_dict(), load_checkpoint(tiny_run).model.head.state_dict())
    export_bundle(checkpoint, tmp_path / "bundle")
    refiner, rng = Refiner(tmp_path / "bundle"), np.random.default_rng(99)
    assert refiner.bundle.closeup.priors["default"].shares[KINDS.index("shaky")] == 0  # It never saw one.
    images = [draw_shapes(rng)[:2] for _ in range(20)]
    for kind, min_iou in (("rough", 0.85), ("sloppy", 0.85), ("exact", 0.98)):
        pairs = [(image, jitter(truth, kind, image.size, rng)) for image, truth in images]
        prior = refiner.calibrate(pairs)
        # Not the name of the largest weight: calibration reshapes any of several kinds to fit boxes somewhat off.
        assert (prior.shares[KINDS.index("exact")] > 0.5, prior.far > 0.5) == (kind == "exact", kind == "rough")
        results = [
            iou(refiner.refine(*pair, prior=prior).boxes, truth) for pair, (_, truth) in zip(pairs, images, strict=True)
        ]
        assert np.mean(results) > min_iou
    foreign, own = (Prior.of({"rough": 0.1, "shaky": weight}) for weight in (0.9, 0))
    np.testing.assert_allclose(*(refiner.refine(*pairs[0], prior=each).boxes for each in (foreign, own)), atol=1e-3)


def test_the_run_keeps_its_best_weights_and_a_log(tiny_run):
    losses = logged(tiny_run, "val_loss")
    assert len(losses) == 4  # Before the first step, and after each of three epochs.
    assert load_checkpoint(tiny_run).history["val_loss"] == pytest.approx(min(losses))
    assert logged(tiny_run, "lr")[-1] < 0.01 * max(logged(tiny_run, "lr"))


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(
    tightbox, executable, tiny_recipe, tiny_run, shapes_json, tmp_path
):
    args = ["train", tiny_recipe, "--data", shapes_json, "--out", tmp_path]
    with subprocess.Popen([executable, *args]) as process:
        while not (tmp_path / "resume.safetensors").exists() or state(tmp_path)["global_step"] == 0:
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    stopped_at = state(tmp_path)["global_step"]
    assert stopped_at < 300
    assert f"Resuming from step {stopped_at}" in tightbox(*args).stderr
    torch.testing.assert_close(state(tmp_path)["state_dict"], state(tiny_run)["state_dict"], atol=0, rtol=0)


def test_a_run_resumes_in_the_middle_of_an_epoch(tiny_recipe, shapes_json, tmp_path, monkeypatch):
    recipe, data = load_recipe(tiny_recipe, ["train.steps=20", "train.epoch_steps=10"]), [Source(shapes_json)]
    fit(recipe, data, tmp_path / "unbroken")
    monkeypatch.setattr(resume, "SAVE_SECONDS", 0)
    batch = TrainingBatches.__getitem__
    for crash_at in (4, 13):
        with monkeypatch.context() as patch:
            patch.setattr(
                TrainingBatches, "__getitem__", lambda self, n, at=crash_at: 1 / 0 if n == at else batch(self, n)
            )
            with pytest.raises(ZeroDivisionError):
                fit(recipe, data, tmp_path / "broken")
        assert state(tmp_path / "broken")["global_step"] == crash_at
    fit(recipe, data, tmp_path / "broken")
    broken, unbroken = (state(tmp_path / name) for name in ("broken", "unbroken"))
    torch.testing.assert_close(broken["state_dict"], unbroken["state_dict"], atol=0, rtol=0)
    assert logged(tmp_path / "broken", "val_loss") == logged(tmp_path / "unbroken", "val_loss")


def test_a_crash_in_the_last_validation_does_not_lose_the_run(tiny_recipe, shapes_json, tmp_path, monkeypatch):
    recipe, data = load_recipe(tiny_recipe, ["train.steps=40"]), [Source(shapes_json)]
    monkeypatch.setattr(resume, "SAVE_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(UbbrTask, "on_validation_start", lambda self: 1 / (40 - self.global_step))
        with pytest.raises(ZeroDivisionError):
            fit(recipe, data, tmp_path)
    assert load_checkpoint(fit(recipe, data, tmp_path).weights).history["steps"] == 40


def test_a_folder_is_resumed_only_by_its_own_run(tiny_recipe, tiny_run, shapes_json, tmp_path):
    run, data = shutil.copytree(tiny_run, tmp_path / "run"), [Source(shapes_json)]
    files = {path: path.read_bytes() for path in run.glob("*.safetensors")}
    with pytest.raises(InputError, match=r"train\.lr = 0\.005"):
        fit(load_recipe(tiny_recipe, ["train.lr=0.1"]), data, run)
    with pytest.raises(InputError, match="other data"):
        fit(load_recipe(tiny_recipe), [Source(write_coco(tmp_path / "other", 5))], run)
    assert fit(load_recipe(tiny_recipe), data, run).weights == run / "model.safetensors"
    assert files == {path: path.read_bytes() for path in run.glob("*.safetensors")}

    for steps in (305, 312):
        fit(load_recipe(tiny_recipe, [f"train.steps={steps}"]), data, run)
        assert state(run)["global_step"] == steps
    (run / "resume.safetensors").unlink()
    with pytest.raises(InputError, match="choose another --out"):
        fit(load_recipe(tiny_recipe), data, run)


def test_a_resumed_training_keeps_weights_that_are_not_its_own(tiny_recipe, tiny_run, shapes_json, root, tmp_path):
    run, other = shutil.copytree(tiny_run, tmp_path / "run"), root / "tests/stored/v2/model.safetensors"
    shutil.copy(other, run)
    with pytest.raises(InputError, match="is in the way"):
        fit(load_recipe(tiny_recipe, ["train.steps=305"]), [Source(shapes_json)], run)
    assert (run / other.name).read_bytes() == other.read_bytes()


def test_the_time_budget_ends_a_run(tiny_recipe, shapes_json, tmp_path):
    recipe = load_recipe(tiny_recipe, ["train.minutes=0.02", "train.steps=1000000", "train.epoch_steps=1000000"])
    fit(recipe, [Source(shapes_json)], tmp_path)
    assert state(tmp_path)["progress"]["seconds"] >= 1.2
    assert len(logged(tmp_path, "val_loss")) == 2


def test_two_processes_train_one_model(tightbox, tiny_recipe, shapes_json, tmp_path):
    options = ["--accelerator", "cpu", "--devices", 2, "--steps", 60, "--set", "train.epoch_steps=40"]
    done = tightbox("train", tiny_recipe, "--data", shapes_json, "--out", tmp_path, *options)
    history = load_checkpoint(tmp_path).history
    assert done.stdout == f"{tmp_path}/model.safetensors\n"
    assert (history["processes"], history["steps"]) == (2, 60)
    assert history["val_iou"] > history["val_iou_before"] + 0.05


def test_mixed_precision_and_smooth_l1_learn(tiny_recipe, shapes_json, tmp_path):
    recipe = load_recipe(tiny_recipe, ["train.steps=60", "train.loss=smooth_l1"])
    fit(recipe, [Source(shapes_json)], tmp_path, hardware=Hardware(precision="bf16-mixed", workers=1))
    first, last = logged(tmp_path, "val_loss")
    assert last < 0.8 * first


def test_one_command_fine_tunes_the_shipped_weights_offline(tightbox, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    data, run = write_voc(tmp_path / "voc", 30), tmp_path / "run"
    options = ["--class", "disc", "--steps", 15, "--set", "train.warmup_steps=3"]
    tightbox("train", "ubbr-finetune", "--data", data, "--out", run, *options)
    history, (first, last) = load_checkpoint(run).history, logged(run, "val_loss")
    assert history["boxes"] == 27
    assert history["val_iou_before"] + 0.1 < min(logged(run, "val_closeup_iou"))
    assert last < first


def test_the_papers_recipe_runs_and_lowers_its_loss(tmp_path):
    """Its own backbone, head, loss and optimiser, but from random weights and on small images."""
    data = [Source(write_coco(tmp_path / "data", 2))]
    recipe = load_recipe("ubbr-paper", ["train.init=random", "model.short_side=96", "train.steps=40"])
    fit(recipe, data, tmp_path / "run", val=data)
    first, last = logged(tmp_path / "run", "val_loss")
    assert last < first - 0.01


def test_validation_images_are_held_out_of_training(shapes_json):
    corpus = load_corpus([Source(shapes_json)], [], DataRecipe())
    assert (len(corpus.train), len(corpus.val)) == (108, 12)
    assert not {sample.path for sample in corpus.train} & {sample.path for sample in corpus.val}


@pytest.mark.parametrize(("damage", "words"), [(None, "names a missing image"), (200, "3.png' is cut short")])
def test_a_bad_image_is_named_before_anything_is_written(tightbox, tiny_recipe, tmp_path, damage, words):
    data, image = write_coco(tmp_path / "data", 5), tmp_path / "data/images/3.png"
    if damage is None:
        image.unlink()
    else:
        image.write_bytes(image.read_bytes()[:damage])
    tightbox("train", tiny_recipe, "--data", data, "--out", tmp_path / "run", fails=words)
    assert not (tmp_path / "run").exists()
