import json
import pickle
import shutil

import pytest
import torch
from safetensors.torch import save_file

from runtime import InputError
from training.recipes.ubbr_schema import CloseUpRecipe, ModelRecipe
from training.ubbr.checkpoint import load_checkpoint
from training.ubbr.model.network import UBBR


@pytest.mark.parametrize(
    ("settings", "stride"),
    [
        ({"trunk": "resnet18", "levels": (3,)}, 16),
        ({"trunk": "test_convnext", "levels": (-3, -2, -1), "neck_width": 8}, 8),
        ({"trunk": "test_efficientnet", "levels": (1, 2, 3), "neck_width": 8, "head": "edge"}, 8),
        ({"trunk": "vit_tiny_patch16_224", "levels": (-1,), "trunk_args": {"dynamic_img_size": True}}, 16),
        ({"trunk": "swin_tiny_patch4_window7_224", "levels": (1,), "trunk_args": {"strict_img_size": False}}, 8),
    ],
)
def test_any_timm_backbone_gives_a_map_with_a_border(settings, stride):
    model = UBBR(ModelRecipe(head_width=8, **settings)).eval()
    features = model.encoder(torch.full((1, 224, 256, 3), 200, dtype=torch.uint8))
    assert features.shape == (1, model.encoder.channels, 224 // stride + 2, 256 // stride + 2)
    assert not features[..., [0, -1]].any()
    assert model.head(features, torch.tensor([[10.0, 10, 90, 60]])).isfinite().all()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"trunk": "resnet19"}, "timm has no model"),
        ({"trunk": "hf-hub:someone/model"}, "timm has no model"),
        ({"trunk": "resnet18", "levels": (9,)}, "model.levels"),
        ({"trunk": "resnet18", "trunk_args": {"checkpoint_path": "x.pth"}}, "only numbers and booleans"),
        ({"trunk": "vit_tiny_patch16_224", "levels": (-1,)}, "dynamic_img_size"),
    ],
)
def test_a_backbone_that_cannot_serve(settings, words):
    with pytest.raises(InputError, match=words):
        UBBR(ModelRecipe(head_width=8, **settings))


def test_a_close_up_backbone_with_the_wrong_strides_is_named():
    closeup = CloseUpRecipe(enabled=True, trunk="test_resnet", levels=(0, 1, 2))
    with pytest.raises(InputError, match=r"not 4, 8 and 16.*closeup\.levels"):
        UBBR(ModelRecipe(trunk="test_resnet", head_width=8), closeup)


def test_freezing_stops_at_the_stride_and_batch_norm_keeps_its_statistics():
    backbone = UBBR(ModelRecipe(trunk="resnet18", head_width=8)).train().encoder.trunk
    backbone.freeze(stride=4, depthwise=False)
    trained = {name.split(".")[0] for name, each in backbone.net.named_parameters() if each.requires_grad}
    assert trained == {"layer2", "layer3"}
    backbone(torch.full((2, 64, 64, 3), 255, dtype=torch.uint8))
    assert not backbone.net.bn1.running_mean.any()


def test_stages_past_the_last_level_are_frozen():
    backbone = UBBR(ModelRecipe(trunk="mobilenetv3_small_050", levels=(2,), head_width=8)).encoder.trunk
    backbone.freeze(stride=0, depthwise=False)
    backbone(torch.full((1, 64, 64, 3), 255, dtype=torch.uint8))[-1].sum().backward()
    assert {(each.requires_grad, each.grad is not None) for each in backbone.parameters()} == {
        (True, True),
        (False, False),
    }


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_is_refused_and_never_run(tmp_path):
    (tmp_path / "model.ckpt").write_bytes(pickle.dumps(Tripwire(tmp_path / "ran")))
    with pytest.raises(InputError, match="not a tightbox checkpoint"):
        load_checkpoint(tmp_path / "model.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({"format_version": 7}, "newer tightbox"),
        ({"format_version": 1, "kind": "training state"}, "model.safetensors"),
        ({"format_version": 1, "kind": "weights", "recipe": {"name": "x", "model": {"trunk": "resnet18"}}}, "not fit"),
    ],
)
def test_a_checkpoint_that_cannot_be_used(tmp_path, header, words):
    save_file({"x": torch.zeros(1)}, tmp_path / "x.safetensors", {"tightbox": json.dumps(header)})
    with pytest.raises(InputError, match=words):
        load_checkpoint(tmp_path / "x.safetensors")


def test_a_run_named_like_the_shipped_weights_is_never_passed_over(root, tmp_path, monkeypatch):
    shutil.copytree(root / "tests/stored/v1", tmp_path / "ubbr-fast")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"write \./ubbr-fast for the run"):
        load_checkpoint("ubbr-fast")
    assert load_checkpoint("./ubbr-fast").recipe.name == "tiny"


def test_a_recipe_without_weights_says_to_train():
    with pytest.raises(InputError, match="no shipped weights; run 'tightbox train'"):
        load_checkpoint("ubbr-paper")
