"""The report of `tightbox doctor`: the GPU, the installed packages, their clashes, and which backends work."""

from __future__ import annotations

import os
import platform
import re
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from .backends import BACKENDS, NamedBackend, Options
from .bundles.manifest import AnyBundle, read_any_bundle
from .errors import TightboxError
from .gpu import has_nvidia_driver
from .gpu.driver import cuda_version, open_cuda
from .pipeline.self_test import self_test
from .system.cache import cache_folder
from .system.cpus import usable_cpus

_RELEVANT_PACKAGES = re.compile(
    r"tightbox|numpy|pillow|onnx|onnxruntime.*|tensorrt.*|cuda-bindings|nvidia-cuda-nvrtc.*|pycuda|opencv.*"
)
# Each of these libraries is published under several names, and only one of them may be installed.
_EXCLUSIVE_PACKAGES = {
    "ONNX Runtime": r"onnxruntime(-gpu|-directml|-openvino)?",
    "TensorRT": r"tensorrt-cu\d+-bindings",
    "TensorRT-RTX": r"tensorrt-rtx-cu\d+-bindings",
    "OpenCV": r"opencv(-contrib)?-python(-headless)?",
}


def examine(
    model: str | os.PathLike[str] | None = None, device: int = 0, engines: Path | None = None
) -> dict[str, Any]:
    """Describe this installation, and run the self-test on every backend. The result is ready for JSON."""
    bundle = read_any_bundle(model)  # First, so that a bad bundle is not reported as a fault of every backend.
    installed = {re.sub(r"[-_.]+", "-", each.name or "").lower(): each.version for each in distributions()}
    packages = {name: version for name, version in sorted(installed.items()) if _RELEVANT_PACKAGES.fullmatch(name)}
    options = Options(usable_cpus(), device=device, engines=None if engines is None else engines.absolute())
    return {
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "gpu": _describe_gpu(device),
        "cache": str(cache_folder("")),
        "packages": packages,
        "clashes": clashes(list(packages)),
        "backends": {name: _check_backend(backend, bundle, options) for name, backend in BACKENDS.items()},
    }


def clashes(packages: list[str]) -> list[str]:
    """A message for each set of packages that overwrite each other's files, which 'pip check' does not notice."""
    messages = []
    for library, pattern in _EXCLUSIVE_PACKAGES.items():
        names = [name for name in packages if re.fullmatch(pattern, name)]
        if len(names) > 1:
            uninstall = f"pip uninstall {' '.join(names)}"
            messages.append(f"{library} is installed more than once; run: {uninstall}, then install one of them")
    return messages


def _describe_gpu(device: int) -> str:
    if not has_nvidia_driver():
        return "none: there is no NVIDIA driver"
    try:
        cuda = open_cuda(device)
    except TightboxError as error:
        return f"unknown: {error}"
    return f"{cuda.name}, compute capability {cuda.sm / 10}, with a driver for CUDA {cuda_version(cuda.driver_version)}"


def _check_backend(backend: type[NamedBackend], bundle: AnyBundle, options: Options) -> dict[str, Any]:
    if backend.unsupported_option(options):  # Only TensorRT has engines, and the others are checked all the same.
        options = replace(options, engines=None)
    try:
        difference = self_test(bundle, backend(bundle, options))
    except TightboxError as error:
        return {"works": False, "cause": str(error)}
    return {"works": True, "px_from_cpu": difference}
