"""The few calls of the CUDA driver that we need, through cuda-bindings. Pointers and streams are plain integers."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from ..errors import BackendError, one_line
from .nvrtc import Kernel, cubin

THREADS_PER_BLOCK = 128
LEGACY_STREAM = 1
"""The handle of the default stream, which waits for every stream that was not created as non-blocking."""
_MIN_DRIVER_VERSION = 13000  # CUDA 13.0, which came with driver 580.


@cache
def import_driver() -> Any:
    """The driver's bindings, initialised. Call this before using TensorRT, which crashes if there is no driver."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise BackendError(
            f'cuda-bindings cannot be imported ({one_line(error)}); run: pip install "tightbox[tensorrt]"'
        ) from error
    advice = "check that nvidia-smi works here (a container needs --gpus all), and that this process was not forked"
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise BackendError(f"there is no NVIDIA driver (libcuda cannot be loaded); {advice}") from error
    if status:
        raise BackendError(f"the NVIDIA driver does not start ({status.name}); {advice}")
    return driver


def _call(driver: Any, name: str, *arguments: Any) -> Any:
    """Call a driver function, raise if its status is an error, and return its result if it has one."""
    status, *results = getattr(driver, name)(*arguments)
    if status:
        raise BackendError(f"{name} failed with {status.name}; run 'tightbox doctor', and check free GPU memory")
    return results[0] if results else None


def cuda_version(number: int) -> str:
    """The driver's 12080 as "12.8"."""
    return f"{number // 1000}.{number % 1000 // 10}"


