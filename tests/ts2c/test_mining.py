"""The steps of TS²C, each against a plain statement of it."""

import math

import numpy as np
import pytest
import torch
from torchvision.ops import roi_align

from training.ops.roi_align import FrozenPool
from training.recipes.ts2c_schema import MaskRecipe, MiningRecipe, OicrRecipe
from training.ts2c.losses import PseudoBoxes, assign, choose_pseudo_boxes, class_loss, weak_losses
from training.ts2c.mining import LEVELS, fill_holes, mine, purity_and_surround
from training.ts2c.model.predictions import BoxPredictions
from training.ts2c.pseudo_masks import IGNORED, activation_maps, pseudo_mask, saliency


def by_a_plain_loop(confidence, box, context, top):
    x1, y1, x2, y2 = box
    across, down = (max(1, round(side * (context - 1) / 2)) for side in (x2 - x1, y2 - y1))
    inside, around = [], []
    for (y, x), value in np.ndenumerate(confidence):
        if x1 <= x < x2 and y1 <= y < y2:
            inside.append(value)
        elif x1 - across <= x < x2 + across and y1 - down <= y < y2 + down:
            around.append(value)
    highest = sorted(around, reverse=True)[: math.ceil(len(around) * top)]
    return np.mean(inside), np.mean(highest) if around else 0


@pytest.mark.parametrize(("context", "top"), [(1.25, 0.5), (1.5, 0.25), (1.125, 0.75), (2, 1)])
def test_mining_agrees_with_a_plain_loop(context, top):
    rng = np.random.default_rng(0)
    at_an_edge, in_a_corner, no_surround, one_cell = [0, 5, 12, 20], [20, 15, 37, 29], [0, 0, 37, 29], [9, 9, 10, 10]
    spans = [np.sort([rng.choice(side + 1, 2, replace=False) for side in (37, 29)]) for _ in range(30)]
    boxes = [at_an_edge, in_a_corner, no_surround, one_cell, *(each.T.ravel().tolist() for each in spans)]
    smooth = rng.random((29, 37)) ** 3
    for confidence, tolerance in ((np.floor(smooth * LEVELS) / LEVELS, 1e-4), (smooth, 1 / LEVELS)):
        found = purity_and_surround(torch.tensor(confidence).float(), torch.tensor(boxes).float(), context, top)
        expected = np.transpose([by_a_plain_loop(confidence, box, context, top) for box in boxes])
        np.testing.assert_allclose(found[0], expected[0], atol=1e-4)
        np.testing.assert_allclose(found[1], expected[1], atol=tolerance)
        assert found[1][2] == 0


def test_the_surround_is_what_tells_a_whole_object_from_its_part():
    maps = torch.zeros(1, 30, 40)
    maps[0, 10:20, 10:30] = 0.8
    maps[0, 12:16, 14:20] = 1
    part, whole, loose, tiny, off = (
        [150, 125, 190, 155],
        [100, 100, 300, 200],
        [50, 50, 350, 250],
        [200, 150, 200.1, 150.1],
        [500, 500, 600, 600],
    )
    boxes = torch.tensor([part, whole, loose, tiny, off])
    tight, pure = (mine(maps, boxes, (400, 300), MiningRecipe(method))[0] for method in ("tight", "purity"))
    assert (tight.argmax(), pure.argmax()) == (1, 0)
    assert tight.isfinite().all()


def test_spreading_fills_a_hole_from_cells_that_look_alike():
    features, maps = torch.zeros(2, 6, 6), torch.zeros(1, 6, 6)
    features[0, :, :3] = features[1, :, 3:] = maps[0, :, :3] = 1
    holed = maps.clone()
    holed[0, 2, 1] = 0
    torch.testing.assert_close(fill_holes(holed, features), maps, atol=0.07, rtol=0)


