"""Decoded training images. A step cuts crops from dozens of images, and decoding them anew would take most of it."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.datasets import Sample
from runtime.datasets.saved_proposals import image_key
from runtime.system.atomic_write import write_atomically
from runtime.system.cache import cache_folder

Pixels = NDArray[np.uint8]
"""(H, W, 3) RGB."""

_MAX_MEMORY_BYTES = 2 << 30


class DecodedImages:
    """Keeps pixels in memory, up to a limit. With `on_disk`, it keeps them all in the cache folder instead."""

    def __init__(self, on_disk: bool = False) -> None:
        self._on_disk, self._room = on_disk, _MAX_MEMORY_BYTES
        self._in_memory: dict[tuple[Path, str], Pixels] = {}
        self._files: dict[tuple[Path, str], Path] = {}

    def load(self, sample: Sample) -> Pixels:
        """Decode an image and keep it. Call it before any loader process starts, so that they share what is kept."""
        key = _key(sample)
        if self._on_disk:
            name = hashlib.sha256((image_key(sample.path) + key[1]).encode()).hexdigest()[:32]
            path = cache_folder("pixels") / name
            if not path.exists():
                image = sample.read_image()
                write_atomically(path, np.array([image.height, image.width], "<u4").tobytes() + image.tobytes())
            self._files[key] = path
            return self.read(sample)
        pixels = self.read(sample)
        if pixels.nbytes <= self._room:
            self._in_memory[key], self._room = pixels, self._room - pixels.nbytes
        return pixels

    def read(self, sample: Sample) -> Pixels:
        key = _key(sample)
        if key in self._files:
            stored = np.asarray(np.memmap(self._files[key], np.uint8, "r"))
            return stored[8:].reshape(*stored[:8].view("<u4"), 3)
        return self._in_memory[key] if key in self._in_memory else np.asarray(sample.read_image())

    def __getstate__(self) -> dict[str, Any]:
        """A loader process that is spawned, and not forked, would otherwise get its own copy of every image."""
        return self.__dict__ | {"_in_memory": {}}


def _key(sample: Sample) -> tuple[Path, str]:
    alignment = sample.alignment
    return sample.path, f"{alignment.orientation} {alignment.frame}" if alignment else ""
