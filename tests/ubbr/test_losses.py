"""What training learns from: the box generator, the augmented batches, the offsets and the losses."""

import math

import numpy as np
import pytest
import torch

from runtime.datasets import read_dataset
from runtime.geometry import box_sizes, clip, iou, pairwise_iou
from runtime.inputs.resizing import Resizing
from training.data.jitter import jitter
from training.ops.box_coding import apply_deltas, get_deltas
from training.ops.losses import iou_loss, smooth_l1_loss
from training.recipes.loader import load_recipe
from training.recipes.ubbr_schema import BoxRecipe
from training.ubbr.data.batches import TrainingBatches
from training.ubbr.data.corpus import Corpus
from training.ubbr.data.objects import Objects
from training.ubbr.data.pairs import training_pairs

TRUTH = np.tile(np.array([400, 450, 600, 550], np.float32), (4000, 1))
IMAGE = (1000, 1000)


@pytest.mark.parametrize(("alpha", "beta", "t"), [(0.35, 0.5, 0.3), (0.25, 0.35, 0.5), (0.45, 0.65, 0.0)])
def test_rough_boxes_fill_the_papers_ranges(alpha, beta, t):
    boxes = jitter(TRUTH, "rough", IMAGE, np.random.default_rng(0), alpha, beta, t)
    shifts, scales = ((boxes[:, :2] + boxes[:, 2:]) / 2 - 500) / (200, 100), box_sizes(boxes) / (200, 100)
    assert (shifts.min(), shifts.max()) == pytest.approx((-alpha, alpha), abs=0.01)
    assert (scales.min(), scales.max()) == pytest.approx((1 - beta, 1 + beta), abs=0.01)
    assert t <= iou(boxes, TRUTH).min() < t + 0.1


@pytest.mark.parametrize(
    ("kind", "reach"), [("sloppy", (-0.05, 0.25)), ("near", (-0.08, 0.08)), ("shaky", (-0.25, 0.25)), ("exact", (0, 0))]
)
def test_the_other_kinds_move_each_side(kind, reach):
    outward = (jitter(TRUTH, kind, IMAGE, np.random.default_rng(0)) - TRUTH) / (-200, -100, 200, 100)
    np.testing.assert_allclose([outward.min(axis=0), outward.max(axis=0)], np.transpose([reach] * 4), atol=0.002)


def test_a_box_aims_at_the_object_that_it_overlaps_most():
    truth = np.array([[0, 0, 100, 100], [30, 0, 130, 100]], np.float32)
    boxes, *_, rows = training_pairs(Objects.of(truth), (140, 100), np.random.default_rng(0), BoxRecipe(per_object=50))
    targets = truth[rows]
    assert len(boxes) == 100
    np.testing.assert_array_equal(boxes, clip(boxes, (140, 100)))
    np.testing.assert_array_equal(iou(boxes, targets), pairwise_iou(boxes, truth).max(axis=1))
    assert np.bincount(rows).tolist() != [50, 50]


def test_past_the_cap_objects_are_drawn_by_weight():
    truth = np.array([[0, 0, 50, 50], [200, 200, 250, 250]], np.float32)
    recipe = BoxRecipe(per_object=900, per_image=1000)
    boxes, *_, rows = training_pairs(Objects.of(truth, np.array([9.0, 1.0])), IMAGE, np.random.default_rng(0), recipe)
    assert len(boxes) == 1000
    assert (rows == 0).mean() == pytest.approx(0.9, abs=0.03)


def test_targets_follow_their_objects_through_flips_and_crops(shapes_json, tiny_recipe):
    recipe = load_recipe(tiny_recipe, ["data.degrade=0", "data.transpose=0.5", "data.min_crop=0.5"])
    batches = TrainingBatches(Corpus(read_dataset(shapes_json, classes=["block"]), []), recipe, Resizing(128, 256, 8))
    for number in range(15):
        batch = batches[number]
        for index, target in zip(batch.image_index.tolist(), batch.targets.round().int().tolist(), strict=True):
            x1, y1, x2, y2 = target
            bright = batch.pixels[index].min(dim=2).values > 115
            assert bright[y1 + 2 : y2 - 2, x1 + 2 : x2 - 2].all()
            around = bright[max(0, y1 - 3) : y2 + 3, max(0, x1 - 3) : x2 + 3]
            assert around.sum() <= (x2 - x1 + 2) * (y2 - y1 + 2)
    assert all(torch.equal(a, b) for a, b in zip(batches[3][1:-3], batches[3][1:-3], strict=True))


def test_applying_offsets_undoes_getting_them():
    boxes, truth = torch.tensor(jitter(TRUTH, "rough", IMAGE, np.random.default_rng(0))), torch.tensor(TRUTH)
    torch.testing.assert_close(apply_deltas(get_deltas(boxes, truth), boxes), truth, atol=1e-3, rtol=0)


def test_boxes_are_decoded_in_fp32_and_cannot_overflow():
    moved = apply_deltas(torch.tensor([[0, 0, 900, 0]], dtype=torch.bfloat16), torch.tensor([[0, 1000.25, 2, 1001.5]]))
    torch.testing.assert_close(moved, torch.tensor([[-7, 1000.25, 9, 1001.5]]))


def test_known_losses():
    box, target, stay = torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([[5.0, 0, 15, 10]]), torch.zeros(1, 4)
    assert iou_loss(stay, box, target).item() == pytest.approx(math.log(3), abs=1e-4)
    assert iou_loss(stay, box, target + 100).item() == pytest.approx(-math.log(1e-6))
    assert smooth_l1_loss(stay, box, target).item() == pytest.approx(0.5 / 0.1 - 0.5)
    for loss in (iou_loss, smooth_l1_loss):
        assert loss(torch.tensor([[0.5, 0, 0, 0]]), box, target).item() == pytest.approx(0, abs=1e-5)
