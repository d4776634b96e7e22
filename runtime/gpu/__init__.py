"""CUDA and TensorRT: the parts of the TensorRT backend, and the engine builder.

A call on the CPU loads only this file and padding.py, so neither may import the others.
"""

import ctypes
import os

FORK_MESSAGE = "CUDA does not survive a fork; make the Refiner in the worker, or start workers with spawn"


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def gpu_is_visible() -> bool:
    """Whether there is a driver, and CUDA_VISIBLE_DEVICES does not hide every GPU. It does not start CUDA."""
    return has_nvidia_driver() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
