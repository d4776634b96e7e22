"""The TensorRT backend from its start to its end: the driver, the runtime cache, CUDA graphs, memory and destruction.

The engines are real, but the driver and TensorRT's runtime are fakes.
"""

import gc
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from fake_cuda import LEGACY_STREAM
from fake_tensorrt import install_fake_tensorrt, shipped_engines

from runtime import BackendError, Detector, Refiner, build_engines
from runtime.bundles.manifest import read_bundle, read_detector_bundle

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tiny(root, tmp_path_factory):
    """A small bundle with both stages, and a folder with its engines."""
    bundle, engines = read_bundle(root / "tests/stored/v4/bundle"), tmp_path_factory.mktemp("engines")
    build_engines(bundle.folder, "fp32", 89, engines)
    return bundle, engines


@pytest.fixture
def engines(tiny, tmp_path):
    return shutil.copytree(tiny[1], tmp_path / "engines")


@pytest.fixture
def fake_trt(fake_cuda, tiny, monkeypatch):
    monkeypatch.delenv("TIGHTBOX_CUDA_GRAPHS", raising=False)
    return install_fake_tensorrt(monkeypatch, fake_cuda, tiny[0])[0]


@pytest.fixture
def open_refiner(fake_trt, tiny, engines):
    return partial(Refiner, tiny[0].folder, "tensorrt", 1, precision="fp32", engines=engines)


@pytest.fixture
def check_calls(tiny, photo, rough):
    """Calls a refiner with one shape often enough to capture a CUDA graph and replay it. The pixels vary."""
    on_cpu = Refiner(tiny[0].folder, "onnxruntime", 1)

    def check(refiner):
        for image in (photo, photo[::-1], photo, photo[:, ::-1], photo):
            found, expected = (each.refine(image, rough, iterations=1).boxes for each in (refiner, on_cpu))
            np.testing.assert_allclose(found, expected, atol=0.02)

    return check


@pytest.fixture(params=["TensorRT-RTX", "TensorRT"])
def is_rtx(request, monkeypatch):
    """Full TensorRT cannot be installed without a GPU, so for it only the runner's path changes."""
    monkeypatch.setattr("runtime.gpu.runner.is_rtx", lambda trt: request.param == "TensorRT-RTX")
    return request.param == "TensorRT-RTX"


def test_64_threads_share_one_context_for_each_engine_and_need_under_600_mb(fake_cuda, monkeypatch, photo, rough):
    """The shipped model in fp32, which needs more than fp16. Every thread brings a full-HD frame and 64 boxes."""
    shipped_engines()
    (fake_trt,) = install_fake_tensorrt(monkeypatch, fake_cuda, read_bundle())
    fake_trt.repeats_outputs = True
    refiner = Refiner(backend="tensorrt", precision="fp32", threads=1)
    frame, boxes = np.tile(photo, (3, 4, 1))[:1080, :1920], np.resize(rough, (64, 4)) / 8
    load_image, download_all = refiner._backend.load_image, refiner._backend.download_all
    loaded, downloading = threading.Barrier(64, timeout=300), threading.Barrier(64, timeout=1)

    def load_together(*arguments):
        image = load_image(*arguments)
        loaded.wait()
        return image

    def download_from_a_slow_gpu(tensors):
        with suppress(threading.BrokenBarrierError):
            downloading.wait()
        return download_all(tensors)

    monkeypatch.setattr(refiner._backend, "load_image", load_together)
    monkeypatch.setattr(refiner._backend, "download_all", download_from_a_slow_gpu)
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda _: refiner.refine(frame, boxes, iterations=0), range(64)))
    print(f"Peak device memory: {fake_cuda.peak_bytes / 1e6:.0f} MB")
    assert set(fake_trt.contexts.values()) == {1}
    assert 50e6 < fake_cuda.peak_bytes < 600e6


def test_kernels_are_compiled_once_and_stored_beside_the_engines(open_refiner, fake_trt, engines, photo, rough):
    with open_refiner() as refiner, ThreadPoolExecutor(1) as pool:
        refiner.refine(photo, rough, iterations=1)
        compilations = fake_trt.compilations
        pool.submit(refiner.refine, photo, rough, iterations=1).result()
    open_refiner().refine(photo, rough, iterations=1)
    assert fake_trt.compilations == compilations > 0
    (stored,) = engines.glob("*.cache")
    assert b"head for" in stored.read_bytes()  # What was compiled for a shape after the start is stored too.
    stored.write_bytes(b"damaged")
    refiner = open_refiner()
    assert (fake_trt.compilations, stored.read_bytes()[:7]) == (2 * compilations, b"kernels")


def test_a_runtime_cache_that_cannot_be_stored_gives_one_warning(open_refiner, engines, check_calls, caplog):
    open_refiner().close()
    (stored,) = engines.glob("*.cache")
    stored.unlink()
    stored.mkdir()
    with open_refiner() as refiner:
        check_calls(refiner)
    assert caplog.text.count("compile them again") == 1


