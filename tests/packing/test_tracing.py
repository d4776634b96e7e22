"""Traced code must give what the same code gives on NumPy."""

from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from runtime.backends.host_image import HostImage
from runtime.backends.onnx_runtime import session_options
from runtime.geometry import iou, reduced_regions
from runtime.inputs.resizing import Resizing
from runtime.packing import separating
from runtime.packing.graph_image import GraphImage, GraphResizing
from runtime.packing.tracing.graph import OPSET, new_graph
from runtime.packing.tracing.tensor import Tensor
from runtime.pipeline.blank import Thumbnails
from runtime.pipeline.neighbours import separate
from runtime.pipeline.posterior import Posterior, slice_means
from runtime.pipeline.rows import largest, repeat_on_rows
from runtime.priors import KNOTS, tilt_at

IMAGE, BOXES = (np.uint8, (None, None, 3)), (np.float32, (None, 4))


def compiled(function, *types):
    inputs = [Tensor(f"input{n}", *each) for n, each in enumerate(types)]
    with new_graph() as graph:
        outputs = function(*inputs)
    traced = graph.finish("test", inputs, {f"output{n}": each for n, each in enumerate(outputs)})
    model = onnx.helper.make_model(traced, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString(), session_options(1))
    return lambda *arrays: session.run(
        None, {x.name: np.asarray(a, x.dtype) for x, a in zip(inputs, arrays, strict=True)}
    )


def random_boxes(rng, count, span=100, sides=(5, 40)):
    corners = rng.uniform(0, span, (count, 2))
    return np.hstack([corners, corners + rng.uniform(*sides, (count, 2))]).astype(np.float32)


