"""The parts of the heads that compare a box with its surroundings, their proposals, and the closing report."""

import numpy as np
import pytest
import torch
from PIL import Image

from runtime import InputError
from runtime.geometry import pairwise_iou
from training.recipes.loader import load_recipe
from training.ts2c import report
from training.ts2c.best_boxes import vote
from training.ts2c.data.labels import LabelledImage
from training.ts2c.data.regions import region_boxes
from training.ts2c.model.cell_weights import bin_weights, inside_and_ring
from training.ts2c.model.contrast_heads import OicrHead
from training.ts2c.model.trimming import trimmed
from training.ts2c.quality_losses import draw_near, image_logits


def test_cell_weights_give_the_means_of_plain_slices():
    rng = np.random.default_rng(0)
    features = torch.from_numpy(rng.random((1, 1, 20, 30), np.float32))
    padded = torch.nn.functional.pad(features[0, 0], (10, 10, 10, 10))
    for _ in range(30):
        (x, y), (width, height) = rng.integers(0, 12, 2).tolist(), (2 * rng.integers(1, 5, 2)).tolist()
        box = torch.tensor([[x, y, x + width, y + height]], dtype=torch.float32)
        inner = features[0, 0, y : y + height, x : x + width]
        outer = padded[10 + y - height // 2 :, 10 + x - width // 2 :][: 2 * height, : 2 * width]
        inside, ring = (each @ features.flatten() for each in inside_and_ring(box, 2, features))
        assert inside.item() == pytest.approx(inner.mean().item(), abs=1e-5)
        assert ring.item() == pytest.approx(((outer.sum() - inner.sum()) / (3 * width * height)).item(), abs=1e-5)
        rows, columns = bin_weights(box, 2, features)
        quarters = inner.reshape(2, height // 2, 2, width // 2).mean(dim=(1, 3))
        torch.testing.assert_close((rows @ features[0] @ columns.mT)[0], quarters)


def test_the_detection_stream_prefers_an_object_to_its_part_and_to_the_whole_image():
    recipe = load_recipe("ts2c-labels-alone", ["model.projection=2"])
    head = OicrHead(recipe.model, 2, 1, 2, recipe.detector)
    head.maps.load_state_dict({"weight": 20 * torch.eye(2), "bias": torch.full((2,), -10.0)})
    features = torch.zeros(1, 2, 20, 20)
    features[0, 0, 5:15, 5:15], features[0, 0, 6:9, 6:9] = 1, 3
    boxes = torch.tensor([[6, 6, 9, 9], [5, 5, 15, 15], [0, 0, 20, 20.0]])
    assert head.predict(features, boxes).evidence[:, 0].argmax() == 1


def test_a_weak_detector_trims_its_boxes_but_not_at_the_images_edge():
    recipe = load_recipe("ts2c-labels-alone", ["model.projection=2", "detector.trim=0.5"])
    head, features = OicrHead(recipe.model, 2, 10, 2, recipe.detector), torch.zeros(1, 2, 10, 20)
    boxes = torch.tensor([[50, 20, 150, 80], [0, 2, 200, 97], [50, 50, 60, 55.0]])
    assert head(features, boxes)[0].tolist() == [[55, 25, 145, 75], [0, 4, 200, 94], [52, 51, 58, 54]]


def test_a_trimmed_box_lies_inside_the_box_and_keeps_most_of_it():
    rng = np.random.default_rng(0)
    corners = torch.from_numpy(rng.uniform(-20, 200, (500, 2)))
    boxes = torch.cat([corners, corners + torch.from_numpy(np.exp(rng.uniform(0, 5, (500, 2))))], dim=1)
    after = trimmed(boxes, torch.zeros(1, 1, 10, 15), 14, 2)
    assert ((after - boxes) * torch.tensor([1, 1, -1, -1]) >= 0).all()
    assert (after[:, 2:] - after[:, :2] >= 0.599 * (boxes[:, 2:] - boxes[:, :2])).all()


def test_regions_find_what_differs_in_features():
    pixels, features = np.zeros((140, 280, 3), np.uint8), np.zeros((10, 20, 3), np.float32)
    pixels[28:98, 70:182], features[..., 0], features[2:7, 5:13] = 200, 1, [0, 1, 0]
    boxes = region_boxes(Image.fromarray(pixels).resize((560, 280)), features)
    assert pairwise_iou(np.array([[140, 56, 364, 196.0]]), boxes).max() > 0.85


@pytest.mark.parametrize(("size", "cells"), [((1, 1), (4, 4)), ((3000, 20), (1, 30)), ((9, 900), (30, 1))])
def test_a_blank_image_of_any_shape_has_a_region(size, cells):
    boxes = region_boxes(Image.new("RGB", size), np.zeros((*cells, 3), np.float32))
    assert len(boxes)
    assert ((boxes >= 0) & (boxes <= np.array(size * 2) + 1e-3)).all()


def test_an_images_logit_follows_the_boxes_that_are_likely_objects():
    logits = torch.tensor([[3.0, -5], [-5, 3]])
    assert image_logits(logits, torch.tensor([1, 1e-4])).tolist() == pytest.approx([3, -5], abs=0.01)


def test_only_boxes_near_a_pseudo_box_teach_the_fit_and_votes_are_weighted():
    boxes = torch.tensor([[0, 0, 10, 10], [50, 50, 60, 60], [0, 0, 10, 14.0]])
    assert sorted(draw_near(boxes, boxes[:1], 5, np.random.default_rng(0)).tolist()) == [0, 2]
    voted = vote(boxes[:2], boxes, torch.tensor([[0.75, 1, 0.25], [0, 0, 0]]))
    assert voted.tolist() == [[0, 0, 10, 11], [50, 50, 60, 60]]


def test_the_report_tells_a_learnable_class_from_random_labels_and_names_companions():
    torch.manual_seed(0)
    labels = (torch.rand(60, 3) < 0.3)[:, [0, 1, 2, 2]]
    descriptors = torch.randn(60, 2, 64)
    descriptors[:, 0, 0] += 12 * labels[:, 0]
    descriptors = torch.nn.functional.normalize(descriptors, dim=2)
    seen = [
        report.Observation(has, has.float(), torch.zeros(4), each, torch.ones(2))
        for has, each in zip(labels, descriptors, strict=True)
    ]
    rows = report.measure(seen, ["real", "random", "cup", "saucer"])
    assert rows["real"].held_out_ap > 0.9 > 0.55 > rows["random"].held_out_ap
    assert (rows["random"].found, rows["random"].false_alarms) == (1, 0)
    text = report.describe(rows, 60)
    assert "random: it is often missed" in text
    assert "cup: it nearly always appears with saucer" in text
    assert "real:" not in text


def test_the_report_samples_a_large_set_but_keeps_a_rare_class():
    images = [LabelledImage(None, f"{number:04}", (1, 1), (int(number > 996),)) for number in range(1000)]
    assert [image.present for image in report.sample(images)] == [(0,)] * 40 + [(1,)] * 3


@pytest.mark.parametrize(
    ("recipe", "change", "words"),
    [
        ("ts2c-voc07", "data.proposals=selective-search", "start from the recipe ts2c-labels-alone"),
        ("ts2c-voc07", "mining.method=tight", "start from the recipe ts2c-labels-alone"),
        ("ts2c-voc07", "detector.trim=1", "set detector.trim to 0"),
        ("ts2c-voc07", "model.trunk=vgg16", "needs a frozen backbone"),
        ("ts2c-paper", "data.proposals=regions", "need a frozen backbone"),
    ],
)
def test_settings_that_cannot_train_together_are_refused(recipe, change, words):
    with pytest.raises(InputError, match=words):
        load_recipe(recipe, [change])
