"""Backends run a bundle's graphs and keep tensors on their device. The algorithms are written once, in `pipeline`.

To add one, subclass `NamedBackend` in a file of its own, and list the class in `BACKENDS`. Import its library inside
its methods, since every backend's file is loaded by every program.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

from ..bundles.manifest import AnyBundle
from ..errors import BackendError, InputError
from ..gpu import has_nvidia_driver
from .base import Backend, DeviceTensor, NamedBackend, Options
from .onnx_runtime import OnnxRuntimeBackend
from .onnx_runtime_cuda import OnnxRuntimeCudaBackend
from .openvino import OpenVinoBackend
from .tensorrt import TensorRtBackend, TensorRtGridSampleBackend

__all__ = ["BACKENDS", "CPU_BACKEND", "Backend", "DeviceTensor", "NamedBackend", "Options", "open_backend"]

logger = logging.getLogger("tightbox")

_BEST_FIRST: list[type[NamedBackend]] = [
    TensorRtBackend,
    TensorRtGridSampleBackend,
    OnnxRuntimeCudaBackend,
    OpenVinoBackend,
    OnnxRuntimeBackend,
]
BACKENDS = {backend.name: backend for backend in _BEST_FIRST}
"""Each backend's class by its name, in the order in which "auto" tries them."""
CPU_BACKEND = OnnxRuntimeBackend
"""The reference: every other backend must agree with it."""


def open_backend(name: str, bundle: AnyBundle, options: Options, self_test: Callable[[Backend], object]) -> Backend:
    """Open the backend of this name, or for "auto" the best one that works. A named backend never falls back.

    Args:
        self_test: Raises `BackendError` if a backend gives wrong results. Only "auto" uses it.
    """
    if not isinstance(name, str) or (name != "auto" and name not in BACKENDS):
        raise BackendError(f"there is no backend {name!r}; choose from auto, {', '.join(BACKENDS)}")
    capable = [backend for backend in BACKENDS.values() if backend.unsupported_option(options) is None]
    if not capable:
        raise InputError(f"no backend supports precision={options.precision!r} with these options; leave it out")
    if name == "auto":
        # That one needs all that "tensorrt" needs, so it would only fail a second time.
        candidates = [each for each in capable if each is not TensorRtGridSampleBackend]
        return _open_best(candidates, bundle, options, self_test)
    backend = BACKENDS[name]
    if option := backend.unsupported_option(options):
        others = " or ".join(other.name for other in capable)
        raise InputError(f"the {name} backend does not support {option}; leave that out, or choose {others}")
    if _ignores_device(backend, options):
        raise InputError(f"device={options.device} names a GPU, but {name} runs on the CPU; leave out one of them")
    return backend(bundle, backend.fastest_options(bundle, options))


def _open_best(
    candidates: list[type[NamedBackend]], bundle: AnyBundle, options: Options, self_test: Callable[[Backend], object]
) -> Backend:
    """The first that opens and passes the self-test. The last has no alternative, so it is opened as if by name."""
    *preferred, last = candidates
    last_is_in_int8 = last.fastest_options(bundle, options).precision == "int8" and last.is_available()
    for candidate in preferred:
        if _ignores_device(candidate, options) or not candidate.is_available():
            continue
        try:
            if last_is_in_int8 and not candidate.beats_int8():
                continue
            backend = candidate(bundle, options)
            self_test(backend)
        except BackendError as error:
            logger.warning("Skipping the %s backend: %s", candidate.name, error)
        else:
            return backend
    if _ignores_device(last, options):
        cause = "no GPU backend works on it" if has_nvidia_driver() else "there is no NVIDIA driver"
        raise BackendError(
            f"device={options.device} names a GPU, but {cause}; run 'tightbox doctor', or omit device for the CPU"
        )
    return last(bundle, last.fastest_options(bundle, options))


def _ignores_device(backend: type[Backend], options: Options) -> bool:
    """Device 0 is the default, so it allows the CPU. Any other device is a request for a GPU."""
    return backend.device_type == "cpu" and options.device != 0
