import numpy as np
import pytest
from PIL import Image

from runtime.geometry import relative_to
from runtime.video.registration import Views, register

BOXES = np.array([[150.0, 60, 290, 220], [380, 20, 470, 250], [130, 330, 170, 370]])
STILL = np.zeros((3, 2))


def views(refiner, image, boxes):
    return Views.cut(refiner.scene_of(image, "rgb"), boxes)


@pytest.mark.parametrize("seed", range(8))
def test_it_finds_a_shift_and_a_scale_to_under_a_percent(refiner, photo, seed):
    rng = np.random.default_rng(seed)
    window = np.array([10, 10, 502, 502]) + rng.uniform(-3, 3, 4) * (1, 1, 3, 3)
    film = Image.fromarray(photo).resize
    frames = [film((492, 492), Image.Resampling.BICUBIC, tuple(each)) for each in ((10, 10, 502, 502), window)]
    moved = relative_to(BOXES + 10, window) * 492
    before, after = views(refiner, frames[0], BOXES), views(refiner, frames[1], moved + rng.uniform(-3, 3, (3, 4)))
    shift, sizes = (moved - BOXES).reshape(3, 2, 2).mean(axis=1), BOXES[:, 2:] - BOXES[:, :2]

    motion = register(before, after, BOXES, STILL, shift + rng.uniform(-0.05, 0.05, (3, 2)) * sizes)
    assert (np.abs(motion.shift - shift) / sizes).max() < 0.004
    assert np.abs(motion.scale - 492 / (window[2:] - window[:2])).max() < 0.008
    assert motion.change.max() < 0.02


def test_noise_and_brightness_are_no_change_and_another_picture_is(refiner, photo):
    noisy = (photo * 0.97 + 10 + np.random.default_rng(0).normal(0, 8, photo.shape)).clip(0, 255).astype(np.uint8)
    before = views(refiner, photo, BOXES)
    assert register(before, views(refiner, noisy, BOXES), BOXES, STILL, STILL).change.max() < 0.02
    assert register(before, views(refiner, photo[::-1, ::-1], BOXES), BOXES, STILL, STILL).change.min() > 0.4


def test_on_a_blank_frame_the_guess_stands_and_is_not_trusted(refiner):
    blank = views(refiner, np.full((512, 512), 90, np.uint8), BOXES)
    motion = register(blank, blank, BOXES, STILL + 1, STILL + 1)
    np.testing.assert_allclose(motion.shift, 1, atol=0.01)
    assert motion.error.min() > 0.02
