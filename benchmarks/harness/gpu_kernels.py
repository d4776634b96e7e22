"""The GPU check of our CUDA kernels and of the code that feeds them. It needs PyTorch, and no TensorRT."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runtime.backends.host_image import BackendImage, HostImage
from runtime.gpu.device import Device
from runtime.gpu.device_image import DeviceImage, Pixels
from runtime.gpu.dlpack import borrow
from runtime.gpu.driver import adopt, import_driver, open_cuda
from runtime.gpu.roi_align import RoiAlign

# The features' shape, the number of boxes, the bins on each side of the output, and the sampling ratio.
WORKLOADS = {
    "head, 16 boxes": ((1, 48, 42, 54), 16, 14, 2),
    "head, 64 boxes": ((1, 48, 42, 54), 64, 14, 2),
    "head, 1,000 boxes": ((1, 48, 42, 54), 1000, 14, 2),
    "close-up, 16 boxes": ((16, 3, 187, 187), 16, 128, 1),
    "close-up, 64 boxes": ((64, 3, 187, 187), 64, 128, 1),
    "ubbr-paper, 300 boxes": ((1, 1024, 40, 52), 300, 7, 2),
    "adaptive sampling, 300 boxes": ((1, 256, 100, 132), 300, 7, 0),
}
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-3}


def reference_roi_align(features: Tensor, boxes: Tensor, index: Tensor, bins: int, ratio: int) -> Tensor:
    """RoI-Align in float64, computed for each box as (row weights) @ (feature map) @ (column weights)."""

    def weights(low: float, high: float, cells: int) -> Tensor:
        count = ratio or int(np.ceil((high - low) / bins))
        positions = low - 0.5 + (torch.arange(bins * count).double() + 0.5) * (high - low) / (bins * count)
        bilinear = (1 - (positions.clamp(0, cells - 1)[:, None] - torch.arange(cells)).abs()).clamp(min=0)
        inside = (positions >= -1) & (positions <= cells)
        return (bilinear * inside[:, None]).view(bins, count, cells).mean(dim=1).cuda()

    height, width = features.shape[2:]
    return torch.stack(
        [
            weights(y1, y2, height) @ features[image].double() @ weights(x1, x2, width).T
            for (x1, y1, x2, y2), image in zip(boxes.tolist(), index.tolist(), strict=True)
        ]
    )


def microseconds(enqueue: Callable[[], Any]) -> float:
    """The median of 25 replays of a CUDA graph of 20 calls, so that the host's cost of a launch is left out."""
    enqueue()
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(20):
            enqueue()
    for _ in range(25):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / 20)
    return float(np.median(times))


def run_kernel(features: Tensor, boxes: Tensor, index: Tensor, out: Tensor, ratio: int) -> Tensor:
    pointers, half = [each.data_ptr() for each in (features, boxes, index, out)], out.dtype == torch.float16
    stream = torch.cuda.current_stream().cuda_stream
    RoiAlign(out.shape[2], out.shape[3], ratio, 1.0).launch(
        open_cuda(0), pointers, features.shape, len(boxes), half, stream
    )
    return out


def check_kernel(shape: tuple[int, ...], count: int, bins: int, ratio: int, dtype: torch.dtype) -> dict[str, Any]:
    features, size = torch.rand(shape).to("cuda", dtype), torch.tensor(shape[:1:-1])
    extents = (torch.rand(count, 2) * 0.8 + 0.1) * size
    corners = (torch.rand(count, 2) * 1.2 - 0.1) * (size - extents)  # Some reach past the map.
    boxes, index = torch.cat([corners, corners + extents], dim=1).cuda(), (torch.arange(count) % shape[0]).int().cuda()
    out = torch.full((count, shape[1], bins, bins), torch.nan, dtype=dtype, device="cuda")
    ours = partial(run_kernel, features, boxes, index, out, ratio)
    error = (ours() - reference_roi_align(features, boxes, index, bins, ratio)).abs().max().item()
    result = {"passed": error <= TOLERANCES[dtype], "error": error, "us": microseconds(ours)}
    if find_spec("torchvision"):
        from torchvision.ops import roi_align

        theirs = partial(roi_align, features, torch.cat([index[:, None], boxes], 1).to(dtype), bins, 1.0, ratio, True)
        result |= {"torchvision_error": (theirs() - ours()).abs().max().item(), "torchvision_us": microseconds(theirs)}
    return result


