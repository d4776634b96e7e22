"""A fake of the CUDA driver. It tests our call order, not a GPU.

Its "device" memory is host memory, and its kernels are our .cu files, compiled by g++. As on a GPU, work stays queued
until the host waits for it, and a call fails by returning a status. A name that the real bindings lack fails too.
It counts the host's waits, and the most device memory that was ever in use.
"""

import ctypes
import itertools
import os
import subprocess
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cuda.bindings import driver as real

OK, NO_CONTEXT, INVALID = (real.CUresult(code) for code in (0, 201, 1))
LEGACY_STREAM = int(real.CU_STREAM_LEGACY)
SANITIZERS = ("-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtxPush", "cuCtxGetId", "cuCtxGetCurrent")
_WAITS = ("cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize")
_IDS = itertools.count(1000)


def build_for_host(kernel, flags=()):
    """The path of a shared library that runs this kernel on the CPU."""
    library = Path(os.environ["TIGHTBOX_CACHE"], "-".join([kernel.function, *kernel.macros, str(len(flags))]) + ".so")
    if not library.exists():
        macros = [f"-D{each}" for each in (f'SOURCE="{kernel.path}"', f"FUNCTION={kernel.function}", *kernel.macros)]
        source = Path(__file__).with_name("host_kernel.cpp")
        partial = library.with_suffix(f".{threading.get_ident()}")
        subprocess.run(["g++", "-O2", "-shared", "-fPIC", *flags, *macros, source, "-o", partial], check=True)
        partial.replace(library)
    return library


@dataclass
class _Event:
    """A job that marks a point in a stream."""

    stream: int
    happened: bool = False

    def __call__(self):
        self.happened = True


