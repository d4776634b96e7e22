"""`refine_dataset` with no options, on sets that confuse the model."""

import csv
import json
import logging
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from domains import draw_cells, draw_napkin, draw_table, draw_words, write_set
from PIL import Image, ImageDraw
from shapes import draw_shapes, write_formats

from runtime import InputError, Refiner, refine_dataset
from runtime.cleaning import job
from runtime.datasets import read_dataset
from runtime.datasets.formats import open_dataset
from runtime.geometry import iou, pairwise_iou
from training.data.jitter import jitter
from training.data.source import Source


def drawn(draw, count, kind="exact", seed=0):
    rng = np.random.default_rng(seed)
    true = [draw(rng) for _ in range(count)]
    given = [(image, jitter(boxes.astype(float), kind, image.size, rng), labels) for image, boxes, labels in true]
    return given, np.vstack([boxes for _, boxes, _ in true])


@pytest.fixture
def clean(refiner, tmp_path):
    def run(images, **options):
        summary = refine_dataset(
            write_set(tmp_path / "set", images), out=tmp_path / "out.json", **{"refiner": refiner, **options}
        )
        return summary, np.vstack([sample.boxes for sample in read_dataset(summary.out, tmp_path / "set/images")])

    return run


def rows_of(summary):
    return list(csv.DictReader(summary.table.read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize(("draw", "count"), [(draw_words, 2), (draw_table, 2), (draw_napkin, 8)])
def test_correct_boxes_stay_in_a_confusing_domain(clean, draw, count):
    images, truth = drawn(draw, count)
    summary, found = clean(images)
    assert iou(found, truth).min() > 0.9
    assert summary.prior.verdict == "tight"
    assert "look tight already" in str(summary)


@pytest.mark.parametrize(("draw", "kind"), [(draw_words, "sloppy"), (draw_table, "sloppy"), (draw_table, "near")])
def test_boxes_that_are_off_gain_in_a_confusing_domain(clean, draw, kind):
    images, truth = drawn(draw, 2, kind)
    assert iou(clean(images)[1], truth).mean() > (0.8 if kind == "sloppy" else 0.9)


def test_a_doubtful_box_in_a_tight_set_is_never_moved_part_of_the_way(clean):
    (tight, _), (loose, _) = drawn(draw_shapes, 20), drawn(draw_shapes, 1, "sloppy", seed=1)
    refiner = Refiner(backend="onnxruntime", threads=1)
    refiner.bundle = replace(refiner.bundle, closeup=replace(refiner.bundle.closeup, spoil_cost=1e9))
    summary, found = clean(tight + loose, refiner=refiner)
    np.testing.assert_allclose(found[-2:], loose[0][1], atol=0.01)
    assert summary.outcomes["held: for review"] == 2


def test_a_rough_set_is_still_found_out_and_mended(clean):
    images, truth = drawn(draw_shapes, 20, "rough")
    summary, found = clean(images)
    assert (summary.prior.verdict, summary.notes) == ("far", [])
    assert iou(found, truth).mean() > 0.85


@pytest.mark.parametrize("tables", [1, 3])
def test_each_class_is_judged_by_itself(clean, tables):
    (easy, easy_truth), (hard, hard_truth) = drawn(draw_shapes, 30, "sloppy"), drawn(draw_table, tables)
    summary, found = clean(easy + hard)
    assert iou(found[:60], easy_truth).mean() > 0.9
    assert iou(found[60:], hard_truth).min() > 0.9
    assert re.search("class 'table cell' look tight|classes 'block', 'disc' look looser", str(summary))


def test_a_class_that_the_model_cannot_judge_is_held_and_named_with_the_way_on(clean):
    """Each box marks the left half of a shape, where no edge shows its end."""
    easy, truth = drawn(draw_shapes, 30, "sloppy")
    halves = [(image, boxes.copy(), ["half"] * 2) for image, boxes, _ in drawn(draw_shapes, 12, seed=1)[0]]
    for _, boxes, _ in halves:
        boxes[:, 2] = boxes[:, ::2].mean(axis=1)
    summary, found = clean(easy + halves)
    assert iou(found[:60], truth).mean() > 0.9
    np.testing.assert_array_equal(found[60:], np.vstack([boxes for _, boxes, _ in halves]))
    assert re.search("cannot judge class 'half'.*--prior.*fine-tune", str(summary))
    assert "cannot judge class" in summary.report.read_text()
    assert {(row["class"], row["outcome"]) for row in rows_of(summary)[:20]} == {("half", "held: cannot judge")}


@pytest.mark.parametrize("options", [{}, {"max_move": 0.5}, {"classes": ["left"]}])
def test_no_box_takes_the_object_of_a_neighbour_that_moves_is_held_or_may_not_move(clean, options):
    image, truth, _ = draw_cells(np.random.default_rng(0), 6)
    given = jitter(truth, "sloppy", image.size, np.random.default_rng(0))
    if "classes" in options:
        given[1::2] = truth[1::2]
    found = clean([(image, given, ["left", "right"] * 6)], prior="rough", **options)[1]
    assert (pairwise_iou(found, found) - np.eye(12)).max() < 0.6
    assert (found[::2, 2] < truth[1::2, 2] - 10).all()


def test_a_side_past_the_edge_stays_and_the_others_tighten(clean):
    image = Image.new("RGB", (200, 150), (20, 40, 30))
    ImageDraw.Draw(image).ellipse((140, 40, 229, 109), fill=(240, 200, 60))
    found = clean([(image, [[128, 30, 230, 121]], ["ball"])], prior="loose")[1]
    np.testing.assert_allclose(found, [[140, 40, 230, 110]], atol=2)
    assert found[0, 2] == 230


def write_rotated_yolo(folder, convention, draw=draw_shapes):
    """Images with an EXIF rotation, whose labels lie on the upright image or on the stored pixels."""
    truth = write_formats(folder, 6)[1]
    exif, rng = Image.Exif(), np.random.default_rng(0)
    exif[0x0112] = 6
    for path in sorted((folder / "images/train").iterdir()):
        image = Image.open(path).copy() if draw is draw_shapes else draw(rng)
        (image.transpose(Image.Transpose.ROTATE_90) if convention == "upright" else image).save(path, exif=exif)
    return folder / "data.yaml", truth / ((160, 128) * 2)


@pytest.mark.parametrize("convention", ["upright", "stored"])
def test_which_side_of_the_exif_rotation_the_boxes_lie_on_is_found_out(refiner, tmp_path, convention):
    annotations, truth = write_rotated_yolo(tmp_path / "set", convention)
    summary = refine_dataset(annotations, out=tmp_path / "out", refiner=refiner, prior="loose")
    assert iou(np.vstack([sample.boxes for sample in open_dataset(summary.out).samples]), truth).mean() > 0.9


@pytest.mark.parametrize("convention", ["upright", "stored"])
def test_training_reads_such_a_set_in_the_same_way(tmp_path, convention):
    annotations, truth = write_rotated_yolo(tmp_path / "set", convention)
    samples = Source(annotations).read()
    assert {sample.read_image().size for sample in samples} == {(160, 128)}
    assert iou(np.vstack([sample.boxes for sample in samples]), truth * ((160, 128) * 2)).min() > 0.55
    told_otherwise = Source(annotations, exif="stored" if convention == "upright" else "upright").read()
    assert {sample.read_image().size for sample in told_otherwise} == {(128, 160)}


def test_where_that_cannot_be_found_out_an_option_states_it(refiner, tmp_path):
    annotations, _ = write_rotated_yolo(tmp_path / "set", "stored", lambda _: Image.new("RGB", (160, 128)))
    with pytest.raises(InputError, match=r"no box could be examined.*--exif stored"):
        refine_dataset(annotations, out=tmp_path / "out", refiner=refiner)
    assert [path.name for path in tmp_path.iterdir()] == ["set"]
    assert not refine_dataset(annotations, out=tmp_path / "out", refiner=refiner, exif="stored").skipped


def test_a_run_that_could_examine_no_box_fails(tightbox, tmp_path):
    annotations = write_set(tmp_path / "set", drawn(draw_shapes, 2)[0])
    document = json.loads(annotations.read_text())
    polygons = [row | {"segmentation": [[1, 1, 9, 1, 5, 9]]} for row in document["annotations"]]
    (tmp_path / "set/polygons.json").write_text(json.dumps(document | {"annotations": polygons}))
    tightbox("refine-dataset", tmp_path / "set/polygons.json", "--out", tmp_path / "out.json", fails="4 left (polygon)")
    for path in (tmp_path / "set/images").iterdir():
        path.write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"no box could be examined.*is damaged"):
        refine_dataset(annotations, dry_run=True)


def test_a_resumed_run_calibrates_again_once_missing_images_are_back(refiner, tmp_path, monkeypatch):
    annotations, images = write_set(tmp_path / "set", drawn(draw_shapes, 6, "sloppy")[0]), tmp_path / "set/images"
    for number in range(4):
        (images / f"{number}.png").rename(tmp_path / f"{number}.png")
    with monkeypatch.context() as patch:
        patch.setattr(job, "render_html", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            refine_dataset(annotations, out=tmp_path / "resumed.json", refiner=refiner)
    for number in range(4):
        (tmp_path / f"{number}.png").rename(images / f"{number}.png")
    resumed, fresh = (
        refine_dataset(annotations, out=tmp_path / f"{name}.json", refiner=refiner) for name in ("resumed", "fresh")
    )
    assert (resumed.prior.boxes, resumed.out.read_bytes()) == (12, fresh.out.read_bytes())


def test_the_report_shows_no_folder_and_sorts_moves_by_what_it_prints(refiner, tmp_path):
    annotations = write_set(tmp_path / "it's here", drawn(draw_shapes, 8, "rough")[0])
    (annotations.parent / "images/0.png").unlink()
    page = refine_dataset(annotations, out=tmp_path / "out.json", refiner=refiner, prior="rough").report.read_text()
    assert ["0.png" in page, tmp_path.name in page, "s here" in page] == [True, False, False]
    largest = page[page.index('<section id="largest"') : page.index('<section id="lowest"')]
    moves = [int(each) for each in re.findall(r"a side by (\d+)%", largest)]
    assert len(moves) == 14
    assert moves == sorted(moves, reverse=True)


@pytest.mark.parametrize("noise", [0, 2, 8])
@pytest.mark.parametrize("ground", [0, 120, 255, np.linspace(70, 190, 320)[:, None]])
def test_a_box_on_blank_background_stays_with_no_quality(refiner, ground, noise):
    pixels = np.random.default_rng(0).normal(ground, noise, (240, 320, 3)).clip(0, 255).astype(np.uint8)
    pixels[20:70, 20:80] = (200, 40, 30)
    result = refiner.refine(pixels, [[15, 14, 88, 77], [170, 120, 260, 190], [140, 180, 152, 194]], prior="loose")
    assert result.changed.tolist() == [True, False, False]
    assert (result.quality[0] > 0.8, *result.quality[1:], *result.input_quality[1:]) == (True, 0, 0, 0, 0)


def test_faint_objects_and_boxes_inside_a_plain_one_are_not_blank(refiner):
    image, boxes, _ = draw_napkin(np.random.default_rng(0))
    assert refiner.refine(image, boxes).quality[0] > 0.5
    plain = np.zeros((200, 200), np.uint8)
    plain[50:150, 50:150] = 200
    found = refiner.refine(plain, [[65, 65, 135, 135]], prior="rough")
    assert min(iou(found.boxes[0], np.array([50, 50, 150, 150])), found.quality[0]) > 0.8


def test_normalized_boxes_given_as_pixels_are_warned_of(refiner, photo, rough, caplog):
    with caplog.at_level(logging.WARNING, "tightbox"):
        refiner.refine(photo, rough / 512, units="normalized")
        assert not caplog.text
        refiner.refine(photo, rough / 512)
    assert "Check units (it is 'pixels'" in caplog.text
