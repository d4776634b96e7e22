"""What a release wrote must open in every later one. Never regenerate tests/stored: add a folder for a new format."""

import shutil

import numpy as np
import pytest
from PIL import Image

from runtime import Detector, InputError, Prior, Refiner
from runtime.bundles.manifest import read_detector_bundle
from runtime.datasets import SavedProposals


@pytest.fixture(scope="module")
def image():
    image = Image.new("RGB", (160, 128), (30, 30, 30))
    image.paste((220, 200, 160), (50, 40, 100, 100))
    return image


@pytest.fixture(params=["bundle", pytest.param("checkpoint", marks=pytest.mark.slow)])
def stored_as(request):
    return request.param


def open_refiner(folder, stored_as):
    if stored_as == "bundle":
        return Refiner(folder / "bundle")
    from export.torch_backend import torch_refiner

    return torch_refiner(folder / "bundle", folder / "model.safetensors")


def open_detector(folder, stored_as, backbone, parts=("classifier", "segmenter", "detector", "retrained")):
    if stored_as == "bundle":
        return Detector(folder / "bundle")
    from export.torch_backend import torch_detector
    from training.ts2c.checkpoint import load_detector

    checkpoint = load_detector(folder, str(backbone))
    assert list(checkpoint.parts) == list(parts)
    return torch_detector(folder / "bundle", checkpoint)


def test_a_version_1_model_gives_the_boxes_that_it_gave_when_written(root, image, stored_as):
    found = open_refiner(root / "tests/stored/v1", stored_as).refine(image, [[40, 50, 90, 115]], iterations=2).boxes
    np.testing.assert_allclose(found, [[50.036, 39.925, 99.864, 99.892]], atol=0.01)


def test_a_version_2_model_and_a_version_1_prior_give_their_boxes(root, image, stored_as):
    prior = Prior.load(root / "tests/stored/v2/prior.json")
    assert "98% somewhat off and 0% far off. In those somewhat off, sides are 9% too far out" in str(prior)
    refiner = open_refiner(root / "tests/stored/v2", stored_as)
    found = refiner.refine(image, [[40, 50, 90, 115], [44, 36, 107, 109]], prior=prior)
    expected = [[49.353, 40.5, 100.685, 99.643], [50.037, 40.526, 99.616, 99.453]]
    np.testing.assert_allclose(found.boxes, expected, atol=0.01)
    np.testing.assert_allclose(found.quality, [0.9545, 0.9696], atol=0.001)


def test_a_version_3_model_and_version_1_saved_proposals_give_their_proposals(root, image, stored_as):
    saved = SavedProposals.load(root / "tests/stored/v3/proposals.npz").by_key["ab" * 32]
    for found in (saved, open_refiner(root / "tests/stored/v3", stored_as).propose(image, 2)):
        expected = [[49.731, 40.624, 99.381, 99.532], [47.084, 40.734, 103.006, 103.273]]
        np.testing.assert_allclose(found.boxes, expected, atol=0.01)
        np.testing.assert_allclose(found.scores, [0.7973, 0.0945], atol=0.001)


def test_a_version_4_model_and_a_version_2_prior_give_their_boxes(root, image, stored_as):
    prior = Prior.load(root / "tests/stored/v4/prior.json")
    refiner = open_refiner(root / "tests/stored/v4", stored_as)
    found = refiner.refine(image, [[44, 33, 106, 107], [90, 30, 140, 100]], prior=prior)
    expected = [[50.523, 40.86, 99.553, 100.233], [81.685, 36.715, 140.827, 100.666]]
    np.testing.assert_allclose(found.boxes, expected, atol=0.01)
    np.testing.assert_allclose(found.quality, [0.8819, 0.8056], atol=0.001)


def test_a_version_5_model_gives_its_boxes(root, image, stored_as):
    refiner = open_refiner(root / "tests/stored/v5", stored_as)
    found = refiner.refine(image, [[44, 33, 106, 107], [90, 30, 140, 100]], iterations=1)
    expected = [[50.287, 40.514, 99.711, 100.281], [65.424, 37.951, 144.861, 101.597]]
    np.testing.assert_allclose(found.boxes, expected, atol=0.01)
    np.testing.assert_allclose(found.quality, [0.8876, 0.7268], atol=0.001)


def test_a_version_3_detector_gives_its_detections(root, tiny_backbone, stored_as):
    image = Image.new("RGB", (160, 128), (30, 30, 30))
    image.paste((50, 200, 70), (50, 40, 100, 100))
    detector = open_detector(root / "tests/stored/v3/detector", stored_as, tiny_backbone)
    found = detector.detect(image, proposals=[[47, 44, 104, 98], [0, 0, 40, 40]])
    np.testing.assert_allclose(found.boxes, [[50.002, 47.363, 98.614, 96.675]], atol=0.01)
    assert (found.labels, found.scores[0]) == (["block"], pytest.approx(0.989, abs=0.001))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.01), ("int8", 0.1)])
def test_a_version_6_detector_gives_its_detections(root, tiny_backbone, precision, tolerance, tmp_path, monkeypatch):
    """It has an int8 graph, and takes its backbone's weights from the hub's cache."""
    folder, image = root / "tests/stored/v6/detector/bundle", Image.new("RGB", (160, 128), (30, 30, 30))
    image.paste((50, 200, 70), (50, 40, 100, 100))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    shutil.copytree(tiny_backbone, read_detector_bundle(folder).backbone.cached_path.parent)
    found = Detector(folder, precision=precision).detect(image, proposals=[[47, 44, 104, 98], [0, 0, 40, 40]])
    np.testing.assert_allclose(found.boxes, [[50.002, 47.363, 98.614, 96.675]], atol=tolerance)
    assert (found.labels, found.scores[0]) == (["block"], pytest.approx(0.989, abs=0.001))


def test_a_version_6_detector_with_contrast_heads_gives_its_detections(root, tiny_backbone, stored_as):
    image = Image.new("RGB", (160, 128), (30, 30, 30))
    image.paste((50, 200, 70), (50, 40, 100, 100))
    folder = root / "tests/stored/v6/contrast-detector"
    detector = open_detector(folder, stored_as, tiny_backbone, ("detector", "retrained"))
    found = detector.detect(image, proposals=[[47, 44, 104, 98], [0, 0, 40, 40]])
    np.testing.assert_allclose(found.boxes, [[51.95, 39.655, 99.167, 100.132]], atol=0.1)  # The bundle runs in int8.
    assert (found.labels, found.scores[0]) == (["block"], pytest.approx(0.739, abs=0.005))


def test_a_bundle_without_an_int8_graph_refuses_int8(root):
    for model, folder in ((Detector, "v3/detector/bundle"), (Refiner, "v5/bundle")):
        with pytest.raises(InputError, match="has no int8 graph; leave out precision"):
            model(root / "tests/stored" / folder, precision="int8")
