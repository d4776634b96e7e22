"""What a release wrote must open in every later one. Never regenerate tests/stored: add a folder for a new format.

In tests/stored/cleaning, `set` is the input. tightbox 0.4.0 wrote `0.4.0` from it, holding some boxes with --max-move.
`review-1` has the first format of a review's two files, with a box that is accepted, one rejected and one edited.
"""

import csv
import json
import shutil

import numpy as np
import pytest
from file_trees import put, tree

from runtime import InputError
from runtime.cleaning.saved_moves import moves_path
from runtime.datasets import read_dataset
from runtime.review.filters import Filter
from runtime.system.records import HARD_LINK, RECORD_FILE, digest_of, read_record


@pytest.fixture
def stored(root, tmp_path):
    return shutil.copytree(root / "tests/stored/cleaning", tmp_path / "stored")


def boxes_of(annotations, stored):
    return np.vstack([sample.boxes for sample in read_dataset(annotations, stored / "set/images/train")])


def test_a_record_of_format_1_vouches_for_its_folder(stored):
    record = read_record(stored / "0.4.0/yolo" / RECORD_FILE)
    assert record["images/train/0.png"] == HARD_LINK
    assert record["labels/train/0.txt"] == digest_of(stored / "0.4.0/yolo/labels/train/0.txt")


def test_a_review_of_format_1_opens_and_applies(stored, open_review):
    out = stored / "review-1/tight.json"
    review, expected = open_review(out), boxes_of(out, stored)
    assert [review.box(index)["verdict"] for index in range(4)] == ["accepted", "rejected", "edited", "undecided"]
    assert review.progress()["sample"]["indices"] == [3]
    expected[1:3] = boxes_of(stored / "set/train.json", stored)[1], [10, 20, 70.5, 100]
    review.apply()
    np.testing.assert_allclose(boxes_of(out, stored), expected)


@pytest.mark.parametrize(("name", "source"), [("coco.json", "train.json"), ("yolo", "data.yaml")])
def test_an_output_of_0_4_0_is_reviewed_given_its_input(stored, open_review, name, source):
    out, source = stored / "0.4.0" / name, stored / "set" / source
    with pytest.raises(InputError, match=r"0\.4\.0 wrote it, add --annotations"):
        open_review(out)
    before, expected = tree(out.parent), boxes_of(out, stored)
    open_review(out, annotations=source).apply()
    assert before.items() <= tree(out.parent).items()

    review = open_review(out)
    table = out.with_name(f"{out.stem}.report.csv").read_text("utf-8-sig").splitlines()
    held = next(row for row in csv.DictReader(table) if row["outcome"] == "held: move too large")
    outcomes = [review.box(index)["outcome"] for index in range(4)]
    accepted = next(each for each in review.select(Filter())["indices"] if outcomes[each] == held["outcome"])
    rejected = outcomes.index("moved")
    review.decide(accepted, "accepted", 0)
    review.decide(rejected, "rejected", 0)
    review.apply()
    expected[accepted] = [float(held[f"tight_{side}"]) for side in ("x1", "y1", "x2", "y2")]
    expected[rejected] = boxes_of(source, stored)[rejected]
    np.testing.assert_allclose(boxes_of(out, stored), expected, atol=0.001)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("set/train.json", lambda text: text.replace('"block"', '"brick"'), "does not list the boxes"),
        ("0.4.0/coco.json", lambda text: text.replace('"bbox": [', '"bbox": [1', 1), "are not those"),
        ("0.4.0/coco.report.csv", lambda text: text.replace(",", ";"), "is not as tightbox"),
        ("0.4.0/coco.report.csv", lambda text: text[:-30], "lacks a coordinate"),
    ],
)
def test_files_of_0_4_0_that_do_not_belong_together_are_refused(stored, open_review, name, change, words):
    (stored / name).write_bytes(change((stored / name).read_bytes().decode()).encode())
    with pytest.raises(InputError, match=words):
        open_review(stored / "0.4.0/coco.json", annotations=stored / "set/train.json")
    assert not moves_path(stored / "0.4.0/coco.json").exists()


def test_other_edits_to_an_output_of_0_4_0_are_kept(stored, open_review):
    out = stored / "0.4.0/coco.json"
    put(out, json.dumps(json.loads(out.read_text()) | {"info": "mine"}))
    with pytest.raises(InputError, match="has changed since"):
        open_review(out, annotations=stored / "set/train.json").apply()
