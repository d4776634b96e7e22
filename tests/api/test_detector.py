"""From a CSV of labels to a detector that is served: every stage, on drawn things."""

import json
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from fake_tensorrt import install_fake_tensorrt
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from shapes import draw_things, write_things

from export.bundling import export_detector
from runtime import BackendError, BundleError, Detector, InputError, Refiner
from runtime.datasets import read_dataset
from runtime.geometry import pairwise_iou
from runtime.gpu.onnx_passes import rewrite
from runtime.pipeline import detect as detecting
from runtime.pipeline.self_test import self_test
from training.commands import train
from training.ts2c.checkpoint import load_detector

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def recipe(root, tiny_backbone, tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "things.yaml"
    path.write_text(
        json.dumps(
            {
                "base": str(root / "tests/support/recipes/tiny-default-detector.yaml"),
                "model": {"trunk": str(tiny_backbone)},
            }
        )
    )
    return path


@pytest.fixture(scope="module")
def run(tightbox, recipe, things):
    out = recipe.with_suffix("")
    done = tightbox("train", recipe, "--data", things[0], "--out", out, "--mined-boxes", out / "boxes.json")
    assert done.stdout == f"{out}/model.safetensors\n"
    assert "held-out AP" in done.stderr
    return out


@pytest.fixture(scope="module")
def trained(tightbox, run):
    tightbox("export", run, "--out", run.with_name("bundle"))
    return run.with_name("bundle")


@pytest.fixture(scope="module")
def bundle(root, tiny_backbone, tmp_path_factory):
    """Today's export of stored weights. No two runs give the same ones, as Selective Search ranks partly at random."""
    out = tmp_path_factory.mktemp("stored") / "bundle"
    export_detector(load_detector(root / "tests/stored/v3/detector", str(tiny_backbone)), out)
    return out


@pytest.fixture(scope="module")
def detector(bundle):
    return Detector(bundle, precision="fp32")


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_things(tmp_path_factory.mktemp("unseen"), 20, seed=1)[1]


@pytest.fixture(scope="module")
def drawn():
    return next(
        each for seed in range(9) if len((each := draw_things(np.random.default_rng(seed), (320, 256)))[2]) == 2
    )


def assert_same(found, expected, atol=1e-3):
    assert found.labels == expected.labels != []
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=atol)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3)


def test_it_finds_things_that_it_never_saw(tightbox, trained, unseen):
    own, searched, tightened = (
        json.loads(tightbox("evaluate", trained, "--data", unseen, *options).stdout)
        for options in ([], ["--proposals", "selective-search"], ["--refine"])
    )
    assert min(each[measure] for each in (own, searched) for measure in ("mAP", "CorLoc")) > 80
    assert tightened["COCO"]["AP"] > own["COCO"]["AP"]


def test_the_mined_boxes_are_a_coco_file_of_the_right_boxes_that_is_never_overwritten(recipe, run, things):
    mined = read_dataset(run / "boxes.json", things[0].with_name("images"))
    pairs = [(ours, truth) for ours, truth in zip(mined, read_dataset(things[1]), strict=True) if truth.labels]
    assert all(set(ours.labels) == set(truth.labels) for ours, truth in pairs)
    assert np.mean(np.hstack([pairwise_iou(truth.boxes, ours.boxes).max(axis=1) for ours, truth in pairs]) > 0.5) > 0.8
    assert len(COCO(run / "boxes.json").imgs) == 60
    corrected = shutil.copy(things[1], run / "corrected.json")
    train.main(
        list(map(str, [recipe, "--data", things[0], "--out", run, "--mined-boxes", corrected])), standalone_mode=False
    )
    assert corrected.read_bytes() == things[1].read_bytes()


def test_proposals_are_read_in_their_own_form_and_a_refiner_is_no_bundle(detector, bundle, drawn):
    image = drawn[0]
    proposals = detector.refiner.propose(image, 50)
    expected = detector.detect(image, proposals=proposals)
    found = detector.detect(image, proposals=proposals, units="normalized")
    assert found.labels == expected.labels != []
    np.testing.assert_allclose(found.boxes * (image.size * 2), expected.boxes, atol=0.01)
    other_form = detector.refiner.propose(image, 50, box_format="cxcywh", units="0-1000")
    assert_same(detector.detect(image, proposals=other_form), expected, atol=0.01)
    with pytest.raises(InputError, match="refiner must be a bundle folder"):
        Detector(bundle, refiner=detector.refiner)


