"""`Detector`: an image in, named objects out."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from .backends import BACKENDS, CPU_BACKEND, Backend
from .bundles.manifest import DetectorBundle, read_detector_bundle
from .errors import BundleError, InputError
from .geometry import Boxes, Floats, box_sizes, clip
from .inputs.box_formats import MAX_BOXES, BoxForm
from .inputs.checks import check_count
from .inputs.images import ImageLike
from .pipeline.detect import backbone_features, batched_nms, candidates, score_proposals, weighted
from .pipeline.scene import Scene
from .pipeline.self_test import self_test
from .refiner import Refiner
from .results import Detections, Proposals
from .session import Session


class Detector(Session):
    """Finds objects of the classes that it was trained on. One instance serves many threads.

    Args:
        model: A bundle folder, or "ts2c-voc07", which ships with tightbox and is the default. That one knows Pascal
            VOC's 20 classes, and downloads its backbone (88 MB) from Hugging Face on first use.
        refiner: The bundle of the `Refiner` that proposes and tightens boxes. None is the shipped one.
        backend: As for `Refiner`, as are the other arguments. They hold for both models.
        precision: It may also be "int8", which is the default on ONNX Runtime's CPU backend if the bundle has that
            graph. Only the detector's backbone runs in int8.
    """

    bundle: DetectorBundle

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        backend: str | Backend = "auto",
        threads: int | None = None,
        *,
        precision: str | None = None,
        device: int | str = 0,
        engines: str | os.PathLike[str] | None = None,
        refiner: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(refiner, str | os.PathLike | None):
            raise InputError(
                f"refiner must be a bundle folder, not a {type(refiner).__name__}; "
                "the detector opens its own, which detector.refiner gives you"
            )
        self.bundle = read_detector_bundle(model)
        self._open(model, backend, threads, precision, device, engines)
        open_refiner = partial(Refiner, refiner, threads=threads, device=device, engines=engines)
        open_refiner = partial(open_refiner, precision=None if precision == "int8" else precision)
        proposer = open_refiner(CPU_BACKEND.name if isinstance(backend, Backend) or self._is_reference else backend)
        if backend == "auto" and proposer.backend != self.backend:
            # One of them failed its self-test on the better backend. They share an image, so both take the other.
            kind = max(self.backend, proposer.backend, key=list(BACKENDS).index)
            self._open(model, kind, threads, precision, device, engines)
            self._settings["backend"], proposer = backend, open_refiner(kind)
            if not self._is_reference:
                for session in (self, proposer):
                    self_test(session.bundle, session._backend)
        self._refiner: Refiner | None = proposer
        self._settings["refiner"] = None if refiner is None else str(proposer.bundle.folder)

    @property
    def _is_reference(self) -> bool:
        """Whether it runs on the backend that the others are tested against, and that "auto" takes last."""
        return self.backend == CPU_BACKEND.name

    @property
    def refiner(self) -> Refiner:
        """The one that proposes and tightens."""
        return self._unless_closed(self._refiner)

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes that it knows."""
        return self.bundle.labels

    def detect(
        self,
        image: ImageLike | Scene,
        min_score: float = 0.3,
        *,
        top_k: int = 100,
        proposals: Any = None,
        refine: bool = False,
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
    ) -> Detections:
        """Find objects, best first.

        Args:
            image: As for `Refiner.refine`. A scene must come from this detector's `refiner`.
            min_score: From 0 to 1. Detections that score less are left out.
            top_k: The most detections to return.
            proposals: (N, 4) boxes to choose among. None takes them from `Refiner.propose`, by "thorough", and
                then their own scores count towards those of the detections.
            refine: Tighten the detections with `Refiner.refine`.
            box_format: Of the boxes that come back, as are `units`, and of proposals given as plain numbers.

        Raises:
            InputError: The image, a proposal or an argument cannot be used.
        """
        form, backend, refiner, bundle = BoxForm(box_format, units), self._backend, self.refiner, self.bundle
        check_count("top_k", top_k, 0, MAX_BOXES)
        if isinstance(min_score, bool) or not isinstance(min_score, Real) or not 0 <= float(min_score) <= 1:
            raise InputError(f"min_score must be a number from 0 to 1, not {min_score!r:.80}")
        given_form = form
        if isinstance(proposals, Proposals):
            given_form, proposals = BoxForm(proposals.box_format, proposals.units), proposals.boxes
        given = None if proposals is None else given_form.read(proposals)
        scene = refiner.scene_of(image, channel_order)
        if given is None:
            # Neither needs the other, so with two threads or more, each uses the cores while the other would wait.
            jobs: list[Callable[[], Any]] = [
                partial(backbone_features, backend, bundle.resizing, scene.image),
                lambda: refiner.propose(scene, bundle.proposals, refiner.best_method),
            ]
            features, own = backend.in_batches(lambda rows: jobs[rows.start](), len(jobs), 1)
            boxes, weights = own.boxes.astype(np.float64), own.scores.clip(0, 1) ** bundle.objectness_weight
        else:
            features, weights = None, np.ones(len(given), np.float32)
            boxes = clip(given_form.to_pixels(given, scene.size), scene.size)
            given_form.warn_of_units(boxes, scene.size)
        usable = box_sizes(boxes).min(axis=1) > 0
        scored = weighted(
            score_proposals(backend, bundle.resizing, scene.image, boxes[usable], features), weights[usable]
        )
        found = batched_nms(
            candidates(map(self._checked, scored), float(min_score)), scene.size, bundle.nms_iou, int(top_k)
        )
        if refine:  # Two boxes may end on one object.
            found = found._replace(boxes=refiner.refine(scene, found.boxes, independent=True).boxes)
            found = batched_nms(found, scene.size, bundle.nms_iou, int(top_k))
        rows = form.from_pixels(found.boxes, scene.size).astype(np.float32)
        return Detections(
            rows, found.scores.astype(np.float32), [bundle.labels[each] for each in found.classes], box_format, units
        )

    def _checked(self, scored: tuple[Boxes, Floats]) -> tuple[Boxes, Floats]:
        """People edit a manifest to rename classes. With one name more or less, all the others would shift."""
        if (count := scored[1].shape[1]) != len(self.labels):
            raise BundleError(
                f"bundle {str(self.bundle.folder)!r} scores {count} classes but has {len(self.labels)} labels; "
                "restore its manifest"
            )
        return scored

    def close(self) -> None:
        super().close()
        self._refiner = None
