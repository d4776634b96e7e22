"""What is particular to OpenVINO. test_conformance.py checks its results.

`make test` runs these apart from the others, since with OpenVINO on the path, "auto" would take it in every test.
"""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from runtime import Detector, InputError, Refiner
from runtime.backends import BACKENDS, openvino
from runtime.bundles.manifest import read_detector_bundle

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not BACKENDS["openvino"].is_available(), reason="OpenVINO is not on the path"),
]


def run(program, root, home):
    environment = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], cwd=root, env=environment, capture_output=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, b"")


def test_auto_takes_openvino_with_no_onnxruntime_and_no_telemetry(root, tmp_path):
    program = """
import sys
from importlib.util import find_spec
sys.modules["onnxruntime"] = None
from runtime import Refiner
refiner = Refiner()
assert refiner.backend == "openvino"
assert refiner.refine("examples/data/images/astronaut.jpg", [[60, 60, 330, 460]]).changed[0]
assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
assert find_spec("openvino_telemetry")  # It is installed, and the app can still import it.
"""
    run(program, root, tmp_path)
    assert not list(tmp_path.iterdir())


def test_openvino_works_in_a_forked_child(root, tmp_path):
    program = """
import os
from runtime import Refiner
refiner, image = Refiner(backend="openvino", threads=2), "examples/data/images/astronaut.jpg"
call = lambda: (refiner.refine(image, [[60, 60, 330, 460], [270, 340, 500, 500]]).boxes, refiner.propose(image).boxes)
before = call()
if not (child := os.fork()):
    os._exit(not all((a == b).all() for a, b in zip(before, call())))
assert os.waitpid(child, 0)[1] == 0
"""
    run(program, root, tmp_path)


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v4", "v5"])
def test_openvino_runs_every_stored_format(root, photo, rough, version):
    bundle = root / "tests/stored" / version / "bundle"
    found, expected = (
        Refiner(bundle, backend, 1, precision="fp32").refine(photo, rough, iterations=1).boxes
        for backend in ("openvino", "onnxruntime")
    )
    np.testing.assert_allclose(found, expected, atol=0.05)


class MockCore:
    """The real OpenVINO, but for what it says of the CPU. It records what each graph is compiled for."""

    def __init__(self, capabilities):
        self.real, self.capabilities, self.precisions = openvino._core(), capabilities, {}
        self.read_model, self.batches = self.real.read_model, []

    def get_property(self, device, name):
        return self.capabilities

    def compile_model(self, model, device, settings):
        inputs = " ".join(each.any_name for each in model.inputs)
        self.precisions[inputs] = settings["INFERENCE_PRECISION_HINT"]
        if "crops" in inputs:
            self.batches.append(model.inputs[0].shape[0])
        return self.real.compile_model(model, device, settings | {"INFERENCE_PRECISION_HINT": "f32"})


def test_openvino_asks_for_bf16_only_where_no_image_coordinates_are_computed(monkeypatch, photo):
    core = MockCore(["FP32", "BF16"])
    monkeypatch.setattr(openvino, "_core", lambda: core)
    refiner = Refiner(backend="openvino", threads=1)
    refiner.propose(photo)
    assert refiner.precision == "bf16"
    assert {inputs for inputs, precision in core.precisions.items() if precision == "f32"} == {
        "features",
        "features boxes",
    }
    assert len(core.precisions) == 4


def test_openvino_pads_a_batch_to_one_of_a_few_sizes_and_gives_the_same_boxes(monkeypatch, photo):
    core = MockCore(["FP32"])
    monkeypatch.setattr(openvino, "_core", lambda: core)
    ours, reference = (Refiner(backend=name, threads=1) for name in ("openvino", "onnxruntime"))
    boxes = np.array([[20.0, 15, 330, 460]]) + np.arange(9)[:, None] * [9, 7, 5, 3]
    for count in range(1, 10):
        found, expected = (each.refine(photo, boxes[:count], independent=True) for each in (ours, reference))
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.05)
    assert core.batches == [2, 4, 6, 8]


def test_openvino_refuses_bf16_on_a_cpu_without_it(monkeypatch):
    core = MockCore(["FP32"])
    monkeypatch.setattr(openvino, "_core", lambda: core)
    with pytest.raises(InputError, match="no instructions for bf16"):
        Refiner(backend="openvino", precision="bf16")


@pytest.mark.parametrize(
    ("capabilities", "precision", "expected"),
    [
        (["FP32"], None, ("onnxruntime", "int8")),
        (["FP32"], "fp32", ("openvino", "fp32")),
        (["FP32", "BF16"], None, ("openvino", "bf16")),
        (["FP32", "BF16"], "int8", ("onnxruntime", "int8")),
    ],
)
def test_auto_prefers_int8_to_openvino_without_bf16(
    capabilities, precision, expected, root, tiny_backbone, tmp_path, monkeypatch
):
    core, folder = MockCore(capabilities), root / "tests/stored/v6/detector/bundle"
    monkeypatch.setattr(openvino, "_core", lambda: core)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    shutil.copytree(tiny_backbone, read_detector_bundle(folder).backbone.cached_path.parent)
    detector = Detector(folder, threads=1, precision=precision)
    assert (detector.backend, detector.precision, detector.refiner.backend) == (*expected, expected[0])