def wild_boxes_are_safe() -> bool:
    """Even for NaN, infinite or huge boxes and bad image indices, every output lies in the features' range."""
    values = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -1e8, 1e8, 0, 5])
    boxes = values[torch.randint(len(values), (500, 4))].cuda()
    index, features = torch.randint(-2, 4, (500,)).int().cuda(), torch.rand(2, 11, 9, 13).cuda()
    outputs = [run_kernel(features, boxes, index, torch.full((500, 11, 3, 3), -1.0).cuda(), ratio) for ratio in (0, 2)]
    return all(bool(((each >= 0) & (each <= 1.001)).all()) for each in outputs)


def _same_pixels(device: Device, image: BackendImage, host: HostImage) -> bool:
    regions, factors = np.array([[3, 5, 90, 70], [0, 0, 60, 84]]), np.array([[1, 2], [12, 6]])
    resized, tiles = device.download([image.resized((160, 128)), image.tiles(regions, factors, 100)])
    expected = host.tiles(regions, factors, 100)
    same_tiles = np.array_equal(tiles[:, :66, :61], expected[:, :66, :61])
    return same_tiles and np.array_equal(resized, host.resized((160, 128)))


def _noise(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, (501, 715, 3), np.uint8)


def upload_matches_pillow(device: Device, seed: int = 0) -> bool:
    with device.working() as work:
        image = DeviceImage(device, Pixels.of(work.upload(_noise(seed))))
    return _same_pixels(device, image, HostImage(_noise(seed)))


def gpu_images_match_pillow(device: Device) -> bool:
    """A channels-first tensor seen as channels-last, through DLPack and through the CUDA array interface."""
    tensor = torch.tensor(_noise(1)).permute(2, 0, 1).contiguous().cuda().permute(1, 2, 0)
    images = (tensor, SimpleNamespace(__cuda_array_interface__=tensor.__cuda_array_interface__))
    return all(
        _same_pixels(device, borrow(device, image, order).owned(), HostImage(_noise(1), order))
        for image in images
        for order in ("rgb", "bgr")
    )


def threads_share_a_device(device: Device) -> bool:
    with ThreadPoolExecutor(8) as threads:
        return all(threads.map(partial(upload_matches_pillow, device), range(64)))


def a_cuda_graph_replays(device: Device) -> bool:
    with device.working() as work:
        arrays = (np.zeros((1, 8, 4, 4), np.float32), np.array([[0, 0, 4, 4]], np.float32), np.zeros(1, np.int32))
        tensors = [*map(work.upload, arrays), work.empty((1, 8, 2, 2), np.float32)]
        pointers = [each.pointer for each in tensors]
        launch = partial(RoiAlign(2, 2, 2, 1.0).launch, work.cuda, pointers, (1, 8, 4, 4), 1, False, work.stream)
        launch()
        replay = work.cuda.capture(launch, work.stream)
        work.write(tensors[0], arrays[0] + 7)
        replay()
    return bool(np.allclose(device.download(tensors[3:]), 7))


def an_apps_own_context_works(device: Device) -> bool:
    """Our code runs in a CUDA context that is not the primary one, such as pycuda creates, and leaves it current."""
    driver = import_driver()
    parameters = (None,) if hasattr(driver, "CUctxCreateParams") else ()  # Newer bindings take one more argument.
    _, context = driver.cuCtxCreate(*parameters, 0, device.cuda.device)
    passed = upload_matches_pillow(Device(adopt(int(context)))) and int(driver.cuCtxGetCurrent()[1]) == int(context)
    driver.cuCtxPopCurrent()
    return passed


def checks() -> Iterator[tuple[str, Callable[[], dict[str, Any]]]]:
    device = Device(open_cuda(0))
    torch.manual_seed(0)
    for name, workload in WORKLOADS.items():
        for dtype in TOLERANCES:
            yield f"RoI-Align: {name}, fp{torch.finfo(dtype).bits}", partial(check_kernel, *workload, dtype)
    yield "wild boxes are safe", lambda: {"passed": wild_boxes_are_safe()}

    def on_device(check: Callable[[Device], bool]) -> dict[str, Any]:
        return {"passed": check(device)}

    plumbing = (upload_matches_pillow, gpu_images_match_pillow, threads_share_a_device, a_cuda_graph_replays)
    for check in (*plumbing, an_apps_own_context_works):
        yield check.__name__.replace("_", " "), partial(on_device, check)
