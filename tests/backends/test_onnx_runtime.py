"""What is particular to the ONNX Runtime backends. CUDA is a fake here. test_conformance.py checks their results."""

from types import SimpleNamespace

import numpy as np
import pytest
from fake_onnxruntime_cuda import FakeOnnxRuntimeCuda

from runtime import BackendError, InputError, Refiner
from runtime.backends import onnx_runtime_cuda
from runtime.gpu import has_nvidia_driver


def test_cuda_gets_the_device_and_no_tf32_and_keeps_only_what_feeds_another_graph(monkeypatch, photo, rough):
    fake = FakeOnnxRuntimeCuda().install(monkeypatch)
    Refiner(backend="onnxruntime-cuda", threads=1, device=1).refine(photo, rough, iterations=1)
    assert {(each["device_id"], each["use_tf32"]) for each in fake.cuda_settings} == {(1, 0)}
    assert fake.output_devices.pop("features") == fake.output_devices.pop("crops") == ("cuda", 1)
    assert set(fake.output_devices.values()) == {("cpu", 0)}


def test_cuda_pads_the_number_of_boxes_so_that_shapes_repeat(monkeypatch, one_stage, photo, rough):
    fake = FakeOnnxRuntimeCuda().install(monkeypatch)
    on_cuda = Refiner(one_stage.bundle.folder, "onnxruntime-cuda", threads=1)
    for count in (2, 3):
        found, expected = (each.refine(photo, rough[:count], iterations=1).boxes for each in (on_cuda, one_stage))
        np.testing.assert_allclose(found, expected, atol=0.02)
    assert fake.row_counts == {1, 16}  # An image, and a batch.


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"__version__": "1.24.4"}, r"1\.24\.4 is older than 1\.27"), ({"has_cudnn": False}, "libcudnn")],
)
def test_an_old_version_or_a_missing_cudnn_is_refused_at_the_start(monkeypatch, one_stage, fault, words):
    vars(FakeOnnxRuntimeCuda().install(monkeypatch)).update(fault)
    with pytest.raises(BackendError, match=f"{words}.*pip install"):
        Refiner(one_stage.bundle.folder, "onnxruntime-cuda", threads=1)


@pytest.mark.skipif(has_nvidia_driver(), reason="this machine has an NVIDIA driver")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_never_falls_back_to_the_cpu_in_silence(monkeypatch):
    """The real ONNX Runtime returns a CPU session when it cannot use the provider that it was asked for."""
    monkeypatch.setattr(onnx_runtime_cuda, "offers_cuda", lambda: True)
    monkeypatch.setattr(onnx_runtime_cuda, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: None)
    with pytest.raises(BackendError, match=r"CUDA.*pip install"):
        Refiner(backend="onnxruntime-cuda")


def test_an_image_on_the_gpu_is_refused_with_the_backend_that_takes_one(refiner, rough):
    on_gpu = SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (2, 0))
    with pytest.raises(InputError, match='only backend="tensorrt"'):
        refiner.refine(on_gpu, rough)
