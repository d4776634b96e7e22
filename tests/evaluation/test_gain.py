"""What fine-tuning says of its gain."""

import json

import numpy as np
import pytest
from shapes import write_coco

from runtime.cli.main import run
from runtime.datasets import read_dataset
from training import commands
from training.evaluation import finetuning
from training.evaluation.finetuning import describe_gain, measure_gain, save_gain
from training.evaluation.gain import Gain
from training.ubbr import fit
from training.ubbr.checkpoint import load_checkpoint, save_checkpoint


@pytest.mark.parametrize("images", [5, 10, 40])
def test_where_there_is_no_gain_one_is_seldom_claimed(images):
    """The boxes of an image gain or lose together, so resampling boxes would claim one far more often."""
    rng, index = np.random.default_rng(0), np.repeat(np.arange(images), 10)
    gains = [Gain.of(rng.normal(0, 0.05, images)[index] + rng.normal(0, 0.01, len(index)), index) for _ in range(400)]
    assert 0.02 < np.mean([gain.verdict != "no gain" for gain in gains]) < 0.08


@pytest.mark.parametrize(
    ("mean", "images", "verdict"),
    [(0.05, 8, "better"), (-0.05, 8, "worse"), (0.003, 8, "no gain"), (0.3, 4, "too few images")],
)
def test_the_verdict(mean, images, verdict):
    assert Gain.of(np.random.default_rng(0).normal(mean, 1e-3, images), np.arange(images)).verdict == verdict


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    return [each.select([0]) for each in read_dataset(write_coco(tmp_path_factory.mktemp("held-out"), 5))]


def test_unchanged_weights_gain_nothing_over_the_shipped_ones_and_much_over_a_poor_start(held_out, root, tmp_path):
    weights, start = root / "training/weights/ubbr-fast.safetensors", tmp_path / "start.safetensors"
    never_moves = load_checkpoint(root / "tests/stored/v1/model.safetensors")
    for parameter in never_moves.model.head.parameters():
        parameter.data.zero_()
    save_checkpoint(never_moves, start)
    result = measure_gain(weights, str(start), held_out)
    assert result["gain_over"]["shipped"] == {"gain": 0, "uncertainty": 0, "verdict": "no gain"}
    assert result["gain_over"]["start"]["verdict"] == "better"
    assert "no gain over the shipped model" in describe_gain(result)
    assert "helped. The gain over the starting weights is +" in describe_gain(result)


@pytest.mark.parametrize(
    ("gain", "images", "says", "hint"),
    [
        (0.05, 5, "Fine-tuning helped. The gain over the shipped model is +0.050", "Next: tightbox export"),
        (0.0, 5, "no gain over the shipped model", "Next: keep the shipped model"),
        (-0.05, 5, "worse than the shipped model: -0.050", "Next: keep the shipped model"),
        (0.05, 2, "not known whether fine-tuning helped", "Next: compare it"),
    ],
)
def test_the_command_ends_with_the_verdict(held_out, tmp_path, monkeypatch, capsys, gain, images, says, hint):
    weights = tmp_path / "model.safetensors"
    monkeypatch.setattr(fit, "fit", lambda *_: fit.Trained(weights, held_out[:images]))
    monkeypatch.setattr(finetuning, "_ious", lambda _, path: np.full((2, 3, images), 0.8 + gain * (path == weights)))
    assert run(commands.train, ["ubbr-finetune", "--data", "unused.json"]) == 0
    printed = capsys.readouterr()
    assert (printed.out, says in printed.err) == (f"{weights}\n", True)
    assert printed.err.splitlines()[-1].startswith(hint)
    gains = json.loads((tmp_path / "gain.json").read_text())["gain_over"]
    assert {name: each["gain"] for name, each in gains.items()} == {"shipped": gain}


def test_only_our_own_file_is_replaced(tmp_path, caplog):
    path = tmp_path / "gain.json"
    save_gain({"gain": 0.25}, path)
    save_gain({"gain": 0.5}, path)
    assert (json.loads(path.read_text())["gain"], caplog.text) == (0.5, "")
    for users in (path.read_text().replace("0.5", "0.75"), "my notes", "[]"):
        path.write_text(users)
        save_gain({"gain": 0.25}, path)
        assert path.read_text() == users
    assert "left alone" in caplog.text
