"""What is particular to the ONNX Runtime backends. CUDA is a fake here. test_conformance.py checks their results."""

from types import SimpleNamespace

import pytest
from fake_onnxruntime_cuda import FakeOnnxRuntimeCuda

from runtime import BackendError, InputError, Refiner
from runtime.backends import onnx_runtime_cuda
from runtime.gpu import has_nvidia_driver


def test_cuda_gets_the_device_and_no_tf32_and_keeps_only_the_features(monkeypatch, photo, rough):
    fake = FakeOnnxRuntimeCuda().install(monkeypatch)
    Refiner(backend="onnxruntime-cuda", threads=1, device=1).refine(photo, rough, iterations=1)
    assert {(each["device_id"], each["use_tf32"]) for each in fake.cuda_settings} == {(1, 0)}
    assert fake.output_devices.pop("features") == ("cuda", 1)
    assert set(fake.output_devices.values()) == {("cpu", 0)}


@pytest.mark.skipif(has_nvidia_driver(), reason="this machine has an NVIDIA driver")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_never_falls_back_to_the_cpu_in_silence(monkeypatch):
    """The real ONNX Runtime returns a CPU session when it cannot use the provider that it was asked for."""
    monkeypatch.setattr(onnx_runtime_cuda, "offers_cuda", lambda: True)
    monkeypatch.setattr(onnx_runtime_cuda, "has_nvidia_driver", lambda: True)
    monkeypatch.delattr("onnxruntime.preload_dlls")
    with pytest.raises(BackendError, match=r"CUDA.*pip install"):
        Refiner(backend="onnxruntime-cuda")


def test_an_image_on_the_gpu_is_refused_with_the_backend_that_takes_one(refiner, rough):
    on_gpu = SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (2, 0))
    with pytest.raises(InputError, match='only backend="tensorrt"'):
        refiner.refine(on_gpu, rough)
