"""The model that ships."""

import runpy

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data, segmentation
from skimage.filters import sobel

from export.bundling import export_bundle
from export.parity import largest_differences
from export.torch_backend import torch_refiner
from runtime import Refiner
from runtime.bundle import SHIPPED_BUNDLE
from runtime.geometry import iou
from training.checkpoint import load_checkpoint
from training.jitter import jitter
from training.recipe import load_recipe


def test_the_weights_export_to_the_shipped_bundles_outputs(refiner, photo, rough, tmp_path):
    export_bundle(load_checkpoint("ubbr-fast"), tmp_path / "bundle")
    fresh, cases = Refiner(tmp_path / "bundle"), [(Image.fromarray(photo), rough)]
    assert (fresh.bundle.resizing, fresh.bundle.defaults) == (refiner.bundle.resizing, refiner.bundle.defaults)
    for reference in (fresh, torch_refiner(None, "ubbr-fast")):
        assert np.max(largest_differences(reference, refiner, cases, passes=3)) < 0.01


def test_the_recipe_is_the_one_that_made_the_weights():
    assert load_checkpoint("ubbr-fast").recipe == load_recipe("ubbr-fast")


def test_the_bundle_is_small():
    assert 1e6 < sum(path.stat().st_size for path in SHIPPED_BUNDLE.iterdir()) <= 15e6


def coin_boxes(coins):
    """Found by a watershed, so independent of any model."""
    markers = np.select([coins < 30, coins > 150], [1, 2])
    regions, _ = ndimage.label(ndimage.binary_fill_holes(segmentation.watershed(sobel(coins), markers) == 2))
    boxes = np.array([[x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(regions)], dtype=float)
    return boxes[(boxes[:, 2:] - boxes[:, :2] > 20).all(axis=1)]


def test_it_tightens_an_unseen_kind_of_object_in_a_real_photo(refiner):
    coins = data.coins()
    truth = np.tile(coin_boxes(coins), (5, 1))
    assert len(truth) == 5 * 24
    rough = jitter(truth, "rough", coins.shape[::-1], np.random.default_rng(0))
    assert iou(refiner.refine(coins, rough).boxes, truth).mean() > 0.8
    assert iou(refiner.refine(coins, truth).boxes, truth).mean() > 0.95


def test_the_demo_draws_its_picture(root, tmp_path, capsys):
    runpy.run_path(root / "examples/demo.py")["main"](tmp_path / "demo.png")
    with Image.open(tmp_path / "demo.png") as picture:
        assert picture.width > picture.height > 700
    assert "coins" in capsys.readouterr().out
