"""The packed file must give what `refine` gives."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from domains import draw_cells

from runtime import Prior, Refiner
from runtime.backends.onnx_runtime import session_options
from runtime.geometry import iou, largest_move
from runtime.packing.model import packed_model
from runtime.packing.vectors import PackedFile, drawn_calls
from runtime.priors import TILTS_SHAPE
from training.data.jitter import jitter

pytestmark = pytest.mark.slow


def pack(refiner, prior=None, precision="fp32"):
    return PackedFile(packed_model(refiner.bundle, refiner.find_prior(prior), precision).SerializeToString())


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


@pytest.fixture(scope="module")
def model(refiner):
    return packed_model(refiner.bundle, refiner.find_prior(None))


@pytest.fixture(scope="module")
def packed(model):
    return PackedFile(model.SerializeToString())


@pytest.fixture(scope="module")
def coins_rgb(coins):
    return np.dstack([coins[0]] * 3)


def assert_same(packed, refiner, image, boxes, prior=None):
    boxes = np.asarray(boxes, np.float32)
    found, expected = packed.run(image, boxes), refiner.refine(image, boxes, prior=prior)
    np.testing.assert_allclose(found.refined, expected.boxes, rtol=0.002, atol=0.1)
    np.testing.assert_allclose(found.quality, expected.quality, atol=0.005)
    np.testing.assert_array_equal(found.changed, expected.changed)
    np.testing.assert_array_equal(found.refined[~found.changed], boxes[~found.changed])
    return found


def test_it_is_standard_onnx_and_stores_each_weight_once(model, refiner):
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in all_nodes(model.graph)} == {""}
    assert not model.functions
    described = [onnx.helper.printable_value_info(each) for each in (*model.graph.input, *model.graph.output)]
    assert described == [
        "%image[UINT8, heightxwidthx3]",
        "%boxes[FLOAT, countx4]",
        "%refined[FLOAT, countx4]",
        "%quality[FLOAT, count]",
        "%changed[BOOL, count]",
    ]
    assert model.ByteSize() < sum(len(refiner.bundle.read_graph(name)) for name in ("closeup", "encoder", "head")) + 1e6


def test_every_kind_of_box_in_several_batches(packed, refiner, coins, coins_rgb):
    rng = np.random.default_rng(0)
    kinds = ("rough", "sloppy", "near", "exact")
    boxes = np.vstack([jitter(coins[1][n::4], kind, (384, 303), rng) for n, kind in enumerate(kinds)])
    assert 0 < assert_same(packed, refiner, coins_rgb, boxes).changed.sum() < len(boxes)


@pytest.mark.parametrize("name", ["shapes", "tall", "no-boxes"])
def test_the_test_vectors(packed, refiner, name):
    assert_same(packed, refiner, *drawn_calls()[name])


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (500, 4)])
def test_tiny_images(packed, refiner, photo, shape):
    assert_same(packed, refiner, photo[: shape[0], : shape[1]].copy(), [[0, 0, 3, 400], [-5, -5, 1, 1]])


def test_small_and_large_boxes_on_a_bright_image_of_12_megapixels(packed, refiner, photo, rough, coins, coins_rgb):
    image = np.full((3000, 4000, 3), 255, np.uint8)  # Its sum is more than an int32 holds.
    image[:2048, :2048], image[-303:, -384:] = photo.repeat(4, axis=0).repeat(4, axis=1), coins_rgb
    small = jitter(coins[1][-3:], "sloppy", (384, 303), np.random.default_rng(0)) + np.tile([3616, 2697], 2)
    assert assert_same(packed, refiner, image, [rough[0] * 4, *small]).changed.any()


def test_an_unusable_box_comes_back_as_it_is_and_disturbs_no_other(packed, refiner, photo, rough):
    nan, inf = np.nan, np.inf
    bad = np.float32([[nan, 1, 90, 90], [0, 0, inf, 90], [300, 400, 90, 90], [600, 0, 700, 90], [9, 9, 9, 9]])
    found, alone = packed.run(photo, np.vstack([bad, rough])), packed.run(photo, rough)
    np.testing.assert_array_equal(found.refined[:5], bad)
    assert not found.changed[:5].any()
    assert not found.quality[:5].any()
    np.testing.assert_allclose(found.refined[5:], alone.refined, atol=0.01)
    assert_same(packed, refiner, photo, [[-3e38, -3e38, 3e38, 3e38], [-9, 50, 1, 90]])


def test_a_calibrated_prior_and_touching_objects(refiner):
    image, truth, _ = draw_cells(np.random.default_rng(0), 4)
    given = jitter(truth, "rough", image.size, np.random.default_rng(1))
    prior = Prior(refiner.find_prior("rough").shares, np.exp(np.random.default_rng(2).normal(0, 1, TILTS_SHAPE)))
    assert_same(pack(refiner, prior), refiner, np.asarray(image), given, prior)


def test_only_boxes_that_may_be_far_off_pay_for_a_window_network(root, tmp_path):
    refiner = Refiner(root / "tests/stored/v5/bundle", threads=1)
    model = packed_model(refiner.bundle, refiner.find_prior("close"))
    options = session_options(1)
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    image, boxes = drawn_calls()["shapes"]
    session.run(None, {"image": image, "boxes": boxes[[4]]})
    session.run(None, {"image": image, "boxes": np.float32([[430, 260, 630, 470], boxes[4], [0, 0, 0, 0]])})
    with open(session.end_profiling()) as file:
        events = [each for each in json.load(file) if each["args"].get("op_name") == "GridSample"]
    windows = [each for each in events if each["name"].startswith("window_crop")]
    assert (
        1
        <= sum(each["args"]["output_type_shape"][0]["float"][0] for each in windows)
        <= refiner.bundle.defaults.iterations
    )


def test_fp16_is_close(refiner, packed, photo, rough):
    model = packed_model(refiner.bundle, refiner.find_prior(None), "fp16")
    found, expected = PackedFile(model.SerializeToString()).run(photo, rough), packed.run(photo, rough)
    assert 0.98 < np.median(iou(found.refined, expected.refined)) < 1


@pytest.mark.parametrize("version", [1, 2, 4, 5])
def test_stored_bundles(root, version):
    refiner = Refiner(root / f"tests/stored/v{version}/bundle", "onnxruntime", threads=1)
    image, boxes = drawn_calls()["shapes"]
    found, expected = pack(refiner).run(image, boxes), refiner.refine(image, boxes)
    assert expected.changed.sum() > 2
    assert largest_move(expected.boxes, found.refined).max() < 0.01
    np.testing.assert_allclose(found.quality, expected.quality, atol=0.01)
