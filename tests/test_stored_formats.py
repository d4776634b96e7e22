"""What a release wrote must open in every later one. Never regenerate tests/stored: add a folder for a new format."""

import numpy as np
from PIL import Image

from export.torch_backend import torch_refiner
from runtime import Refiner


def test_a_version_1_bundle_and_checkpoint_give_the_boxes_that_they_gave_when_written(root):
    folder = root / "tests/stored/v1"
    image = Image.new("RGB", (160, 128), (30, 30, 30))
    image.paste((220, 200, 160), (50, 40, 100, 100))
    for refiner in (Refiner(folder / "bundle"), torch_refiner(folder / "bundle", folder / "model.safetensors")):
        found = refiner.refine(image, [[40, 50, 90, 115]], iterations=2).boxes
        np.testing.assert_allclose(found, [[50.036, 39.925, 99.864, 99.892]], atol=0.01)
