"""Importing TensorRT or TensorRT-RTX, and collecting the errors that it logs."""

from __future__ import annotations

import importlib
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any

from ..errors import BackendError, one_line

_RTX_MODULES = ("tensorrt_rtx", "tensorrt_rtx_bindings")
_MODULES = ("tensorrt", *_RTX_MODULES)
# While it builds, TensorRT logs this as an error for each kernel that does not suit a layer, and tries the next.
_ROUTINE = "Skipping tactic"
_INSTALL_HINT = 'run: pip install "tightbox[tensorrt]", or "tightbox[tensorrt-rtx]" for an RTX card'
logger = logging.getLogger("tightbox.tensorrt")


def is_installed() -> bool:
    return any(map(find_spec, _MODULES))


def import_tensorrt(rtx_only: bool = False) -> Any:
    """TensorRT's module if it is installed, or else TensorRT-RTX's. Only the latter can build without the GPU."""
    name = next(filter(find_spec, _RTX_MODULES if rtx_only else _MODULES), None)
    if name is None and rtx_only:
        raise BackendError(
            'only TensorRT-RTX can build engines without the GPU; run: pip install "tightbox[tensorrt-rtx]"'
        )
    if name is None:
        raise BackendError(f"TensorRT is not installed; {_INSTALL_HINT}")
    try:
        trt = importlib.import_module(name)
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendError(f"{name} cannot be imported ({one_line(error)}); {_INSTALL_HINT}") from error
    if not hasattr(trt, "IPluginV3"):
        raise BackendError(f"{name} {getattr(trt, '__version__', '')} is older than TensorRT 10; {_INSTALL_HINT}")
    return trt


def is_rtx(trt: Any) -> bool:
    return "rtx" in trt.__name__


def lacks_fp32(trt: Any, sm: int) -> bool:
    """TensorRT-RTX has no fp32 matrix product for Turing."""
    return is_rtx(trt) and sm == 75


def version_of(trt: Any) -> str:
    return f"{'TensorRT-RTX' if is_rtx(trt) else 'TensorRT'} {trt.__version__}"


@dataclass
class Log:
    """What TensorRT logged during some calls."""

    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Warnings and errors. The first is the cause, and the rest often follow from it."""
    errors: list[str] = field(default_factory=list)


def first_problem(problems: list[str]) -> str:
    return f"{problems[0]:.400}" if problems else "no reason given"


@cache  # TensorRT keeps the first logger that it is given, so there is one for the whole process.
def logger_of(trt: Any) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        """TensorRT's calls fail by returning None or False, and report the reason only to this logger."""

        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self._listeners: dict[int | None, Log] = {}

        def log(self, severity: Any, message: str) -> None:
            if int(severity) > int(trt.ILogger.INFO):
                return
            log = self._listeners.get(threading.get_ident()) or self._listeners.get(None)
            message = " ".join(message.split())
            is_problem = int(severity) <= int(trt.ILogger.WARNING) and _ROUTINE not in message
            is_error = is_problem and int(severity) <= int(trt.ILogger.ERROR)
            logger.log(logging.ERROR if is_error and log is None else logging.DEBUG, "%s", message)
            if log is not None:
                (log.problems if is_problem else log.notes).append(message)
                if is_error:
                    log.errors.append(message)

        @contextmanager
        def listening(self, all_threads: bool = False) -> Iterator[Log]:
            """Collect what is logged in this thread, or in any, as the builder has threads of its own."""
            key = None if all_threads else threading.get_ident()
            self._listeners[key] = Log()
            try:
                yield self._listeners[key]
            finally:
                del self._listeners[key]

    return Logger()


def checked(trt: Any, action: str, call: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call to TensorRT. It has failed if it returns None or False, and also if it logs an error."""
    with logger_of(trt).listening() as log:
        result = call(*arguments)
    if result is None or result is False or log.errors:
        del call, arguments, result  # The traceback must not keep TensorRT's objects past their orderly destruction.
        raise BackendError(
            f"TensorRT cannot {action} ({first_problem(log.errors or log.problems)}); run 'tightbox doctor'"
        )
    return result