def test_by_default_the_app_may_synchronise_the_device_at_any_time(open_refiner, fake_cuda, check_calls):
    app_statuses = []
    fake_cuda.during_capture = lambda: app_statuses.append(fake_cuda.cuCtxSynchronize()[0])
    check_calls(open_refiner())
    assert app_statuses == []


def test_on_request_rtx_captures_its_own_graphs_and_we_capture_tensorrts(
    open_refiner, fake_cuda, fake_trt, check_calls, is_rtx, monkeypatch
):
    monkeypatch.setenv("TIGHTBOX_CUDA_GRAPHS", "1")
    check_calls(open_refiner())
    assert (fake_trt.native_captures > 0, fake_cuda.calls["cuGraphLaunch"] > 0) == (is_rtx, not is_rtx)


def test_after_a_failed_capture_the_calls_go_on_without_graphs(
    open_refiner, fake_cuda, fake_trt, check_calls, is_rtx, monkeypatch, caplog
):
    monkeypatch.setenv("TIGHTBOX_CUDA_GRAPHS", "1")
    fake_cuda.during_capture = fake_cuda.cuCtxSynchronize
    check_calls(open_refiner())
    assert caplog.text.count("without CUDA graphs") == fake_cuda.calls["cuCtxSynchronize"] == len(fake_trt.contexts)
    assert fake_trt.unsafe_destructions == []


def test_a_mistyped_request_for_graphs_is_refused(open_refiner, monkeypatch):
    monkeypatch.setenv("TIGHTBOX_CUDA_GRAPHS", "yes")
    with pytest.raises(BackendError, match="TIGHTBOX_CUDA_GRAPHS must be 1 or 0"):
        open_refiner()


def test_it_is_destroyed_in_its_own_context_after_its_work_and_frees_everything(
    open_refiner, fake_trt, fake_cuda, photo, rough
):
    refiner = open_refiner()
    refiner.refine(photo, rough, iterations=1)
    refiner.encode(photo)  # This leaves work on the stream.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(refiner.close).result()
    gc.collect()
    assert (fake_trt.alive, fake_trt.unsafe_destructions) == (0, [])
    assert (fake_cuda.memory, fake_cuda.events, list(fake_cuda.streams)) == ({}, {}, [LEGACY_STREAM])


def test_it_is_destroyed_at_exit_before_an_earlier_handler_such_as_pycudas(root, tiny, engines):
    program = """
import atexit, sys, types
from fake_cuda import FakeDriver
from fake_tensorrt import install_fake_tensorrt
from runtime import Refiner
from runtime.bundles.manifest import read_bundle
patch = types.SimpleNamespace(setattr=setattr)
(fake,) = install_fake_tensorrt(patch, FakeDriver().install(setattr), read_bundle(sys.argv[1]))
atexit.register(lambda: print(fake.alive, fake.unsafe_destructions))
refiner = Refiner(sys.argv[1], "tensorrt", precision="fp32", engines=sys.argv[2])
"""
    command = [sys.executable, "-c", program, tiny[0].folder, engines]
    done = subprocess.run(command, cwd=root / "tests/support", capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0 []\n", "")


def test_an_old_driver_is_refused_before_tensorrt_is_touched(open_refiner, fake_cuda, fake_trt, monkeypatch):
    fake_cuda.version = 12080
    monkeypatch.setattr(fake_trt.trt, "Runtime", None)
    for start in (open_refiner, build_engines):
        with pytest.raises(BackendError, match=r"driver supports only CUDA 12\.8.*580"):
            start()


def test_an_error_that_is_logged_during_a_run_is_raised(open_refiner, fake_trt, check_calls, photo, rough):
    refiner = open_refiner()
    fake_trt.enqueue_error = "the plugin failed"
    with pytest.raises(BackendError, match="the plugin failed"):
        refiner.refine(photo, rough)
    fake_trt.enqueue_error = None
    check_calls(refiner)


def test_auto_tests_a_detectors_refiner_too(fake_cuda, root, monkeypatch, caplog):
    bundle = read_detector_bundle(root / "tests/stored/v3/detector/bundle")
    _, refiners_fake = install_fake_tensorrt(monkeypatch, fake_cuda, bundle, read_bundle())
    shipped_engines()
    monkeypatch.setattr("runtime.gpu.has_nvidia_driver", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    detector = Detector(bundle.folder, precision="fp32", threads=1)
    assert (detector.backend, detector.refiner.backend, fake_cuda.calls["cuStreamCreate"]) == (
        "tensorrt",
        "tensorrt",
        1,
    )
    refiners_fake.broken = True
    detector = Detector(bundle.folder, precision="fp32", threads=1)
    assert detector.device_type == detector.refiner.device_type == "cpu"
    assert "Skipping the tensorrt backend" in caplog.text
