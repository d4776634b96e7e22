import json
import pickle
import re

import numpy as np
import pytest
from skimage.filters import gaussian

from runtime import InputError, Prior, Refiner
from runtime.geometry import box_sizes, iou
from runtime.inputs.box_formats import BoxForm
from runtime.pipeline import evidence
from training.data.jitter import jitter


def source(coins, kind, copies=3):
    truth = np.tile(coins[1], (copies, 1))
    return jitter(truth, kind, coins[0].shape[::-1], np.random.default_rng(1)), truth


@pytest.fixture(scope="module")
def loose(refiner, coins):
    return refiner.calibrate([(coins[0], source(coins, "sloppy")[0])])


def test_a_loose_source_is_described_in_words(loose):
    assert str(loose).startswith("From 72 boxes")
    assert 6 <= int(re.search(r"sides are (\d+)% too far out", str(loose))[1]) <= 11


def test_it_learns_a_habit_that_no_jitter_has(refiner, coins):
    """Left sides are a fifth too far out, and the others are right."""
    truth = np.tile(coins[1], (6, 1))
    moves = np.random.default_rng(0).normal([-0.2, 0, 0, 0], 0.01, truth.shape)
    boxes = truth + moves * np.tile(box_sizes(truth), 2)
    prior = refiner.calibrate([(coins[0], boxes)])
    np.testing.assert_allclose(prior.offsets, [0.2 / 1.2, 0, 0, 0], atol=0.03)
    assert re.search(r"left sides are 1\d% too far out", str(prior))
    before, after = (
        iou(refiner.refine(coins[0], boxes[:48], prior=each).boxes, truth[:48]).mean() for each in (None, prior)
    )
    assert after > before


def test_in_a_good_set_the_few_bad_boxes_are_still_found(refiner, coins):
    rough, truth = source(coins, "rough", 5)
    bad = np.arange(len(truth)) % 10 == 0
    boxes = np.where(bad[:, None], rough, truth)
    result = refiner.refine(coins[0], boxes, prior=refiner.calibrate([(coins[0], boxes)]), independent=True)
    assert iou(result.boxes, truth)[~bad].mean() > 0.98
    assert iou(result.boxes, truth)[bad].mean() > 0.8


def test_few_boxes_stay_near_the_default(refiner, coins, loose):
    default = refiner.bundle.closeup.priors["default"]
    none, one = (refiner.calibrate([(coins[0], source(coins, "sloppy")[0][:count])]) for count in (0, 1))
    distances = [np.abs(each.shares - default.shares).sum() / 2 for each in (none, one, loose)]
    assert distances[0] == 0 < distances[1] < 0.15 < 0.4 < distances[2]
    assert "default" in str(refiner.calibrate([]))


def test_pairs_come_in_any_form_and_as_a_stream(refiner, coins, loose):
    boxes = BoxForm("cxcywh", "normalized").from_pixels(source(coins, "sloppy")[0], coins[0].shape[::-1])
    scene = refiner.encode(coins[0])
    prior = refiner.calibrate(((scene, part) for part in np.split(boxes, 3)), "cxcywh", "normalized")
    np.testing.assert_allclose(prior.shares, loose.shares, atol=1e-3)


def test_reading_stops_at_the_limit(refiner, coins, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_CALIBRATION_BOXES", 30)
    assert refiner.calibrate(iter(lambda: coins, None)).boxes == 30


def test_calibrating_outlives_closing(coins):
    refiner = Refiner(backend="onnxruntime")

    def pairs():
        yield coins[0], coins[1][:3]
        refiner.close()
        yield coins[0], coins[1][3:6]

    assert refiner.calibrate(pairs()).boxes == 6


def test_bad_pairs_are_named(refiner, coins):
    for pairs in (coins, "photo.jpg", None, [(coins[0],)]):
        with pytest.raises(InputError, match=r"not an \(image, boxes\) pair"):
            refiner.calibrate(pairs)
    with pytest.raises(InputError, match=r"pair 1: .*NaN"):
        refiner.calibrate([coins, (coins[0], [[0, 0, np.nan, 5]])])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prior_survives_a_file_an_editor_and_a_pickle(refiner, photo, rough, loose, tmp_path, encoding):
    loose.save(path := tmp_path / "prior.json")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4), encoding, newline="\r\n")
    expected = refiner.refine(photo, rough, prior=loose).boxes
    for copy in (Prior.load(path), pickle.loads(pickle.dumps(loose))):
        assert str(copy) == str(loose)
        np.testing.assert_allclose(refiner.refine(photo, rough, prior=copy).boxes, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.update(format_version=3), "newer tightbox"),
        (lambda d: d["tilts"].pop("crowd"), "has no 'crowd'"),
        (lambda d: d.pop("tilts"), "has no 'tilts'"),
        (lambda d: d["tilts"]["near"][0].pop(), "not a prior"),
        (lambda d: d["tilts"]["near"][0].__setitem__(0, -1), "positive"),
        (lambda d: d["shares"].update(near=float("nan")), "shares must be"),
        (lambda d: d.update(shares=[1]), "not a prior"),
    ],
)
def test_a_damaged_prior(loose, change, words):
    change(document := json.loads(loose.to_json()))
    with pytest.raises(InputError, match=words):
        Prior.from_json(json.dumps(document))


@pytest.mark.parametrize(("name", "kinds"), [("loose", ["sloppy"]), ("close", ["near", "exact"]), ("rough", ["rough"])])
def test_a_named_prior_suits_its_kinds_best_where_the_picture_is_unclear(refiner, coins, name, kinds):
    boxes, truth = map(np.vstack, zip(*(source(coins, kind, 2) for kind in kinds), strict=True))
    murky = np.random.default_rng(0).normal(gaussian(coins[0], 5), 0.15).clip(0, 1)
    scores = {
        each: iou(refiner.refine(murky, boxes, prior=each).boxes, truth).mean() for each in ("loose", "close", "rough")
    }
    assert max(scores, key=scores.get) == name
