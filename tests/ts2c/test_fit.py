"""What a detector's training promises, on runs of a few steps."""

import csv
import json

import click
import numpy as np
import pytest
import torch
from shapes import write_things

from export.bundling import export_detector
from runtime import Detector, InputError, Refiner
from runtime.datasets import SavedProposals
from runtime.datasets.saved_proposals import image_key
from training.commands import train
from training.data import disk_cache
from training.data.source import Source
from training.engine import resume
from training.engine.tensor_files import read_tensors
from training.recipes.loader import load_recipe
from training.ts2c.checkpoint import load_detector
from training.ts2c.data import training_proposals
from training.ts2c.fit import fit_detector
from training.ts2c.model.backbones import Vgg
from training.ts2c.stages import Stages
from training.ts2c.training_loop import lr_factor
from training.ubbr.checkpoint import load_checkpoint
from training.ubbr.model.network import UBBR


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_things(tmp_path_factory.mktemp("few"), 8)


@pytest.fixture(scope="module")
def fit(root, tiny_backbone, few):
    def run(out, *changes, data=few[0]):
        settings = [f"model.trunk={tiny_backbone}", "train.steps=10", "model.dropout=0.2", *changes]
        return fit_detector(
            load_recipe(root / "tests/support/recipes/tiny-detector.yaml", settings), [Source(data)], out
        )

    return run


@pytest.fixture(scope="module")
def plain(fit, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("plain"))


def assert_same_weights(*files):
    torch.testing.assert_close(*(read_tensors(each, "a detector's weights")[0] for each in files), rtol=0, atol=0)


def test_no_true_box_reaches_training(fit, few, plain, tmp_path, monkeypatch):
    shipped = load_recipe("ts2c-labels-alone")
    assert (shipped.data.proposals, shipped.model.trunk) == ("regions", "facebook/dinov2-small")
    for refiner in (Refiner, UBBR):
        monkeypatch.setattr(refiner, "__init__", lambda *_, **__: pytest.fail("a refiner was made"))
    document = json.loads(few[1].read_text())
    wrong = document | {"annotations": [each | {"bbox": [0, 0, 3, 3], "area": 9} for each in document["annotations"]]}
    few[1].with_name("wrong.json").write_text(json.dumps(wrong))
    for name in ("things.json", "wrong.json"):
        assert_same_weights(plain, fit((tmp_path / name).with_suffix(""), data=few[1].with_name(name)))


@pytest.mark.parametrize("stage", ["classify", "mask", "segment", "pools", "detect", "best_boxes", "retrain"])
def test_a_run_stopped_in_any_stage_resumes_to_the_same_weights(fit, plain, tmp_path, monkeypatch, stage):
    real, calls = getattr(Stages, stage), []

    def stopping(*arguments):
        calls.append(None)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(resume, "SAVE_SECONDS", 0)
    monkeypatch.setattr(Stages, stage, stopping)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path)
    assert_same_weights(plain, fit(tmp_path))
    assert len(calls) == (7 + 8 if stage in ("mask", "pools", "best_boxes") else 1 + 20)
    fit(tmp_path)
    assert len(calls) in (15, 21)


def test_the_default_recipe_resumes_and_names_its_refiner(root, tiny_backbone, few, tmp_path, monkeypatch):
    changes = [f"model.trunk={tiny_backbone}", "train.steps=4"]
    recipe = load_recipe(root / "tests/support/recipes/tiny-default-detector.yaml", changes)
    whole = fit_detector(recipe, [Source(few[0])], tmp_path / "whole")
    assert load_detector(whole).history["proposals"].startswith("refiner ")
    real, calls = Stages.classify_proposals, []

    def stopping(*arguments):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(resume, "SAVE_SECONDS", 0)
    monkeypatch.setattr(Stages, "classify_proposals", stopping)
    with pytest.raises(KeyboardInterrupt):
        fit_detector(recipe, [Source(few[0])], tmp_path / "stopped")
    assert_same_weights(whole, fit_detector(recipe, [Source(few[0])], tmp_path / "stopped"))


def test_the_pooled_head_still_trains_on_selective_search(fit, tmp_path):
    checkpoint = load_detector(fit(tmp_path, "model.head=pooled", "data.proposals=selective-search"))
    assert (checkpoint.history["proposals"], checkpoint.history["retrained"]["steps"]) == ("selective-search", 10)


