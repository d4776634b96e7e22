"""A large JPEG is decoded at a fraction of its size, when its boxes are large enough to lose nothing by it."""

import io
import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from runtime import InputError, refine_dataset
from runtime.datasets import read_dataset
from runtime.geometry import iou
from runtime.inputs.images import read_image, read_reduced


def jpeg(image, orientation=1):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(file, "JPEG", exif=exif, quality=90)
    return file.getvalue()


@pytest.fixture(scope="module")
def large(photo):
    """Stored on its side, as phones do. It is five times as wide as the photo, and four times as high."""
    return jpeg(Image.fromarray(photo).resize((2560, 2048)).transpose(Image.Transpose.ROTATE_90), orientation=6)


@pytest.mark.parametrize(("limit", "divisor"), [(1.9, 1), (2, 2), (7.9, 4), (1000, 8)])
def test_the_divisor_keeps_to_the_limit_and_the_image_is_upright(large, limit, divisor):
    image, found = read_reduced(large, "rgb", {(2560, 2048): limit}.__getitem__)
    assert (found, image.size) == (divisor, (2560 // divisor, 2048 // divisor))


@pytest.mark.parametrize(("size", "divisor"), [((2402, 2000), 2), ((2401, 2000), 1), ((1920, 1080), 1)])
def test_the_divisor_divides_both_sides_and_a_small_file_is_decoded_whole(size, divisor):
    assert read_reduced(jpeg(Image.new("L", size)), "rgb", lambda _: 8)[1] == divisor


def test_large_boxes_end_where_they_do_on_the_whole_image(refiner, large, rough):
    boxes = rough / 512
    found, expected = (
        refiner.refine(image, boxes, units="normalized", iterations=1, margin=6) for image in (large, read_image(large))
    )
    assert 0.96 < iou(found.boxes, expected.boxes).min() < 1


def test_one_small_box_makes_it_decode_every_pixel(refiner, large, rough):
    boxes = np.vstack([rough * 4, [[100, 100, 150, 400]]])
    np.testing.assert_array_equal(refiner.refine(large, boxes).boxes, refiner.refine(read_image(large), boxes).boxes)


def test_proposals_are_in_the_whole_images_pixels(refiner, large):
    found, expected = refiner.propose(large, 1).boxes, refiner.propose(read_image(large), 5).boxes
    assert iou(found, expected).max() > 0.9


def test_a_cut_file_is_still_refused(refiner, large):
    with pytest.raises(InputError, match="cut short"):
        refiner.refine(large[: len(large) // 2], [[0, 0, 2000, 2000]])


def test_a_dataset_is_cleaned_in_its_own_pixels(refiner, large, rough, tmp_path):
    (tmp_path / "large.jpg").write_bytes(large)
    boxes = rough * [5, 4, 5, 4]
    rows = [
        {"id": number, "image_id": 1, "category_id": 1, "bbox": [x1 + 0.5, y1, x2 - x1 - 0.5, y2 - y1]}
        for number, (x1, y1, x2, y2) in enumerate(boxes.tolist())
    ]
    images = [{"id": 1, "file_name": "large.jpg", "width": 2560, "height": 2048}]
    document = {"images": images, "annotations": rows, "categories": [{"id": 1, "name": "thing"}]}
    (tmp_path / "given.json").write_text(json.dumps(document))
    refine_dataset(tmp_path / "given.json", out=tmp_path / "tight.json", prior="rough", refiner=refiner)
    (cleaned,) = read_dataset(tmp_path / "tight.json")
    assert iou(cleaned.boxes, refiner.refine(read_image(large), boxes, prior="rough").boxes).min() > 0.95
