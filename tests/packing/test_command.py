"""`tightbox pack`: what it writes, and what it refuses."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from runtime import Prior
from runtime.cli.main import run
from runtime.cli.pack import pack
from runtime.packing import job
from runtime.packing.vectors import PackedFile

pytestmark = pytest.mark.slow


@pytest.fixture
def command(root, capsys):
    """Runs it on a small bundle. With `fails`, there must be one line of error that has this text."""

    def call(*args, fails=None, bundle=root / "tests/stored/v1/bundle"):
        status, printed = run(pack, [str(bundle), *map(str, args)]), capsys.readouterr()
        assert (status != 0) == (fails is not None), printed.err
        assert fails is None or (printed.out, printed.err.count("Error"), fails in printed.err) == ("", 1, True)
        return printed

    return call


def test_it_writes_the_file_and_all_that_goes_beside_it(command, root, tmp_path):
    Prior.of({"exact": 1, "sloppy": 3}).save(tmp_path / "prior.json")
    file = tmp_path / "new/it's $mine.onnx"
    options = ["--prior", tmp_path / "prior.json", "--test-vectors", "--trtexec", "--triton"]
    printed = command("--out", file, *options, bundle=root / "tests/stored/v5/bundle")
    assert sorted(printed.out.splitlines()) == sorted(map(str, file.parent.iterdir()))
    model = onnx.load(file)
    assert Prior.from_json({each.key: each.value for each in model.metadata_props}["prior"]).shares[0] == 0.25

    packed, vectors = PackedFile(file.read_bytes()), file.with_suffix(".vectors")
    stored = json.loads((vectors / "shapes.json").read_text())
    for suffix in ("png", "ppm"):
        found = packed.run(np.asarray(Image.open(vectors / f"shapes.{suffix}")), np.array(stored["boxes"]))
        assert [each.tolist() for each in found] == [stored[name] for name in found._fields]

    config = (file.with_suffix(".triton") / "tightbox/config.pbtxt").read_text()
    assert (file.with_suffix(".triton") / "tightbox/1/model.onnx").read_bytes() == file.read_bytes()
    for each in (*model.graph.input, *model.graph.output):
        kind = {1: "FP32", 2: "UINT8", 9: "BOOL"}[each.type.tensor_type.elem_type]
        dims = ", ".join(str(dim.dim_value or -1) for dim in each.type.tensor_type.shape.dim)
        assert f'name: "{each.name}", data_type: TYPE_{kind}, dims: [ {dims} ]' in config

    (tmp_path / "trtexec").write_text('#!/bin/sh\ntest -f "${1#--onnx=}" && printf "%s\\n" "$@"')
    (tmp_path / "trtexec").chmod(0o755)
    script, path = file.with_suffix(".trtexec") / "build.sh", f"{tmp_path}:{os.environ['PATH']}"
    words = subprocess.check_output(["sh", script, "--verbose"], env={"PATH": path}, text=True).splitlines()
    assert {"--saveEngine=it's $mine.engine", "--minShapes=image:1x1x3,boxes:0x4", "--verbose"} < set(words)


def test_it_replaces_only_its_own_files_and_only_on_request(command, tmp_path):
    file, vectors = tmp_path / "a.onnx", tmp_path / "a.vectors"
    command("--out", file, "--test-vectors")
    first = file.read_bytes()
    command("--out", file, fails="--overwrite")
    (vectors / "notes.txt").write_text("mine")
    command("--out", file, "--test-vectors", "--overwrite")
    assert ((vectors / "notes.txt").read_text(), file.read_bytes()) == ("mine", first)
    assert "a.vectors' was left as it is" in command("--out", file, "--overwrite").err
    (vectors / "shapes.json").write_text("edited")
    command("--out", file, "--test-vectors", "--precision", "fp16", "--overwrite", fails="has changed")
    assert (file.read_bytes(), sorted(os.listdir(tmp_path))) == (first, ["a.onnx", "a.vectors"])


def test_bad_arguments_are_explained(command, root, tmp_path, bundle_copy):
    out = ["--out", tmp_path / "a.onnx"]
    command("--out", tmp_path, fails="is not a file")
    command("--out", tmp_path / "a.json", fails="must end in .onnx")
    command(*out, "--prior", "rough", fails="needs a close-up stage")
    command(*out, "--prior", "ruff", bundle=bundle_copy, fails="must be one of")
    command(*out, bundle=root / "tests/stored/v3/detector/bundle", fails="holds a detector")
    command("--out", bundle_copy / "closeup.onnx", "--overwrite", bundle=bundle_copy, fails="is the input")
    manifest = json.loads((bundle_copy / "manifest.json").read_text())
    for row in (manifest["closeup"]["bins"], *manifest["closeup"]["counts"].values()):
        row.pop()
    (bundle_copy / "manifest.json").write_text(json.dumps(manifest))
    command(*out, bundle=bundle_copy, fails="does not fit its manifest")
    assert os.listdir(tmp_path) == ["bundle"]


def test_a_file_that_gives_other_boxes_is_not_written(command, tmp_path, monkeypatch):
    class Shifted(PackedFile):
        def run(self, image, boxes):
            return super().run(image, boxes + 30)

    monkeypatch.setattr(job, "PackedFile", Shifted)
    command("--out", tmp_path / "a.onnx", "--triton", fails="was not written")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("missing", "options", "status", "message"),
    [
        ("onnx", [], 1, '"tightbox[pack]"'),
        ("onnxruntime", [], 0, "is not checked"),
        ("onnxruntime", ["--test-vectors"], 1, '"tightbox[cpu]"'),
    ],
)
def test_it_needs_onnx_but_no_torch_and_no_runtime(root, tmp_path, missing, options, status, message):
    program = f"""
import sys
sys.modules.update(dict.fromkeys([{missing!r}, "torch", "cuda", "tensorrt_rtx", "tensorrt_rtx_bindings"]))
from runtime.cli.main import run
from runtime.cli.pack import pack
sys.exit(run(pack))
"""
    arguments = [root / "tests/stored/v1/bundle", "--out", tmp_path / "a.onnx", *options]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), message in done.stderr) == (status, 1, True), done.stderr
    assert (tmp_path / "a.onnx").exists() == (status == 0)
