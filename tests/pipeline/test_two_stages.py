"""What the two stages do together, on the shipped model and a photo of objects that it never trained on."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy.stats import spearmanr

from runtime.backends import host_image as picture
from runtime.backends.host_image import HostImage
from runtime.bundles.graphs import largest_tile
from runtime.geometry import iou
from runtime.pipeline.crops import Tiles
from runtime.pipeline.posterior import slice_means
from training.data.jitter import jitter


def given(coins, kind, copies=2):
    truth = np.tile(coins[1], (copies, 1))
    return jitter(truth, kind, coins[0].shape[::-1], np.random.default_rng(0)), truth


@pytest.mark.parametrize(("kind", "least"), [("rough", 0.85), ("sloppy", 0.88), ("near", 0.88), ("exact", 0.97)])
def test_it_tightens_bad_boxes_and_spares_good_ones(refiner, coins, kind, least):
    boxes, truth = given(coins, kind)
    assert len(truth) == 48
    found = iou(refiner.refine(coins[0], boxes, independent=True).boxes, truth)
    assert found.mean() > least
    assert (found < iou(boxes, truth) - 0.1).mean() < 0.1


def test_a_box_moves_only_where_it_is_expected_to_gain(refiner, coins):
    boxes = np.vstack([given(coins, kind, 1)[0] for kind in ("rough", "near", "exact")]).astype(np.float32)
    result = refiner.refine(coins[0], boxes, independent=True)
    gain = result.quality - result.input_quality
    assert 0 < result.changed.sum() < len(boxes)
    assert gain[result.changed].min() > refiner.bundle.closeup.min_gain - 1e-6
    assert not gain[~result.changed].any()
    np.testing.assert_array_equal(result.boxes[~result.changed], boxes[~result.changed])


def test_forced_passes_have_no_gate_and_none_only_scores(refiner, coins):
    assert refiner.refine(*coins, iterations=1).changed.mean() > 0.5 > refiner.refine(*coins).changed.mean()
    scored = refiner.refine(coins[0], given(coins, "rough", 1)[0], iterations=0)
    assert not scored.changed.any()
    np.testing.assert_array_equal(scored.quality, scored.input_quality)
    assert 0.3 < scored.quality.mean() < 0.7


def test_input_quality_sorts_boxes(refiner, coins):
    boxes, truth = map(
        np.vstack, zip(*(given(coins, kind, 1) for kind in ("rough", "sloppy", "near", "exact")), strict=True)
    )
    expected = refiner.refine(coins[0], boxes).input_quality
    assert spearmanr(expected, iou(boxes, truth)).statistic > 0.8
    assert np.abs(expected - iou(boxes, truth)).mean() < 0.1


def test_a_margin_leaves_the_quality_that_of_the_tight_box(refiner, photo, rough):
    np.testing.assert_array_equal(refiner.refine(photo, rough, margin=30).quality, refiner.refine(photo, rough).quality)


def test_a_tiny_object_in_a_huge_photo_is_refined_as_in_a_small_one_and_only_its_pixels_are_read(
    refiner, coins, monkeypatch
):
    small = np.asarray(Image.fromarray(coins[0]).reduce(3).convert("RGB"))
    surround = np.pad(small, ((200, 200), (200, 300), (0, 0)), "edge")
    huge = np.zeros((4000, 6000, 3), np.uint8)
    huge[3000 : 3000 + len(surround), 5000 : 5000 + surround.shape[1]] = surround
    boxes, truth = (each / 3 + 200 for each in given(coins, "rough", 1))
    expected = iou(refiner.refine(surround, boxes).boxes, truth).mean()

    read, sizes = picture.read_image, []
    monkeypatch.setattr(picture, "read_image", lambda image, order: sizes.append(image.size) or read(image, order))
    shift = np.array([5000, 3000] * 2)
    tracemalloc.start()
    found = iou(refiner.refine(huge, boxes + shift).boxes - shift, truth).mean()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found > max(0.75, expected - 0.02)
    assert sum(sizes) + peak < huge.size / 3


def test_fine_stripes_do_not_alias_and_tiles_keep_to_their_limit():
    stripes = HostImage(np.tile(np.uint8([0, 255]), (2500, 1250)))
    for side in np.geomspace(3, 1800, 40):
        window = np.array([[600.3, 600.7, 600.3 + side, 600.7 + side]])
        tiles = Tiles.cut(stripes, window, crop_size=96)
        assert max(tiles.pixels.shape) <= largest_tile(96)
        assert np.ptp(tiles.locate(window)[0, ::2]) <= 96 * 1.42
        assert side < 140 or np.ptp(tiles.pixels) <= 255 / 3


def test_a_kept_reduction_has_the_pixels_of_a_fresh_one():
    pixels = np.random.default_rng(0).integers(0, 256, (701, 903, 3), np.uint8)
    regions, factors, shared = np.array([[3, 2, 113, 117]]), np.array([[8, 6]]), HostImage(pixels)
    tiles = [shared.tiles(regions, factors, 187) for _ in range(4)]
    assert shared._reduced
    np.testing.assert_array_equal(tiles[0], tiles[-1])


def test_slice_means_are_those_of_the_sample_that_the_weights_stand_for():
    rng = np.random.default_rng(0)
    for _ in range(50):
        values, counts = np.sort(rng.normal(size=9)), rng.multinomial(60, rng.dirichlet(np.ones(9) / 3))
        found = slice_means(values, counts / 7, np.linspace(0, 1, 6))
        np.testing.assert_allclose(found, values.repeat(counts).reshape(5, -1).mean(axis=1), atol=1e-9)
