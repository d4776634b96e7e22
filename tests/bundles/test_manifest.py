"""A damaged or wrongly edited bundle is refused, with a message that names the cause."""

import hashlib
import json

import pytest

from runtime import BundleError, Refiner


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m.update(format_version=7, graphs=None), "version 7, newer.*upgrade tightbox"),
        (lambda m: m.update(format_version="one"), "damaged manifest.json"),
        (lambda m: m.update(task="segment"), "task 'segment'"),
        (lambda m: m.pop("preprocessing"), "has no 'preprocessing'"),
        (lambda m: m["graphs"].pop("head"), "has no 'head'"),
        (lambda m: m["graphs"].pop("closeup"), "has no 'closeup'"),
        (lambda m: m.update(window={"size": 128, "context": 2}), "has no 'window_crop'"),
        (lambda m: m.update(window={"size": 128, "context": 0.5}), "context is 0.5"),
        (lambda m: m["closeup"]["bins"].pop(), "a count for each"),
        (lambda m: m["closeup"]["priors"].pop("default"), "has no 'default'"),
        (lambda m: m["closeup"]["priors"].update(mine={"wild": 1}), "shares must be"),
        (lambda m: m["closeup"].update(min_gain=-1), "min_gain is -1"),
        (lambda m: m["preprocessing"].update(multiple=0), "multiple is 0"),
        (lambda m: m["preprocessing"].update(multiple=7), "multiple is 7.*set it to 32"),
        (lambda m: m["preprocessing"].update(multiple=16), "multiple is 16.*set it to 32"),
        (lambda m: m["preprocessing"].update(max_side=20), "max_side is 20"),
        (lambda m: m["closeup"]["bins"].__setitem__(-1, float("inf")), "finite"),
        (lambda m: [each.pop() for each in (m["closeup"]["bins"], *m["closeup"]["counts"].values())], "59 bins"),
        (lambda m: m["defaults"].update(iterations=True), "iterations is True, not a whole number"),
        (lambda m: m["defaults"].update(iterations=None), "iterations is None"),
        (lambda m: m["graphs"]["head"].update(file="../head.onnx"), "own folder"),
    ],
)
def test_a_bad_manifest(bundle_copy, change, words):
    edit_manifest(bundle_copy, change)
    with pytest.raises(BundleError, match=words):
        Refiner(bundle_copy)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("manifest.json", None, "no manifest.json"),
        ("manifest.json", b'{"format_ver', "damaged manifest.json"),
        ("manifest.json", b"[]", "damaged manifest.json"),
        ("head.onnx", None, "lacks head.onnx"),
        ("encoder.onnx", b"", "encoder.onnx fails its checksum"),
    ],
)
def test_a_missing_or_damaged_file(bundle_copy, name, content, words):
    (bundle_copy / name).unlink()
    if content is not None:
        (bundle_copy / name).write_bytes(content)
    with pytest.raises(BundleError, match=words):
        Refiner(bundle_copy)


def test_a_graph_in_anothers_place(bundle_copy, photo):
    edit_manifest(bundle_copy, lambda m: m["graphs"].update(encoder=m["graphs"]["head"]))
    with pytest.raises(BundleError, match=r"encoder .* does not fit its manifest\.json"):
        Refiner(bundle_copy).propose(photo)


def test_a_missing_folder(tmp_path):
    with pytest.raises(BundleError, match="does not exist"):
        Refiner(tmp_path / "nowhere")


def test_a_graph_that_will_not_load(bundle_copy, capfd):
    (bundle_copy / "head.onnx").write_bytes(b"junk")
    edit_manifest(bundle_copy, lambda m: m["graphs"]["head"].update(sha256=hashlib.sha256(b"junk").hexdigest()))
    with pytest.raises(BundleError, match="cannot load the head"):
        Refiner(bundle_copy)
    assert capfd.readouterr() == ("", "")
