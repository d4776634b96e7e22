"""A CPU crops on the host, and a GPU in a graph. The two must agree."""

import numpy as np
import pytest

from runtime import Refiner
from runtime.backends.host_image import HostImage
from runtime.geometry import clip, enlarged
from runtime.pipeline.crops import Tiles


@pytest.mark.parametrize("size", [(3, 3), (97, 31), (1500, 900)])
@pytest.mark.parametrize("graph", ["crop", "window_crop"])
def test_the_hosts_crop_is_the_graphs(root, graph, size):
    refiner = Refiner(root / "tests/stored/v5/bundle", threads=1)
    rng = np.random.default_rng(size[0])
    image = HostImage(rng.integers(0, 256, (size[1], size[0], 3), np.uint8))
    corners = rng.uniform(-0.3, 0.6, (12, 2)) * size
    boxes = clip(np.hstack([corners, np.maximum(corners, 0) + 1 + rng.uniform(0, 1, (12, 2)) ** 3 * size]), size)
    settings = refiner.bundle.closeup if graph == "crop" else refiner.bundle.window
    context, backend = settings.context if graph == "crop" else 1, refiner.encode(image.whole()).backend
    tiles = Tiles.cut(image, enlarged(boxes, context), settings.size)
    in_graph = backend.run(graph, tiles=tiles.pixels, boxes=tiles.locate(boxes), bounds=tiles.bounds)["crops"]
    np.testing.assert_allclose(tiles.crop(backend, graph, boxes, context), in_graph, atol=0.1)
