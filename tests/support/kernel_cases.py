"""Seeded inputs for the kernels, and running them on the fake driver. As a script, it runs them under sanitizers."""

import sys

import numpy as np
from fake_cuda import SANITIZERS, FakeDriver

from runtime.gpu.device import shared_device
from runtime.gpu.device_image import DeviceImage, Pixels
from runtime.gpu.driver import open_cuda
from runtime.gpu.roi_align import RoiAlign

EXTREME_VALUES = np.array([np.nan, np.inf, -np.inf, 3e38, -1e30, 1e9, -1e8, 1e8, -1, 0, 0.5, 5], np.float32)


def random_case(seed, dtype=np.float32):
    """A RoI-Align node with its features, boxes and batch indices.

    Boxes lie inside the feature map, across its border and outside it, and some have no area.
    """
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 4), rng.choice([1, 3, 8, 19]), *rng.integers(1, 30, 2))
    node = RoiAlign(*rng.integers(1, 9, 2).tolist(), int(rng.choice([0, 1, 2, 2, 3])), rng.choice([1, 0.25, 0.125]))
    size = np.array(shape[:1:-1]) / node.spatial_scale
    corners = rng.uniform(-0.5, 1.2, (12, 2)) * size
    boxes = np.hstack([corners, corners + rng.choice([0, 0.05, 0.5, 1, 4], (12, 2)) * rng.uniform(0.5, 1) * size])
    boxes[0] = 0, 0, *size
    return node, rng.random(shape).astype(dtype), boxes.astype(np.float32), rng.integers(0, shape[0], 12, np.int32)


def extreme_case(seed, dtype=np.float32):
    """As `random_case`, with NaN, infinite and huge coordinates, and batch indices that are out of range."""
    node, features, _, _ = random_case(seed, dtype)
    rng = np.random.default_rng(seed)
    return node, features, rng.choice(EXTREME_VALUES, (60, 4)), rng.integers(-2, 5, 60, np.int32)


def run_kernel(driver, node, features, boxes, index, claimed_shape=None):
    out = np.full((len(boxes), features.shape[1], node.output_height, node.output_width), np.nan, features.dtype)
    pointers = [driver.put(each) for each in (features, boxes, index, out)]
    device = shared_device(open_cuda(0))
    with device.working() as work:
        half = features.dtype == np.float16
        node.launch(work.cuda, pointers, claimed_shape or features.shape, len(boxes), half, work.stream)
    device.wait()
    return driver.array(pointers[3], out.shape, out.dtype)


def on_device(driver, pixels):
    """A `DeviceImage` with no spare memory after it, so that the sanitizers catch any read past its end."""
    height, width, _ = pixels.shape
    view = Pixels(driver.put(pixels), (3 * width, 3, 1), (width, height), None)
    return DeviceImage(shared_device(open_cuda(0)), view)


def download(array):
    return shared_device(open_cuda(0)).download([array])[0]


if __name__ == "__main__":
    fake = FakeDriver(SANITIZERS).install(setattr)
    if sys.argv[1] == "overrun":
        ones = np.ones((1, 8, 40, 40), np.float32)
        run_kernel(fake, RoiAlign(2, 2, 2, 1), ones, np.float32([[0, 39, 9, 42]]), np.int32([0]), (1, 8, 41, 40))
    for number in range(150):
        for make in (random_case, extreme_case):
            run_kernel(fake, *make(number, (np.float32, np.float16)[number % 2]))
    for height, width in [(1, 1), (3, 900), (333, 501)]:
        image = on_device(fake, np.zeros((height, width, 3), np.uint8))
        download(image.resized((32, 64)))
        download(image.tiles(np.array([[0, 0, -(-width // 6), -(-height // 4)]]), np.array([[6, 4]]), 187))
