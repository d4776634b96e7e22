"""No box merges with a neighbour or swallows one."""

import numpy as np
import pytest
from domains import draw_cells
from PIL import Image, ImageDraw

from runtime.geometry import area, enlarged, intersection, iou, pairwise_iou
from runtime.pipeline import neighbours
from runtime.pipeline.neighbours import nearest_neighbours, separate
from training.data.jitter import jitter


def merged(given, refined):
    return int(((pairwise_iou(given, given) < 0.5) & (pairwise_iou(refined, refined) > 0.7)).sum())


@pytest.fixture(scope="module")
def cells():
    image, truth, _ = draw_cells(np.random.default_rng(0), 6)
    return image, jitter(truth, "sloppy", image.size, np.random.default_rng(0)), truth


def test_touching_objects_keep_a_box_each_and_the_quality_says_which_were_blocked(refiner, cells):
    image, given, truth = cells
    alone, together = (refiner.refine(image, given, prior="rough", independent=each) for each in (True, False))
    assert merged(given, alone.boxes) > 0 == merged(given, together.boxes)
    assert iou(together.boxes, truth).mean() > max(iou(given, truth).mean(), iou(alone.boxes, truth).mean() + 0.1)
    assert together.changed.all()
    assert together.quality.min() < 0.7 < alone.quality.min()
    np.testing.assert_array_equal(next(refiner.refine_many([(image, given)], prior="rough")).boxes, together.boxes)


def test_the_order_of_the_boxes_does_not_matter(refiner, cells):
    image, given, _ = cells
    expected, order = refiner.refine(image, given, prior="rough"), np.random.default_rng(1).permutation(len(given))
    found = refiner.refine(image, given[order], prior="rough")
    np.testing.assert_array_equal(found.boxes, expected.boxes[order])
    np.testing.assert_array_equal(found.quality, expected.quality[order])


def test_nested_objects_and_near_duplicates_are_refined_as_if_alone(refiner):
    image = Image.new("RGB", (300, 300), (30, 60, 40))
    ImageDraw.Draw(image).ellipse((60, 40, 239, 259), fill=(230, 220, 200))
    ImageDraw.Draw(image).rectangle((130, 110, 169, 189), fill=(180, 20, 30))
    given = np.array([[45.0, 25, 262, 280], [50, 20, 255, 285], [124, 101, 177, 200]])
    found = refiner.refine(image, given, prior="loose").boxes
    np.testing.assert_allclose(found, refiner.refine(image, given, prior="loose", independent=True).boxes, atol=1)
    assert iou(found, np.array([[60, 40, 240, 260], [60, 40, 240, 260], [130, 110, 170, 190]])).min() > 0.9


@pytest.mark.parametrize(
    ("refined", "blocked"),
    [
        ([[0, 0, 10, 10], [0, 0, 10, 10]], [False, True]),  # One jumps onto the other.
        ([[0, 0, 20, 10], [0, 0, 20, 10]], [True, True]),  # Both take the clump.
        ([[0, 0, 20, 10], [10, 0, 20, 10]], [True, False]),  # One swallows the other.
        ([[0, 0, 90, 90], [10, 0, 20, 10]], [True, False]),
        ([[1, 1, 12, 10], [9, 0, 19, 9]], [False, False]),
    ],
)
def test_the_box_at_fault_goes_back(refined, blocked):
    given, refined = np.array([[0.0, 0, 10, 10], [10, 0, 20, 10]]), np.array(refined, float)
    found = separate(given, refined)
    assert found.blocked.tolist() == blocked
    np.testing.assert_array_equal(found.boxes, np.where(found.blocked[:, None], given, refined))


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_moves_none_that_is_left_merges_or_swallows(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, rng.choice([60, 400]), (rng.integers(2, 200), 2))
    given = np.hstack([corners, corners + rng.uniform(20, 30, corners.shape)])
    refined = jitter(given[rng.integers(len(given), size=len(given))], "sloppy", (500, 500), rng)
    refined = np.where(rng.random((len(given), 1)) < 0.5, refined, jitter(given, "rough", (500, 500), rng))
    found, order = separate(given, refined).boxes, rng.permutation(len(given))
    assert merged(given, refined) > 0 == merged(given, found) or len(given) < 10
    apart = intersection(given[:, None], given) + intersection(given[:, None], found) == 0
    similar = area(found) > 0.4 * area(given)[:, None]
    assert not (apart & similar & (intersection(found[:, None], found) > 0.8 * area(found)))[
        ~np.eye(len(given), dtype=bool)
    ].any()
    np.testing.assert_array_equal(separate(given[order], refined[order]).boxes, found[order])


@pytest.mark.parametrize("columns", [1, 100, 20_000])
def test_the_pairs_compared_follow_the_number_of_boxes(columns, monkeypatch):
    corners = np.stack(np.divmod(np.arange(20_000), columns), axis=1) * 10.0
    given, compared = np.hstack([corners, corners + 10]), []
    monkeypatch.setattr(
        neighbours, "intersection", lambda a, b: compared.append((shared := intersection(a, b)).size) or shared
    )
    assert not separate(given, given + 1).blocked.any()
    assert sum(compared) < 100 * len(given)


def test_the_model_is_shown_the_nearest_boxes_but_no_duplicate():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 900, (400, 2))
    boxes = np.hstack([corners, corners + rng.uniform(10, 80, (400, 2))])
    boxes[:50] = boxes[50:100] + 1
    around = enlarged(boxes, 1.5)
    expected = -np.sort(-pairwise_iou(around, boxes) * (pairwise_iou(boxes, boxes) < 0.5), axis=1)[:, :6]
    found = nearest_neighbours(boxes, boxes, 6)
    np.testing.assert_allclose(iou(around[:, None], found), expected)
    assert not found[expected == 0].any()
    assert not nearest_neighbours(boxes[:1], boxes[:1], 6).any()
