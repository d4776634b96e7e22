"""`Refiner`: an image and rough boxes in, tight boxes out."""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from .backends import Backend
from .bundles.manifest import Bundle, CloseUpSettings, read_bundle
from .errors import InputError
from .geometry import Boxes, clip
from .inputs.box_formats import MAX_BOXES, BoxForm
from .inputs.checks import check_count, check_workers
from .inputs.images import ImageLike, on_gpu, read_reduced, snapshot
from .inputs.interop import SupervisionDetections, is_detections, with_boxes
from .pipeline.calibrate import learn_prior
from .pipeline.evidence import EvidenceCollector
from .pipeline.propose import METHODS
from .pipeline.request import Request
from .pipeline.scene import Scene
from .priors import Prior
from .results import Discovery, Proposals, Refinement
from .session import Session
from .system.ordered_map import ordered_map

if TYPE_CHECKING:
    from .video import VideoStream

_SupervisionDetections = TypeVar("_SupervisionDetections", bound=SupervisionDetections)


class Refiner(Session):
    """Tightens boxes around objects of any kind. One instance serves many threads, and pickles as its settings.

    Args:
        model: A bundle folder, or "ubbr-fast", which ships with tightbox and is the default.
        backend: "auto", "tensorrt", "onnxruntime-cuda", "openvino", "onnxruntime", or a `Backend` of your own.
        threads: CPU threads for one call. None is as many as the process or its container may use.
        precision: "fp16", "bf16" or "fp32". None is fp16 on TensorRT, bf16 on OpenVINO if the CPU has it, or fp32.
        device: The GPU's number, or "pycuda" for the app's current pycuda context.
        engines: The folder of TensorRT engines, as from `tightbox build --out`. None is the cache.
    """

    bundle: Bundle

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
        self.bundle = read_bundle(model)
        self._open(model, backend, threads, precision, device, engines)

    def encode(self, image: ImageLike, channel_order: str = "rgb") -> Scene:
        """Decode an image and run the backbone on it once. Pass the scene to `refine` in place of the image."""
        scene = Scene(self._backend.load_image(image, channel_order).owned(), self.bundle.resizing, self._backend)
        if self.bundle.window is None:  # Otherwise only proposing needs the whole image's feature map.
            scene.features()
        return scene

    @overload
    def refine(
        self,
        image: ImageLike | Scene,
        boxes: _SupervisionDetections,
        *,
        channel_order: str = ...,
        iterations: int | None = ...,
        margin: float = ...,
        prior: str | Prior | None = ...,
        independent: bool = ...,
        max_move: float | None = ...,
    ) -> _SupervisionDetections: ...

    @overload
    def refine(
        self,
        image: ImageLike | Scene,
        boxes: ArrayLike,
        box_format: str = ...,
        units: str = ...,
        channel_order: str = ...,
        iterations: int | None = ...,
        margin: float = ...,
        prior: str | Prior | None = ...,
        *,
        independent: bool = ...,
        max_move: float | None = ...,
    ) -> Refinement: ...

    def refine(
        self,
        image: ImageLike | Scene,
        boxes: Any,
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
        iterations: int | None = None,
        margin: float = 0,
        prior: str | Prior | None = None,
        *,
        independent: bool = False,
        max_move: float | None = None,
    ) -> Any:
        """Move each box onto the object that it overlaps most.

        Args:
            image: A path, encoded bytes, a PIL image, an array, or a scene from `encode`.
            boxes: (N, 4). A box may reach past the image; one with no area inside it comes back unchanged.
                For a `supervision.Detections`, the result is one too.
            box_format: "xyxy", "xywh", "cxcywh" or "yxyx".
            units: "pixels"; or "normalized" or "0-1000", for fractions of the image's width and height.
            channel_order: "bgr" for an array from OpenCV.
            iterations: Force this many passes on every box. By default a box moves only if it is expected to gain.
            margin: Pixels of padding around each tight box, as far as the image reaches.
            prior: How these boxes tend to be off: "rough", "loose", "close", or what `calibrate` learnt.
            independent: Refine each box as if it were alone, so that several may end on one object. Use it for
                proposals and a detector's candidates. By default, no box merges with a neighbour or swallows one.
            max_move: Leave a box as it is if any side would move by more than this fraction of its width or height.

        Raises:
            InputError: The image, a box or an argument cannot be used.
        """
        request = self.request(box_format, units, iterations, margin, prior, independent, max_move)
        given = request.form.read(boxes)
        return _as_given_type(boxes, self._run(request, image, channel_order, given))

    def refine_many(
        self,
        pairs: Iterable[tuple[ImageLike | Scene, Any]],
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
        iterations: int | None = None,
        margin: float = 0,
        prior: str | Prior | None = None,
        *,
        independent: bool = False,
        max_move: float | None = None,
        workers: int | None = None,
        return_errors: bool = False,
    ) -> Generator[Any, None, None]:
        """What `refine` returns for each (image, boxes) pair of a stream, in order. Only a few are held at once.

        Args:
            workers: Pairs worked on at once. None fills the CPUs, given this refiner's `threads`.
            return_errors: Yield a bad pair's `InputError` in its place, and go on. Otherwise it is raised in its turn.
        """
        request = self.request(box_format, units, iterations, margin, prior, independent, max_move)
        check_workers(workers)

        def prepare(number: int, pair: Any) -> Callable[[], Any]:
            """Copy a pair before the next one is read, since a source such as a camera may reuse its buffers."""
            try:
                with _naming_pair(number):
                    image, boxes = _unpair(pair)
                    given, detections = request.form.read(boxes), copy.copy(boxes) if is_detections(boxes) else None
                    image = self.encode(image, channel_order) if on_gpu(image) else snapshot(image)
            except InputError as error:
                return partial(fail, error)
            return partial(refine_pair, number, image, given, detections)

        def refine_pair(number: int, image: Any, given: Boxes, detections: Any) -> Any:
            try:
                with _naming_pair(number):
                    return _as_given_type(detections, self._run(request, image, channel_order, given))
            except InputError as error:
                return fail(error)

        def fail(error: InputError) -> InputError:
            if not return_errors:
                raise error
            return error

        return ordered_map(operator.call, starmap(prepare, _numbered(pairs)), workers or self.workers)

    def video(self) -> VideoStream:
        """A new stream, for one camera. It refines a tracker's boxes frame after frame, and keeps them steady."""
        from .video import VideoStream  # An app that has no video starts sooner without it.

        return VideoStream(self.request, self._run)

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
        form, closeup = BoxForm(box_format, units), self.require_closeup("calibrate")
        collector, backend = EvidenceCollector(closeup), self._backend  # It outlives a close() that comes meanwhile.
        for number, pair in _numbered(pairs):
            with _naming_pair(number):
                image, given = _unpair(pair)
                rows, scene = form.read(given), self._scene_on(backend, image, channel_order)
            boxes = form.to_pixels(rows, scene.size)
            form.warn_of_units(boxes, scene.size)
            collector.add(scene, boxes)
            if not collector.room:
                break
        return learn_prior(collector.evidence(), closeup)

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
            method: "objectness"; "thorough", which tightens more of its boxes; or "paper", for UBBR's own.
                None is the first if the bundle has an objectness head.
            box_format: Of the boxes that come back, as are `units`.

        Raises:
            InputError: The image or an argument cannot be used.
        """
        form = BoxForm(box_format, units)
        check_count("top_k", top_k, 0, MAX_BOXES)
        search, reduction = METHODS[self.find_method(method)], 1
        if not isinstance(image, Scene):
            image, reduction = read_reduced(image, channel_order, self.bundle.resizing.max_reduction)
        scene = self.scene_of(image, channel_order)
        boxes, scores = search(scene, self.bundle, int(top_k))
        size = scene.size[0] * reduction, scene.size[1] * reduction
        rows = form.from_pixels(clip(scene.from_input(boxes) * reduction, size), size)
        return Proposals(rows.astype(np.float32), scores.astype(np.float32), box_format, units)

    def discover(
        self,
        image: ImageLike | Scene,
        method: str | None = None,
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
    ) -> Discovery:
        """The one main object: the best proposal, or where there is none, the whole image with a score of 0."""
        form, scene = BoxForm(box_format, units), self.scene_of(image, channel_order)
        best = self.propose(scene, 1, method, box_format, units)
        if len(best.boxes):
            return Discovery(best.boxes, best.scores, box_format, units)
        whole = form.from_pixels(np.array([[0.0, 0.0, *scene.size]]), scene.size)
        return Discovery(whole.astype(np.float32), np.zeros(1, np.float32), box_format, units)

    def find_method(self, method: str | None) -> str:
        """The method that `propose` takes this argument to mean."""
        has_objectness = "seeder" in self.bundle.graphs
        if method is None:
            return "objectness" if has_objectness else "paper"
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(f"method must be None or one of {', '.join(METHODS)}, not {method!r:.80}")
        if method != "paper" and not has_objectness:
            raise InputError(
                f"bundle {str(self.bundle.folder)!r} has no objectness head; "
                "use method='paper', or train with proposer.enabled=true"
            )
        return method

    @property
    def best_method(self) -> str:
        """The method of `propose` that gives the tightest boxes with this bundle."""
        return "thorough" if "seeder" in self.bundle.graphs else "paper"

    def scene_of(self, image: ImageLike | Scene, channel_order: str) -> Scene:
        """Unlike `encode`, this does not copy the image, and runs the backbone only when it is needed."""
        return self._scene_on(self._backend, image, channel_order)

    def _scene_on(self, backend: Backend, image: ImageLike | Scene, channel_order: str) -> Scene:
        if not isinstance(image, Scene):
            return Scene(backend.load_image(image, channel_order), self.bundle.resizing, backend)
        if image.backend is not backend:
            raise InputError("this scene comes from another Refiner; encode the image with this one")
        return image

    def require_closeup(self, wanted_for: str) -> CloseUpSettings:
        """The close-up stage's settings, or an error that says what needs them."""
        if self.bundle.closeup is None:
            raise InputError(
                f"{wanted_for} needs a close-up stage, and bundle {str(self.bundle.folder)!r} has none; "
                "use the shipped model, or train with closeup.enabled=true"
            )
        return self.bundle.closeup

    def find_prior(self, prior: str | Prior | None) -> Prior | None:
        """The prior that `refine` takes this argument to mean. A one-stage bundle has none."""
        if prior is None and self.bundle.closeup is None:
            return None
        named = self.require_closeup("a prior").priors
        if isinstance(prior, Prior):
            return prior
        if prior is not None and (not isinstance(prior, str) or prior not in named):
            raise InputError(
                f"prior must be one of {', '.join(named)}, or what calibrate() or Prior.load() returns, "
                f"not {prior!r:.80}"
            )
        return named[prior or "default"]

    def request(
        self,
        box_format: str,
        units: str,
        iterations: int | None,
        margin: float,
        prior: str | Prior | None,
        independent: bool,
        max_move: float | None,
    ) -> Request:
        """`refine`'s options, checked."""
        return Request(
            self.bundle, BoxForm(box_format, units), iterations, margin, self.find_prior(prior), independent, max_move
        )

    def _run(self, request: Request, image: ImageLike | Scene, channel_order: str, given: Boxes) -> Refinement:
        reduction = 1
        if not isinstance(image, Scene):
            image, reduction = read_reduced(image, channel_order, partial(request.max_reduction, given))
        return request.run(self.scene_of(image, channel_order), given, reduction)


def _as_given_type(given: Any, result: Refinement) -> Any:
    return with_boxes(given, result.boxes, result.changed) if is_detections(given) else result


def _numbered(pairs: Any) -> Iterator[tuple[int, Any]]:
    return enumerate(pairs if isinstance(pairs, Iterable) else [pairs])


def _unpair(pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError("it is not an (image, boxes) pair; give [(image, boxes), ...]")
    return pair[0], pair[1]


@contextmanager
def _naming_pair(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"pair {number}: {error}") from error
