"""The contract that every backend must meet. A backend that is added to `BACKENDS` is tested here with no edit.

A case whose name starts with "mock" runs our code on fakes of the GPU's libraries, and says nothing about a real GPU.
A real backend that cannot run on this machine is skipped, with the reason.
"""

import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from fake_cuda import FakeDriver
from fake_onnxruntime_cuda import FakeOnnxRuntimeCuda
from fake_tensorrt import install_fake_tensorrt, shipped_engines
from PIL import ExifTags, Image

from runtime import BackendError, InputError, Refiner
from runtime.backends import BACKENDS, CPU_BACKEND, Options
from runtime.bundles.graphs import ALL_PRECISIONS, MAX_BATCH_SIZE, outputs_of
from runtime.bundles.manifest import read_bundle, read_detector_bundle
from runtime.gpu import gpu_is_visible
from runtime.pipeline.self_test import MAX_BOX_ERROR_PX, self_test

BUNDLE = read_bundle()


class Case(NamedTuple):
    open: Callable
    """Takes a `MonkeyPatch`, and returns the backend."""
    device_type: str
    precision: str = "fp32"


def registered_case(backend_class, precision):
    options = Options(threads=1, precision=precision)
    marks = [] if backend_class is CPU_BACKEND else [pytest.mark.slow]
    if not backend_class.is_available():
        with pytest.raises(BackendError) as failure:  # A backend that says it cannot run must also say why.
            backend_class(BUNDLE, options)
        marks.append(pytest.mark.skip(f"{backend_class.name} cannot run here: {failure.value}"))

    def open_backend(monkeypatch):
        try:
            return backend_class(BUNDLE, options)
        except InputError as error:
            if "no instructions for bf16" not in str(error):
                raise
            pytest.skip(str(error))

    case = Case(open_backend, backend_class.device_type, precision)
    return pytest.param(case, id=f"{backend_class.name}-{precision}", marks=marks)


def open_pytorch(device, monkeypatch):
    import torch

    from training.engine.torch_backend import TorchBackend
    from training.ubbr.checkpoint import load_checkpoint

    if device == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("pytorch cannot run on CUDA here: this build has no CUDA, or sees no GPU")
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return TorchBackend(load_checkpoint("ubbr-fast").model.graphs(), device)


def open_mock_tensorrt(monkeypatch):
    install_fake_tensorrt(monkeypatch, FakeDriver().install(monkeypatch.setattr), BUNDLE)
    return BACKENDS["tensorrt"](BUNDLE, Options(threads=1, precision="fp32", engines=shipped_engines()))


def open_mock_onnxruntime_cuda(monkeypatch):
    FakeOnnxRuntimeCuda().install(monkeypatch)
    return BACKENDS["onnxruntime-cuda"](BUNDLE, Options(threads=1))


NEEDS_A_GPU = [] if gpu_is_visible() else [pytest.mark.skip("pytorch cannot run on CUDA here: there is no GPU")]
REGISTERED_CASES = [registered_case(each, precision) for each in BACKENDS.values() for precision in each.precisions]
OTHER_CASES = [
    pytest.param(Case(partial(open_pytorch, "cpu"), "cpu"), id="pytorch-cpu", marks=pytest.mark.slow),
    pytest.param(
        Case(partial(open_pytorch, "cuda"), "cuda"), id="pytorch-cuda", marks=[pytest.mark.slow, *NEEDS_A_GPU]
    ),
    pytest.param(Case(open_mock_tensorrt, "cuda"), id="mock-tensorrt", marks=pytest.mark.slow),
    pytest.param(Case(open_mock_onnxruntime_cuda, "cuda"), id="mock-onnxruntime-cuda", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=REGISTERED_CASES + OTHER_CASES)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def backend(case):
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield case.open(monkeypatch)


@pytest.fixture(scope="module")
def tested(backend):
    """A refiner on the backend. The fixture `refiner` is the reference, on the CPU."""
    return Refiner(backend=backend, threads=1)


def assert_agrees(found, expected, precision):
    """Compare two refinements. In fp16, rounding may tip the gate for a few boxes, so only the typical box counts."""
    if precision == "fp32":
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)
        np.testing.assert_allclose(found.quality, expected.quality, atol=1e-3)
    else:
        assert np.median(np.abs(found.boxes - expected.boxes).max(axis=1)) < MAX_BOX_ERROR_PX[precision]


