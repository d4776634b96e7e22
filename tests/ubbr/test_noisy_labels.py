"""Fine-tuning does not take noisy labels as exact."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from shapes import write_coco

from runtime import Prior, Refiner
from runtime.geometry import iou
from training.data.jitter import jitter
from training.data.source import Source
from training.engine.resume import SafetensorsIO
from training.recipes.loader import load_recipe
from training.ubbr.checkpoint import load_checkpoint
from training.ubbr.data.batches import TrainingBatches
from training.ubbr.data.corpus import Corpus
from training.ubbr.fit import fit
from training.ubbr.noisy_labels import corrected_labels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def test_noisy_labels_are_corrected_and_careful_or_evenly_padded_ones_are_not(shapes_json):
    samples, rng = Source(shapes_json).read(), np.random.default_rng(0)
    careful, truth = samples[:20], samples[20:40]
    noisy = [replace(each, boxes=jitter(each.boxes, "crowd", each.size, rng)) for each in truth]
    padded = [replace(each, boxes=each.boxes + np.float32([-5, -5, 5, 5])) for each in samples[40:60]]
    sets = {sample: number for number, part in enumerate((careful, noisy, padded)) for sample in part}
    corpus = Corpus(list(sets), [], sets)
    checkpoint = load_checkpoint("ubbr-fast")
    corrected = corrected_labels(checkpoint.model, checkpoint.recipe, corpus, may_wait=True)
    assert all((corrected[each] == each.boxes).all() for each in careful + padded)
    before, after = (np.vstack(boxes) for boxes in zip(*((each.boxes, corrected[each]) for each in noisy), strict=True))
    true_boxes = np.vstack([each.boxes for each in truth])
    assert iou(before, true_boxes).mean() < 0.82 < 0.92 < iou(after, true_boxes).mean()


def test_labels_that_cannot_be_judged_are_not_exact_in_the_first_epoch_and_a_resumed_run_keeps_its_corrections(
    tmp_path, monkeypatch
):
    verdicts, kinds, start = ["unsure", "off"], [], TrainingBatches.__init__
    monkeypatch.setattr(Refiner, "calibrate", lambda *_: replace(Prior.of({"near": 1}), verdict=verdicts.pop(0)))
    monkeypatch.setattr(
        TrainingBatches, "__init__", lambda self, *args: kinds.append(set(args[1].boxes.kinds)) or start(self, *args)
    )
    data, states = [Source(write_coco(tmp_path / "data", 3))], []
    for steps in (2, 3):
        settings = [f"train.steps={steps}", "train.epoch_steps=1", "closeup.first_looks=4"]
        fit(load_recipe("ubbr-finetune", settings), data, tmp_path / "run")
        states.append(SafetensorsIO().load_checkpoint(tmp_path / "run/resume.safetensors"))
    assert not kinds[0] & {"exact", "near", "crowd"}
    assert all("exact" in each for each in kinds[1:])
    torch.testing.assert_close(states[0]["corrected"], states[1]["corrected"], atol=0, rtol=0)
