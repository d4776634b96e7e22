"""`refine_dataset`, from annotations to annotations."""

import csv
import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import supervision as sv
from file_trees import tree
from PIL import Image
from pycocotools.coco import COCO
from shapes import write_formats

from runtime import InputError, TightboxError, refine_dataset
from runtime.cleaning import job, journal
from runtime.datasets import read_dataset
from runtime.datasets.formats import open_dataset
from runtime.geometry import box_sizes, iou
from runtime.system.records import RECORD_FILE


@pytest.fixture
def sets(tmp_path):
    """Six images, in place of the usual three."""
    return write_formats(tmp_path / "set", 6)[0]


@pytest.fixture
def clean(refiner, sets, images, tmp_path):
    """Runs with a fixed prior, so that one image's answer does not depend on the others."""

    def run(kind="COCO", name=None, **options):
        out = tmp_path / (name or ("out.json" if kind == "COCO" else "out"))
        return refine_dataset(sets[kind], images, out, **{"refiner": refiner, "prior": "loose", **options})

    return run


def boxes_of(annotations):
    return np.vstack([sample.boxes for sample in open_dataset(annotations).samples])


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def test_three_formats_give_the_calibrated_boxes_of_refine_and_load_elsewhere(refiner, tmp_path, capfd):
    sets, truth = write_formats(tmp_path / "set", 10)
    images, before = tmp_path / "set/images/train", tree(tmp_path / "set")
    done = {
        name: refine_dataset(path, images, tmp_path / name / path.name.removesuffix(".yaml"), refiner=refiner)
        for name, path in sets.items()
    }
    assert capfd.readouterr() == ("", "")
    assert tree(tmp_path / "set") == before
    assert [(each.format, each.images, each.moved) for each in done.values()] == [(name, 10, 20) for name in sets]
    assert "too far out" in str(done["YOLO"].prior)
    pairs = [(sample.path, sample.boxes) for sample in read_dataset(sets["COCO"])]
    prior = refiner.calibrate(pairs)
    expected = np.vstack([refiner.refine(*pair, prior=prior).boxes for pair in pairs])
    assert iou(expected, truth).mean() > 0.9
    for name, tolerance in (("COCO", 0.002), ("VOC", 0.501), ("YOLO", 0.001)):
        found = np.vstack([sample.boxes for sample in read_dataset(done[name].out, images)])
        np.testing.assert_allclose(found, expected, atol=tolerance)

    rows = COCO(str(done["COCO"].out)).anns.values()
    assert [row["area"] for row in rows] == pytest.approx(box_sizes(expected).prod(axis=1), abs=0.2)
    load, yolo = sv.DetectionDataset, done["YOLO"].out
    for theirs in (
        load.from_coco(str(images), str(done["COCO"].out)),
        load.from_pascal_voc(str(images), str(done["VOC"].out)),
        load.from_yolo(str(images), str(yolo / "labels/train"), str(yolo / "data.yaml")),
    ):
        np.testing.assert_allclose(theirs.annotations[str(images / "0.png")].xyxy, expected[:2], atol=1.6)


def test_a_good_set_keeps_its_bytes_and_its_one_bad_box_comes_first(refiner, tmp_path):
    sets, _ = write_formats(tmp_path / "set", 10, looseness=0)
    edit_json(sets["COCO"], lambda d: d["annotations"][7].update(bbox=np.add(d["annotations"][7]["bbox"], 11).tolist()))
    summary = refine_dataset(sets["COCO"], out=tmp_path / "out.json", refiner=refiner)
    assert (summary.moved, summary.outcomes["held: for review"]) == (0, 1)
    first = next(csv.DictReader(summary.table.read_text("utf-8-sig").splitlines()))
    assert (first["image"], first["id"], first["outcome"]) == ("3.png", "7", "held: for review")
    assert "--prior close" in str(summary)
    assert refine_dataset(sets["COCO"], dry_run=True, refiner=refiner, prior="close").moved == 1
    refine_dataset(sets["VOC"], tmp_path / "set/images/train", tmp_path / "voc", refiner=refiner)
    (tmp_path / "voc" / RECORD_FILE).unlink()
    assert tree(tmp_path / "voc") == tree(sets["VOC"])


def test_rows_that_are_more_than_a_box_are_left_and_counted(clean, sets):
    more = [{"iscrowd": 1}, {"segmentation": [[1, 1, 9, 1, 9, 9]]}, {"keypoints": [1, 1, 2]}, {"rotation": 5}]
    edit_json(sets["COCO"], lambda d: [row.update(each) for row, each in zip(d["annotations"], more, strict=False)])
    summary = clean()
    assert "8 moved, 1 left (crowd), 1 left (polygon), 1 left (keypoints), 1 left (rotation)." in str(summary)
    before, after = (json.loads(each.read_text())["annotations"] for each in (sets["COCO"], summary.out))
    assert [a == b for a, b in zip(before, after, strict=True)] == [True] * 4 + [False] * 8


