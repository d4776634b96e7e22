"""The scenes of recent images, so that a second request about one image neither decodes nor encodes it again."""

from __future__ import annotations

import contextlib
import hashlib
import io
import math
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import InputError
from ..inputs.image_files import open_image
from ..inputs.images import read_image
from ..pipeline.scene import Scene
from ..refiner import Refiner
from .limits import MEGA, Limits

_BYTES_PER_PIXEL = 5  # Pillow holds RGB in four. The fifth is for the reduced copies that a scene keeps.
_FEATURE_BYTES_PER_INPUT_PIXEL = 8  # An allowance, as a feature map is computed later or never. Ours takes under 4.


class TooManyPixelsError(InputError):
    """An image is over the server's limit."""


class _Entry(NamedTuple):
    scenes: dict[Refiner, Scene]
    bytes: int


class SceneCache:
    """Finds an image by its file's contents, and drops the least recently used to stay within `limits.cache_bytes`.

    A scene belongs to one refiner, so an image gets one for each. On the CPU they share its pixels.
    """

    def __init__(self, refiners: Sequence[Refiner], limits: Limits) -> None:
        self._refiners, self._limits = refiners, limits
        self._entries: OrderedDict[bytes, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        self.hits = self.misses = self.bytes = 0

    def scene(self, file: bytes, refiner: Refiner) -> Scene:
        key = hashlib.sha256(file).digest()
        with self._lock:
            if key in self._entries:
                self.hits += 1
                self._entries.move_to_end(key)
                return self._entries[key].scenes[refiner]
            self.misses += 1
        entry = self._decode(file)
        with self._lock:
            if key not in self._entries and entry.bytes <= self._limits.cache_bytes:
                self._entries[key] = entry
                self.bytes += entry.bytes
                while self.bytes > self._limits.cache_bytes:
                    self.bytes -= self._entries.popitem(last=False)[1].bytes
        return entry.scenes[refiner]

    def _decode(self, file: bytes) -> _Entry:
        self._check_pixels(file)
        image = read_image(file)
        scenes = {refiner: refiner.scene_of(image, "rgb") for refiner in self._refiners}
        features = _FEATURE_BYTES_PER_INPUT_PIXEL * sum(math.prod(scene.input_size) for scene in scenes.values())
        # Pillow may hold on to the file, or to its metadata.
        return _Entry(scenes, _BYTES_PER_PIXEL * image.width * image.height + features + len(file))

    def _check_pixels(self, file: bytes) -> None:
        width = height = 0
        with contextlib.suppress(Exception):  # `read_image` meets the same fault next, and names it.
            width, height = open_image(io.BytesIO(file), "the image").size
        if width * height > self._limits.max_pixels:
            raise TooManyPixelsError(
                f"the image, at {width} x {height}, is over the limit of {self._limits.max_pixels / MEGA:g} "
                "megapixels; reduce it, or start the server with a larger --max-megapixels"
            )
