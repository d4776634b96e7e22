"""Our CUDA kernels: compiled by the real NVRTC, and run on the CPU."""

import os
import subprocess
import sys

import numpy as np
import pytest
from kernel_cases import download, extreme_case, on_device, random_case, run_kernel

from runtime import BackendError
from runtime.backends.host_image import HostImage
from runtime.gpu.device_image import RESAMPLE
from runtime.gpu.nvrtc import cubin
from runtime.gpu.roi_align import VARIANTS, RoiAlign
from runtime.system.cache import cache_folder


@pytest.mark.parametrize("sm", [75, 80, 89, 90, 120])
@pytest.mark.slow
def test_nvrtc_compiles_every_variant(sm):
    for kernel in (*VARIANTS.values(), RESAMPLE):
        code = cubin(kernel, sm)
        assert code.startswith(b"\x7fELF")
        assert kernel.function.encode() in code


def test_a_damaged_or_unwritable_cache_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TIGHTBOX_CACHE", str(tmp_path))
    code = cubin(RESAMPLE, 89)
    (stored,) = cache_folder("kernels").iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert cubin(RESAMPLE, 89) == code
    monkeypatch.setenv("TIGHTBOX_CACHE", str(stored))
    assert cubin(RESAMPLE, 89) == code


def test_a_gpu_that_is_too_old_is_refused():
    with pytest.raises(BackendError, match=r"sm_52.*compute capability 7\.5"):
        cubin(RESAMPLE, 52)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 6e-4)])
@pytest.mark.slow
def test_the_kernel_matches_torchvision(fake_cuda, dtype, tolerance):
    import torch
    from torchvision.ops import roi_align

    for seed in range(200):
        node, features, boxes, index = random_case(seed, dtype)
        rois, size = torch.tensor(np.column_stack([index, boxes])).float(), (node.output_height, node.output_width)
        expected = roi_align(torch.tensor(features).float(), rois, size, node.spatial_scale, node.sampling_ratio, True)
        np.testing.assert_allclose(run_kernel(fake_cuda, node, features, boxes, index), expected, atol=tolerance)


def test_fp16_features_keep_sub_pixel_positions_far_from_the_origin(fake_cuda):
    step = (np.arange(4000) > 3000).astype(np.float16).reshape(1, 1, 1, -1)
    boxes = np.float32([[3000.25, 0, 3001.25, 1]])
    assert run_kernel(fake_cuda, RoiAlign(1, 1, 1, 1.0), step, boxes, np.int32([0])).item() == 0.25


def test_extreme_boxes_and_indices_give_finite_values(fake_cuda):
    for seed in range(50):
        node, features, boxes, index = extreme_case(seed)
        pooled = run_kernel(fake_cuda, node, features, boxes, index)
        assert ((pooled >= 0) & (pooled <= 1.001)).all()
        assert not pooled[np.isnan(boxes).any(axis=1) | (index < 0) | (index >= len(features))].any()


@pytest.mark.parametrize(("mode", "clean"), [("cases", True), ("overrun", False)])
@pytest.mark.slow
def test_the_kernels_are_clean_under_sanitizers_that_catch_an_overrun(root, mode, clean):
    asan = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    environment = {**os.environ, "LD_PRELOAD": asan, "ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run(
        [sys.executable, root / "tests/support/kernel_cases.py", mode], env=environment, capture_output=True
    )
    assert (done.returncode == 0, b"heap-buffer-overflow" not in done.stderr) == (clean, clean), done.stderr.decode()


@pytest.mark.slow
def test_resizing_and_tiles_match_pillow(fake_cuda):
    rng, errors = np.random.default_rng(0), []
    for height, width in [(1, 1), (3, 2000), (480, 640), (1501, 1003), *rng.integers(2, 700, (8, 2))]:
        pixels = rng.integers(0, 256, (height, width, 3), np.uint8)
        ours, host = on_device(fake_cuda, pixels), HostImage(pixels)
        for size in [(32, 32), (448, 320)]:
            found = download(ours.resized(size)).astype(int)
            errors.append(np.abs(found - host.resized(size)).max())
        for factors in rng.choice([1, 2, 3, 4, 6, 12], (6, 1, 2)):
            high = -(-np.array([[width, height]]) // factors)
            regions = np.hstack([(high - 50).clip(0), high])
            tiles, expected = ours.tiles(regions, factors, 51), host.tiles(regions, factors, 51)
            found = download(tiles)
            np.testing.assert_array_equal(found[:, : expected.shape[1], : expected.shape[2]], expected)
    # For some shapes Pillow resizes the axes in the other order, which changes the rounding between the two passes.
    assert max(errors) <= 1
    assert np.median(errors) == 0