def test_options(clean, sets, tmp_path):
    given, tight = boxes_of(sets["COCO"]), boxes_of(clean().out)
    discs = np.array([label == "disc" for sample in read_dataset(sets["COCO"]) for label in sample.labels])
    moves = (np.abs(tight - given) / np.tile(box_sizes(given), 2)).max(axis=1)
    for options, moving in (
        ({"classes": ["disc"]}, discs),
        ({"exclude_classes": ["disc"]}, ~discs),
        ({"max_move": 0.1}, moves < 0.1),
        ({"min_quality": 1}, np.zeros(12, bool)),
    ):
        found = boxes_of(clean(overwrite=True, **options).out)
        np.testing.assert_allclose(found[moving], tight[moving], atol=0.002)  # A batch's size changes the rounding.
        np.testing.assert_array_equal(found[~moving], given[~moving])
    padded = (tight + np.array([-2, -2, 2, 2])).clip(0, (160, 128) * 2)
    np.testing.assert_allclose(boxes_of(clean(overwrite=True, margin=2).out), padded, atol=0.002)
    before = tree(tmp_path)
    assert clean(name="dry.json", dry_run=True).moved == 12
    assert tree(tmp_path) == before
    clean(name="dry.json", dry_run=True, report=tmp_path / "look.html")
    assert tree(tmp_path).keys() - before.keys() == {"look.html", "look.csv"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_move": 20}, "must be a fraction"),
        ({"min_quality": float("nan")}, "must be a fraction"),
        ({"margin": -1}, "margin"),
        ({"classes": ["disk"]}, "no box has class"),
        ({"workers": 0}, "workers"),
        ({"report": "report.pdf"}, "must end in .html"),
    ],
)
def test_bad_options_leave_nothing(clean, tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        clean(**options)
    assert os.listdir(tmp_path) == ["set"]


def test_a_mount_point_is_refused_before_the_work_begins(clean, tmp_path, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: path == tmp_path / "out")
    with pytest.raises(InputError, match="is a mount point"):
        clean("YOLO")
    assert os.listdir(tmp_path) == ["set"]


def test_a_one_stage_bundle_cleans_with_no_quality(clean, one_stage):
    summary = clean(refiner=one_stage, prior=None)
    assert (summary.prior, summary.moved > 0) == (None, True)


def save_turned(path, orientation):
    """The picture as a camera on its side would store it, with the tag that turns it back."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    turn = {6: Image.Transpose.ROTATE_90, 3: Image.Transpose.ROTATE_180}[orientation]
    Image.open(path).transpose(turn).save(path, exif=exif)


def test_the_one_reading_that_fits_is_used(clean, sets, images):
    expected = boxes_of(clean().out)
    save_turned(images / "0.png", 6)
    save_turned(images / "1.png", 3)
    np.testing.assert_array_equal(boxes_of(clean(overwrite=True).out), expected)

    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(images / "2.png").copy().save(images / "2.png", exif=exif)  # Annotated by a tool that ignores the tag.
    Image.open(images / "3.png").resize((80, 64), Image.Resampling.LANCZOS).save(images / "3.png")
    Image.open(images / "4.png").resize((320, 256)).save(images / "4.png")
    Image.open(images / "5.png").transpose(Image.Transpose.ROTATE_90).save(images / "5.png")
    summary = clean(overwrite=True)
    reasons = {path.name: reason for path, reason in summary.skipped}
    assert list(reasons) == ["4.png", "5.png"]
    assert ["either size" in reasons["4.png"], "rotated" in reasons["5.png"]] == [True] * 2
    found, given, expected = (
        each.reshape(6, 2, 4) for each in (boxes_of(summary.out), boxes_of(sets["COCO"]), expected)
    )
    np.testing.assert_array_equal(found[:3], expected[:3])
    np.testing.assert_allclose(found[3], expected[3], atol=2)
    np.testing.assert_array_equal(found[4:], given[4:])


def test_the_command_names_bad_images_and_goes_on(tightbox, sets, images, tmp_path):
    (images / "1.png").unlink()
    (images / "2.png").write_bytes((images / "2.png").read_bytes()[:900])
    done = tightbox("refine-dataset", sets["YOLO"], "--out", tmp_path / "out")
    assert ["1.jpg" in done.stderr, "2.png' is cut short" in done.stderr, "From 8 boxes" in done.stderr] == [True] * 3
    assert json.loads(done.stdout)["outcomes"]["left: image skipped"] == 4
    before, after = tree(sets["YOLO"].parent), tree(tmp_path / "out")
    assert {name for name in after if after[name] == before.get(name) and name.endswith(".txt")} == {
        "labels/train/1.txt",
        "labels/train/2.txt",
    }
    assert sorted(os.listdir(tmp_path)) == ["out", "out.moves.npz", "out.report.csv", "out.report.html", "set"]
    tightbox("refine-dataset", sets["YOLO"], "--out", tmp_path / "out", fails="--overwrite")
    tightbox("refine-dataset", sets["COCO"], "--images", tmp_path, "--dry-run", fails="none of the 6 images")


@pytest.mark.parametrize(
    ("kind", "name", "words"),
    [
        ("COCO", "set/train.json", "is the input"),
        ("COCO", "link.json", "is the input"),
        ("COCO", "set/images/train/0.png", "is the input"),
        ("COCO", "mine", "is not a file"),
        ("VOC", "set/voc", "in the input folder"),
        ("VOC", "set/images", "is or holds the input"),
        ("YOLO", "set", "is or holds the input"),
        ("YOLO", "set/labels/train/new", "in the input folder"),
        ("YOLO", "mine", "no record of writing"),
    ],
)
def test_overwrite_never_costs_the_input_or_other_files(clean, sets, tmp_path, kind, name, words):
    (tmp_path / "link.json").symlink_to(sets["COCO"])
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.doc").write_text("words")
    before = tree(tmp_path)
    with pytest.raises(InputError, match=words):
        clean(kind, name, overwrite=True)
    assert tree(tmp_path) == before


KILLED = """
import os, pathlib, sys
from runtime import refine_dataset
from runtime.cleaning import journal
journal._SAVE_SECONDS, left = 0, int(sys.argv[1])
def dying(action):
    def act(*args, **options):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), 9)
        return action(*args, **options)
    return act
