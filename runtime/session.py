"""The base class of `Refiner` and `Detector`: opening a backend, closing it, and pickling."""

from __future__ import annotations

import os
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypeVar

from .backends import Backend, Options, open_backend
from .bundles.graphs import ALL_PRECISIONS
from .bundles.manifest import AnyBundle
from .errors import BackendError, InputError
from .inputs.checks import MAX_THREADS, check_count
from .pipeline.self_test import self_test
from .system.cpus import usable_cpus

_Part = TypeVar("_Part")


class Session:
    """A bundle that is open on a backend. It serves many threads at once, and pickles as its settings."""

    bundle: AnyBundle
    backend: str
    """The name of the backend in use."""
    device_type: str
    """Where the backend runs: "cpu" or "cuda"."""
    precision: str
    threads: int

    def _open(
        self,
        model: str | os.PathLike[str] | None,
        backend: str | Backend,
        threads: int | None,
        precision: str | None,
        device: int | str,
        engines: str | os.PathLike[str] | None,
    ) -> None:
        """Check the settings, and open the backend for `self.bundle`, which the subclass has already read."""
        if threads is not None:
            check_count("threads", threads, 1, MAX_THREADS)
        if precision not in (None, *ALL_PRECISIONS):
            raise InputError(f"precision must be one of {', '.join(ALL_PRECISIONS)}, or None, not {precision!r}")
        if device != "pycuda" and (not isinstance(device, Integral) or int(device) < 0):
            raise InputError(f"device must be a GPU's number, such as 0, or 'pycuda', not {device!r}")
        self.threads = usable_cpus() if threads is None else int(threads)
        options = Options(self.threads, precision, device, None if engines is None else Path(engines).absolute())
        self._settings: dict[str, Any] = {
            "model": None if model is None else str(self.bundle.folder),
            "backend": backend,
            "threads": threads,
            "precision": precision,
            "device": device,
            "engines": options.engines,
        }
        if not isinstance(backend, Backend):
            backend = open_backend(backend, self.bundle, options, partial(self_test, self.bundle))
        self._opened: Backend | None = backend
        self.backend, self.device_type, self.precision = backend.name, backend.device_type, backend.precision

    @property
    def workers(self) -> int:
        """How many calls in parallel keep the CPUs busy, with one extra for when a call waits for I/O or the GIL."""
        return max(1, usable_cpus() // self.threads) + 1

    @property
    def _backend(self) -> Backend:
        return self._unless_closed(self._opened)

    def _unless_closed(self, part: _Part | None) -> _Part:
        if part is None:
            raise BackendError(f"this {type(self).__name__} is closed; create a new one")
        return part

    def close(self) -> None:
        """Free the model, as soon as the calls in progress have finished and no `Scene` refers to it."""
        self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._settings), ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.bundle.folder)!r}, backend={self.backend!r}, threads={self.threads})"
