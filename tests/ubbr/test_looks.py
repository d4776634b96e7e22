"""What the close-up trains on: its looks, their neighbours, and the mix of images that they come from."""

import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from shapes import write_coco

from runtime.geometry import iou
from runtime.priors import KINDS
from training.data.jitter import jitter
from training.data.source import Source
from training.recipes.loader import load_recipe
from training.recipes.ubbr_schema import DataRecipe
from training.ubbr.data import augment
from training.ubbr.data.corpus import load_corpus
from training.ubbr.data.decoded import DecodedImages
from training.ubbr.data.looks import collate_looks, cut_looks
from training.ubbr.data.objects import Objects
from training.ubbr.data.sampling import ImageSampler

RED, GREEN = [300, 200, 700, 350], [720, 190, 1000, 420]


@pytest.fixture(scope="module")
def looks():
    """Looks at a red block, beside a green one. Both are large enough for their tiles to be reduced."""
    image = Image.new("RGB", (1300, 700))
    image.paste((255, 0, 0), RED)
    image.paste((0, 255, 0), GREEN)
    objects, rng = Objects.of(np.float32([RED, GREEN]), np.array([1.0, 0])), np.random.default_rng(0)
    data = DataRecipe(flip=0.5, quarter_turn=0.7, transpose=0.3)
    return cut_looks(np.asarray(image), objects, 200, rng, load_recipe("ubbr-fast"), data)


def test_a_looks_target_follows_its_object_through_reductions_and_turns(looks):
    for look in looks:
        red = Image.fromarray(look.tile[..., 0] > 127).getbbox()
        np.testing.assert_allclose(look.target.clip(0, look.tile.shape[1::-1] * 2), red, atol=0.51)
    assert {look.target[2] - look.target[0] > look.target[3] - look.target[1] for look in looks} == {True, False}


def test_neighbours_lie_on_the_other_objects_and_are_often_absent(looks):
    exact = [look for look in looks if KINDS[look.kind] == "exact"]
    shown = [look for look in exact if (look.neighbours[0, 2:] > look.neighbours[0, :2]).all()]
    assert 0.3 < len(shown) / len(exact) < 0.8
    green = [Image.fromarray(look.tile[..., 1] > 127).getbbox() for look in shown]
    on_tile = [look.neighbours[0].clip(0, look.tile.shape[1::-1] * 2) for look in shown]
    assert np.median(iou(np.array(on_tile), np.array(green))) > 0.9


def test_a_kind_that_an_image_cannot_have_has_no_prior(looks):
    batch = collate_looks(looks)
    assert not batch.kind_priors[:, KINDS.index("proposal")].any()
    np.testing.assert_allclose(batch.kind_priors.sum(dim=1), 1)
    assert set(batch.kinds.tolist()) == set(range(len(KINDS) - 1))


def test_crowd_errors_have_a_real_crowds_median_and_long_tail():
    truth = np.tile(np.float32([400, 400, 500, 600]), (4000, 1))
    ious = iou(jitter(truth, "crowd", (1000, 1000), np.random.default_rng(0)), truth)
    np.testing.assert_allclose(np.percentile(ious, [5, 50, 95]), [0.48, 0.78, 0.93], atol=0.03)
    assert ious.min() > 0.299


def test_restyling_gives_grey_inverted_and_faint_images(photo):
    image, rng = Image.fromarray(photo).reduce(8), np.random.default_rng(0)
    plain, styled = np.asarray(image, float), np.array([augment.restyle(image, rng) for _ in range(100)], float)
    assert 15 < (np.ptp(styled, axis=3).max(axis=(1, 2)) == 0).sum() < 45
    assert 15 < sum(np.corrcoef(each.ravel(), plain.ravel())[0, 1] < -0.5 for each in styled) < 45
    assert (styled.std(axis=(1, 2, 3)) < plain.std() / 2).sum() > 8


def test_a_small_dataset_is_drawn_more_often_when_sets_are_balanced(shapes_json, tmp_path):
    corpus = load_corpus([Source(shapes_json), Source(write_coco(tmp_path, 10))], [], DataRecipe())
    assert Counter(corpus.sets[sample] for sample in corpus.val) == {0: 12, 1: 1}
    assert corpus.val[-1].path == max(sample.path for sample, number in corpus.sets.items() if number == 1)
    for balance, of_large_set in ((0, 108 / 117), (0.5, 12**0.5 / (12**0.5 + 1)), (1, 0.5)):
        cumulative = ImageSampler(corpus, DataRecipe(set_balance=balance)).cumulative
        assert cumulative[107] / cumulative[-1] == pytest.approx(of_large_set, abs=0.01)


@pytest.mark.parametrize("on_disk", [False, True])
def test_kept_pixels_are_the_images_own_in_any_process(shapes_json, on_disk):
    sample, images = Source(shapes_json).read()[0], DecodedImages(on_disk)
    for pixels in (images.load(sample), images.read(sample), pickle.loads(pickle.dumps(images)).read(sample)):
        np.testing.assert_array_equal(pixels, sample.read_image())
    assert len(pickle.dumps(images)) < 1000


def test_an_outline_becomes_a_mask_that_turns_with_its_tile():
    triangle, image = np.array([[300.0, 200], [700, 200], [300, 350]]), Image.new("RGB", (1300, 700))
    ImageDraw.Draw(image).polygon(triangle.ravel().tolist(), "white")
    objects = replace(Objects.of(np.float32([RED])), outlines=([triangle],))
    recipe, data = load_recipe("ubbr-fast", ["boxes.kinds={exact: 1}"]), DataRecipe(flip=0.5, quarter_turn=0.7)
    for look in cut_looks(np.asarray(image), objects, 12, np.random.default_rng(0), recipe, data):
        on_tile = Image.fromarray(look.tile[..., 0]).resize(look.mask.shape, box=tuple(look.target.tolist()))
        assert ((np.asarray(on_tile) > 127) == (look.mask > 127)).mean() > 0.9
