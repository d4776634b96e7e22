"""Starting from weights of another format or another crop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from shapes import draw_shapes

from runtime.geometry import iou
from training.data.jitter import jitter
from training.ubbr.checkpoint import load_checkpoint
from training.ubbr.live_refiner import live_refiner
from training.ubbr.model.closeup import CloseUpNet
from training.ubbr.warm_start import transferred


def refined(checkpoint):
    """The mean IoU of sloppy boxes on drawn shapes, and the boxes."""
    refiner, rng = live_refiner(checkpoint.model.eval(), checkpoint.recipe), np.random.default_rng(0)
    images = [draw_shapes(rng)[:2] for _ in range(8)]
    results = [
        refiner.refine(image, jitter(truth, "sloppy", image.size, rng), prior="loose") for image, truth in images
    ]
    boxes = np.vstack([each.boxes for each in results])
    return iou(boxes, np.vstack([truth for _, truth in images])).mean(), boxes


def change_closeup(checkpoint, **changes):
    new = CloseUpNet(replace(checkpoint.recipe.closeup, **changes))
    new.load_state_dict(transferred(checkpoint.model.closeup, new))
    checkpoint.model.closeup = new


def test_a_stored_close_up_gains_neighbours_and_at_first_ignores_them(root):
    checkpoint = load_checkpoint(root / "tests/stored/v2")
    _, before = refined(checkpoint)
    change_closeup(checkpoint, neighbours=3)
    np.testing.assert_allclose(refined(checkpoint)[1], before, atol=1e-3)


def test_the_shipped_close_up_still_works_on_another_crop():
    checkpoint = load_checkpoint("ubbr-fast")
    counts = checkpoint.model.closeup.counts.sum().item()
    change_closeup(checkpoint, size=128, context=2.0, neighbours=0)
    assert refined(checkpoint)[0] > 0.88
    assert checkpoint.model.closeup.counts.sum().item() == pytest.approx(counts, rel=1e-4)


def test_an_empty_neighbour_changes_nothing_wherever_it_lies_and_a_real_one_does():
    closeup, box = load_checkpoint("ubbr-fast").model.closeup, torch.tensor([[0.0, 0, 1, 1]])
    crop = torch.rand(1, 3, 96, 96, generator=torch.Generator().manual_seed(0)) * 255

    def sides(neighbour):
        return closeup(crop, box, torch.tensor([[neighbour] * 6]))[1]

    torch.testing.assert_close(sides([-0.5] * 4), sides([0.42] * 4))
    assert (sides([-0.5] * 4) - sides([0.7, 0, 1.7, 1])).abs().max() > 1e-3
