"""The shipped detector. If the first test fails, rebuild it as CONTRIBUTING.md says."""

from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image
from skimage import data

from export.parity import TOLERANCE_OF_SCORES, TOLERANCE_PX, detector_differences, feature_difference
from export.torch_backend import torch_detector
from runtime import Detector
from runtime.bundles.manifest import read_detector_bundle
from runtime.geometry import iou
from training.recipes.loader import load_recipe
from training.ts2c.checkpoint import load_detector

BUNDLE = read_detector_bundle("ts2c-voc07")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not BUNDLE.backbone.cached_path.is_file(), reason="needs its backbone; run: make backbone"),
]


def test_the_bundle_agrees_with_the_weights_and_their_recipe(photo, rough):
    checkpoint = load_detector("ts2c-voc07", str(BUNDLE.backbone.cached_path.parent))
    assert checkpoint.recipe == load_recipe("ts2c-voc07")
    assert (BUNDLE.labels, BUNDLE.resizing) == (checkpoint.classes, checkpoint.resizing)
    assert asdict(checkpoint.recipe.detect).items() <= vars(BUNDLE).items()
    reference, shipped = torch_detector("ts2c-voc07", checkpoint, threads=1), Detector(threads=1, precision="fp32")
    cases = [(Image.fromarray(photo), rough)]
    box_error, score_error = detector_differences(reference._backend, shipped._backend, BUNDLE.resizing, cases)
    assert box_error < TOLERANCE_PX
    assert score_error < TOLERANCE_OF_SCORES


def test_its_int8_graph_is_close_to_its_fp32_graph(photo):
    graphs = BUNDLE.read_graph("trunk"), BUNDLE.in_int8().read_graph("trunk")
    assert 0 < feature_difference(*graphs, BUNDLE.resizing, [(Image.fromarray(photo), None)]) < 0.25


def test_it_finds_a_person_and_a_cat_in_int8(photo):
    detector = Detector("ts2c-voc07", threads=1)
    assert detector.precision == "int8"
    # The boxes are model-labelled, and approximate.
    for image, label, box in ((photo, "person", [20, 15, 365, 512]), (data.chelsea(), "cat", [0, 0, 410, 300])):
        found = detector.detect(image)
        assert (found.labels[0], iou(found.boxes[0], np.array(box)) > 0.5) == (label, True)


def test_it_is_small():
    assert sum(path.stat().st_size for path in BUNDLE.folder.iterdir()) < 3e6
