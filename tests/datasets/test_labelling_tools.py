"""CVAT, LabelMe and Label Studio files give the same boxes as COCO, and a damaged one gives no traceback."""

import base64
import contextlib
import json
import random
import re

import numpy as np
import pytest

from runtime import InputError, refine_dataset
from runtime.datasets import read_dataset
from runtime.datasets.formats import open_dataset


def rows(sample):
    return zip(sample.labels, sample.boxes.tolist(), strict=True)


def write_cvat(folder, samples):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = "".join(
        f'<image name="{each.path.name}">{"".join(box.format(label, *sides) for label, sides in rows(each))}'
        '<ellipse label="disc"/></image>'
        for each in samples
    )
    (folder / "annotations.xml").write_text(f"<annotations>{images}</annotations>")


def write_labelme(folder, samples):
    """With embedded images, whose files are not found."""
    for each in samples:
        shapes = [
            {"label": label, "points": [box[2:], box[:2]], "shape_type": "rectangle"} for label, box in rows(each)
        ]
        image = {"imagePath": "gone.png", "imageData": base64.b64encode(each.path.read_bytes()).decode()}
        document = {"shapes": [*shapes, {"label": "disc", "shape_type": "circle"}], **image}
        (folder / f"{each.path.stem}.json").write_text(json.dumps(document))


def write_label_studio(folder, samples):
    tasks = []
    for each in samples:
        results = []
        for label, (x1, y1, x2, y2) in rows(each):
            percent = np.array([x1, y1, x2 - x1, y2 - y1]) / (each.size * 2) * 100
            value = dict(zip(("x", "y", "width", "height"), percent, strict=True), rectanglelabels=[label])
            results.append({"type": "rectanglelabels", "value": value})
        results.append({"type": "ellipselabels", "value": {"x": 1, "ellipselabels": ["disc"]}})
        tasks.append({"data": {"image": each.path.name}, "annotations": [{"result": results}]})
    (folder / "tasks.json").write_text(json.dumps(tasks))


WRITERS = [write_cvat, write_labelme, write_label_studio]


@pytest.mark.parametrize("write", WRITERS)
def test_the_boxes_move_as_in_coco_and_other_shapes_are_counted(tmp_path, sets, images, refiner, write):
    folder, images = tmp_path / "tool", None if write is write_labelme else images
    folder.mkdir()
    write(folder, read_dataset(sets["COCO"]))
    expected = refine_dataset(sets["COCO"], out=tmp_path / "coco.json", prior="loose", refiner=refiner)
    summary = refine_dataset(folder, images, tmp_path / "out", prior="loose", refiner=refiner)
    assert summary.moved > 0
    assert summary.outcomes == expected.outcomes | {"left: other shape": 3}
    coco = read_dataset(tmp_path / "coco.json", sets["COCO"].parent / "images/train")
    for sample, same in zip(read_dataset(tmp_path / "out", images), coco, strict=True):
        assert sample.boxes[:2] == pytest.approx(same.boxes, abs=0.02)


@pytest.mark.parametrize("write", WRITERS)
def test_a_damaged_file_is_read_and_written_or_raises_input_error(tmp_path, sets, images, write):
    (folder := tmp_path / "tool").mkdir()
    write(folder, read_dataset(sets["COCO"])[:1])
    (file,) = folder.iterdir()
    text, rng, written = file.read_text(), random.Random(0), 0
    values = list(re.finditer(r'"[^"]*"|[\d.]+|\[[^][]*\]|\{[^{}]*\}', text))
    junk = ["null", "true", "[]", "{}", "[[]]", '[{"x": []}]', '""', '"\\u0000"', '"-1"', "-1", "1e999", "NaN"]
    for _ in range(150):
        value = rng.choice(values)
        file.write_text(text[: value.start()] + rng.choice(junk) + text[value.end() :])
        with contextlib.suppress(InputError):
            dataset = open_dataset(file, images)
            moves = [{row: [0, 0, 1, 1] for row, why in enumerate(each.shapes) if not why} for each in dataset.samples]
            dataset.write(out := tmp_path / f"out{file.suffix}", moves.__getitem__)
            assert [each.labels for each in open_dataset(out, images).samples] == [
                each.labels for each in dataset.samples
            ]
            written += 1
    assert written > 10
