"""What is particular to the TensorRT backend: copies, waits, GPU images and stored engines.

The engines are real, but the driver and TensorRT's runtime are fakes. test_conformance.py checks the backend's results.
"""

import logging
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from fake_cuda import LEGACY_STREAM
from fake_tensorrt import install_fake_tensorrt, shipped_engines

from runtime import BackendError, InputError, Refiner, build_engines
from runtime.bundles.manifest import read_bundle

pytestmark = pytest.mark.slow
SMALL_COPY_BYTES = 30_000  # Boxes and probabilities are smaller than this. Images, tiles and feature maps are larger.


@pytest.fixture
def fake_trt(fake_cuda, monkeypatch):
    shipped_engines()
    (runtime,) = install_fake_tensorrt(monkeypatch, fake_cuda, read_bundle())
    return runtime


@pytest.fixture
def on_fakes(fake_trt):
    return Refiner(backend="tensorrt", precision="fp32", threads=1)


def assert_same(found, expected):
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)
    np.testing.assert_allclose(found.quality, expected.quality, atol=1e-3)


def test_engines_in_the_cache_are_used_without_a_warning(fake_trt, caplog):
    assert (Refiner(backend="tensorrt", precision="fp32", threads=1).backend, caplog.text) == ("tensorrt", "")


def test_a_forked_child_is_told_why_it_cannot_use_the_gpu(on_fakes, photo, rough, monkeypatch):
    monkeypatch.setattr("os.getpid", lambda: 0)
    with pytest.raises(BackendError, match="does not survive a fork"):
        on_fakes.refine(photo, rough)


def test_an_image_is_uploaded_once_and_no_feature_map_or_tile_is_downloaded(on_fakes, fake_cuda, photo, rough):
    on_fakes.refine(photo, rough, iterations=3)
    large = [
        (direction, size)
        for direction, size in fake_cuda.copies
        if direction != "on device" and size > SMALL_COPY_BYTES
    ]
    assert large == [("upload", photo.nbytes)]
    assert fake_cuda.copies.count(("download", rough.nbytes)) == 3
    assert not fake_cuda.stack


def test_repeated_shapes_reuse_memory(on_fakes, fake_cuda, refiner, photo, rough):
    for _ in range(2):
        on_fakes.refine(photo, rough, iterations=1)
    allocations = fake_cuda.calls["cuMemAlloc"] + fake_cuda.calls["cuMemAllocHost"]
    on_fakes.refine(photo, rough, iterations=1)
    assert fake_cuda.calls["cuMemAlloc"] + fake_cuda.calls["cuMemAllocHost"] == allocations
    for image in (photo[:300], photo[:, :300], photo[:300]):  # The encoder has a profile for each orientation.
        assert_same(on_fakes.refine(image, rough, iterations=1), refiner.refine(image, rough, iterations=1))


def test_only_a_download_waits_for_the_device(on_fakes, fake_cuda, photo, rough):
    backend, waits = on_fakes._backend, fake_cuda.waits
    image = backend.load_image(photo, "rgb")
    tiles = image.tiles(np.array([[0, 0, 9, 9]]), np.array([[1, 1]]), 9)
    features = backend.run("encoder", pixels=image.resized((160, 128)))["features"]
    outputs = backend.run("head", features=features, boxes=rough / 4)
    assert fake_cuda.waits == waits
    *_, found, on_host = backend.download_all([*outputs.values(), tiles, rough])
    assert fake_cuda.waits == waits + 1
    np.testing.assert_array_equal(found[0], photo[:9, :9])
    assert on_host is rough


def test_a_default_call_waits_once_unless_its_boxes_are_rough(on_fakes, fake_cuda, coins, photo, rough):
    with_small = np.vstack([rough, [[196, 92, 212, 108], [240, 95, 256, 112]]])
    calls = (coins[0], coins[1][:5], None, 1), (photo, rough, None, 2), (photo, with_small, "rough", 2)
    for image, boxes, prior, max_waits in calls:
        waits = fake_cuda.waits
        on_fakes.refine(image, boxes, prior=prior)
        assert 0 < fake_cuda.waits - waits <= max_waits


def test_without_the_plugin_it_gives_the_same_boxes(fake_cuda, root, photo, rough, tightbox, tmp_path, monkeypatch):
    bundle, name = read_bundle(root / "tests/stored/v4/bundle"), "tensorrt-gridsample"
    tightbox("build", bundle.folder, "--backend", name, "--precision", "fp32", "--sm", 89, "--out", tmp_path)
    assert {b"TightboxRoiAlign" in path.read_bytes() for path in tmp_path.glob("*.engine")} == {False}
    install_fake_tensorrt(monkeypatch, fake_cuda, bundle)
    monkeypatch.setattr("runtime.gpu.executor.register_plugin", None)
    monkeypatch.setattr("runtime.gpu.engines.Engines.build", None)
    found = Refiner(bundle.folder, name, 1, precision="fp32", engines=tmp_path).refine(photo, rough, iterations=1)
    assert_same(found, Refiner(bundle.folder, "onnxruntime", 1).refine(photo, rough, iterations=1))


def gpu_array(pointer, like, **changes):
    """Another library's GPU array at this address, with the shape, strides and type of `like`."""
    interface = {"data": (pointer, False), "shape": like.shape, "strides": like.strides, "typestr": like.dtype.str}
    return SimpleNamespace(__cuda_array_interface__={**interface, "version": 3, **changes})