def assert_repeats(found, expected, tested):
    """On a CPU the same call gives the same bits. A GPU library may choose other kernels from one run to the next."""
    if tested.device_type == "cpu":
        np.testing.assert_array_equal(found.boxes, expected.boxes)
    assert_agrees(found, expected, tested.precision)


def encode(backend, image):
    return backend.run("encoder", pixels=backend.load_image(image, "rgb").resized((160, 128)))["features"]


def wide_strip(image):
    """No part repeats, since equal scores could come in any order."""
    return np.hstack([image[top : top + 40] for top in range(0, 480, 40)])


def small_boxes(count, seed=0):
    """Boxes inside the input of `encode`."""
    corners = np.random.default_rng(seed).uniform(0, 60, (count, 2))
    return np.hstack([corners, corners + 60]).astype(np.float32)


def test_it_states_its_device_type_precision_and_batch_size(case, backend, tested):
    assert (tested.backend, tested.device_type, tested.precision) == (backend.name, case.device_type, case.precision)
    assert backend.precision in backend.precisions
    assert set(backend.precisions) <= set(ALL_PRECISIONS)
    for precision in ALL_PRECISIONS:
        supported = backend.unsupported_option(Options(threads=1, precision=precision)) is None
        assert supported == (precision in backend.precisions or (backend.name, precision) == ("onnxruntime", "int8"))
    assert 1 <= backend.batch_size <= MAX_BATCH_SIZE


def test_it_passes_the_self_test(backend):
    assert self_test(BUNDLE, backend) < (0.02 if backend.precision == "fp32" else MAX_BOX_ERROR_PX[backend.precision])


@pytest.mark.parametrize("count", [1, 17, MAX_BATCH_SIZE])
def test_a_run_gives_the_named_outputs_with_a_float32_row_for_each_box(backend, photo, count):
    outputs = backend.run("head", features=encode(backend, photo), boxes=small_boxes(count))
    assert list(outputs) == outputs_of(BUNDLE.graphs)["head"]
    arrays = [backend.download(each) for each in outputs.values()]
    assert [(each.shape, each.dtype) for each in arrays] == [((count, 4), np.float32), ((count,), np.float32)]


def test_outputs_stay_valid_after_later_runs(backend, photo):
    features = encode(backend, photo)
    refined = backend.run("head", features=features, boxes=small_boxes(3))["refined"]
    downloaded = backend.download(refined)
    expected = downloaded.copy()
    for seed in range(1, 5):  # The shapes repeat, which is when a backend is tempted to reuse its buffers.
        other = backend.run("head", features=encode(backend, photo[::-1]), boxes=small_boxes(3, seed))["refined"]
        assert np.abs(backend.download(other) - expected).max() > 1
    again = backend.run("head", features=features, boxes=small_boxes(3))["refined"]
    np.testing.assert_array_equal(downloaded, expected)
    np.testing.assert_array_equal(backend.download(refined), expected)
    np.testing.assert_allclose(backend.download(again), expected, atol=1e-3)


def test_an_input_may_be_strided_and_read_only(backend, photo):
    features, boxes = encode(backend, photo), small_boxes(6)
    boxes.flags.writeable = False
    strided, contiguous = (
        backend.download(backend.run("head", features=features, boxes=each)["refined"])
        for each in (boxes[::2], boxes[::2].copy())
    )
    np.testing.assert_allclose(strided, contiguous, atol=1e-3)