def test_another_runs_folder_is_refused_and_kept(fit, plain, things, root, tmp_path):
    before = plain.read_bytes()
    with pytest.raises(InputError, match=r"holds a run with mining\.pool = 20"):
        fit(plain.parent, "mining.pool=5")
    with pytest.raises(InputError, match="holds a run with other data"):
        fit(plain.parent, data=things[0])
    (tmp_path / "model.safetensors").write_bytes(b"a refiner's")
    with pytest.raises(InputError, match="holds another model"):
        fit(tmp_path)
    assert plain.read_bytes() == before


def test_weights_of_the_wrong_kind_or_backbone_are_named(plain, tiny_backbone, tmp_path):
    with pytest.raises(InputError, match="holds a detector; give the weights of a refiner"):
        load_checkpoint(plain)
    with pytest.raises(InputError, match="cannot load the backbone"):
        load_detector(plain, str(tmp_path))
    changed = load_detector(plain).frozen.net
    changed.layernorm.bias.add_(1)
    changed.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"is not the one that .* was trained on"):
        load_detector(plain, str(tmp_path))


def test_saved_proposals_are_recorded_and_a_time_budget_ends_each_stage(fit, few, refiner, tmp_path):
    found = {image_key(path): refiner.propose(path, 20) for path in few[0].with_name("images").iterdir()}
    SavedProposals("a refiner", found).save(tmp_path / "saved.npz")
    changes = (
        f"data.proposals={tmp_path / 'saved.npz'}",
        "train.minutes=1e-9",
        "mining.method=none",
        "detector.regress=true",
    )
    checkpoint = load_detector(fit(tmp_path / "run", *changes))
    assert (checkpoint.history["proposals"], list(checkpoint.parts)) == ("a refiner", ["detector", "retrained"])
    assert checkpoint.history["detector"]["steps"] == 1


def test_a_run_reads_each_images_proposals_once_and_does_not_hash_it_for_them(fit, plain, tmp_path, monkeypatch):
    read, reads = training_proposals.disk_cached, []
    monkeypatch.setattr(training_proposals, "disk_cached", lambda *args: reads.append(args[1]) or read(*args))
    monkeypatch.setattr(disk_cache, "image_key", lambda path: pytest.fail(f"{path} was hashed again"))
    assert_same_weights(plain, fit(tmp_path))
    assert len(reads) == len(set(reads)) == 8


def test_a_small_set_gets_fewer_steps():
    recipe = load_recipe("ts2c-voc07")
    assert [recipe.train.steps_for(recipe.retrain.steps, images) for images in (20, 500, 2500)] == [600, 2500, 4000]


def test_the_papers_recipe_has_its_backbone_and_schedule():
    recipe, backbone = load_recipe("ts2c-paper"), Vgg()
    rates = [
        recipe.detector.lr * lr_factor(step, step / recipe.detector.steps, recipe.train) for step in (0, 39_999, 40_000)
    ]
    assert (rates, recipe.detector.steps) == (pytest.approx([1e-3, 1e-3, 1e-4]), 70_000)
    assert backbone(torch.zeros(1, 32, 48, 3, dtype=torch.uint8)).shape == (1, 512, 4, 6)
    convolutions = [(each.weight.requires_grad, each.dilation[0]) for each in backbone.net if hasattr(each, "weight")]
    assert convolutions == [(False, 1)] * 4 + [(True, 1)] * 6 + [(True, 2)] * 3


def test_the_papers_recipe_lowers_its_losses_and_exports(few, tmp_path):
    """On small images, with narrow heads and no download."""
    sizes = "data.scales=[32, 48]", "model.short_side=48", "model.head_width=32", "model.map_width=16"
    changes = "train.init=random", "detector.steps=30", "retrain.steps=3", "detector.lr=0.01", "classifier.lr=0.01"
    weights = fit_detector(load_recipe("ts2c-paper", [*sizes, *changes]), [Source(few[0])], tmp_path / "run")
    rows = list(csv.DictReader((tmp_path / "run/logs/detector/version_0/metrics.csv").read_text().splitlines()))
    assert set(rows[0]) == {"step", "classes", "masks", "image", "refinement_1", "refinement_2", "refinement_3"}
    totals = [sum(float(value) for name, value in row.items() if name != "step") for row in rows]
    assert np.mean(totals[-3:]) < 0.95 * np.mean(totals[:2])
    export_detector(load_detector(weights), tmp_path / "bundle", retrained=False)
    assert len(Detector(tmp_path / "bundle").detect(few[0].with_name("images") / "0.png", 0, top_k=3).boxes) == 3


def test_workers_are_refused_for_a_detector(few):
    with pytest.raises(click.UsageError, match="leave out --workers"):
        train.main(["ts2c-voc07", "--data", str(few[0]), "--workers", "2"], standalone_mode=False)
