"""`Refiner.video`, on clips of drawn objects whose true boxes are known."""

import pickle

import numpy as np
import pytest
import supervision as sv
from PIL import Image, ImageDraw

from runtime import BackendError, InputError, Prior, Refiner, VideoStream
from runtime.geometry import box_sizes, iou, largest_move
from runtime.pipeline.neighbours import separate
from runtime.video import frame, memory

SIZE = (240, 160)
BOX = np.array([[60.0, 50, 120, 110]])
LOOSE = np.array([-9, -4, 5, 11])
ORANGE, BLUE = (230, 140, 30), (40, 90, 220)


def draw(boxes, colours=(ORANGE, BLUE), background=(50, 60, 50)):
    """Discs with a spot, placed to a quarter of a pixel. Later ones are in front."""
    image = Image.new("RGB", (4 * SIZE[0], 4 * SIZE[1]), background)
    for box, colour in zip(4 * boxes, colours, strict=False):
        ImageDraw.Draw(image).ellipse(tuple(box - (0, 0, 1, 1)), colour)
        spot = np.tile(box[:2], 2) + np.tile(box_sizes(box), 2) * (0.3, 0.25, 0.5, 0.45)
        ImageDraw.Draw(image).ellipse(tuple(spot), tuple(each // 2 for each in colour))
    return np.asarray(image.reduce(4))


def along(*xs, box=BOX):
    return np.array([box + np.array([x, 0, x, 0]) for x in xs])


def jittered(boxes, seed=0):
    return boxes + np.random.default_rng(seed).normal(0, 0.6, boxes.shape)


def play(stream, truths, givens, **options):
    frames = zip(map(draw, truths), givens, strict=True)
    return np.array([stream.refine(image, boxes, ids=range(len(boxes)), **options).boxes for image, boxes in frames])


def steps(boxes, truths):
    return np.abs(np.diff(boxes - truths, axis=0)).max(axis=2) / 60


def assert_same(result, expected):
    for name in ("boxes", "changed", "quality", "input_quality"):
        np.testing.assert_allclose(getattr(result, name), getattr(expected, name), atol=1e-4, err_msg=name)
    assert (result.box_format, result.units) == (expected.box_format, expected.units)


@pytest.fixture
def running(refiner):
    """A stream that has followed track 0 for five frames."""
    stream, truths = refiner.video(), along(*[0] * 5)
    play(stream, truths, jittered(truths + LOOSE))
    return stream


@pytest.mark.parametrize(
    "options",
    [{}, {"margin": 3, "prior": "loose"}, {"iterations": 2, "independent": True}, {"max_move": 0.1}],
    ids=str,
)
def test_the_first_frame_is_what_refine_gives(refiner, photo, rough, options):
    boxes, stream = np.vstack([rough, [[600, 600, 700, 700], [-20, 5, 90, 6]]]), refiner.video()
    assert isinstance(stream, VideoStream)
    assert_same(stream.refine(photo, boxes, ids=range(5), **options), refiner.refine(photo, boxes, **options))
    assert stream.ids == [0, 1, 2]


def test_a_slow_pan_is_steady_and_tight(refiner):
    truths = along(*np.arange(40) / 2)
    givens = jittered(truths + LOOSE)
    boxes = play(refiner.video(), truths, givens)
    assert np.percentile(steps(boxes, truths), 90) < np.percentile(steps(givens, truths), 90) / 4
    assert steps(boxes, truths).max() < 0.1
    assert iou(boxes, truths)[-10:].min() > 0.9


def test_a_tracker_whose_error_is_new_in_each_frame_is_steadied(refiner):
    truths = along(*np.arange(20) / 2)
    givens = truths + np.random.default_rng(0).uniform(-3, 15, truths.shape) * (-1, -1, 1, 1)
    boxes = play(refiner.video(), truths, givens)
    assert steps(boxes, truths)[5:].max() < np.median(steps(givens, truths)) / 4


@pytest.mark.parametrize(
    "truths",
    [
        along(0, 6, 12, 18, 24, 18, 12, 6, 0, 6, 12),
        np.array([(90, 80, 90, 80) + (BOX - (90, 80, 90, 80)) * 1.03**time for time in range(11)]),
    ],
    ids=["reversing", "zoom"],
)
def test_it_does_not_lag(refiner, truths):
    boxes = play(refiner.video(), truths, jittered(truths + LOOSE), prior="loose")
    assert iou(boxes, truths)[2:].min() > 0.9
    assert steps(boxes, truths)[3:].max() < 0.025


def test_an_object_that_enters_at_the_edge_is_followed(refiner):
    truths = along(*range(-95, -45, 5))
    visible, stream = truths.clip(0), refiner.video()
    boxes = play(stream, truths, jittered(truths + LOOSE).clip(0), prior="loose")
    assert iou(boxes, visible).min() > 0.8
    assert boxes.min() >= 0


def test_tracks_that_cross_keep_their_objects(refiner):
    xs = np.arange(0, 108, 6)
    truths = np.concatenate([along(*xs - 20), along(*82 - xs) + np.array([0, 8, 0, 8])], axis=1)
    boxes = play(refiner.video(), truths, jittered(truths + LOOSE), prior="loose")
    assert iou(boxes, truths).min() > 0.8


def test_an_exact_and_smooth_tracker_is_left_as_it_is(refiner):
    truths, stream = along(*np.arange(10) * 1.25), refiner.video()
    results = [stream.refine(draw(truth), truth, ids=[1], prior=Prior.of({"exact": 99, "near": 1})) for truth in truths]
    assert not any(result.changed[0] for result in results)
    assert np.array_equal([result.boxes for result in results], truths)


def test_the_default_prior_does_not_spoil_an_exact_tracker(refiner):
    truths = along(*np.arange(20) / 2)
    givens = jittered(truths)
    assert iou(play(refiner.video(), truths, givens), truths).mean() > iou(givens, truths).mean()


@pytest.mark.parametrize(
    ("image", "truth"),
    [(draw(BOX + 4, [BLUE], (220, 220, 200)), BOX + 4), (draw(along(100)[0]), along(100)[0]), (draw(BOX), BOX)],
    ids=["a cut", "the id goes to a twin", "a new detection"],
)
def test_a_track_whose_evidence_no_longer_holds_starts_again(refiner, running, image, truth):
    given = truth - LOOSE[[2, 3, 0, 1]]
    assert_same(running.refine(image, given, ids=[0]), refiner.refine(image, given))


def test_a_track_survives_a_short_gap_and_not_a_long_one(refiner, running):
    image, given = draw(BOX), BOX + LOOSE

    def skip(frames):
        for _ in range(frames):
            assert running.refine(image, []).boxes.shape == (0, 4)

    before = running.refine(image, given, ids=[0]).boxes
    skip(memory.MAX_MISSED_FRAMES)
    assert running.ids == [0]
    after = running.refine(image, given + 0.8, ids=[0]).boxes
    assert largest_move(before, after) < 0.008
    skip(memory.MAX_MISSED_FRAMES + 1)
    assert running.ids == []
    assert_same(running.refine(image, given, ids=[0]), refiner.refine(image, given))


def test_only_so_many_absent_tracks_are_kept(refiner, monkeypatch):
    monkeypatch.setattr(memory, "MAX_ABSENT_TRACKS", 2)
    stream, image = refiner.video(), draw(BOX)
    for track in range(5):
        stream.refine(image, BOX, ids=[track])
    assert stream.ids == [4, 3, 2]
    stream.reset()
    assert stream.ids == []


def test_a_track_outlasts_a_change_of_frame_size(running):
    image, given = draw(BOX), BOX + LOOSE
    before = running.refine(image, given, ids=[0]).boxes
    after = running.refine(Image.fromarray(image).resize((480, 320)), 2 * given, ids=[0]).boxes
    assert largest_move(2 * before, after) < 0.008


def test_a_new_prior_starts_every_track_again(refiner, running):
    image, given = draw(BOX), BOX + LOOSE
    assert_same(running.refine(image, given, ids=[0], prior="close"), refiner.refine(image, given, prior="close"))


@pytest.mark.parametrize("no_track", [None, -1, float("nan")])
def test_a_box_with_no_track_is_refined_from_its_frame_alone(refiner, running, no_track):
    truth = np.vstack([BOX, *along(100)])
    result, alone = (
        running.refine(draw(truth), truth + LOOSE, ids=[0, no_track]),
        refiner.refine(draw(truth), truth + LOOSE),
    )
    np.testing.assert_allclose(result.boxes[1], alone.boxes[1], atol=0.01)
    assert running.ids == [0]


def test_ids_and_not_rows_tell_tracks_apart(refiner):
    truths = np.concatenate([along(*range(6)), along(*range(100, 106))], axis=1)
    in_order, shuffled = refiner.video(), refiner.video()
    for time, (truth, given) in enumerate(zip(truths, jittered(truths + LOOSE), strict=True)):
        order = [time % 2, 1 - time % 2]
        expected = in_order.refine(draw(truth), given, ids=["a", "b"]).boxes
        boxes = shuffled.refine(draw(truth), given[order], ids=np.array([7.0, 3.0])[order]).boxes
        np.testing.assert_allclose(boxes, expected[order], atol=1e-3)


def test_options_hold_on_later_frames(refiner):
    truths = along(*range(6))
    givens = jittered(truths + LOOSE)
    plain = play(refiner.video(), truths, givens)
    np.testing.assert_allclose(
        play(refiner.video(), truths, givens, margin=2), plain + np.array([-2, -2, 2, 2]), atol=1e-3
    )
    np.testing.assert_allclose(play(refiner.video(), truths, givens, iterations=0), givens, atol=1e-4)
    assert largest_move(givens, plain).max() > 0.05
    assert largest_move(givens, play(refiner.video(), truths, givens, max_move=0.05)).max() <= 0.0501
    form = {"box_format": "yxyx", "units": "normalized"}
    normalized = play(refiner.video(), truths, (givens / (SIZE * 2))[..., [1, 0, 3, 2]], **form)
    np.testing.assert_allclose(normalized[..., [1, 0, 3, 2]] * (SIZE * 2), plain, atol=0.01)


def test_quality_is_of_the_box_that_comes_back(running):
    for _ in range(3):  # The model looks in some of these frames, and not in others.
        result = running.refine(draw(BOX), BOX + LOOSE, ids=[0])
        assert 0.5 < result.input_quality[0] < result.quality[0] - 0.05 < 0.95


def test_no_box_merges_with_a_neighbour_that_appears(running):
    given = np.array([[40.0, 30, 140, 130], [62, 52, 118, 108]])
    for _ in range(4):
        running.refine(draw(BOX), given[:1], ids=[5], prior="rough")
    alone = running.refine(draw(BOX), given[:1], ids=[5], prior="rough").boxes
    assert separate(given, np.vstack([alone, given[1:]])).blocked.any()
    boxes = running.refine(draw(BOX), given, ids=[5, 6], prior="rough").boxes
    assert not separate(given, boxes.astype(float)).blocked.any()


def test_the_model_looks_at_a_settled_track_in_few_frames(running, monkeypatch):
    looks, infer = [], frame.infer
    monkeypatch.setattr(frame, "infer", lambda *args: looks.append(1) or infer(*args))
    truths = along(*[0] * 24)
    play(running, truths, jittered(truths + LOOSE))
    assert 3 <= len(looks) <= 7


def test_detections_bring_their_tracker_id(refiner):
    truths, stream = along(*range(4)), refiner.video()
    givens = jittered(truths + LOOSE)
    for truth, given, expected in zip(truths, givens, play(refiner.video(), truths, givens), strict=True):
        detections = sv.Detections(given.copy(), class_id=np.array([3]), tracker_id=np.array([12]))
        result = stream.refine(draw(truth), detections)
        np.testing.assert_allclose(result.xyxy, expected, atol=1e-3)
        assert (result.tracker_id[0], result.class_id[0], stream.ids) == (12, 3, [12])
        assert np.array_equal(detections.xyxy, given)
    assert len(stream.refine(draw(BOX), sv.Detections.empty())) == 0
    with pytest.raises(InputError, match="no tracker_id; run a tracker first"):
        stream.refine(draw(BOX), sv.Detections(BOX))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"ids": None}, "no ids; pass ids="),
        ({"ids": [0]}, "2 boxes and 1 ids"),
        ({"ids": [0, 0.0]}, "2 boxes in this frame have the id 0"),
        ({"ids": [0, 1.5]}, "whole number, a string or None, not 1.5"),
        ({"ids": [0, float("inf")]}, "whole number"),
        ({"ids": np.array([True, False])}, "whole number"),
        ({"ids": "ab"}, "a list or an array"),
        ({"ids": {0, 1}}, "a list or an array"),
        ({"frame": b"not an image"}, "image data"),
        ({"boxes": np.full((2, 4), np.nan)}, "NaN"),
        ({"prior": "loose", "channel_order": "gbr"}, "channel_order"),
        ({"max_move": 9}, "must be a fraction"),
    ],
)
def test_a_bad_call_says_why_and_leaves_the_stream_as_it_was(running, fault, message):
    before = pickle.dumps(running._memory)
    with pytest.raises(InputError, match=message):
        running.refine(**{"frame": draw(BOX), "boxes": np.vstack([BOX, BOX + 70]), "ids": [0, 1]} | fault)
    assert pickle.dumps(running._memory) == before


