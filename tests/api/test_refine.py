"""What `Refiner.refine` promises, on the shipped model."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from runtime import BackendError, InputError, Refiner
from runtime.backends import BACKENDS, Backend, Options
from runtime.bundles.manifest import read_bundle
from runtime.geometry import box_sizes, clip, iou
from runtime.inputs.box_formats import FORMATS, UNITS, BoxForm


def random_boxes(count, seed=0):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-40, 450, (count, 2))
    return np.hstack([corners, corners + rng.uniform(1, 300, (count, 2))])


class SpyBackend(Backend):
    """The real backend, with a count of its calls."""

    name = "spy"

    def __init__(self):
        self.real, self.runs, self.downloads = BACKENDS["onnxruntime"](read_bundle(), Options(1)), Counter(), []

    def run(self, graph, **inputs):
        self.runs[graph] += 1
        return self.real.run(graph, **inputs)

    def download(self, tensor):
        self.downloads.append(self.real.download(tensor))
        return self.downloads[-1]


def test_result_types(refiner, photo, rough):
    result = refiner.refine(photo, rough)
    assert (result.boxes.dtype, result.boxes.shape) == (np.float32, (3, 4))
    assert (result.changed.dtype, result.changed.tolist()) == (bool, [True] * 3)
    assert {(each.dtype.name, each.shape) for each in (result.quality, result.input_quality)} == {("float32", (3,))}
    assert refiner.backend == "onnxruntime"


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("box_format", FORMATS)
def test_boxes_come_back_in_their_own_form(refiner, photo, rough, box_format, units):
    image, size, form = photo[:480], (512, 480), BoxForm(box_format, units)
    result = refiner.refine(image, form.from_pixels(rough.astype(float), size), box_format, units)
    np.testing.assert_allclose(form.to_pixels(result.boxes, size), refiner.refine(image, rough).boxes, atol=0.01)


def test_an_independent_box_depends_on_no_other_box_order_or_earlier_call(refiner, photo):
    boxes, scene = random_boxes(100), refiner.encode(photo)
    together = refiner.refine(scene, boxes, independent=True).boxes
    kept = together.copy()
    refiner.refine(photo[100:, ::-1], random_boxes(7, seed=1))
    order = np.random.default_rng(0).permutation(100)
    np.testing.assert_allclose(refiner.refine(scene, boxes[order], independent=True).boxes, together[order], atol=2e-3)
    alone = [refiner.refine(scene, [box]).boxes[0] for box in boxes[:20]]
    np.testing.assert_allclose(alone, together[:20], atol=2e-3)
    np.testing.assert_array_equal(together, kept)


def test_the_callers_boxes_are_neither_written_nor_shared(refiner, photo):
    boxes = np.array([[60, 60, 330, 460], [900, 900, 950, 950]], np.float32)
    before = boxes.copy()
    refiner.refine(photo, boxes).boxes[:] = 0
    np.testing.assert_array_equal(boxes, before)


@pytest.mark.parametrize("none", [[], (), np.zeros((0, 4), int)])
def test_no_boxes(refiner, photo, none):
    result = refiner.refine(photo, none)
    assert (result.boxes.shape, result.boxes.dtype, result.changed.shape) == ((0, 4), np.float32, (0,))


@pytest.mark.parametrize("options", [{}, {"iterations": 2}, {"margin": 5}])
def test_a_box_with_no_area_inside_comes_back_unchanged(refiner, photo, options):
    boxes = np.array([[600.1, 10, 700, 90], [-50, -50, 0, 30], [40.3, 40, 40.3, 90], [-90, -60, 400, 1e30]], np.float32)
    result = refiner.refine(photo, boxes, **options)
    np.testing.assert_array_equal(result.boxes[:3], boxes[:3])
    assert result.changed.tolist() == [False, False, False, True]
    assert not result.quality[:3].any()
    assert result.input_quality.max() < 1e-6
    np.testing.assert_array_equal(result.boxes[3], clip(result.boxes[3], (512, 512)))


def test_changed_says_exactly_which_rows_differ(refiner, photo):
    form = BoxForm("cxcywh", "normalized")
    boxes = form.from_pixels(refiner.refine(photo, random_boxes(60)).boxes, (512, 512)).astype(np.float32)
    result = refiner.refine(photo, boxes, "cxcywh", "normalized")
    assert 0 < result.changed.sum() < 60
    np.testing.assert_array_equal(result.changed, (result.boxes != boxes).any(axis=1))


def test_a_one_stage_bundle_discards_a_pass_that_barely_moves_a_box(bundle_copy, photo):
    manifest = json.loads((bundle_copy / "manifest.json").read_text())
    (bundle_copy / "manifest.json").write_text(json.dumps({**manifest, "closeup": None}))
    refiner, boxes = Refiner(bundle_copy), clip(random_boxes(300), (512, 512)).astype(np.float32)
    boxes = boxes[box_sizes(boxes).min(axis=1) > 60]
    slight = iou(refiner.refine(photo, boxes, iterations=1).boxes, boxes) >= refiner.bundle.defaults.settle_iou
    assert 0 < slight.sum() < len(boxes)
    np.testing.assert_array_equal(refiner.refine(photo, boxes).changed, ~slight)
    assert [refiner.refine(photo, [[200, 100, 203, 103]], iterations=n).changed[0] for n in (None, 1)] == [False, True]


def test_a_one_stage_bundles_passes_chain(one_stage, photo, rough):
    scene, chained = one_stage.encode(photo), rough
    for count in (1, 2, 3):
        previous, chained = chained, one_stage.refine(scene, chained, iterations=1, independent=True).boxes
        assert (previous != chained).any(axis=1).all()
        np.testing.assert_allclose(
            one_stage.refine(scene, rough, iterations=count, independent=True).boxes, chained, atol=0.01
        )


def test_with_step_decay_each_pass_goes_a_smaller_part_of_its_way(bundle_copy, photo, rough):
    manifest = json.loads((bundle_copy / "manifest.json").read_text())
    defaults = {"iterations": 3, "settle_iou": 1, "min_side": 0, "step_decay": 0.5}
    (bundle_copy / "manifest.json").write_text(json.dumps({**manifest, "closeup": None, "defaults": defaults}))
    refiner, expected = Refiner(bundle_copy), rough

    def refined(boxes, iterations):
        return refiner.refine(photo, boxes, iterations=iterations, independent=True).boxes

    for count, step in ((1, 1), (2, 0.5), (3, 0.25)):
        expected = expected + step * (refined(expected, 1) - expected)
        np.testing.assert_allclose(refined(rough, count), expected, atol=0.01)
    np.testing.assert_allclose(refined(rough, None), expected, atol=0.01)


def test_a_one_stage_bundle_has_no_quality_and_takes_no_prior(one_stage, photo, rough):
    result = one_stage.refine(photo, rough)
    assert np.isnan([result.quality, result.input_quality]).all()
    for call in (lambda: one_stage.refine(photo, rough, prior="loose"), lambda: one_stage.calibrate([(photo, rough)])):
        with pytest.raises(InputError, match="needs a close-up stage"):
            call()


def test_the_image_is_encoded_once_and_its_map_stays_in_the_backend(photo, rough):
    spy = SpyBackend()
    Refiner(backend=spy).refine(photo, rough, iterations=4)
    assert spy.runs == {"encoder": 1, "head": 4, "closeup": 2}
    assert {len(each) for each in spy.downloads} == {3}


def test_boxes_that_are_close_take_one_look(coins):
    spy = SpyBackend()
    Refiner(backend=spy).refine(coins[0], coins[1][:8], prior="close")
    assert spy.runs == {"closeup": 1}


def test_many_boxes_go_through_in_chunks(photo):
    spy = SpyBackend()
    assert Refiner(backend=spy).refine(photo, np.tile([50, 50, 300, 400], (200, 1)), iterations=1).changed.all()
    assert max(map(len, spy.downloads)) <= 64


def test_a_scene_keeps_its_own_pixels(refiner, photo, rough):
    array, image = photo.copy(), Image.fromarray(photo)
    scenes = [refiner.encode(array), refiner.encode(image)]
    array[:] = 0
    image.close()
    for scene in scenes:
        np.testing.assert_array_equal(refiner.refine(scene, rough).boxes, refiner.refine(photo, rough).boxes)


def test_margin_pads_the_tight_box_within_the_image(refiner, photo, rough):
    padded = clip(refiner.refine(photo, rough).boxes + np.array([-7.5, -7.5, 7.5, 7.5]), (512, 512))
    np.testing.assert_allclose(refiner.refine(photo, rough, margin=7.5).boxes, padded, atol=1e-3)


def test_a_larger_copy_gives_the_same_boxes_scaled(refiner, photo, rough):
    large = Image.fromarray(photo).resize((4096, 4096), Image.Resampling.BICUBIC)
    expected = refiner.refine(photo, rough, iterations=2).boxes * 8
    assert iou(refiner.refine(large, rough * 8, iterations=2).boxes, expected).min() > 0.9


@pytest.mark.parametrize("size", [(1, 1), (6000, 40), (3, 9000), (33, 31)])
@pytest.mark.parametrize("iterations", [None, 5])
def test_any_aspect_ratio(refiner, photo, size, iterations):
    boxes = np.array([[0, 0, 1, 1], [0.2, 0.1, 0.7, 0.9]]) * (size * 2)
    result = refiner.refine(Image.fromarray(photo).resize(size), boxes, iterations=iterations)
    assert (box_sizes(result.boxes) > 0).all()
    np.testing.assert_array_equal(result.boxes, clip(result.boxes, size))


@pytest.mark.parametrize(
    ("boxes", "options", "words"),
    [
        ([[0, 0, 9, 9], [1, 2, np.nan, 4]], {}, "box 1, .* NaN"),
        ([[1, 2, np.inf, 4]], {}, "infinity"),
        ([[50, 50, 20, 80]], {}, "x2 < x1.*box_format"),
        ([[50, 50, 80, 20]], {}, "y2 < y1.*box_format"),
        ([[50, 50, -2, 20]], {"box_format": "xywh"}, "negative width"),
        ([1, 2, 3, 4], {}, "single box in a list"),
        ([[1, 2, 3, 4, 0.9]], {}, r"not \(1, 5\)"),
        ([[1, 2, 3, 4], [1, 2]], {}, r"shape \(N, 4\)"),
        (None, {}, "shape"),
        ([["1", "2", "3", "4"]], {}, "numbers"),
        (np.zeros((100_001, 4)), {}, "limit of 100,000"),
        ([], {"box_format": "yolo"}, "box_format must be one of"),
        ([], {"units": "px"}, "units must be one of"),
        ([], {"channel_order": "grb"}, "channel_order"),
        ([], {"iterations": -1}, "iterations"),
        ([], {"iterations": 1.5}, "iterations"),
        ([], {"prior": "tight"}, "prior must be one of default, rough, loose, close"),
        ([], {"prior": {"near": 1}}, "Prior.load"),
        ([], {"margin": -1}, "margin"),
        ([], {"margin": float("nan")}, "margin"),
    ],
)
def test_bad_boxes_and_options_are_refused_before_the_image_is_read(refiner, boxes, options, words):
    with pytest.raises(InputError, match=words):
        refiner.refine("no/such/photo.jpg", boxes, **options)


def test_a_bad_image_is_refused_even_with_no_boxes(refiner):
    with pytest.raises(InputError, match="not an image"):
        refiner.refine(b"text", [])


def test_a_scene_serves_only_its_own_refiner(refiner, photo, rough):
    with pytest.raises(InputError, match="another Refiner"):
        Refiner().refine(refiner.encode(photo), rough)


def test_bad_settings():
    with pytest.raises(BackendError, match="no backend 'coreml'"):
        Refiner(backend="coreml")
    with pytest.raises(InputError, match="threads"):
        Refiner(threads=0)
    for settings in ({"precision": "int4"}, {"device": "cuda:0"}, {"backend": "onnxruntime", "precision": "fp16"}):
        with pytest.raises(InputError, match=r"precision|device|fp16"):
            Refiner(**settings)


def test_it_pickles_as_its_settings(bundle_copy, photo, rough, monkeypatch):
    monkeypatch.chdir(bundle_copy.parent)
    original = Refiner(bundle_copy.name, threads=1)
    data = pickle.dumps(original)
    monkeypatch.undo()
    copy = pickle.loads(data)
    assert len(data) < 500
    assert (copy.threads, copy.bundle.folder) == (1, bundle_copy)
    np.testing.assert_array_equal(copy.refine(photo, rough).boxes, original.refine(photo, rough).boxes)


def test_max_move_holds_back_only_the_boxes_that_would_move_further(refiner, photo, rough):
    free = refiner.refine(photo, rough, prior="rough", independent=True)
    moves = (np.abs(free.boxes - rough) / np.tile(rough[:, 2:] - rough[:, :2], 2)).max(axis=1)
    limit = float(np.sort(moves)[-2:].mean())
    limited = refiner.refine(photo, rough, prior="rough", independent=True, max_move=limit)
    held = moves > limit
    np.testing.assert_array_equal(limited.boxes, np.where(held[:, None], rough, free.boxes))
    np.testing.assert_array_equal(limited.changed, ~held)
    np.testing.assert_allclose(limited.quality[held], limited.input_quality[held])
    with pytest.raises(InputError, match="largest move must be a fraction"):
        refiner.refine(photo, rough, max_move=20)


def test_threads_share_a_calls_boxes_and_give_the_same_result(refiner, photo, rough):
    boxes = np.resize(rough, (11, 4)) + np.arange(11)[:, None]
    found, expected = Refiner(threads=3).refine(photo, boxes), refiner.refine(photo, boxes)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
