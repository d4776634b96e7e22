"""Finding TensorRT or TensorRT-RTX, and hearing what it says."""

from __future__ import annotations

import importlib
import logging
import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

from ..errors import BackendError, one_line

MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
_CURE = 'run: pip install "tightbox[tensorrt]", or "tightbox[tensorrt-rtx]" for an RTX card'
logger = logging.getLogger("tightbox.tensorrt")


def import_tensorrt(rtx_only: bool = False) -> Any:
    """The first that is installed. Only TensorRT-RTX can build for a GPU that is not there."""
    name = next(filter(find_spec, MODULES[rtx_only:]), None)
    if name is None and rtx_only:
        raise BackendError(
            'only TensorRT-RTX builds for a GPU that is not here; run: pip install "tightbox[tensorrt-rtx]"'
        )
    if name is None:
        raise BackendError(f"TensorRT is not installed; {_CURE}")
    try:
        trt = importlib.import_module(name)
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendError(f"{name} cannot be imported ({one_line(error)}); {_CURE}") from error
    if not hasattr(trt, "IPluginV3"):
        raise BackendError(f"{name} {getattr(trt, '__version__', '')} is older than TensorRT 10; {_CURE}")
    return trt


def is_rtx(trt: Any) -> bool:
    return "rtx" in trt.__name__


def version_of(trt: Any) -> str:
    return f"{'TensorRT-RTX' if is_rtx(trt) else 'TensorRT'} {trt.__version__}"


@cache  # TensorRT keeps the first logger that it is given, so one must outlive everything.
def log_of(trt: Any) -> Any:
    class Log(trt.ILogger):  # type: ignore[misc]
        """Its calls fail by returning None or False, and give the reason only here."""

        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self._lock, self._problems = threading.Lock(), list[str]()

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.WARNING):
                logger.debug("%s", message)
                with self._lock:
                    self._problems = [*self._problems, " ".join(message.split())][:50]

        def problems(self) -> list[str]:
            """Warnings and errors since the last call. The first is the cause; the rest often follow from it."""
            with self._lock:
                found, self._problems = self._problems, []
            return found

    return Log()
