"""Crops of the dataset's images for the page, from the pixels that the model saw."""

from __future__ import annotations

import io
import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from PIL import Image

from ..cleaning.saved_moves import SavedMoves
from ..cleaning.worker import check_orientation_is_known, stamp_of
from ..datasets.alignment import Alignment, align, open_aligned
from ..datasets.embedded_images import stored_header
from ..errors import InputError

MAX_CROP_SIDE = 4096
_MAX_KEPT_PIXELS = 150_000_000  # 600 MB. The latest image is kept whatever its size.
_MAX_KEPT_IMAGES = 32
_MAX_DECODING = 2
_MAX_LOSSLESS_PIXELS = 400 * 400  # A small crop is shown enlarged, and JPEG's errors would look like edges.


def alignment_of(moves: SavedMoves, number: int) -> Alignment:
    """How a sample's boxes lie on its image. Only the image's header is read."""
    sample = moves.sample(number)
    alignment = align(sample, stored_header(sample.path), moves.orientation or "upright")
    check_orientation_is_known(sample, alignment, moves.orientation)
    return alignment


@dataclass
class _Entry:
    image: Image.Image | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Crops:
    """Keeps the latest images decoded. Any thread may call it."""

    def __init__(self, moves: SavedMoves) -> None:
        self._moves, self._lock, self._decoding = moves, threading.Lock(), threading.Semaphore(_MAX_DECODING)
        self._entries: OrderedDict[tuple[int, str], _Entry] = OrderedDict()

    def encode(self, number: int, region: tuple[int, int, int, int], max_side: int) -> tuple[bytes, str]:
        """A region of a sample's image, in that image's pixels, and its media type. It is never enlarged."""
        image, (x1, y1, x2, y2) = self._image(number), region
        if not (0 <= x1 < x2 <= image.width and 0 <= y1 < y2 <= image.height):
            raise InputError(f"the region is not inside the image of {image.width} x {image.height}; reload the page")
        scale = max_side / max(x2 - x1, y2 - y1)
        if scale >= 1:
            crop = image.crop(region)
        else:
            size = max(1, round((x2 - x1) * scale)), max(1, round((y2 - y1) * scale))
            crop = image.resize(size, Image.Resampling.BICUBIC, region, reducing_gap=2)
        crop.info = {}  # A browser would apply the file's EXIF rotation or transparency a second time.
        data = io.BytesIO()
        if crop.width * crop.height <= _MAX_LOSSLESS_PIXELS:
            crop.save(data, "PNG", compress_level=0)
            return data.getvalue(), "image/png"
        crop.save(data, "JPEG", quality=95, subsampling=0)
        return data.getvalue(), "image/jpeg"

    def _image(self, number: int) -> Image.Image:
        sample = self._moves.sample(number)
        key = number, stamp_of(sample.path)
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
        with entry.lock:
            if entry.image is None:
                with self._decoding:
                    entry.image, _ = open_aligned(sample, self._moves.orientation or "upright")
                self._evict()
            return entry.image

    def _evict(self) -> None:
        with self._lock:
            sizes = [each.image.width * each.image.height if each.image else 0 for each in self._entries.values()]
            while len(sizes) > 1 and (sum(sizes) > _MAX_KEPT_PIXELS or len(sizes) > _MAX_KEPT_IMAGES):
                del sizes[0]
                self._entries.popitem(last=False)
