"""The built wheel, in an empty environment outside the checkout."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from runtime.bundles.manifest import read_detector_bundle

pytestmark = pytest.mark.slow


def run(*args, cwd, ok=True):
    done = subprocess.run(list(map(str, args)), cwd=cwd, capture_output=True, text=True)
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done


def test_the_wheel_refines_an_image_builds_engines_and_names_missing_extras(root, refiner, photo, photo_file, tmp_path):
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "out", "runs")
    source = shutil.copytree(root, tmp_path / "source", ignore=leftovers)
    run(sys.executable, "-m", "build", "--outdir", tmp_path, source, cwd=tmp_path)  # An sdist, then a wheel from it.
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pip, tightbox = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/tightbox"
    install = (pip, "install", "--constraint", root / "constraints.txt")
    refine = (tightbox, "refine", photo_file, "--box", "60,60,330,460")

    run(*install, wheel, cwd=tmp_path)
    assert 'pip install "tightbox[cpu]"' in run(*refine, cwd=tmp_path, ok=False).stderr

    run(*install, f"{wheel}[cpu]", cwd=tmp_path)
    boxes = json.loads(run(*refine, cwd=tmp_path).stdout)["boxes"]
    np.testing.assert_allclose(boxes, refiner.refine(photo, [[60, 60, 330, 460]]).boxes, atol=0.01)
    detect = (tightbox, "detect", photo_file, "--model", root / "tests/stored/v3/detector/bundle", "--min-score", 0)
    assert json.loads(run(*detect, cwd=tmp_path).stdout)["labels"]
    if read_detector_bundle(None).backbone.cached_path.is_file():  # 'make test' has put it there.
        assert json.loads(run(tightbox, "detect", photo_file, cwd=tmp_path).stdout)["labels"][0] == "person"
    assert "torch" not in run(pip, "list", cwd=tmp_path).stdout
    for command in (
        "train ubbr-finetune --data x.json",
        "export ubbr-fast --out x",
        "evaluate x.safetensors --data x.json",
    ):
        message = run(tightbox, *command.split(), cwd=tmp_path, ok=False).stderr
        assert message.count("\n") == 1
        assert 'pip install "tightbox[train]"' in message
    message = run(tightbox, "refine-dataset", "x.json", "--out", "y.json", "--ray", cwd=tmp_path, ok=False).stderr
    assert 'pip install "tightbox[ray]"' in message
    build = (tightbox, "build", "--precision", "fp16", "--sm", 89, "--out", "engines")
    assert 'pip install "tightbox[tensorrt-rtx]"' in run(*build, cwd=tmp_path, ok=False).stderr
    run(*install, f"{wheel}[cpu,tensorrt-rtx]", cwd=tmp_path)
    run(*build, cwd=tmp_path)
    assert sum(b"TightboxRoiAlign" in path.read_bytes() for path in tmp_path.glob("engines/*.engine")) == 2
    for name in (
        "runtime/gpu/roi_align.cu",
        "training/weights/ubbr-fast.safetensors",
        "training/weights/ts2c-voc07.safetensors",
        "runtime/bundles/ts2c-voc07/trunk_int8.onnx.gaps",
        "training/ts2c/fit.py",
        "training/recipes/ubbr-finetune.yaml",
        "runtime/py.typed",
        "runtime/cleaning/report.html",
    ):
        assert list(tmp_path.glob(f"venv/lib/*/site-packages/{name}"))