def test_every_form_of_image_and_box(detector, drawn, tmp_path):
    image, truth, labels = drawn
    expected = detector.detect(image)
    assert (detector.labels, expected.boxes.dtype) == (("block", "disc", "kite"), np.float32)
    assert (np.diff(expected.scores) <= 0).all()
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    for form in (
        tmp_path / "turned.png",
        (tmp_path / "turned.png").read_bytes(),
        np.asarray(image),
        detector.refiner.encode(image),
    ):
        assert_same(detector.detect(form), expected)
    assert_same(detector.detect(np.asarray(image)[..., ::-1], channel_order="bgr"), expected)

    given = detector.detect(image, proposals=[*truth, [-50, -50, -9, -9], [5, 5, 5, 5]])
    assert sorted(given.labels) == sorted(labels)
    shares = detector.detect(
        image, proposals=(truth / (image.size * 2))[:, [1, 0, 3, 2]], box_format="yxyx", units="normalized"
    )
    np.testing.assert_allclose(shares.boxes[:, [1, 0, 3, 2]] * (image.size * 2), given.boxes, atol=0.01)
    assert_same(detector.detect(image, proposals=detector.refiner.propose(image, 50, "thorough")), expected)


def test_the_default_is_int8_and_finds_the_same_things(bundle, detector, drawn):
    default = Detector(bundle)
    assert (default.precision, default.refiner.precision) == ("int8", "fp32")
    found, expected = (each.detect(drawn[0], proposals=drawn[1]) for each in (default, detector))
    assert sorted(found.labels) == sorted(expected.labels) != []
    assert pairwise_iou(found.boxes, expected.boxes).max(axis=1).min() > 0.95


def test_nothing_to_find_and_odd_shapes(detector, drawn):
    for options in ({"proposals": []}, {"top_k": 0}, {"min_score": 1, "refine": True}):
        found = detector.detect(drawn[0], **options)
        assert (found.boxes.shape, found.scores.shape, found.labels) == ((0, 4), (0,), [])
    for size in ((1, 1), (6000, 40), (30, 3000)):
        boxes = detector.detect(ImageOps.fit(drawn[0], size), 0, refine=True).boxes
        assert ((boxes >= 0) & (boxes <= size * 2)).all()
        assert (boxes[:, 2:] > boxes[:, :2]).all()


def test_suppression_is_within_a_class_and_many_candidates_are_cut_to_the_best(monkeypatch):
    boxes, scores = (
        np.array([[0, 0, 9, 9], [0, 0, 9, 8], [20, 0, 29, 9.0]]),
        np.array([[0.9, 0.1], [0.8, 0.7], [0.6, 0]]),
    )
    found = detecting.batched_nms(detecting.candidates([(boxes, scores)], 0.05), (30, 30), 0.3, 100)
    assert (found.scores.tolist(), found.classes.tolist()) == ([0.9, 0.7, 0.6], [0, 1, 0])
    monkeypatch.setattr(detecting, "_MAX_CANDIDATES", 2)
    assert detecting.candidates([(boxes, scores), (boxes, scores / 2)], 0.05).scores.tolist() == [0.9, 0.8]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_score": 30}, "min_score must be a number from 0 to 1"),
        ({"min_score": float("nan")}, "min_score"),
        ({"top_k": -1}, "top_k"),
        ({"proposals": [[9, 9, 1, 1]]}, "box_format may be the cause"),
        ({"proposals": np.zeros((100_001, 4))}, "over the limit"),
        ({}, "decode|not an image"),
    ],
)
def test_bad_input(detector, options, words):
    with pytest.raises(InputError, match=words):
        detector.detect(b"not a picture", **options)


def test_bundles_of_the_wrong_kind(bundle, refiner, tmp_path):
    with pytest.raises(BundleError, match="holds a detector; use it with Detector"):
        Refiner(bundle)
    with pytest.raises(BundleError, match="holds a refiner, not a detector; name ts2c-voc07"):
        Detector(refiner.bundle.folder)
    manifest = shutil.copytree(bundle, tmp_path / "bundle") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"labels": ["one", "too few"]}))
    with pytest.raises(BundleError, match="labels"):
        Detector(manifest.parent).detect(np.zeros((50, 50), np.uint8), proposals=[[0, 0, 20, 20]])


