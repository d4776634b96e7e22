"""`Refiner`: an image and rough boxes in, tight boxes out."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .backends import Backend, Options, open_backend
from .box_formats import MAX_BOXES, BoxForm
from .bundle import CloseUp, read_bundle
from .calibration import Evidence, learn_prior
from .cpus import usable_cpus
from .deciding import LEAST_SIDE, Decider, Verdicts
from .errors import InputError
from .geometry import Boxes, clip, sides
from .images import ImageLike
from .looking import Viewer
from .passes import forced
from .priors import Prior, free_sides
from .proposing import METHODS
from .scene import Scene
from .self_test import self_test

MAX_ITERATIONS = 100
MAX_CALIBRATION_BOXES = 10_000
_MAX_THREADS = 1024
_CHUNK = 64  # Boxes judged at once. Memory then does not grow with their number.


@dataclass(frozen=True, eq=False)
class Refinement:
    """Row i answers input row i."""

    boxes: NDArray[np.float32]
    """(N, 4), in the format and units that the boxes came in."""
    changed: NDArray[np.bool_]
    """(N,). Where it is false, the row holds the caller's own numbers."""
    quality: NDArray[np.float32]
    """(N,). The expected IoU of the returned box with its object, before any margin. NaN from a one-stage bundle."""
    input_quality: NDArray[np.float32]
    """(N,). The same for the box as given."""


@dataclass(frozen=True, eq=False)
class Proposals:
    """Likely objects, best first."""

    boxes: NDArray[np.float32]
    """(N, 4), inside the image."""
    scores: NDArray[np.float32]
    """(N,). From 0 to 1, or with method="paper" a count of neighbours."""


class Discovery(Proposals):
    """Exactly one box."""

    @property
    def box(self) -> NDArray[np.float32]:
        return self.boxes[0]

    @property
    def score(self) -> float:
        return float(self.scores[0])