class FakeDriver:
    def __init__(self, flags=()):
        self.flags, self.calls, self.out_of_memory = flags, Counter(), False
        self.memory, self.pinned, self.copies = {}, set(), []
        self.streams, self.events, self.graphs = {LEGACY_STREAM: []}, {}, {}
        self.capturing, self.broken_captures = {}, set()
        self.context, self.local, self.lock = next(_IDS), threading.local(), threading.RLock()
        self.version, self.sm = 13000, 89
        self.library_bytes = self.peak_bytes = 0
        self.during_capture = lambda: None  # What another thread of the app does as a capture begins.

    def install(self, patch):
        from runtime.gpu import driver

        patch(driver, "import_driver", lambda: self)
        patch(driver, "cubin", lambda kernel, sm: kernel)
        return self

    def __getattr__(self, name):
        found = getattr(real, name)
        if not name.startswith("cu"):
            return found

        def call(*arguments):
            with self.lock:
                self.calls[name] += 1
                if not name.startswith(_NEED_NO_CONTEXT) and not self.stack:
                    return (NO_CONTEXT, None)
                result = getattr(FakeDriver, "_" + name)(self, *arguments)
            return (result, None) if isinstance(result, real.CUresult) else (OK, result)

        return call

    @property
    def stack(self):
        """This thread's stack of current contexts."""
        return self.local.__dict__.setdefault("stack", [])

    @property
    def waits(self):
        """How often the host has waited for the device."""
        return sum(self.calls[name] for name in _WAITS)

    def enqueue(self, stream, job):
        if int(stream) in self.broken_captures:
            return real.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        self.capturing.get(int(stream), self.streams[int(stream)]).append(job)
        return OK

    def account(self, library_bytes=0):
        """Note device memory that a library takes for itself, or gives back, and update the peak."""
        with self.lock:
            self.library_bytes += library_bytes
            self.peak_bytes = max(self.peak_bytes, self._used_bytes())

    def _used_bytes(self):
        return self.library_bytes + sum(len(block) for at, block in self.memory.copy().items() if at not in self.pinned)

    def _run_until(self, event):
        while not event.happened:
            self.streams[event.stream].pop(0)()

    def array(self, pointer, shape, dtype):
        """A NumPy view of device memory."""
        return self.memory[pointer][: int(np.prod(shape)) * np.dtype(dtype).itemsize].view(dtype).reshape(shape)

    def put(self, array):
        """Copy an array into new device memory, and return its address."""
        pointer = self._cuMemAlloc(array.nbytes)
        self.array(pointer, array.shape, array.dtype)[...] = array
        return pointer

    def _cuDeviceGetCount(self):
        return 1

    def _cuDeviceGet(self, number):
        return number

    def _cuCtxGetDevice(self):
        return 0

    def _cuDeviceGetAttribute(self, attribute, device):
        return self.sm // 10 if attribute.name.endswith("MAJOR") else self.sm % 10

    def _cuDeviceGetName(self, length, device):
        return b"Fake GPU\0".ljust(length)

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDevicePrimaryCtxRetain(self, device):
        return self.context

    def _cuCtxGetId(self, context):
        return int(context) or NO_CONTEXT

    def _cuCtxPushCurrent(self, context):
        self.stack.append(int(context))

    def _cuCtxPopCurrent(self):
        return self.stack.pop()

    def _cuCtxGetCurrent(self):
        return self.stack[-1] if self.stack else 0

    def _cuMemAlloc(self, size, pinned=False):
        if self.out_of_memory:
            return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        block = np.full(size, 0xFF, np.uint8)  # NaN, if read as floats before it is written.
        self.memory[block.ctypes.data] = block
        if pinned:
            self.pinned.add(block.ctypes.data)
        self.account()
        return block.ctypes.data

    def _cuMemAllocHost(self, size):
        return self._cuMemAlloc(size, pinned=True)

    def _cuMemGetInfo(self):
        return 2**33 - self._used_bytes()

    def _cuMemFree(self, pointer):
        del self.memory[pointer]

    def _cuMemFreeHost(self, pointer):
        self.pinned.remove(pointer)
        del self.memory[pointer]

    def _cuPointerGetAttribute(self, attribute, pointer):
        return 0 if any(0 <= pointer - start < len(block) for start, block in self.memory.items()) else INVALID

    def _cuMemcpyAsync(self, target, source, size, stream):
        if size > min(len(self.memory[target]), len(self.memory[source])):
            return INVALID
        direction = "download" if target in self.pinned else "upload" if source in self.pinned else "on device"
        self.copies.append((direction, size))
        return self.enqueue(stream, lambda: np.copyto(self.memory[target][:size], self.memory[source][:size]))

    def _cuStreamCreate(self, flags):
        self.streams[stream := next(_IDS)] = []
        return stream

    def _cuStreamDestroy(self, stream):
        del self.streams[stream]

    def _cuStreamSynchronize(self, stream):
        if stream in self.capturing:
            return real.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
        while self.streams[stream]:
            self.streams[stream].pop(0)()
        return OK

    def _cuCtxSynchronize(self):
        """CUDA forbids it while any stream is being captured, in every mode. Both the call and the capture fail."""
        if self.capturing:
            self.broken_captures.update(self.capturing)
            return real.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
        for stream in list(self.streams):
            self._cuStreamSynchronize(stream)
        return OK

    def _cuEventCreate(self, flags):
        self.events[handle := next(_IDS)] = _Event(LEGACY_STREAM, happened=True)
        return handle

    def _cuEventDestroy(self, handle):
        del self.events[handle]

    def _cuEventRecord(self, handle, stream):
        self.events[handle] = _Event(stream)
        return self.enqueue(stream, self.events[handle])

    def _cuEventQuery(self, handle):
        return OK if self.events[handle].happened else real.CUresult.CUDA_ERROR_NOT_READY

    def _cuEventSynchronize(self, handle):
        self._run_until(self.events[handle])

    def _cuStreamWaitEvent(self, stream, handle, flags):
        event = self.events[handle]
        return self.enqueue(stream, lambda: self._run_until(event))

    def _cuModuleLoadData(self, kernel):
        return ctypes.CDLL(str(build_for_host(kernel, self.flags)))

    def _cuModuleGetFunction(self, module, name):
        return module if hasattr(module, name.decode()) else real.CUresult.CUDA_ERROR_NOT_FOUND

    def _cuLaunchKernel(
        self, function, blocks, groups, grid_z, threads, block_y, block_z, shared, stream, addresses, extra
    ):
        if not (blocks > 0 and 0 < groups < 65536 and threads <= 1024):
            return INVALID
        # The driver copies the arguments at the launch, by the sizes in the kernel's own signature.
        sizes = (ctypes.c_size_t * 32)()
        given = (ctypes.c_void_p * function.sizes(sizes)).from_address(addresses)
        values = [
            ctypes.create_string_buffer(ctypes.string_at(at, size), 8) for at, size in zip(given, sizes, strict=False)
        ]
        return self.enqueue(
            stream, lambda: function.launch(blocks, groups, threads, type(given)(*map(ctypes.addressof, values)))
        )

    def _cuStreamBeginCapture(self, stream, mode):
        self.capturing[stream] = []
        self.during_capture()

    def _cuStreamEndCapture(self, stream):
        graph = self.capturing.pop(stream)
        if stream in self.broken_captures:
            self.broken_captures.remove(stream)
            return real.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        return graph

    def _cuGraphInstantiate(self, graph, flags):
        self.graphs[handle := next(_IDS)] = list(graph)
        return handle

    def _cuGraphDestroy(self, graph):
        graph.clear()

    def _cuGraphExecDestroy(self, handle):
        del self.graphs[handle]

    def _cuGraphLaunch(self, handle, stream):
        self.streams[stream] += self.graphs[handle]