class Event:
    """A point in a stream's work."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle


class Cuda:
    """One CUDA context, and the kernels loaded in it. Call its methods inside `with cuda.current():`."""

    def __init__(self, context: int) -> None:
        self._cu = import_driver()
        self._call = partial(_call, self._cu)
        self._functions: dict[Kernel, Any] = {}
        self._context = self._cu.CUcontext(context)
        with self.current():
            handle = self._call("cuCtxGetDevice")
        major, minor = (
            self._call("cuDeviceGetAttribute", getattr(self._cu.CUdevice_attribute, name), handle)
            for name in ("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR", "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR")
        )
        self.device = int(handle)
        self.sm = 10 * major + minor  # The compute capability, such as 89 for 8.9.
        self.name: str = self._call("cuDeviceGetName", 256, handle).split(b"\0")[0].decode()
        self.driver_version: int = self._call("cuDriverGetVersion")

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the thread's current context, and restore the app's own afterwards."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent")

    def _release_with(self, owner: object, destructor: str, handle: Any) -> None:
        """Call this driver function on `handle` when `owner` is garbage collected."""

        def release() -> None:
            failed = self._cu.cuCtxPushCurrent(self._context)[0]
            if not failed:  # If the app has destroyed its context, everything in it is already released.
                getattr(self._cu, destructor)(handle)
                self._cu.cuCtxPopCurrent()

        weakref.finalize(owner, release).atexit = False

    def allocate(self, owner: object, size: int, pinned: bool = False) -> int:
        """Allocate `size` bytes on the device, or pinned on the host. They are freed with `owner`."""
        pointer = int(self._call("cuMemAllocHost" if pinned else "cuMemAlloc", size))
        self._release_with(owner, "cuMemFreeHost" if pinned else "cuMemFree", pointer)
        return pointer

    def free_bytes(self) -> int:
        return int(self._call("cuMemGetInfo"))

    def new_stream(self, owner: object) -> int:
        stream = self._call("cuStreamCreate", self._cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._release_with(owner, "cuStreamDestroy", stream)
        return int(stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Enqueue a copy of `size` bytes. Each address is in device memory or in pinned host memory."""
        self._call("cuMemcpyAsync", target, source, size, stream)

    def synchronize(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)

    def record(self, stream: int) -> Event:
        """An event that happens when the work that is now in the stream is done."""
        flags = self._cu.CUevent_flags  # A waiting thread sleeps, since many that spin would starve the others.
        event = Event(self._call("cuEventCreate", flags.CU_EVENT_BLOCKING_SYNC | flags.CU_EVENT_DISABLE_TIMING))
        self._release_with(event, "cuEventDestroy", event.handle)
        self._call("cuEventRecord", event.handle, stream)
        return event

    def has_happened(self, event: Event) -> bool:
        """It does not wait. A fault on the device gives False here, and an error at the next wait."""
        return not self._cu.cuEventQuery(event.handle)[0]

    def wait(self, event: Event) -> None:
        self._call("cuEventSynchronize", event.handle)

    def order_after(self, stream: int, earlier: int) -> None:
        """Make a stream's next work wait for the work that is now in an earlier stream. The host does not wait."""
        event = self.record(earlier)
        self._call("cuStreamWaitEvent", stream, event.handle, 0)

    def holds(self, pointer: int) -> bool:
        """Whether an address is in this GPU's memory."""
        ordinal = self._cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, device = self._cu.cuPointerGetAttribute(ordinal, pointer)
        return not status and int(device) == self.device

    def load(self, kernel: Kernel) -> Any:
        if kernel not in self._functions:
            module = self._call("cuModuleLoadData", cubin(kernel, self.sm))
            self._functions[kernel] = self._call("cuModuleGetFunction", module, kernel.function.encode())
        return self._functions[kernel]

    def launch(self, kernel: Kernel, threads: int, groups: int, arguments: Sequence[Any], stream: int) -> None:
        """Run `threads` threads for each of `groups` values of blockIdx.y. The arguments are ctypes values."""
        addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        grid, block = (math.ceil(threads / THREADS_PER_BLOCK), groups, 1), (THREADS_PER_BLOCK, 1, 1)
        self._call("cuLaunchKernel", self.load(kernel), *grid, *block, 0, stream, ctypes.addressof(addresses), 0)

    def capture(self, enqueue: Callable[[], None], stream: int) -> Callable[[], None]:
        """Record the work that `enqueue` submits as a CUDA graph, without running it. Returns a function to run it."""
        self._call("cuStreamBeginCapture", stream, self._cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            enqueue()
        finally:
            graph = self._call("cuStreamEndCapture", stream)
        try:
            executable = self._call("cuGraphInstantiate", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)

        def replay() -> None:
            self._call("cuGraphLaunch", executable, stream)

        self._release_with(replay, "cuGraphExecDestroy", executable)
        return replay


_BY_CONTEXT: dict[int, Cuda] = {}


def adopt(context: int) -> Cuda:
    """The shared `Cuda` of a context. It is looked up by id, because the handle of a destroyed context is reused."""
    driver = import_driver()
    key = int(_call(driver, "cuCtxGetId", driver.CUcontext(context)))
    return _BY_CONTEXT.get(key) or _BY_CONTEXT.setdefault(key, Cuda(context))


def current_cuda() -> Cuda:
    return adopt(int(_call(import_driver(), "cuCtxGetCurrent")))


def open_cuda(device: int | str) -> Cuda:
    """The primary context of a GPU, which PyTorch and CuPy share; or for "pycuda", the app's current context."""
    driver = import_driver()
    if (version := _call(driver, "cuDriverGetVersion")) < _MIN_DRIVER_VERSION:
        raise BackendError(
            f"the NVIDIA driver supports only CUDA {cuda_version(version)}, and TensorRT needs CUDA 13; "
            "install driver 580 or later"
        )
    if device == "pycuda":
        return adopt(_pycuda_context())
    if not 0 <= int(device) < (count := _call(driver, "cuDeviceGetCount")):
        raise BackendError(f"there is no GPU {device}, as this process sees {count}; choose a lower device")
    # The context is never released, because buffers may be freed as late as the interpreter's exit.
    return adopt(int(_call(driver, "cuDevicePrimaryCtxRetain", _call(driver, "cuDeviceGet", int(device)))))


def _pycuda_context() -> int:
    """The handle of the current pycuda context, which is an ordinary driver context."""
    try:
        import pycuda.driver
    except ImportError as error:
        raise BackendError(
            f'pycuda cannot be imported ({one_line(error)}); run: pip install "tightbox[pycuda]"'
        ) from error
    context = pycuda.driver.Context.get_current()
    if context is None:
        raise BackendError("no pycuda context is current in this thread; push yours before making the Refiner")
    return int(context.handle)