class Refiner:
    """Tightens boxes around objects of any kind. One instance serves many threads, and pickles as its settings.

    Args:
        model: A bundle folder. None is the one that ships with tightbox.
        backend: "auto", "tensorrt", "onnxruntime-cuda", "onnxruntime", or a `Backend` of your own for this bundle.
        threads: CPU threads for one call. None is as many as the process or its container may use.
        precision: "fp16" or "fp32". None is fp16 on TensorRT, and fp32 elsewhere.
        device: The GPU's number, or "pycuda" for the app's current pycuda context.
        engines: The folder of TensorRT engines, as from `tightbox build --out`. None is the cache.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        backend: str | Backend = "auto",
        threads: int | None = None,
        *,
        precision: str | None = None,
        device: int | str = 0,
        engines: str | os.PathLike[str] | None = None,
    ) -> None:
        if threads is not None:
            _check_count("threads", threads, 1, _MAX_THREADS)
        if precision not in (None, "fp16", "fp32"):
            raise InputError(f"precision must be None, 'fp16' or 'fp32', not {precision!r}")
        if device != "pycuda" and (not isinstance(device, Integral) or int(device) < 0):
            raise InputError(f"device must be a GPU's number, such as 0, or 'pycuda', not {device!r}")
        self.bundle = read_bundle(model)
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
            backend = open_backend(backend, self.bundle, options, lambda each: self_test(Refiner, model, each))
        self._backend = backend

    @property
    def backend(self) -> str:
        """The name of the backend in use."""
        return self._backend.name

    @property
    def precision(self) -> str:
        return self._backend.precision

    def encode(self, image: ImageLike, channel_order: str = "rgb") -> Scene:
        """Pay for an image once. Give the result to `refine` in its place, as often as you like."""
        scene = Scene(self._backend.picture(image, channel_order).owned(), self.bundle.resizing, self._backend)
        scene.features()
        return scene

    def refine(
        self,
        image: ImageLike | Scene,
        boxes: ArrayLike,
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
        iterations: int | None = None,
        margin: float = 0,
        prior: str | Prior | None = None,
    ) -> Refinement:
        """Move each box onto the object that it overlaps most.

        Args:
            image: A path, encoded bytes, a PIL image, an array, or a scene from `encode`.
            boxes: (N, 4). A box may reach past the image; one with no area inside it comes back unchanged.
            box_format: "xyxy", "xywh" or "cxcywh".
            units: "pixels", or "normalized" for shares of the image's width and height.
            channel_order: "bgr" for an array from OpenCV.
            iterations: Force this many passes on every box. By default a box moves only if it is expected to gain.
            margin: Pixels of padding around each tight box, as far as the image reaches.
            prior: How these boxes tend to be off: "rough", "loose", "close", or what `calibrate` learnt.

        Raises:
            InputError: The image, a box or an argument cannot be used.
        """
        form = BoxForm(box_format, units)
        given = form.read(boxes)
        if iterations is not None:
            _check_count("iterations", iterations, 0, MAX_ITERATIONS)
        if not isinstance(margin, Real) or not 0 <= float(margin) < math.inf:
            raise InputError(f"margin must be a number of pixels, 0 or more, not {margin!r}")
        habits = self._prior(prior)
        scene = self._scene(image, channel_order)

        size = scene.size
        original = form.to_pixels(given, size)
        tight, *qualities = self._judge(scene, original, iterations, habits)
        padded = clip(tight + np.array([-1, -1, 1, 1]) * float(margin), size)
        result = np.where(sides(tight).min(axis=1, keepdims=True) > 0, padded, original)
        # A difference that float32 cannot hold at this image's size is rounding, not a move.
        changed = (np.abs(result - original) > np.array(size * 2) * 2.0**-22).any(axis=1)
        answer = np.where(changed[:, None], form.from_pixels(result, size), given)
        return Refinement(answer.astype(np.float32), changed, *(each.astype(np.float32) for each in qualities))

    def calibrate(
        self,
        pairs: Iterable[tuple[ImageLike | Scene, ArrayLike]],
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
    ) -> Prior:
        """Learn how a source's boxes tend to be off, with no truth. Give the result to `refine` as `prior`.

        Args:
            pairs: (image, boxes) pairs from that source, in the forms that `refine` takes. A few hundred boxes are
                enough. Reading stops after 10,000, so shuffle a larger set that is in any order of quality.

        Raises:
            InputError: A pair cannot be used, or the bundle has no close-up stage.
        """
        form, closeup = BoxForm(box_format, units), self._closeup("calibrate")
        parts, room = [], MAX_CALIBRATION_BOXES
        for number, pair in enumerate(pairs if isinstance(pairs, Iterable) else [pairs]):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"item {number} is not an (image, boxes) pair; write calibrate([(image, boxes), ...])")
            try:
                rows, picture = form.read(pair[1]), self._scene(pair[0], channel_order).picture
            except InputError as error:
                raise InputError(f"pair {number}: {error}") from error
            boxes = clip(form.to_pixels(rows, picture.size), picture.size)
            boxes = boxes[sides(boxes).min(axis=1) >= LEAST_SIDE][:room]
            for start in range(0, len(boxes), _CHUNK):
                some = boxes[start : start + _CHUNK]
                look = Viewer(self._backend, closeup, picture).look(some, some)
                parts.append(Evidence.of(look, free_sides(some, picture.size), closeup))
            room -= len(boxes)
            if not room:
                break
        return learn_prior(parts, closeup)

    def propose(
        self,
        image: ImageLike | Scene,
        top_k: int = 100,
        method: str | None = None,
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
    ) -> Proposals:
        """Find likely objects of any kind, with no box to start from.

        Args:
            image: As for `refine`.
            top_k: The most boxes to return. A shorter list is the start of a longer one.
            method: "objectness", or "paper" for UBBR's own. None is the first if the bundle has an objectness head.
            box_format: Of the boxes that come back, as are `units`.

        Raises:
            InputError: The image or an argument cannot be used.
        """
        form = BoxForm(box_format, units)
        _check_count("top_k", top_k, 0, MAX_BOXES)
        search, scene = METHODS[self._method(method)], self._scene(image, channel_order)
        boxes, scores = search(scene, int(top_k))
        rows = form.from_pixels(clip(scene.from_input(boxes), scene.size), scene.size)
        return Proposals(rows.astype(np.float32), scores.astype(np.float32))

    def discover(
        self,
        image: ImageLike | Scene,
        method: str | None = None,
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
    ) -> Discovery:
        """The one main object: the best proposal, or where there is none, the whole image with a score of 0."""
        form, scene = BoxForm(box_format, units), self._scene(image, channel_order)
        best = self.propose(scene, 1, method, box_format, units)
        if len(best.boxes):
            return Discovery(best.boxes, best.scores)
        whole = form.from_pixels(np.array([[0.0, 0.0, *scene.size]]), scene.size)
        return Discovery(whole.astype(np.float32), np.zeros(1, np.float32))

    def _method(self, method: str | None) -> str:
        learnt = "seeder" in self.bundle.graphs
        if method is None:
            return "objectness" if learnt else "paper"
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(f"method must be None or one of {', '.join(METHODS)}, not {method!r:.80}")
        if method == "objectness" and not learnt:
            raise InputError(
                f"bundle {str(self.bundle.folder)!r} has no objectness head; "
                "use method='paper', or train with proposer.enabled=true"
            )
        return method

    def _scene(self, image: ImageLike | Scene, channel_order: str) -> Scene:
        if not isinstance(image, Scene):
            return Scene(self._backend.picture(image, channel_order), self.bundle.resizing, self._backend)
        if image.backend is not self._backend:
            raise InputError("this scene comes from another Refiner; encode the image with this one")
        return image

    def _closeup(self, wanted_for: str) -> CloseUp:
        if self.bundle.closeup is None:
            raise InputError(
                f"{wanted_for} needs a close-up stage, and bundle {str(self.bundle.folder)!r} has none; "
                "use the shipped model, or train with closeup.enabled=true"
            )
        return self.bundle.closeup

    def _prior(self, prior: str | Prior | None) -> Prior | None:
        if prior is None and self.bundle.closeup is None:
            return None
        named = self._closeup("a prior").priors
        if isinstance(prior, Prior):
            return prior
        if prior is not None and (not isinstance(prior, str) or prior not in named):
            raise InputError(
                f"prior must be one of {', '.join(named)}, or what calibrate() or Prior.load() returns, "
                f"not {prior!r:.80}"
            )
        return named[prior or "default"]

    def _judge(self, scene: Scene, boxes: Boxes, iterations: int | None, prior: Prior | None) -> Verdicts:
        inside = clip(boxes, scene.size)
        shortest = sides(inside).min(axis=1)
        verdicts = Verdicts(inside.copy(), np.zeros(len(boxes)), np.zeros(len(boxes)))
        if prior is None:
            rows = np.flatnonzero(shortest > 0)
            if len(rows):
                rule = self.bundle.defaults if iterations is None else forced(iterations)
                verdicts.boxes[rows] = scene.move(inside[rows], rule)
            verdicts.quality[:] = verdicts.input_quality[:] = np.nan
            return verdicts
        decider = Decider(scene, self._closeup("a prior"), prior, self.bundle.defaults)
        rows = np.flatnonzero(shortest >= LEAST_SIDE)
        for start in range(0, len(rows), _CHUNK):
            some = rows[start : start + _CHUNK]
            for column, values in zip(verdicts, decider.decide(inside[some], boxes[some], iterations), strict=True):
                column[some] = values
        return verdicts

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._settings), ()

    def __repr__(self) -> str:
        return f"Refiner({str(self.bundle.folder)!r}, backend={self.backend!r}, threads={self.threads})"


def _check_count(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
