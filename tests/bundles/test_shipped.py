"""The shipped refiner's bundle and weights."""

import json
import runpy
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array
from PIL import Image

from export.bundling import export_bundle
from export.parity import largest_differences
from export.torch_backend import torch_refiner
from runtime import Refiner
from runtime.bundles.graphs import CROP_GRAPHS
from runtime.bundles.manifest import read_bundle
from runtime.bundles.registry import SHIPPED_BUNDLE
from training.recipes.loader import load_recipe
from training.ubbr.checkpoint import load_checkpoint, save_checkpoint

pytestmark = pytest.mark.slow


def test_the_weights_export_to_the_shipped_bundles_outputs(refiner, photo, rough, tmp_path):
    export_bundle(load_checkpoint("ubbr-fast"), tmp_path / "bundle")
    fresh, cases = Refiner(tmp_path / "bundle"), [(Image.fromarray(photo), rough)]
    new, shipped = (json.loads((each.bundle.folder / "manifest.json").read_text()) for each in (fresh, refiner))
    assert all(new[key] == shipped[key] for key in ("preprocessing", "defaults", "window", "closeup"))
    for reference in (fresh, torch_refiner(None, "ubbr-fast")):
        assert np.max(largest_differences(reference, refiner, cases, passes=3)) < 0.01


def test_the_recipes_are_the_ones_that_made_the_weights():
    shipped, recipe = load_checkpoint("ubbr-fast").recipe, load_recipe("ubbr-fast")
    # The weights record their last run. The recipe starts from ImageNet, and has the budget of all the runs.
    assert replace(shipped, train=replace(shipped.train, init="imagenet", minutes=recipe.train.minutes)) == recipe
    assert load_checkpoint("ubbr-coco60").recipe == load_recipe("ubbr-coco60")


def test_a_trained_models_weights_are_stored_in_fp16(refiner, tiny_bundle):
    for bundle in (refiner.bundle, read_bundle(tiny_bundle)):
        for name in set(bundle.graphs) - set(CROP_GRAPHS):
            weights = list(map(to_array, onnx.load_from_string(bundle.read_graph(name)).graph.initializer))
            # Not all: small ones are left, and so is a batch norm that the exporter has not folded.
            assert sum(each.size for each in weights if each.dtype == np.float16) > 0.8 * sum(map(np.size, weights))


def test_a_checkpoint_is_stored_in_about_two_bytes_a_weight_and_loses_nothing(tmp_path):
    checkpoint = load_checkpoint("ubbr-fast")
    state = checkpoint.model.state_dict()
    save_checkpoint(checkpoint, tmp_path / "rounded.safetensors")
    assert (tmp_path / "rounded.safetensors").stat().st_size < 2.2 * sum(each.numel() for each in state.values())
    for name in ("closeup.position", "encoder.trunk.net.conv_stem.weight"):
        state[name] *= 1.0001  # Now fp16 cannot hold them.
    save_checkpoint(checkpoint, tmp_path / "other.safetensors")
    for name, each in load_checkpoint(tmp_path / "other.safetensors").model.state_dict().items():
        np.testing.assert_allclose(each, state[name], rtol=1e-6)


def test_the_bundle_is_small():
    assert 1e6 < sum(path.stat().st_size for path in SHIPPED_BUNDLE.iterdir()) <= 15e6


def test_the_demo_draws_its_image(root, tmp_path, capsys):
    runpy.run_path(root / "examples/demo.py")["main"](tmp_path / "demo.png")
    with Image.open(tmp_path / "demo.png") as image:
        assert image.width > image.height > 700
    assert "coins" in capsys.readouterr().out
