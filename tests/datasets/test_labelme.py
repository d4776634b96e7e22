"""LabelMe JSON, as LabelMe and X-AnyLabeling save it."""

import base64
import io
import json

import pytest
from file_trees import tree
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from shapes import write_tree

from runtime import InputError
from runtime.datasets import read_dataset
from runtime.datasets.formats import open_dataset

BOX, MOVED = [10.5, 12.0, 50.0, 40.0], [12.25, 14.0, 47.5, 38.125]
BLUE = (0, 0, 255)


def shape(kind="rectangle", points=(BOX[:2], BOX[2:]), **more):
    return {"label": "猫", "points": points, "group_id": 3, "shape_type": kind, "flags": {"x": True}, **more}


def document(*shapes, **more):
    fields = {"imagePath": "a.png", "imageData": None, "imageHeight": 60, "imageWidth": 80}
    return json.dumps({"version": "5.8.1", "shapes": shapes, **fields, **more}, indent=2, ensure_ascii=False)


def embedded(size=(80, 60), **options):
    file = io.BytesIO()
    Image.new("RGB", size, BLUE).save(file, "PNG", **options)
    return base64.b64encode(file.getvalue()).decode()


@settings(max_examples=40)
@given(st.integers(0, 3), st.sampled_from([1, -1]), st.sampled_from([1, 2]), st.sampled_from(["\n", "\r\n"]))
def test_a_rectangle_from_any_corner_keeps_the_order_of_its_points(tmp_path_factory, start, direction, stride, newline):
    def text(x1, y1, x2, y2):
        corners = [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]
        points = [corners[(start + direction * step) % 4] for step in range(0, 4, stride)]
        return document(shape("circle"), shape(points=points, score=None), shape()).replace("\n", newline)

    folder = write_tree(tmp_path_factory.mktemp("labelme"), {"a.json": text(*BOX)})
    dataset = open_dataset(folder / "a.json")
    assert (dataset.samples[0].boxes[1].tolist(), dataset.samples[0].shapes[1]) == (BOX, "")
    dataset.write(folder / "out.json", lambda _: {1: MOVED})
    assert (folder / "out.json").read_bytes() == text(*MOVED).encode()


def test_every_shape_is_read_with_the_reason_why_it_may_not_move(tmp_path, caplog):
    diamond = [[20, 10], [30, 20], [20, 30], [10, 20]]
    shapes = [
        ("", shape(difficult=True)),
        ("locked", shape("Rectangle ", locked=True)),
        ("rotation", shape("rotation", diamond, direction=0.78)),
        ("rotation", shape("rectangle", diamond)),
        ("polygon", shape("polygon", diamond)),
        ("polygon", shape(None, diamond)),
        ("polygon", shape("mask", mask="AAAA")),
        ("keypoints", shape("point", [[1, 2]])),
        ("other shape", shape("line")),
        ("invalid", shape(points=[[1, 2]])),
        ("invalid", shape(points=[1, 2, 3, 4])),
        ("invalid", shape(label=None)),
    ]
    (sample,) = read_dataset(write_tree(tmp_path, {"a.json": document(*(each for _, each in shapes)), "a.png": None}))
    assert sample.shapes == tuple(reason for reason, _ in shapes)
    assert sample.difficult[:2].tolist() == [True, False]
    assert sample.boxes[4].tolist() == [10, 10, 30, 30]
    assert "shape 10: it is a rectangle with 1 points" in caplog.text


def test_a_folder_is_copied_whole_with_only_the_moved_points_changed(tmp_path, caplog):
    files = {"train/a.json": document(shape()), "val/a.json": document(shape(), imageData=embedded())}
    others = {"train/a.png": None, "train/unlabelled.png": None, "labels.txt": "__ignore__\n猫\n", "tool.json": "{}"}
    root = write_tree(tmp_path / "in", files | others)
    dataset = open_dataset(root)
    assert (dataset.format, [each.split for each in dataset.samples]) == ("LabelMe", ["train", "val"])
    assert "tool.json" in caplog.text
    dataset.write(tmp_path / "out", lambda number: {0: MOVED} if number else {})
    expected = document(shape(points=[MOVED[:2], MOVED[2:]]), imageData=embedded())
    assert tree(tmp_path / "out") == tree(root) | {"val/a.json": expected.encode()}


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("..\\photos\\a.png", "photos/a.png"),
        ("C:\\Users\\me\\a.png", "json/a.png"),
        ("../gone/a.png", "json/a.png"),
        ("before renaming.png", "json/a.jpg"),
        ("other.png", "json/other.png"),
        ("a.png", "images/a.png"),
    ],
)
def test_the_image_is_found(tmp_path, name, image):
    write_tree(tmp_path, {"json/a.json": document(shape(), imagePath=name), image: None, "json/a.tif.aux.xml": "<P/>"})
    for entry in ("", "json", "json/a.json"):
        assert read_dataset(tmp_path / entry)[0].path.resolve() == tmp_path / image


def test_a_named_folder_of_images_may_mirror_the_subfolders(tmp_path):
    files = {f"json/{name}/a.json": document(shape()) for name in "xy"}
    write_tree(tmp_path, files | {"mirror/x/a.png": None, "mirror/y/a.png": None, "flat/a.png": None})
    assert [each.path.parent.name for each in read_dataset(tmp_path / "json", tmp_path / "mirror")] == ["x", "y"]
    with pytest.raises(InputError, match=r"both 'x/a.json' and 'y/a.json' lead to"):
        read_dataset(tmp_path / "json", tmp_path / "flat")


@pytest.mark.parametrize(
    ("name", "size", "image", "used"),
    [
        ("a.png", (80, 60), "a.png", "a.png"),
        ("a.png", (80, 60), "unrelated.png", "a.json"),
        ("b.png", (80, 60), "b.png", "a.json"),
        ("a.png", (160, 120), "a.png", "a.json"),
    ],
)
def test_the_embedded_image_is_used_unless_its_own_file_is_there(tmp_path, name, size, image, used):
    text = document(shape(), imagePath=name, imageData=embedded(size), imageWidth=size[0], imageHeight=size[1])
    (sample,) = read_dataset(write_tree(tmp_path, {"a.json": text, image: None}))
    assert (sample.path.name, sample.read_image().size, sample.boxes.tolist()) == (used, size, [BOX])
    assert (sample.read_image().getpixel((0, 0)) == BLUE) == (used == "a.json")


def test_an_embedded_image_is_rotated_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (sample,) = read_dataset(
        write_tree(tmp_path, {"a.json": document(shape(), imageData=embedded((60, 80), exif=exif))})
    )
    assert (sample.alignment.image_size, sample.read_image().size) == ((80, 60), (80, 60))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (document(shape(), imageData="A"), "imageData of .* is not base64"),
        (document(shape(), imageData=embedded()[:24]), "a.json.* damaged"),
        (document(shape(label="狗")).encode("gbk"), "not UTF-8 text; save it as UTF-8"),
        (document(shape(points=[[0.1, 0.1], [0.5, 0.5]])), "normalized units"),
        (document(shape()), "missing image"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_tree(tmp_path, {"a.json": content}))[0].read_image()
