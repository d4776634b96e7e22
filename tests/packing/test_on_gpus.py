"""The packed file for GPUs, without one: real engines are built, and its check runs on the fakes."""

import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import onnx
import onnxruntime
import pytest
from fake_onnxruntime_cuda import FakeOnnxRuntimeCuda
from fake_tensorrt import FakeEngine, FakeRuntime

from runtime.backends.onnx_runtime import session_options
from runtime.gpu.tensorrt_api import import_tensorrt
from runtime.packing.nvidia import PROFILE

pytestmark = pytest.mark.slow
BUILD = """
import sys
from harness.gpu_packed import build_engine, packed_model, read_bundle
bundle = read_bundle(sys.argv[2] or None)
engine = build_engine(packed_model(bundle, bundle.closeup.priors["default"], sys.argv[1]), 89)
assert len(engine) > 1e6 and b"TightboxRoiAlign" not in engine
"""


@pytest.mark.parametrize(("precision", "bundle"), [("fp16", ""), ("fp32", "../tests/stored/v5/bundle")])
def test_tensorrt_rtx_builds_it_with_no_plugin(root, precision, bundle):
    """In a process of its own, where the plugin was never registered."""
    command = [sys.executable, "-c", BUILD, precision, bundle]
    done = subprocess.run(command, cwd=root / "benchmarks", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class FakePackedEngine(FakeEngine):
    def __init__(self, runtime, data):
        self._figures, self.graph, self.profiles, self.output_shapes = {"scratch": 1}, "packed", [PROFILE], {}
        self._occupy(runtime, 1)
        self.session, graph = onnxruntime.InferenceSession(data, session_options(1)), onnx.load_from_string(data).graph
        self.inputs, self.outputs = ([each.name for each in group] for group in (graph.input, graph.output))
        self.dtypes = {
            each.name: onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            for each in (*graph.input, *graph.output)
        }


@pytest.fixture
def gpu_packed(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    module = import_module("harness.gpu_packed")
    for name, value in {"SHAPES": [((200, 150), 3)], "TIMED_RUNS": 1, "TIMED_BOXES": [2]}.items():
        monkeypatch.setattr(module, name, value)
    return module


def test_the_check_on_tensorrt_passes_on_the_fakes_and_fails_on_wrong_boxes(
    gpu_packed, fake_cuda, one_stage, monkeypatch
):
    fake = FakeRuntime(import_tensorrt(rtx_only=True), fake_cuda)
    loader = SimpleNamespace(deserialize_cuda_engine=lambda data: FakePackedEngine(fake, data))
    monkeypatch.setattr(fake.trt, "Runtime", lambda logger: loader)
    monkeypatch.setattr(gpu_packed, "build_engine", lambda model, sm: model.SerializeToString())
    for fake.broken in (False, True):
        verdicts = [check()["passed"] for _, check in gpu_packed.checks("tensorrt", "fp32", one_stage.bundle.folder)]
        assert verdicts == [not fake.broken, True]
    assert (fake.alive, fake.unsafe_destructions) == (0, [])


def test_the_check_on_onnx_runtime_asks_for_cuda(gpu_packed, one_stage, monkeypatch):
    fake = FakeOnnxRuntimeCuda().install(monkeypatch)
    assert all(check()["passed"] for _, check in gpu_packed.checks("onnxruntime-cuda", "fp32", one_stage.bundle.folder))
    assert [each["use_tf32"] for each in fake.cuda_settings] == [0]
