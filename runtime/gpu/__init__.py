"""CUDA and TensorRT. Their packages are imported only when a GPU backend, an engine build or a check needs them."""

import ctypes
import os

FORKED = "CUDA does not survive a fork; make the Refiner in the worker, or start workers with spawn"


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True