TILTS = np.random.default_rng(0).uniform(0.1, 3, (2, 4, len(KNOTS)))
EXPRESSIONS = {
    "indexing": lambda x: x[..., None, 1:-1][:, 0][:, [[1, 0], [0, 0]]] + x[:, -1, None, None],
    "pairs": lambda x: iou(x[:, None], x),
    "masks": lambda x: np.where(x > 50, x < 70, ~(x != x.max(axis=0))).sum(axis=1) // 2 + (x > 9).all(axis=1),
    "sorting": lambda x: np.take_along_axis(x, x.argsort(axis=1), axis=1) - 2 * np.sort(-x, axis=1),
    "largest": lambda x: largest(x, 2),
    "slice means": lambda x: slice_means(np.sort(x, axis=1), x, np.linspace(0, 1, 4)),
    "tilts": lambda x: tilt_at(TILTS, (x[:, None, :, None] - np.array([0, 60, 200])) / 100),
    "regions": lambda x: np.concatenate(reduced_regions(x, (120, 90), 6.5, border=1), axis=1),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_gives_numpys_values(name):
    run = compiled(lambda x: [EXPRESSIONS[name](x)], BOXES)
    for count in (1, 4, 23):
        boxes = random_boxes(np.random.default_rng(count), count)
        np.testing.assert_allclose(run(boxes)[0], EXPRESSIONS[name](boxes), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [bool, list, np.tanh, lambda x: x[x > 0], lambda x: x[::2], lambda x: x[0, [1]], lambda x: x + 1e-60],
)
def test_what_would_be_traced_wrongly_is_refused(function):
    with new_graph(), pytest.raises(NotImplementedError):
        function(Tensor("x", *BOXES))


class Counting(NamedTuple):
    values: np.ndarray
    limits: np.ndarray


@pytest.mark.parametrize("rounds", [0, 1, 3])
def test_only_the_active_rows_take_steps_and_each_stops_by_itself(rounds):
    def step(some):
        return some._replace(values=some.values + 20), some.values + 20 < some.limits

    def count_up(boxes):
        return repeat_on_rows(boxes[:, 1] > 50, Counting(boxes[:, 0], boxes[:, 3]), step, rounds)

    run = compiled(count_up, BOXES)
    for count in (1, 2, 9, 17, 200):
        boxes = random_boxes(np.random.default_rng(count), count)
        np.testing.assert_array_equal(run(boxes), count_up(boxes))


def test_tiles_have_the_hosts_pixels():
    def cut(image, windows):
        graph_image = GraphImage(image)
        return [graph_image.tiles(*reduced_regions(windows, graph_image.size, 16, border=1), 22)]

    run, rng = compiled(cut, IMAGE, BOXES), np.random.default_rng(0)
    for height, width in ((1, 1), (7, 300), (301, 203)):
        image = rng.integers(0, 256, (height, width, 3), np.uint8)
        centres, halves = rng.uniform(0, (width, height), (40, 2)), 2 ** rng.uniform(0, 8, (40, 2))
        windows = np.hstack([centres - halves, centres + halves]).round(1)
        regions, factors = reduced_regions(windows, (width, height), 16, border=1)
        expected = HostImage(image).tiles(regions, factors, 22)
        for found, tile, (columns, rows) in zip(
            run(image, windows)[0], expected, regions[:, 2:] - regions[:, :2], strict=True
        ):
            errors = np.abs(found[: rows + 1, : columns + 1] - tile[: rows + 1, : columns + 1])
            assert errors.max() <= 1
            assert errors[: rows - 1, : columns - 1].sum() <= errors.size / 50  # Pillow rounds a part block otherwise.


def test_the_whole_image_is_resized_as_on_the_host(photo):
    settings = 64, 256, 8

    def resize(image):
        return [(graph_image := GraphImage(image)).resized(GraphResizing(*settings).size_for(graph_image.size))]

    run = compiled(resize, IMAGE)
    for size in ((3, 2), (50, 70), (136, 128), (152, 128), (255, 250), (700, 333), (41, 900)):
        image = np.asarray(Image.fromarray(photo).resize(size))
        expected = HostImage(image).resized(Resizing(*settings).size_for(size))
        np.testing.assert_allclose(run(image)[0], expected, atol=2)


def test_the_same_boxes_are_blank():
    rng = np.random.default_rng(0)
    image = rng.normal(100, 3, (300, 300, 3)) + np.arange(300)[:, None, None] / 4
    image[120:180, 120:180] += 30
    image, boxes = image.astype(np.uint8), random_boxes(rng, 100, 220, (2, 80))
    expected = Thumbnails.of(HostImage(image), boxes).find_blank()
    run = compiled(lambda pixels, some: [Thumbnails.of(GraphImage(pixels), some).find_blank()], IMAGE, BOXES)
    assert 20 < expected.sum() < 80
    np.testing.assert_array_equal(run(image, boxes)[0], expected)


def test_neighbours_are_kept_apart_as_on_the_host():
    def keep_apart(separate, given, samples):
        weights = (samples[..., 0] * 0 + 1) / 5
        posterior = Posterior(given, given[:, 0] * 0, samples, weights)

        def retry(rows, allowed):
            some = posterior.select(rows)
            return some.conditioned(allowed(some.samples)).best_estimate()

        return separate(given, posterior.best_estimate(), retry)

    run = compiled(lambda *inputs: keep_apart(separating.separate, *inputs), BOXES, (np.float32, (None, 5, 4)))
    blocked = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        given = random_boxes(rng, rng.integers(1, 40), rng.choice([60, 200]), (20, 30))
        given = given[np.lexsort(given.T)]  # As `refine_boxes` orders them.
        targets = np.where(rng.random((len(given), 1)) < 0.5, given, rng.permutation(given))
        samples = np.stack([targets] * 3 + [given] * 2, axis=1) + rng.normal(0, 1.5, (len(given), 5, 4))
        expected, found = keep_apart(separate, given.astype(float), samples), run(given, samples)
        np.testing.assert_allclose(found[0], expected.boxes, atol=0.01)
        np.testing.assert_array_equal(found[1], expected.blocked)
        blocked += expected.blocked.sum()
    assert blocked > 50