@pytest.fixture(scope="module")
def cpu_refinements(refiner, photo, rough):
    """(image, boxes, the CPU's result) for images of very different sizes."""
    more_than_a_batch = np.resize(rough, (MAX_BATCH_SIZE + 5, 4)) + np.arange(MAX_BATCH_SIZE + 5)[:, None]
    too_large_to_upload = photo.repeat(6, axis=0).repeat(6, axis=1)
    calls = [
        (photo, more_than_a_batch),
        (too_large_to_upload, rough * 6),
        (wide_strip(photo), [[150, 2, 300, 38]]),
        (photo[:3, :3], [[0, 0, 3, 3]]),
        (photo, rough),
    ]
    return [(image, boxes, refiner.refine(image, boxes)) for image, boxes in calls]


def test_changing_image_sizes_and_box_counts_give_the_cpus_results(tested, cpu_refinements):
    for image, boxes, expected in cpu_refinements:
        assert_agrees(tested.refine(image, boxes), expected, tested.precision)


@pytest.fixture(scope="module")
def cpu_proposals(refiner, photo):
    """(image, method, the CPU's boxes)."""
    calls = [(photo, "objectness"), (wide_strip(photo), "objectness"), (wide_strip(photo), "paper")]
    return [(image, method, refiner.propose(image, 5, method).boxes) for image, method in calls]


def test_proposals_are_the_cpus(tested, cpu_proposals):
    for image, method, expected in cpu_proposals:
        found = tested.propose(image, 5, method).boxes
        if tested.precision == "fp32":
            np.testing.assert_allclose(found, expected, atol=0.1)
        else:  # Rounding may reorder proposals whose scores are close.
            assert np.abs(found[0] - expected).max(axis=1).min() < MAX_BOX_ERROR_PX[tested.precision]


def test_no_boxes_give_an_empty_result(tested, photo):
    result = tested.refine(photo, [])
    assert (result.boxes.shape, result.quality.shape) == ((0, 4), (0,))


def test_every_form_of_an_image_gives_one_result(tested, photo, photo_file, rough):
    exif, rotated = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(photo)).save(rotated, "PNG", exif=exif, compress_level=1)
    bgr = photo[..., ::-1]
    forms = [photo_file, str(photo_file), photo_file.read_bytes(), Image.fromarray(photo), rotated.getvalue()]
    results = [tested.refine(image, rough) for image in [*forms, tested.encode(photo), tested.encode(bgr, "bgr")]]
    results.append(tested.refine(bgr, rough, channel_order="bgr"))
    expected = tested.refine(photo, rough)
    for result in results:
        assert_repeats(result, expected, tested)


def test_a_scene_does_not_depend_on_the_callers_array(tested, photo, rough):
    frame = photo.copy()
    scene = tested.encode(frame)
    frame[...] = 0
    assert_repeats(tested.refine(scene, rough), tested.refine(photo, rough), tested)


def test_a_bad_image_is_an_input_error(tested, rough):
    with pytest.raises(InputError, match="shape"):
        tested.refine(np.zeros((40, 40, 7), np.uint8), rough)


def test_threads_get_the_serial_results(tested, photo, rough):
    """Some threads share one scene, while the others encode images of several sizes."""
    scene = tested.encode(photo)
    jobs = [(photo[: 512 - 20 * n] if n % 2 else scene, rough[: 1 + n % 3] + n) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: tested.refine(*job), jobs))
    for job, result in zip(jobs, results, strict=True):
        assert_repeats(result, tested.refine(*job), tested)


@pytest.mark.parametrize("case", REGISTERED_CASES, indirect=True, scope="module")
def test_a_registered_backend_runs_a_detector_too(backend, root):
    bundle = read_detector_bundle(root / "tests/stored/v3/detector/bundle")
    assert (
        self_test(bundle, type(backend)(bundle, Options(threads=1, precision=backend.precision)))
        < MAX_BOX_ERROR_PX[backend.precision]
    )
