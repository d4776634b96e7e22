"""`make gpu-check`, as far as it goes without a GPU: its verdict, its file, and its checks on the fakes."""

import json
from importlib import import_module

import pytest
from fake_tensorrt import install_fake_tensorrt

pytestmark = pytest.mark.slow
PART = """
import atexit, os

def checks(fault):
    yield "first", lambda: {"passed": fault != "wrong"}
    yield "second", lambda: {"passed": 1 / (fault != "raises") > 0}
    yield "third", lambda: {"passed": None, "cause": "it does not apply"}
    if fault == "crashes at exit":
        atexit.register(os._exit, 139)
"""


@pytest.fixture(autouse=True)
def benchmarks(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")


def test_any_failure_gives_status_1_and_the_file_holds_every_result(tmp_path, monkeypatch):
    gpu_check, out = import_module("gpu_check"), tmp_path / "check.json"
    (tmp_path / "made_up.py").write_text(PART)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    expected = {
        "none": [True, True, None, True],
        "wrong": [False, True, None, True],
        "raises": [True, False, None, True],
        "crashes at exit": [True, True, None, False],
    }
    for fault, verdicts in expected.items():
        monkeypatch.setattr(gpu_check, "parts", {"part": gpu_check.Part("made_up", (fault,))}.copy)
        assert gpu_check.main(out) == (fault != "none")
        assert [each["passed"] for each in json.loads(out.read_text())["parts"]["part"].values()] == verdicts


def test_the_checks_of_a_backend_pass_on_the_fakes_and_fail_on_wrong_boxes(fake_cuda, one_stage, monkeypatch):
    gpu_backends = import_module("harness.gpu_backends")
    fewer = {"SHAPES": [((200, 150), 3), ((150, 300), 2)], "THREADS": 2, "TIMED_RUNS": 1, "REOPENINGS": 2}
    for name, value in fewer.items():
        monkeypatch.setattr(gpu_backends, name, value)
    monkeypatch.setattr(gpu_backends, "_LEFT_OPEN", [])
    (fake_trt,) = install_fake_tensorrt(monkeypatch, fake_cuda, one_stage.bundle)
    suite = gpu_backends.BackendChecks("tensorrt", "fp16", one_stage.bundle.folder)
    assert suite.speed()["ms"]["64 boxes, head"] > 0
    for fake_trt.broken in (False, True):
        checks = (suite.changing_shapes, suite.threads, suite.destruction)
        assert [check()["passed"] for check in checks] == [not fake_trt.broken] * 3
