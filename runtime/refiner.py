"""`Refiner`: an image and rough boxes in, tight boxes out."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from .backends import Backend, DeviceTensor, open_backend
from .box_formats import BoxForm
from .bundle import read_bundle
from .cpus import usable_cpus
from .errors import InputError
from .geometry import Boxes, Size, clip, rescale, sides
from .images import ImageLike, read_image
from .passes import forced, run_passes

MAX_ITERATIONS = 100
_MAX_THREADS = 1024


@dataclass(frozen=True, eq=False)
class Refinement:
    """Row i answers input row i."""

    boxes: NDArray[np.float32]
    """(N, 4), in the format and units that the boxes came in."""
    changed: NDArray[np.bool_]
    """(N,). Where it is false, the row holds the caller's own numbers."""


@dataclass(frozen=True, eq=False)
class Scene:
    """An encoded image. Its feature map stays in the backend, so it serves only the `Refiner` that made it."""

    size: Size
    """Width and height of the upright image."""
    _input_size: Size = field(repr=False)
    _features: DeviceTensor = field(repr=False)
    _backend: Backend = field(repr=False)


class Refiner:
    """Tightens boxes around objects of any kind. One instance serves many threads, and pickles as its settings.

    Args:
        model: A bundle folder. None is the one that ships with tightbox.
        backend: "auto", "onnxruntime", or a `Backend` of your own for this bundle.
        threads: CPU threads for one call. None is as many as the process or its container may use.
    """

    def __init__(
        self, model: str | os.PathLike[str] | None = None, backend: str | Backend = "auto", threads: int | None = None
    ) -> None:
        if threads is not None:
            _check_count("threads", threads, 1, _MAX_THREADS)
        self.bundle = read_bundle(model)
        self.threads = usable_cpus() if threads is None else int(threads)
        self._settings = (None if model is None else str(self.bundle.folder), backend, threads)
        self._backend = backend if isinstance(backend, Backend) else open_backend(backend, self.bundle, self.threads)

    @property
    def backend(self) -> str:
        """The name of the backend in use."""
        return self._backend.name

    def encode(self, image: ImageLike, channel_order: str = "rgb") -> Scene:
        """Pay for an image once. Give the result to `refine` in its place, as often as you like."""
        return self._encode(read_image(image, channel_order))

    def refine(
        self,
        image: ImageLike | Scene,
        boxes: ArrayLike,
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
        iterations: int | None = None,
        margin: float = 0,
    ) -> Refinement:
        """Move each box onto the object that it overlaps most.

        Args:
            image: A path, encoded bytes, a PIL image, an array, or a scene from `encode`.
            boxes: (N, 4). A box may reach past the image; one with no area inside it comes back unchanged.
            box_format: "xyxy", "xywh" or "cxcywh".
            units: "pixels", or "normalized" for shares of the image's width and height.
            channel_order: "bgr" for an array from OpenCV.
            iterations: Force this many passes on every box. By default the bundle sets their number, and a
                pass that would barely move a box is discarded.
            margin: Pixels of padding around each tight box, as far as the image reaches.

        Raises:
            InputError: The image, a box or an argument cannot be used.
        """
        form = BoxForm(box_format, units)
        given = form.read(boxes)
        if iterations is not None:
            _check_count("iterations", iterations, 0, MAX_ITERATIONS)
        if not isinstance(margin, Real) or not 0 <= float(margin) < math.inf:
            raise InputError(f"margin must be a number of pixels, 0 or more, not {margin!r}")
        source = image if isinstance(image, Scene) else read_image(image, channel_order)
        if isinstance(source, Scene) and source._backend is not self._backend:
            raise InputError("this scene comes from another Refiner; encode the image with this one")

        size = source.size
        original = form.to_pixels(given, size)
        inside = clip(original, size)
        rows = sides(inside).min(axis=1) > 0
        result = original.copy()
        if rows.any():
            scene = source if isinstance(source, Scene) else self._encode(source)
            tight = self._tighten(scene, inside[rows], iterations)
            result[rows] = clip(tight + np.array([-1, -1, 1, 1]) * float(margin), size)
        # A difference that float32 cannot hold at this image's size is rounding, not a move.
        changed = (np.abs(result - original) > np.array(size * 2) * 2.0**-22).any(axis=1)
        answer = np.where(changed[:, None], form.from_pixels(result, size), given)
        return Refinement(answer.astype(np.float32), changed)

    def _encode(self, image: Image.Image) -> Scene:
        pixels = self.bundle.resizing.apply(image)
        features = self._backend.run("encoder", pixels=pixels)["features"]
        return Scene(image.size, (pixels.shape[2], pixels.shape[1]), features, self._backend)

    def _tighten(self, scene: Scene, boxes: Boxes, iterations: int | None) -> Boxes:
        rule = self.bundle.defaults if iterations is None else forced(iterations)
        start = rescale(boxes, scene.size, scene._input_size).astype(np.float32)
        end = run_passes(self._backend, scene._features, start, scene._input_size, rule)
        moved = (end != start).any(axis=1, keepdims=True)
        return np.where(moved, rescale(end.astype(np.float64), scene._input_size, scene.size), boxes)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._settings

    def __repr__(self) -> str:
        return f"Refiner({str(self.bundle.folder)!r}, backend={self.backend!r}, threads={self.threads})"


def _check_count(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be None or a whole number from {low} to {high}, not {value!r}")