def test_a_failure_of_the_model_leaves_the_stream_as_it_was(running, monkeypatch):
    def fail(*_):
        raise BackendError("out of memory")

    before = pickle.dumps(running._memory)
    monkeypatch.setattr(frame, "infer", fail)
    with pytest.raises(BackendError):
        running.refine(draw(BOX + 1), np.vstack([BOX + LOOSE, BOX + 70]), ids=[0, 1])
    assert pickle.dumps(running._memory) == before


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v4"])
def test_stored_bundles_work(root, version):
    refiner, truths = Refiner(root / "tests/stored" / version / "bundle", "onnxruntime", threads=1), along(*range(6))
    stream, givens = refiner.video(), jittered(truths + LOOSE)
    assert_same(stream.refine(draw(BOX), givens[0], ids=[0]), refiner.refine(draw(BOX), givens[0]))
    assert steps(play(stream, truths, givens), truths).max() < 0.1


def test_any_boxes_on_any_frames_give_boxes_inside_the_frame(refiner):
    rng, stream = np.random.default_rng(0), refiner.video()
    corners, sides = rng.uniform(-10, 50, (4, 2)), np.exp(rng.uniform(0, 4.5, (4, 2)))
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        for _ in range(60):
            size = [(64, 64), (64, 64), (64, 64), (3, 90)][rng.integers(4)]
            image = rng.integers(0, rng.choice([1, 1, 1, 256]), (*size[::-1], 3), np.uint8)
            corners, sides = corners + rng.normal(0, 2, (4, 2)), sides * np.exp(rng.normal(0, 0.1, (4, 2)))
            ids = np.flatnonzero(rng.random(4) < 0.8)
            result = stream.refine(image, np.hstack([corners, corners + sides])[ids], ids=ids)
            moved = result.boxes[result.changed]
            assert ((moved >= 0) & (moved <= size * 2)).all()
            assert (box_sizes(moved) > 0).all()
            assert ((result.quality >= 0) & (result.quality <= 1.0001)).all()


def test_a_smooth_tracker_whose_error_wanders_does_not_drag_the_box_along(refiner):
    truths = along(*[0] * 16)
    givens = truths + LOOSE + np.arange(16)[:, None, None] * np.array([0.4, -0.4, 0.4, -0.4])
    boxes = play(refiner.video(), truths, givens, prior="loose")
    assert largest_move(boxes[3], boxes[-1]) < 0.03