journal.Journal.add = dying(journal.Journal.add)
for name in ("write_bytes", "replace", "rename", "rmdir"):
    setattr(pathlib.Path, name, dying(getattr(pathlib.Path, name)))
refine_dataset(*sys.argv[2:])
"""


@pytest.mark.parametrize("steps", [0, 4, 9, 14, 15])
@pytest.mark.slow
def test_killed_and_resumed_gives_the_same_bytes(clean, sets, images, tmp_path, steps, monkeypatch):
    command = [sys.executable, "-c", KILLED, str(steps), sets["VOC"], images, tmp_path / "resumed/out"]
    assert subprocess.run(command).returncode == -9
    assert not (tmp_path / "resumed/out").exists()
    clean("VOC", "whole/out", prior=None)
    examined, examine = [], job.examine
    monkeypatch.setattr(job, "examine", lambda *args: examined.append(args) or examine(*args))
    clean("VOC", "resumed/out", prior=None)
    assert len(examined) == max(0, 6 - steps)
    assert tree(tmp_path / "resumed") == tree(tmp_path / "whole")


@pytest.mark.parametrize("most_bytes", [6000, 30_000])
@pytest.mark.slow
def test_a_full_disk_is_one_line_and_the_same_command_resumes(executable, clean, sets, tmp_path, most_bytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    command = [executable, "refine-dataset", sets["COCO"], "--out", tmp_path / "resumed/out.json", "--prior", "loose"]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "then resumes" in done.stderr) == (1, 1, True), done.stderr
    assert not (tmp_path / "resumed/out.json").exists()
    clean(name="resumed/out.json")
    clean(name="whole/out.json")
    assert tree(tmp_path / "resumed") == tree(tmp_path / "whole")


@pytest.mark.parametrize("change", ["image", "annotations", "prior"])
def test_what_changed_since_an_interruption_is_done_again(clean, sets, images, tmp_path, monkeypatch, change):
    with monkeypatch.context() as patch:
        patch.setattr(job, "render_html", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            clean(name="resumed/out.json")
    if change == "image":
        shutil.copy(images / "1.png", images / "0.png")
    elif change == "annotations":
        edit_json(sets["COCO"], lambda d: d["annotations"].reverse())
    for name in ("resumed", "whole"):
        clean(name=f"{name}/out.json", prior="rough" if change == "prior" else "loose")
    assert tree(tmp_path / "resumed") == tree(tmp_path / "whole")


def test_a_second_run_on_the_same_output_is_refused(clean, tmp_path):
    Path(tmp_path / ".out.json.partial").mkdir()
    first = journal.Journal(tmp_path / ".out.json.partial/journal.sqlite")
    first.begin("another")
    with pytest.raises(TightboxError, match="another run") as caught:
        clean()
    assert isinstance(caught.value.__cause__, sqlite3.OperationalError)
    first.close()
