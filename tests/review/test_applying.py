"""Writing a review's decisions, and that no command loses them."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from file_trees import put, tree
from PIL import Image

from runtime import InputError, TightboxError
from runtime.cleaning.decisions import ConflictError, decisions_path
from runtime.cleaning.saved_moves import moves_path
from runtime.cli.main import run
from runtime.cli.review import review as command
from runtime.datasets import read_dataset
from runtime.review.filters import Filter

INWARDS = np.array([1, 1, -1, -1])
DRAWN = [11.25, 20, 60.75, 90]


def boxes_of(annotations, images=None):
    return np.vstack([sample.boxes for sample in read_dataset(annotations, images)])


def contents(out):
    return tree(out) if out.is_dir() else out.read_bytes()


@pytest.mark.parametrize("kind", ["COCO", "VOC", "YOLO"])
def test_applying_writes_exactly_the_decisions(clean, open_review, sets, images, tmp_path, kind):
    given, source = boxes_of(sets["COCO"]), tree(tmp_path / "set")
    summary = clean(kind, min_quality=0.53)  # The first two boxes are held.
    cleaned, report = contents(summary.out), summary.report.read_bytes()
    review = open_review(summary.out)
    review.apply()
    assert contents(summary.out) == cleaned

    review.decide(0, "accepted", 0)
    review.decide(2, "rejected", 0)
    review.decide(3, "edited", 0, DRAWN)
    assert not review.progress()["applied"]
    assert (review.apply()["changed"], review.progress()["applied"]) == (4, True)
    expected = given + 2 * INWARDS
    expected[1:4] = given[1], given[2], np.round(DRAWN) if kind == "VOC" else DRAWN
    np.testing.assert_allclose(boxes_of(summary.out, images), expected, atol=0.001)

    cleared = review.decide_all(Filter(), "undecided", review.decisions.revision)
    review.decide_all(Filter(), "rejected", cleared)
    review.apply()
    if kind == "COCO":
        assert summary.out.read_bytes() == sets[kind].read_bytes()
    else:
        labels = {name: data for name, data in tree(summary.out).items() if name.endswith((".txt", ".xml"))}
        assert list(labels.values()) == [source.get(name) or source[f"voc/{name}"] for name in labels]
    assert (tree(tmp_path / "set"), summary.report.read_bytes()) == (source, report)
    assert not [name for name in os.listdir(summary.out.parent) if name.startswith(".")]


def test_an_edited_output_and_other_files_are_replaced_only_on_request(review, open_review, sets, tmp_path):
    out = put(review.moves.out, "my edits")
    with pytest.raises(InputError, match="has changed since"):
        review.apply()
    with pytest.raises(InputError, match="exists"):
        open_review(out, str(put(tmp_path / "mine.json"))).apply()
    for path, words in ((sets["COCO"], "is the input"), (decisions_path(out), "holds this review")):
        with pytest.raises(InputError, match=words):
            open_review(out, str(path), overwrite=True).apply()
    elsewhere = open_review(out, str(tmp_path / "final.json"))
    for verdict in ("accepted", "rejected"):
        elsewhere.decide(0, verdict, elsewhere.box(0)["action"])
        elsewhere.apply()
    assert (out.read_text(), (tmp_path / "mine.json").read_text()) == ("my edits", "mine")
    open_review(out, overwrite=True).apply()
    assert out.read_bytes() == (tmp_path / "final.json").read_bytes()


def test_a_folder_keeps_added_and_edited_files_and_a_trainers_cache_stops_it(clean, open_review):
    review = open_review(clean("YOLO").out)
    notes, cache = put(review.moves.out / "runs/notes.txt"), put(review.moves.out / "labels/train.cache")
    review.decide(0, "rejected", 0)
    with pytest.raises(InputError, match="old labels"):
        review.apply()
    assert not review.progress()["applied"]
    cache.unlink()
    review.apply()
    edited = put(review.moves.out / "labels/train/1.txt")
    with pytest.raises(InputError, match=r"1\.txt' has changed"):
        review.apply()
    assert (notes.read_text(), edited.read_text()) == ("mine", "mine")


def test_applying_finishes_after_a_failure(review, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    before = review.moves.out.read_bytes()
    review.decide(0, "rejected", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda path, to: (full_disk if to == review.moves.out else os.replace)(path, to))
        with pytest.raises(TightboxError, match="No space"):
            review.apply()
    assert (review.moves.out.read_bytes(), review.progress()["applied"]) == (before, False)
    assert review.apply()["changed"] == 5


@pytest.mark.parametrize("kind", ["COCO", "YOLO"])
def test_cleaning_again_keeps_the_decisions_and_says_so(clean, open_review, sets, images, kind):
    given, review = boxes_of(sets["COCO"]), open_review(clean(kind).out)
    review.decide(0, "accepted", 0)
    review.decide(1, "rejected", 0)
    review.decide(2, "edited", 0, DRAWN)
    review.draw_sample(Filter(), 2)
    summary = clean(kind, step=3, overwrite=True)
    assert "decisions on 3 boxes are kept" in str(summary)
    expected = [given[0] + 2 * INWARDS, given[1], DRAWN, *(given[3:] + 3 * INWARDS)]
    np.testing.assert_allclose(boxes_of(summary.out, images), expected, atol=0.001)
    for stale in (review.apply, lambda: review.decide(3, "accepted", 0)):
        with pytest.raises(ConflictError, match="cleaned again"):
            stale()
    progress = open_review(summary.out).progress()
    assert (progress["counts"]["undecided"], progress["applied"], progress["sample"]) == (3, True, None)


def test_cleaning_other_boxes_is_refused_while_there_are_decisions(review, clean, open_review, sets):
    action, out = review.decide(0, "rejected", 0), review.moves.out
    document = json.loads(sets["COCO"].read_text())
    document["annotations"].reverse()
    sets["COCO"].write_text(json.dumps(document))
    before = tree(out.parent)
    with pytest.raises(InputError, match="decisions on 1 box of annotations that differ"):
        clean(overwrite=True)
    for step in (review.apply, lambda: open_review(out)):
        with pytest.raises(InputError, match="not those that were cleaned"):
            step()
    assert tree(out.parent) == before
    review.undo(action)
    assert "decisions" not in str(clean(overwrite=True))


def test_a_file_in_the_place_of_the_moves_is_kept(clean, tmp_path):
    mine = put(moves_path(tmp_path / "out/tight.json"))
    with pytest.raises(InputError, match="in the way"):
        clean(overwrite=True)
    assert mine.read_text() == "mine"


def test_the_input_may_move_and_gain_fields(review, open_review, tmp_path):
    review.decide(0, "rejected", 0)
    path = shutil.move(tmp_path / "set", tmp_path / "moved") / "train.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"info": "new"}))
    with pytest.raises(InputError, match="say where they are with --annotations"):
        open_review(review.moves.out)
    open_review(review.moves.out, annotations=path)
    assert open_review(review.moves.out).apply()["changed"] == 5
    assert json.loads(review.moves.out.read_text())["info"] == "new"


def test_the_command_applies_and_writes_training_data(clean, open_review, sets, tmp_path, capsys):
    review, data = open_review(clean("YOLO").out), tmp_path / "elsewhere/reviewed.json"
    arguments = [str(review.moves.out), "--apply", "--training-data", str(data)]
    review.decide(0, "accepted", 0)
    assert run(command, arguments) == 1
    assert "at least 2 images" in capsys.readouterr().err
    review.decide(1, "rejected", 0)
    review.decide_all(Filter(), "accepted", review.decide(4, "edited", 0, DRAWN))
    assert run(command, arguments) == 0
    results = json.loads(capsys.readouterr().out)
    assert (results["changed"], results["training_data"]["left_out"]) == (5, {"decided in bulk": 3})
    given = boxes_of(sets["COCO"])
    np.testing.assert_allclose(boxes_of(data), [given[0] + 2 * INWARDS, given[1], DRAWN], atol=0.001)
    assert [each.labels for each in read_dataset(data)] == [
        read_dataset(sets["COCO"])[0].labels,
        read_dataset(sets["COCO"])[2].labels[:1],
    ]
    assert shlex.split(results["training_data"]["command"])[:5] == [
        "tightbox",
        "train",
        "ubbr-finetune",
        "--data",
        str(data),
    ]
    assert run(command, arguments) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_training_data_follows_an_image_that_was_resized(clean, open_review, sets, images, tmp_path):
    given = boxes_of(sets["COCO"])
    Image.open(images / "0.png").resize((80, 64)).save(images / "0.png")
    review = open_review(clean().out)
    for index in (0, 2):
        review.decide(index, "rejected", 0)
    assert run(command, [str(review.moves.out), "--training-data", str(tmp_path / "a.json")]) == 0
    np.testing.assert_allclose(boxes_of(tmp_path / "a.json"), [given[0] / 2, given[2]])


def test_training_data_holds_no_box_of_a_test_split(clean, open_review, sets, tmp_path, capsys):
    sets["YOLO"].write_text("test: images/train\nnames: [block, disc]\n")
    review = open_review(clean("YOLO").out)
    for index in range(6):
        review.decide(index, "accepted", 0)
    assert run(command, [str(review.moves.out), "--training-data", str(tmp_path / "a.json")]) == 1
    assert "6 in a val or test split" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nothing.json"], "does not exist"),
        (["set/train.json"], "the --out of refine-dataset"),
        (["out/tight.json", "--host", "0.0.0.0"], "needs a token"),
        (["out/tight.json", "--out", "set/train.json"], "exists"),
        (["out/tight.json", "--apply", "--out", "folder/"], "is not a file"),
        (["out/tight.json", "--training-data", "out/tight.json", "--overwrite"], "is the input"),
        (["out/tight.json", "--training-data", "set/train.json", "--overwrite"], "is the input"),
    ],
)
def test_a_mistake_is_one_line(clean, tmp_path, monkeypatch, capsys, arguments, words):
    clean()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TIGHTBOX_TOKEN", raising=False)
    assert run(command, arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