def test_a_pseudo_mask_ignores_conflicts_and_what_nothing_claims():
    maps = activation_maps(torch.tensor([[[10, 8, 9, -3, 5, 0.0]], [[0, 0, 4, 0, 0, 4.0]]]))
    salient = torch.tensor([[0.9, 0.01, 0.9, 0.01, 0.5, 0.5]])
    assert pseudo_mask(maps, salient, torch.tensor([2, 6]), MaskRecipe()).tolist() == [
        [3, IGNORED, IGNORED, 0, IGNORED, 7]
    ]
    assert not pseudo_mask(maps[:0], salient, torch.tensor([]), MaskRecipe()).any()


@pytest.mark.parametrize("shape", [(12, 16), (90, 120), (3, 60)])
def test_saliency_is_high_where_a_map_is_unlike_its_border(shape):
    features, (y, x) = torch.tensor([1.0, 0]).view(2, 1, 1).repeat(1, *shape), (side // 3 for side in shape)
    features[:, y : 2 * y, x : 2 * x] = torch.tensor([0, 1.0]).view(2, 1, 1)
    found = saliency(features)
    assert found[shape[0] // 2, shape[1] // 2] > 0.9
    assert found[0, 0] < 0.06


def test_seeds_come_from_the_pool_and_two_classes_never_share_one():
    boxes, scores = (
        torch.arange(16.0).view(4, 4),
        torch.tensor([[0.9, 0, 0.9], [0.5, 0, 0.6], [0.2, 0, 0.3], [0, 1, 0]]),
    )
    present, favour = torch.tensor([0, 2]), torch.zeros(2, 4)
    assert choose_pseudo_boxes(scores, boxes, present, favour).weights.tolist() == pytest.approx([0.9, 0.6])
    favour[:, 0] = -torch.inf
    seeds = choose_pseudo_boxes(scores, boxes, present, favour)
    assert (seeds.boxes[:, 0].tolist(), seeds.weights.tolist()) == ([4, 8], pytest.approx([0.5, 0.3]))


def test_proposals_join_the_nearest_seed_and_take_its_weight():
    seeds = PseudoBoxes(
        torch.tensor([[0, 0, 10, 10.0], [20, 0, 30, 10]]), torch.tensor([4, 1]), torch.tensor([0.8, 0.2])
    )
    boxes = torch.tensor([[0, 0, 10, 5.0], [20, 0, 30, 4], [20, 0, 30, 9], [0, 50, 9, 60]])
    plain, sparing = assign(boxes, seeds, 0), assign(boxes, seeds, 0.1)
    assert (plain.labels.tolist(), plain.weights.tolist()) == ([5, 0, 2, 0], pytest.approx([0.8, 0.2, 0.2, 0.8]))
    assert sparing.weights[3] == 0
    assert class_loss(torch.zeros(4, 6), sparing).item() == pytest.approx(math.log(6) * 1.2 / 3)


def test_the_image_loss_is_a_mean_and_no_gradient_reaches_a_teacher():
    evidence, logits = (
        torch.tensor([[0.5, 0.1], [0.3, 0.1]], requires_grad=True),
        torch.zeros(2, 3, 3, requires_grad=True),
    )
    boxes = torch.tensor([[0, 0, 9, 9.0], [20, 20, 30, 30]])
    losses = weak_losses(
        BoxPredictions(logits, evidence, None), boxes, torch.tensor([0]), torch.zeros(1, 2), OicrRecipe()
    )
    assert losses["image"].item() == pytest.approx(-math.log(0.8))
    assert losses["refinement_1"].item() == pytest.approx(0.5 * math.log(3))
    losses["refinement_2"].backward()
    assert (evidence.grad, logits.grad.abs().sum(dim=(0, 2)).sign().tolist()) == (None, [0, 1, 0])


def test_the_frozen_pool_is_torchvisions_roi_align():
    torch.manual_seed(0)
    features, corners = torch.randn(1, 5, 9, 12), torch.rand(200, 2) * 240 - 60
    rois = torch.cat([torch.zeros(200, 1), corners, corners + torch.rand(200, 2) * 150], dim=1)
    torch.testing.assert_close(FrozenPool(7, 14)(features, rois), roi_align(features, rois, 7, 1 / 14, 2, True))
