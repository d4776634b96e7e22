"""Video clips made from still images, so that every object's true box is known in every frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from runtime.datasets import Sample
from runtime.geometry import Boxes, Floats, Size, area, box_sizes, clip, relative_to, rescale
from training.data.jitter import jitter

MAX_SIDE, MIN_OBJECT_SIDE, MAX_TRACKS = 640, 16, 3
NOISE = 3  # In grey levels.
JITTER = 0.01
PAN_STEP, FAST_STEP, ZOOM_STEP = 0.5, 0.1, 1.03  # In pixels, in object sizes, and as a factor.
FAST_FRAMES = 12
CUT_FRAME = 8
_UNIT = np.array([0.0, 0, 1, 1])


class Still(NamedTuple):
    image: Image.Image
    boxes: Boxes


class Frame(NamedTuple):
    image: Image.Image
    truth: Boxes
    """A row for each track. It may reach past the frame."""
    shot: int = 0


Scenario = Callable[[Still, Still, int, np.random.Generator], Iterable[Frame]]
"""It takes the clip's image, another image, and the number of frames in a pan."""


def read_stills(samples: Iterable[Sample]) -> Iterator[Still]:
    """The images that have an object to track, reduced to the size of a video frame."""
    for sample in samples:
        image = sample.read_image().copy()
        boxes, size = clip(sample.boxes.astype(float), image.size)[~sample.difficult], image.size
        image.thumbnail((MAX_SIDE, MAX_SIDE))
        boxes = rescale(boxes, size, image.size)
        boxes = boxes[box_sizes(boxes).min(axis=1) >= MIN_OBJECT_SIDE][:MAX_TRACKS]
        if len(boxes):
            yield Still(image, boxes)


def pan(still: Still, _: Still, count: int, rng: np.random.Generator) -> Iterator[Frame]:
    angle = rng.uniform(0, 2 * np.pi)
    corners = (np.arange(count)[:, None] - count / 2) * PAN_STEP * (np.cos(angle), np.sin(angle))
    return _film(still, np.hstack([corners, corners + still.image.size]))


def fast_pan(still: Still, _: Still, __: int, rng: np.random.Generator) -> Iterator[Frame]:
    corners = _to_and_fro(still.boxes[0], rng)
    return _film(still._replace(boxes=still.boxes[:1]), np.hstack([corners, corners + still.image.size]))


def fast_object(still: Still, other: Still, _: int, rng: np.random.Generator) -> Iterator[Frame]:
    """The object moves and the background does not."""
    cutout, box = _cut_out(still, other.image.size)
    return (_paste(other.image, [cutout], box + np.tile(shift, 2)[None]) for shift in _to_and_fro(box, rng))


def zoom(still: Still, _: Still, __: int, rng: np.random.Generator) -> Iterator[Frame]:
    scales = ZOOM_STEP ** (np.arange(FAST_FRAMES)[:: rng.choice([-1, 1]), None] - FAST_FRAMES / 4)
    centre = np.tile((still.boxes[0, :2] + still.boxes[0, 2:]) / 2, 2)
    return _film(still._replace(boxes=still.boxes[:1]), centre + ((0, 0, *still.image.size) - centre) * scales)


def cut(still: Still, other: Still, _: int, rng: np.random.Generator) -> Iterator[Frame]:
    """The tracker keeps its ids across the cut."""
    size = still.image.size
    before = Still(other.image.resize(size), rescale(other.boxes, other.image.size, size))
    yield from pan(before, before, CUT_FRAME, rng)
    yield from (frame._replace(shot=1) for frame in pan(still, still, FAST_FRAMES - CUT_FRAME, rng))


def crossing(still: Still, other: Still, _: int, rng: np.random.Generator) -> Iterator[Frame]:
    """One object passes in front of another, on a plain background."""
    size = (360, 240)
    cutouts, boxes = zip(*(_cut_out(each, size) for each in (still, other)), strict=True)
    step = np.tile([FAST_STEP * box_sizes(np.array(boxes))[:, 0].mean(), 0], 2) * [[1], [-1]]
    starts = np.array(boxes) + np.tile([0, rng.uniform(0, 20)], 2) * [[1], [-1]]
    background = Image.new("RGB", size, (120, 120, 120))
    return (_paste(background, cutouts, starts + step * time) for time in range(-7, 8))