def test_threads_pickling_and_closing(detector, drawn):
    with pickle.loads(pickle.dumps(detector)) as copy, ThreadPoolExecutor(4) as pool:
        for found in pool.map(copy.detect, [drawn[0]] * 8):
            assert_same(found, detector.detect(drawn[0]))
    with pytest.raises(BackendError, match="this Detector is closed"):
        copy.detect(drawn[0])


def test_with_two_threads_it_proposes_while_the_backbone_runs(bundle, detector, drawn, monkeypatch):
    both, meeting = Detector(bundle, threads=2, precision="fp32"), threading.Barrier(2, timeout=30)

    def after_meeting(function):
        return lambda *given: (meeting.wait(), function(*given))[1]

    expected = detector.detect(drawn[0])
    monkeypatch.setattr(both.refiner, "propose", after_meeting(both.refiner.propose))
    monkeypatch.setattr("runtime.detector.backbone_features", after_meeting(detecting.backbone_features))
    assert_same(both.detect(drawn[0]), expected)


def test_a_call_that_is_under_way_outlives_closing(bundle, detector, drawn, monkeypatch):
    closing = Detector(bundle, precision="fp32")
    propose = closing.refiner.propose
    monkeypatch.setattr(closing.refiner, "propose", lambda *given: closing.close() or propose(*given))
    assert_same(closing.detect(drawn[0], refine=True), detector.detect(drawn[0], refine=True))


def test_the_command(tightbox, bundle, detector, drawn, unseen, tmp_path):
    drawn[0].save(tmp_path / "a.png")
    one = json.loads(tightbox("detect", tmp_path / "a.png", "--model", bundle, "--draw", tmp_path / "out.png").stdout)
    assert one["labels"] == detector.detect(drawn[0]).labels
    assert Image.open(tmp_path / "out.png").tobytes() != drawn[0].tobytes()
    tightbox("detect", unseen, "--model", bundle, "--out", tmp_path / "found.json")
    truth = COCO(unseen)
    assert all(
        truth.cats[row["category_id"]]["name"] == row["label"]
        for row in truth.loadRes(str(tmp_path / "found.json")).anns.values()
    )
    assert json.loads(tightbox("evaluate", tmp_path / "found.json", "--data", unseen).stdout)["mAP"] > 70
    assert "onnxruntime: works" in tightbox("doctor", "--model", bundle).stdout


def test_real_engines_build_and_serve_it_on_a_fake_of_tensorrts_runtime(
    tightbox, trained, drawn, fake_cuda, monkeypatch, tmp_path
):
    bundle, detector = trained, Detector(trained, precision="fp32")
    paths = tightbox("build", bundle, "--precision", "fp32", "--sm", 89, "--out", tmp_path).stdout.split()
    assert paths[:3] == [str(tmp_path / f"{graph}.fp32.engine") for graph in ("trunk", "detector", "encoder")]
    fakes = install_fake_tensorrt(monkeypatch, fake_cuda, detector.bundle, detector.refiner.bundle)
    on_fakes = Detector(bundle, precision="fp32", engines=tmp_path)
    assert on_fakes.backend == on_fakes.refiner.backend == "tensorrt"
    for image in (drawn[0], drawn[0].resize((900, 90))):
        proposals = detector.refiner.propose(image, 70)
        assert_same(
            on_fakes.detect(image, 0, top_k=2, proposals=proposals),
            detector.detect(image, 0, top_k=2, proposals=proposals),
            0.5,
        )
    assert on_fakes.detect(drawn[0], refine=True).labels == detector.detect(drawn[0], refine=True).labels
    assert self_test(on_fakes.bundle, on_fakes._backend) < 0.5
    fakes[0].broken = True
    with pytest.raises(BackendError, match="off on a test image"):
        self_test(on_fakes.bundle, on_fakes._backend)


def test_the_objectness_of_its_own_proposals_counts_towards_the_scores(trained, drawn):
    detector = Detector(trained)
    proposals = detector.refiner.propose(drawn[0], 50, "thorough")
    best = detector.detect(drawn[0], top_k=1)
    alone = [detector.detect(drawn[0], 0, top_k=1, proposals=[box]).scores.sum() for box in proposals.boxes[:10]]
    assert best.scores[0] == pytest.approx(max(alone * proposals.scores[:10] ** 0.5), abs=1e-3)


