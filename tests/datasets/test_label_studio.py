"""Label Studio's JSON export."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shapes import write_tree

from runtime import InputError
from runtime.datasets import read_dataset
from runtime.datasets.formats import open_dataset

OLD, NEW = {"x": 12.5, "y": 20, "width": 50, "height": 50}, {"x": 25.0, "y": 25.0, "width": 25.0, "height": 37.5}
PIXELS, MOVED = [10, 12, 50, 42], [0.25, 0.25, 0.5, 0.625]


def result(kind="rectanglelabels", region="r1", value=OLD, more=None, **fields):
    value = value | ({kind: ["cup"]} if kind.endswith("labels") else {}) | (more or {})
    usual = {"id": region, "type": kind, "from_name": "thing", "to_name": "image", "value": value}
    return {"original_width": 80, "original_height": 60, "image_rotation": 0} | usual | fields


def task(*results, image="a.png", **more):
    return {"id": 5, "annotations": [{"result": results, "was_cancelled": False}], "data": {"image": image}} | more


def export(folder, tasks, *images):
    return write_tree(folder, {"tasks.json": json.dumps(tasks)} | dict.fromkeys(images or ["a.png"])) / "tasks.json"


def test_every_region_is_read_with_the_reason_why_it_may_not_move(tmp_path, caplog):
    regions = [
        ("", result()),
        ("", result("rectangle", "unlabelled")),
        ("rotation", result(region="turned", more={"rotation": 30})),
        ("rotation", result(region="sideways", image_rotation=90)),
        ("polygon", result("polygonlabels", "p", {"points": [[0, 0], [50, 10], [25, 50]]})),
        ("polygon", result("brushlabels", "b", {"rle": [1, 2]})),
        ("keypoints", result("keypointlabels", "k", {"x": 1, "y": 2, "width": 0.3})),
        ("other shape", result("ellipselabels", "e", {"x": 9, "y": 9, "radiusX": 3, "radiusY": 3})),
        ("invalid", result(region="pixels", more={"width": 640})),
        ("invalid", result(region="empty", value={})),
        ("invalid", result("rect", "typo")),
        ("", result(" RectangleLabels ", "spaced")),
    ]
    no_regions = [{"type": "relation", "from_id": "r1", "to_id": "p"}, result("choices", "c", {"choices": ["day"]})]
    (sample,) = read_dataset(export(tmp_path, [task(*no_regions, *(each for _, each in regions))]))
    assert sample.shapes == tuple(reason for reason, _ in regions)
    assert (sample.labels[:2], sample.boxes[[0, 4]].tolist()) == (("cup", "thing"), [PIXELS, [0, 0, 40, 30]])
    assert "task 5, region 'pixels': its box [12.5, 20.0, 640.0, 50.0] is not in percent" in caplog.text


@pytest.mark.parametrize("indent", [None, 2])
def test_all_results_of_a_region_move_together_and_nothing_else_changes(tmp_path, caplog, indent):
    def text(box):
        region = [result("rectangle", value=box), result("labels", value=box), result("textarea", value=box)]
        one = task(
            result(region="still"), *region, predictions=[{"result": [result()]}], drafts=[{"result": [result()]}]
        )
        one["annotations"] += [{"result": [result()]}, {"result": [result()], "was_cancelled": True}]
        return json.dumps([one, task(annotations=[], image="b.png")], indent=indent)

    write_tree(tmp_path, {"tasks.json": text(OLD), "a.png": None, "b.png": None})
    dataset = open_dataset(tmp_path / "tasks.json")
    assert [each.labels for each in dataset.samples] == [("cup", "cup"), ("cup",), ()]
    assert (dataset.row_id(0, 1), dataset.doubts) == ("r1", {})
    for what in ("skipped annotations", "drafts", "predictions"):
        assert f"Regions in {what} are left alone: 1." in caplog.text
    dataset.write(tmp_path / "out.json", lambda number: {} if number else {1: MOVED})
    assert (tmp_path / "out.json").read_text() == text(NEW)


@settings(max_examples=30)
@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_a_written_box_is_read_back(tmp_path_factory, numbers):
    path = export(tmp_path_factory.mktemp("tasks"), task(result()))
    box = np.sort(np.reshape(numbers, (2, 2)), axis=0).ravel()
    open_dataset(path).write(path.with_name("out.json"), lambda _: {0: box.tolist()})
    assert read_dataset(path.with_name("out.json"))[0].boxes[0] == pytest.approx(box * (80, 60, 80, 60), abs=1e-3)


def test_regions_that_share_an_id_but_not_a_place_are_apart(tmp_path):
    assert len(read_dataset(export(tmp_path, [task(result(), result(value=NEW))]))[0].boxes) == 2


def test_predictions_are_the_boxes_of_a_file_with_no_annotations(tmp_path):
    path = export(tmp_path, [{"data": {"image": "a.png"}, "predictions": [{"result": [result()]}]}])
    assert read_dataset(path)[0].boxes.tolist() == [PIXELS]


@pytest.mark.parametrize(
    ("url", "image"),
    [
        ("/data/upload/3/8f2a9c1d-my_cat.png", "images/8f2a9c1d-my_cat.png"),
        ("/data/upload/3/8f2a9c1d-my_cat.png", "images/pets/my_cat.png"),
        ("http://localhost:8080/data/upload/3/8f2a9c1d-%E7%8C%AB.png", "猫.png"),
        ("/data/local-files/?d=sets/day%201/a%2Bb.png", "images/day 1/a+b.png"),
        ("s3://bucket/day1/a.png", "day1/a.png"),
        ("https://example.com/a.png?signature=1#top", "a.png"),
    ],
)
def test_an_image_is_found_by_its_url(tmp_path, url, image):
    export(tmp_path, [task(result(), image=url)], image)
    for entry in ("", "tasks.json"):
        assert read_dataset(tmp_path / entry)[0].path == tmp_path / image


def test_each_region_goes_to_its_own_image_of_a_task(tmp_path):
    tasks = [
        task(result(to_name="left"), result(to_name="right"), data={"right": "b.png", "left": "a.png"}),
        task(result(item_index=1), data={"pages": ["a.png", "c.png"], "title": "Pages"}),
    ]
    samples = read_dataset(export(tmp_path, tasks, "a.png", "b.png", "c.png"))
    assert [each.path.name for each in samples] == ["a.png", "b.png", "c.png"]


@pytest.mark.parametrize("size", [(800, 600), (1, 1), (None, None)])
def test_percentages_hold_on_a_resized_image(tmp_path, size):
    path = export(tmp_path, [task(result(original_width=size[0], original_height=size[1]))])
    assert read_dataset(path)[0].boxes.tolist() == [PIXELS]


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([task(result(), data={"one": "a.png", "two": "b.png"})], "task 5: its 'data' has no image, or several"),
        ([task(result(), image=f"/data/upload/1/0000000{n}-a.png") for n in (1, 2)], "both .* lead to the image"),
        ([task(result()), 7], "entry 2 has no 'data'"),
        ([task(result(original_width=60))], "is 80 x 60 but its annotations say 60 x 60"),
        ([{"image": "a.png", "label": [result()["value"]]}], "JSON-MIN.*choose the format JSON"),
    ],
)
def test_what_cannot_be_placed_is_refused_with_the_cause(tmp_path, tasks, message):
    with pytest.raises(InputError, match=message):
        read_dataset(export(tmp_path, tasks))