def with_noise(image: Image.Image, rng: np.random.Generator) -> NDArray[np.uint8]:
    pixels, start = np.asarray(image), rng.integers(1 << 20)
    return (pixels + _noise()[start : start + pixels.size].reshape(pixels.shape)).clip(0, 255).astype(np.uint8)


class Tracker:
    """It gives each true box an error of one kind, which lasts for a shot unless it is `afresh`, and then jitter."""

    def __init__(self, kind: str, amount: float, afresh: bool, rng: np.random.Generator) -> None:
        self._kind, self._amount, self._afresh, self._rng = kind, amount, afresh, rng
        self._errors: dict[int, Floats] = {}

    def boxes(self, frame: Frame) -> Boxes:
        if self._afresh or frame.shot not in self._errors:
            units = np.tile(_UNIT + 1, (len(frame.truth), 1))
            self._errors[frame.shot] = jitter(units, self._kind, (3, 3), self._rng) - units
        truth = clip(frame.truth, frame.image.size)
        errors = self._errors[frame.shot] + self._rng.normal(0, self._amount, truth.shape)
        return clip(truth + errors * np.tile(box_sizes(truth), 2), frame.image.size)


def is_visible(frame: Frame) -> NDArray[np.bool_]:
    return np.asarray(area(clip(frame.truth, frame.image.size)) > area(frame.truth) / 3)


@cache
def _noise() -> NDArray[np.int16]:
    """Each frame takes a random stretch of this, as drawing new noise would take longer than refining."""
    return np.random.default_rng(0).normal(0, NOISE, (1 << 20) + 3 * MAX_SIDE**2).round().astype(np.int16)


def _film(still: Still, windows: Boxes) -> Iterator[Frame]:
    """A frame of each window. Beyond its edges, the image's outermost pixels repeat."""
    size = still.image.size
    border = int(np.abs(windows - clip(windows, size)).max()) + 3
    padded = Image.fromarray(np.pad(np.asarray(still.image), ((border, border), (border, border), (0, 0)), "edge"))
    for window in windows:
        image = padded.resize(size, Image.Resampling.BICUBIC, tuple((window + border).tolist()))
        yield Frame(image, relative_to(still.boxes, window) * (size * 2))


def _to_and_fro(box: Boxes, rng: np.random.Generator) -> Floats:
    """(frames, 2) shifts along one axis, which reverse at full speed."""
    places = np.abs((np.arange(FAST_FRAMES) + 1) % 8 - 4) - 2
    return np.asarray(places[:, None] * FAST_STEP * box_sizes(box) * rng.permutation([0, 1]))


def _cut_out(still: Still, size: Size) -> tuple[Image.Image, Boxes]:
    """The ellipse in the first object's box, and a box for it in the middle of a frame of this size."""
    sides = box_sizes(still.boxes[0])
    sides = np.maximum(sides * min(1, min(size) / 2.5 / sides.max()), MIN_OBJECT_SIDE).round()
    cutout = still.image.resize((int(sides[0]), int(sides[1])), box=tuple(still.boxes[0].tolist()))
    mask = Image.new("L", cutout.size)
    ImageDraw.Draw(mask).ellipse((0, 0, cutout.width - 1, cutout.height - 1), 255)
    cutout.putalpha(mask)
    return cutout, np.concatenate([size - sides, size + sides]) // 2


def _paste(background: Image.Image, cutouts: Sequence[Image.Image], boxes: Boxes) -> Frame:
    image, boxes = background.copy(), boxes + np.tile(boxes[:, :2].round() - boxes[:, :2], 2)
    for cutout, box in zip(cutouts, boxes, strict=True):
        image.paste(cutout, (round(box[0]), round(box[1])), cutout)
    return Frame(image, boxes)
