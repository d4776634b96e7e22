"""`tightbox doctor`."""

import json

import pytest

from runtime.doctor import clashes, examine
from runtime.gpu import has_nvidia_driver


@pytest.mark.slow
@pytest.mark.skipif(has_nvidia_driver(), reason="this machine has an NVIDIA driver")
def test_with_no_gpu_it_says_why_only_the_cpu_works(tightbox):
    report = json.loads(tightbox("doctor", "--json").stdout)
    assert [name for name, result in report["backends"].items() if result["works"]] == ["onnxruntime"]
    assert "no NVIDIA driver" in report["gpu"]
    assert "uninstall" not in str(report["backends"])
    assert "onnxruntime: works" in tightbox("doctor").stdout


def test_the_engines_and_the_device_do_not_stop_the_cpu_from_being_checked(one_stage, tmp_path):
    assert examine(one_stage.bundle.folder, 7, tmp_path)["backends"]["onnxruntime"]["works"]


def test_packages_that_overwrite_each_other_are_reported():
    assert not clashes(["onnxruntime", "onnx", "tensorrt-cu13-bindings", "tensorrt-rtx-cu13-bindings"])
    (clash,) = clashes(["onnxruntime", "onnxruntime-gpu"])
    assert "pip uninstall onnxruntime onnxruntime-gpu" in clash
