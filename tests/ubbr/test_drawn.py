import numpy as np
import pytest
from PIL import Image

from training.ubbr.drawn import MAX_IMAGE_SIDE, MIN_IMAGE_SIDE, SCENES, draw_scene
from training.ubbr.drawn.canvas import MIN_SIDE, Canvas, Finish, union
from training.ubbr.drawn.glyphs import FONT_COUNT, Pen
from training.ubbr.drawn.paints import BLACK, WHITE
from training.ubbr.drawn.shapes import DISC, SQUARE, fit, homography, rectangle, turned


def photo_of(width, height):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8))
    return lambda: image


def extent(points):
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def test_a_seed_fixes_the_scene():
    photo = photo_of(90, 60)
    first, again, other = ([draw_scene(rng, photo) for _ in range(8)] for rng in map(np.random.default_rng, (1, 1, 2)))
    for (image, boxes), (same_image, same_boxes), (other_image, _) in zip(first, again, other, strict=True):
        assert image.tobytes() == same_image.tobytes() != other_image.tobytes()
        np.testing.assert_array_equal(boxes, same_boxes)


@pytest.mark.parametrize("family", SCENES)
def test_every_family_gives_boxes_inside_the_image_with_photos_of_any_size(family):
    photos = [photo_of(1, 1), photo_of(2, 300), photo_of(320, 240)]
    for seed in range(18):
        image, boxes = SCENES[family](np.random.default_rng(seed), photos[seed % 3])
        assert image.mode == "RGB"
        assert MIN_IMAGE_SIDE <= min(image.size) <= max(image.size) <= MAX_IMAGE_SIDE
        assert boxes.dtype == np.float32
        assert boxes.shape[1:] == (4,)
        assert boxes.min() >= 0
        assert (boxes[:, 2:] <= image.size).all()
        assert (boxes[:, 2:] - boxes[:, :2]).min() >= MIN_SIDE


def test_the_box_of_a_rectangle_is_where_its_pixels_put_its_sides():
    rng = np.random.default_rng(0)
    for _ in range(50):
        canvas = Canvas(64, 64)
        canvas.label(canvas.draw(canvas.shape(rectangle(*rng.uniform(5, 25, 2), *rng.uniform(12, 30, 2))), WHITE))
        ink = canvas.pixels[..., 0] / 255
        sides = []
        for profile in (ink.max(axis=0), ink.max(axis=1)):
            first, last = np.flatnonzero(profile)[[0, -1]]
            sides.append((first + 1 - profile[first], last + profile[last]))
        np.testing.assert_allclose(canvas.boxes()[0], np.transpose(sides).ravel(), atol=0.02)


@pytest.mark.parametrize("primitive", ["rectangle", "ellipse", "stroke", "stencil", "turned stencil"])
def test_boxes_follow_the_geometry_without_bias(primitive):
    rng, errors = np.random.default_rng(0), []
    for _ in range(150):
        canvas = Canvas(80, 80)
        angle = 0 if primitive in ("rectangle", "stencil") else rng.uniform(0, 7)
        quad = turned(*rng.uniform(35, 45, 2), *rng.uniform(15, 40, 2), angle)
        if primitive == "stroke":
            width = rng.uniform(5, 9)
            mask, truth = canvas.stroke(quad, width), extent(quad) + np.array([-1, -1, 1, 1]) * width / 2
        elif "stencil" in primitive:
            bitmap = np.pad(np.full((20, 20), 255, np.uint8), 10)
            mask, truth = canvas.stencil(bitmap, quad), extent(fit(SQUARE / 2 + 0.25, quad))
        else:
            outline = fit(DISC if primitive == "ellipse" else SQUARE, quad)
            mask, truth = canvas.shape(outline), extent(outline)
        canvas.label(mask)
        errors.append(canvas.boxes()[0] - truth)
    errors = np.array(errors)
    assert np.abs(errors).max() < 0.75
    assert np.abs((errors[:, :2] + errors[:, 2:]).mean(axis=0) / 2).max() < 0.04  # No shift.
    # A stroke's width is a whole number of samples, and a stencil's corners round. Boxes follow what is drawn.
    assert np.abs(errors.mean(axis=0)).max() < {"stroke": 0.125, "turned stencil": 0.25}.get(primitive, 0.07)


@pytest.mark.parametrize("font", range(FONT_COUNT))
def test_the_box_of_text_is_its_ink(font):
    canvas = Canvas(240, 70)
    if font % 2:
        canvas.view = homography(SQUARE * 70, turned(35, 35, 70, 70, 0.05))
    canvas.label(Pen(font, 30, WHITE, slant=0.1 * (font % 3)).write(canvas, "Quib 7", 12.3, 10.6))
    box = canvas.boxes()[0]
    assert Image.fromarray(canvas.pixels).getbbox() == (*np.floor(box[:2]), *np.ceil(box[2:]))


def test_a_face_lands_on_its_quad():
    canvas, face = Canvas(40, 40), np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
    canvas.draw_face(SQUARE, face, rectangle(5, 9, 20, 12))
    np.testing.assert_array_equal(canvas.pixels[9:21, 5:25], face)


def test_a_halo_lies_outside_the_box_and_a_rim_inside():
    canvas = Canvas(60, 60)
    finish = Finish(rim=WHITE, shadow=WHITE, shadow_offset=(5, 5))
    canvas.label(canvas.draw(canvas.shape(rectangle(10, 10, 20, 20)), BLACK, finish))
    assert canvas.boxes().tolist() == [[10, 10, 30, 30]]
    assert canvas.pixels[20, [9, 10, 11, 28, 29, 31], 0].tolist() == pytest.approx([0, 255, 0, 0, 255, 128], abs=1)


def test_a_box_is_the_visible_extent():
    canvas = Canvas(100, 100)
    for box in [(10, 10, 30, 20), (32, 40, 30, 10), (30, 0, 25, 60), (90, -10, 30, 30), (200, 200, 30, 30)]:
        canvas.label_opaque(canvas.shape(rectangle(*box)))
    canvas.label(union([canvas.shape(rectangle(32, y, 20, 5)) for y in (2, 50)]))
    assert canvas.boxes().tolist() == [[10, 10, 30, 30], [30, 0, 55, 60], [90, 0, 100, 20], [32, 2, 52, 55]]


def test_an_object_never_has_the_colour_of_what_it_covers():
    canvas = Canvas(40, 40)
    canvas.clear(WHITE)
    canvas.draw(canvas.shape(rectangle(10, 10, 20, 20)), WHITE, min_contrast=10)
    assert canvas.pixels[20, 20].max() <= 245
