"""Proposals and discovery, from the API and the command line."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapes import draw_shapes, write_coco
from skimage import data

from runtime import InputError, Proposals, Refiner
from runtime.datasets import SavedProposals
from runtime.drawing import AFTER
from runtime.geometry import box_sizes, iou, pairwise_iou

METHODS = ["objectness", "paper"]


@pytest.mark.parametrize("method", METHODS)
def test_real_objects_are_among_the_proposals(refiner, real_objects, method):
    found = [
        pairwise_iou(truth, refiner.propose(image, 100, method).boxes).max(axis=1) for image, truth in real_objects
    ]
    assert (np.hstack(found) >= 0.6).mean() > 0.85


def test_small_objects_in_a_large_image_are_found_and_a_shorter_list_still_starts_a_longer_one(refiner):
    image = Image.new("RGB", (1200, 1200), (70, 80, 70))
    corners = np.random.default_rng(0).integers(0, 120, (36, 2)) + np.array(list(np.ndindex(6, 6))) * 200
    truth = np.hstack([corners, corners + 26])
    for box in truth.tolist():
        image.paste((230, 200, 60), box)
    many = refiner.propose(image, 100)
    assert (pairwise_iou(truth, many.boxes).max(axis=1) >= 0.6).mean() > 0.9
    np.testing.assert_array_equal(refiner.propose(image, 3).boxes, many.boxes[:3])


def test_discovery_is_the_first_proposal_and_finds_the_main_object(refiner, photo):
    main, first = refiner.discover(photo), refiner.propose(photo, 1)
    assert (main.box.tolist(), main.score) == (first.boxes[0].tolist(), first.scores[0])
    assert iou(main.box, np.array([20.0, 15, 365, 512])) > 0.6
    assert refiner.discover(np.full((300, 400), 99, np.uint8)).score < main.score / 2 <= 0.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_shorter_list_starts_a_longer_one_and_pytorch_gives_the_same(refiner, method):
    from export.torch_backend import torch_refiner

    scene = refiner.encode(image := data.coffee())
    few, many = (refiner.propose(scene, count, method) for count in (10, 300))
    assert (many.boxes.shape, many.boxes.dtype, many.scores.dtype) == ((300, 4), np.float32, np.float32)
    assert (np.diff(many.scores) <= 0).all()
    np.testing.assert_array_equal(few.boxes, many.boxes[:10])
    theirs = torch_refiner(None, "ubbr-fast").propose(image, 100, method)
    assert (np.abs(theirs.boxes[:, None] - many.boxes).max(axis=2).min(axis=1) < 0.05).all()
    np.testing.assert_allclose(theirs.scores, many.scores[:100], rtol=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [(1, 1), (300, 200), (6000, 40), (2, 3000)])
def test_odd_and_blank_images_give_valid_boxes(refiner, size, method):
    found = refiner.propose(np.zeros(size[::-1], np.uint8), 100_000, method)
    assert (box_sizes(found.boxes) > 0).all()
    assert ((found.boxes >= 0) & (found.boxes <= size * 2)).all()
    assert (found.scores >= 0).all()
    assert len(found.scores) == len(found.boxes)


def test_arguments(refiner, one_stage, photo):
    assert refiner.propose(photo, top_k=0).boxes.shape == (0, 4)
    x1, y1, x2, y2 = refiner.discover(photo).box / 512
    other = refiner.discover(photo[..., ::-1], None, "xywh", "normalized", "bgr").box
    np.testing.assert_allclose(other, [x1, y1, x2 - x1, y2 - y1], atol=1e-5)
    for options in ({"top_k": -1}, {"top_k": 2.5}, {"top_k": None}, {"top_k": True}, {"method": "best"}):
        with pytest.raises(InputError, match=next(iter(options))):
            refiner.propose(photo, **options)
    with pytest.raises(InputError, match="no objectness head"):
        one_stage.propose(photo, method="objectness")
    image, truth, _ = draw_shapes(np.random.default_rng(0))
    assert pairwise_iou(truth, one_stage.propose(image, 5).boxes).max(axis=1).min() > 0.8


@pytest.mark.slow
def test_a_proposer_learns_from_nothing_and_exports(tightbox, root, shapes_json, tmp_path):
    tightbox(
        "train", root / "tests/support/recipes/tiny-proposer.yaml", "--data", shapes_json, "--out", tmp_path / "run"
    )
    tightbox("export", tmp_path / "run", "--out", tmp_path / "bundle")
    refiner, rng = Refiner(tmp_path / "bundle"), np.random.default_rng(99)
    pictures = (draw_shapes(rng) for _ in range(10))
    assert (
        np.mean([pairwise_iou(truth, refiner.propose(image, 2).boxes).max(axis=1) for image, truth, _ in pictures])
        > 0.8
    )


def test_one_image_from_the_command_line(tightbox, refiner, photo, photo_file, tmp_path):
    found = json.loads(tightbox("propose", photo_file, "--top-k", 7, "--draw", tmp_path / "out.png").stdout)
    np.testing.assert_allclose(found["boxes"], refiner.propose(photo, 7).boxes, atol=1e-3)
    with Image.open(tmp_path / "out.png") as drawn:
        assert drawn.getpixel((round(found["boxes"][0][0]), 400)) == AFTER
    assert json.loads(tightbox("discover", photo_file).stdout) == {name: each[:1] for name, each in found.items()}
    tightbox("propose", photo_file, "--top-k", -1, fails="--top-k")
    tightbox("discover", photo_file, "--draw", photo_file, fails="is the input")
    tightbox("discover", tmp_path / "gone.jpg", fails="cannot open")


@pytest.mark.slow
def test_pycocotools_scores_the_results_of_a_dataset_and_of_its_folder(tightbox, tmp_path):
    truth = write_coco(tmp_path / "set", 4)
    document = json.loads(truth.read_text())
    document["annotations"] = [
        {**row, "id": row["id"] + 1, "iscrowd": 0, "area": 99} for row in document["annotations"]
    ]
    truth.write_text(json.dumps(document))
    tightbox("propose", truth, "--out", tmp_path / "results.json")
    coco = COCO(truth)
    scorer = COCOeval(coco, coco.loadRes(str(tmp_path / "results.json")), "bbox")
    scorer.params.useCats = 0
    scorer.evaluate()
    scorer.accumulate()
    assert scorer.eval["recall"][0, 0, 0, -1] == 1

    (tmp_path / "set/images/bad.JPG").write_text("text")
    done = tightbox("discover", tmp_path / "set/images", "--draw", tmp_path / "drawn")
    assert "bad.JPG" in done.stderr
    assert [row["image_id"] for row in coco.loadRes(json.loads(done.stdout)).anns.values()] == [0, 1, 2, 3]
    assert sorted(path.name for path in (tmp_path / "drawn").iterdir()) == [f"{n}.png.jpg" for n in range(4)]
    tightbox("propose", truth, "--out", truth, "--overwrite", fails="is the input")
    tightbox("propose", truth, "--out", tmp_path / "results.json", fails="--overwrite")
    tightbox("propose", truth, "--draw", tmp_path / "set/images", fails="would mix")


def test_saved_proposals_follow_an_image_that_moves(tightbox, refiner, tmp_path):
    tightbox("propose", write_coco(tmp_path / "set", 2), "--top-k", 5, "--out", tmp_path / "all.npz")
    saved, moved = SavedProposals.load(tmp_path / "all.npz"), (tmp_path / "set/images/1.png").rename(tmp_path / "x.png")
    np.testing.assert_allclose(saved.of(moved).boxes, refiner.propose(moved, 5).boxes, atol=1e-3)
    assert saved.source == "tightbox, ubbr-fast, method objectness"
    with pytest.raises(InputError, match="no proposals for"):
        saved.of(tmp_path / "all.npz")


def test_damaged_or_pickled_proposals_are_refused(tmp_path):
    path = tmp_path / "all.npz"
    SavedProposals("", {"a": Proposals(np.ones((2, 4)), np.ones(2)), "b": Proposals(np.ones((0, 4)), np.ones(0))}).save(
        path
    )
    assert [len(each.boxes) for each in SavedProposals.load(path).by_key.values()] == [2, 0]
    whole = path.read_bytes()
    np.savez(path, format_version=1, keys=np.array([{}]))
    for damaged in (path.read_bytes(), b"", whole[:-40], whole[:900] + bytes(99) + whole[999:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="cannot read proposals"):
            SavedProposals.load(path)
