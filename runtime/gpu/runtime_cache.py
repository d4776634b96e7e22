"""The kernels that TensorRT-RTX compiles on the GPU, kept in a file so that the next start does not compile them."""

from __future__ import annotations

import contextlib
import logging
from pathlib import Path
from typing import Any

from ..errors import one_line
from ..system.atomic_write import write_atomically

logger = logging.getLogger("tightbox")


class RuntimeCache:
    """One `IRuntimeCache` for all of a bundle's engines. It must outlive their execution contexts."""

    def __init__(self, engine: Any, path: Path) -> None:
        self._config = engine.create_runtime_config()  # Only a config can create a cache.
        self.cache, self._path, self._stored, self._writable = self._config.create_runtime_cache(), path, b"", True
        with contextlib.suppress(OSError):
            self._stored = path.read_bytes()
        if self._stored and not self.cache.deserialize(self._stored):
            logger.warning("Compiling TensorRT's kernels again: %s is damaged, or is from another driver.", path)

    def save(self) -> None:
        serialized = self.cache.serialize()
        if serialized is None or not self._writable or (data := bytes(serialized)) == self._stored:
            return
        try:
            write_atomically(self._path, data)
        except OSError as error:
            self._writable = False
            logger.warning(
                "Cannot store TensorRT's kernels in %s (%s), so the next start will compile them again.",
                self._path.parent,
                one_line(error),
            )
        self._stored = data

    def close(self) -> None:
        self.cache = self._config = None