@pytest.mark.parametrize("which", ["bundle", "trained"])
def test_the_fp16_graphs_keep_boxes_and_scores(request, which, drawn):
    detector, answers = Detector(request.getfixturevalue(which)), []
    for precision in ("fp32", "fp16"):
        trunk, head = (
            onnxruntime.InferenceSession(rewrite(detector.bundle.read_graph(name), precision).SerializeToString())
            for name in ("trunk", "detector")
        )
        (features,) = trunk.run(None, {"pixels": np.asarray(drawn[0].reduce(2))[None]})
        answers.append(head.run(None, {"features": features, "boxes": drawn[1] / 2}))
    assert features.dtype == np.float16
    np.testing.assert_allclose(answers[0][0], answers[1][0], atol=0.1)
    np.testing.assert_allclose(answers[0][1], answers[1][1], atol=0.01)


def test_the_latency_and_parity_benchmarks(run_benchmark, trained, run, unseen):
    model = "--model", trained, "--checkpoint", run
    rows = run_benchmark("latency", *model, "--size", "160x120", "--boxes", 10, "--repeats", 1)["rows"]
    assert [(f"{row['backend']} {row['precision']}", row["boxes"]) for row in rows] == [
        (backend, boxes) for boxes in (10, None) for backend in ("onnxruntime fp32", "onnxruntime int8", "pytorch fp32")
    ]
    assert {"decoding", "backbone", "heads"} <= set(rows[0]["stages_ms"])
    assert rows[-1]["selective_search_ms"] > 0
    found = run_benchmark("parity", *model, "--data", unseen, "--limit", 6)["backends"]
    assert 0 < found["onnxruntime fp32"]["px"] < min(0.01, found["onnxruntime int8"]["px"])
    assert 50 < found["onnxruntime fp32"]["mAP"] == pytest.approx(found["pytorch"]["mAP"], abs=0.2)


def test_the_speed_benchmark(run_benchmark, bundle, root, unseen):
    models = "--model", bundle, "--against", root, "--their-model", root / "tests/stored/v3/detector/bundle"
    rows = run_benchmark("detector_speed", unseen, *models, "--limit", 1, "--seconds", 0, "--threads", 1)["rows"]
    assert [row["backend"] for row in rows] == ["onnxruntime int8 (default)", "onnxruntime fp32"]
    assert all(row["lowest"] <= row["speed_up"] <= row["highest"] for row in rows)


def test_the_mining_benchmark(run_benchmark, root, tiny_backbone, things, unseen, tmp_path):
    changes = f"model.trunk={tiny_backbone}", "detector.steps=1", "retrain.steps=0"
    options = ["--data", things[0], "--out", run := tmp_path / "run", *(f"--set={each}" for each in changes)]
    train.main(list(map(str, [root / "tests/support/recipes/tiny-detector.yaml", *options])), standalone_mode=False)
    recall = run_benchmark("mining", unseen, "--checkpoint", run, "--limit", 8)["recall"]
    assert recall["context 1.2, top 50%"][0] > 0.7
    assert Image.open(tmp_path / "mining.jpg").width > 900


def test_the_detection_benchmark(run_benchmark, tiny_backbone, unseen, root, tmp_path, monkeypatch):
    def in_this_process(name, out, options):
        short = f"--set=model.trunk={tiny_backbone}", "--set=model.projection=12", "--steps=3"
        train.main(list(map(str, [name, "--out", out, *options, *short])), standalone_mode=False)
        return out

    monkeypatch.syspath_prepend(root / "benchmarks")
    monkeypatch.setattr("harness.training_runs.train", in_this_process)
    recipe, ubbr = root / "tests/support/recipes/tiny-detector.yaml", root / "tests/stored/v1/model.safetensors"
    options = "--recipe", recipe, "--ubbr", ubbr, "--limit", 3, "--runs", tmp_path / "runs"
    results = run_benchmark("detection", unseen, unseen, *options)
    assert len(results["rows"]) == 6 * 5
    assert {each["detector"]["steps"] for each in results["runs"].values()} == {3}
    assert "segmenter" not in results["runs"]["OICR alone"]