def test_an_image_on_the_gpu_stays_there(on_fakes, fake_cuda, refiner, photo, rough):
    planes = np.ascontiguousarray(photo[..., ::-1].transpose(2, 0, 1))
    pointer = fake_cuda.put(planes)
    view = fake_cuda.array(pointer, planes.shape, np.uint8).transpose(1, 2, 0)
    dlpack = SimpleNamespace(__dlpack__=lambda stream: view.__dlpack__(), __dlpack_device__=lambda: (2, 0))
    for image in (gpu_array(pointer, view), dlpack):
        assert_same(on_fakes.refine(image, rough, channel_order="bgr"), refiner.refine(photo, rough))
    assert_same(on_fakes.refine(gpu_array(pointer, planes[0], strides=None), rough), refiner.refine(planes[0], rough))
    assert max(size for direction, size in fake_cuda.copies if direction != "on device") < SMALL_COPY_BYTES
    scene = on_fakes.encode(dlpack, "bgr")
    view[...] = 0
    assert_same(on_fakes.refine(scene, rough), refiner.refine(photo, rough))

    wrong = {"uint8": gpu_array(pointer, view, typestr="<f4"), "channels first": gpu_array(pointer, planes)}
    for words, image in {**wrong, "not on GPU 0": gpu_array(8, view)}.items():
        with pytest.raises(InputError, match=words):
            on_fakes.refine(image, rough)


@pytest.mark.parametrize(
    "interface", [{"stream": None}, {"version": 2}, {"stream": 77}], ids=["pycuda", "old", "named"]
)
def test_an_image_that_is_still_being_written_is_waited_for(on_fakes, fake_cuda, refiner, photo, rough, interface):
    pointer = fake_cuda.put(np.zeros_like(photo))
    frame = fake_cuda.array(pointer, photo.shape, np.uint8)
    fake_cuda.streams[interface.get("stream") or LEGACY_STREAM] = [lambda: np.copyto(frame, photo)]
    assert_same(on_fakes.refine(gpu_array(pointer, photo, **interface), rough), refiner.refine(photo, rough))
    assert not fake_cuda.calls["cuCtxSynchronize"]  # It would break any CUDA graph that the app is capturing.


def test_a_tensor_on_another_gpu_is_refused_before_it_is_exported(on_fakes, rough):
    def export(stream):
        raise BufferError("PyTorch exports only from the current device")

    with pytest.raises(InputError, match="not on GPU 0"):
        on_fakes.refine(SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (2, 1)), rough)


def test_a_fourth_channel_on_the_gpu_gives_the_hosts_answer_or_is_refused(on_fakes, fake_cuda, refiner, photo, rough):
    screenshot = np.dstack([photo, np.zeros_like(photo[..., 0])])[:, :400].copy()
    assert_same(
        on_fakes.refine(gpu_array(fake_cuda.put(screenshot), screenshot), rough), refiner.refine(screenshot, rough)
    )
    screenshot[100:300, 100:300, 3] = 255
    with pytest.raises(InputError, match="transparent"):
        on_fakes.refine(gpu_array(fake_cuda.put(screenshot), screenshot), rough)


def test_an_engine_that_does_not_load_is_rebuilt_once_with_a_message(
    fake_cuda, one_stage, tmp_path, monkeypatch, caplog
):
    build_engines(one_stage.bundle.folder, "fp32", 89, tmp_path)
    install_fake_tensorrt(monkeypatch, fake_cuda, one_stage.bundle)[0].refusals = 99
    with pytest.raises(BackendError, match=r"another device.*just built"):
        Refiner(one_stage.bundle.folder, "tensorrt", precision="fp32", engines=tmp_path)
    assert caplog.text.count("Building TensorRT engines") == 1


def test_two_builders_at_once_leave_whole_engines(fake_cuda, one_stage, tmp_path, monkeypatch):
    install_fake_tensorrt(monkeypatch, fake_cuda, one_stage.bundle)
    settings = {"model": one_stage.bundle.folder, "precision": "fp32", "engines": tmp_path}
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: Refiner(**settings), range(2))
    assert first.backend == second.backend == pickle.loads(pickle.dumps(first)).backend == "tensorrt"
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".cache", ".engine", ".engine", ".json", ".json"]


def test_a_failed_call_raises_and_the_next_one_works(on_fakes, fake_cuda, refiner, photo, rough):
    fake_cuda.out_of_memory = True
    with pytest.raises(BackendError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        on_fakes.refine(photo, rough)
    fake_cuda.out_of_memory = False
    assert_same(on_fakes.refine(photo, rough), refiner.refine(photo, rough))
    with pytest.raises(BackendError, match="no GPU 3"):
        Refiner(backend="tensorrt", device=3)


def test_auto_takes_tensorrt_only_if_its_boxes_are_right(fake_trt, monkeypatch, caplog):
    monkeypatch.setattr("runtime.gpu.has_nvidia_driver", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert Refiner(precision="fp32", threads=1).backend == "tensorrt"
    fake_trt.broken = True
    with caplog.at_level(logging.WARNING):
        assert Refiner(precision="fp32", threads=1).backend == "onnxruntime"
    assert "Skipping the tensorrt backend" in caplog.text


def test_a_pycuda_context_is_adopted_and_left_current(fake_trt, fake_cuda, monkeypatch, photo, rough):
    contexts = [None]
    pycuda = SimpleNamespace(driver=SimpleNamespace(Context=SimpleNamespace(get_current=lambda: contexts[-1])))
    monkeypatch.setitem(sys.modules, "pycuda", pycuda)
    monkeypatch.setitem(sys.modules, "pycuda.driver", pycuda.driver)
    with pytest.raises(BackendError, match="no pycuda context is current"):
        Refiner(device="pycuda", precision="fp32", threads=1)
    contexts.append(SimpleNamespace(handle=77))
    fake_cuda.stack.append(77)
    assert Refiner(device="pycuda", precision="fp32", threads=1).refine(photo, rough).changed.any()
    assert (fake_cuda.stack, fake_cuda.calls["cuDevicePrimaryCtxRetain"]) == ([77], 0)
