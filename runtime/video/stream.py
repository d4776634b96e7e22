"""`VideoStream`: a camera's frames and a tracker's boxes in, tight and steady boxes out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from ..geometry import Boxes
from ..inputs.images import ImageLike
from ..inputs.interop import SupervisionDetections, is_detections, with_boxes
from ..pipeline.refine import RefinedBoxes
from ..pipeline.request import Request
from ..pipeline.scene import Scene
from ..priors import Prior
from ..results import Refinement
from .frame import refine_frame
from .ids import TrackId, read_ids
from .memory import Memory, remember, tracks_for

_SupervisionDetections = TypeVar("_SupervisionDetections", bound=SupervisionDetections)


class VideoStream:
    """What `Refiner.video` returns. Use one for each camera, and give it that camera's frames in order.

    It remembers each track's recent frames, and forgets a track that has been absent for 30.
    """

    def __init__(
        self, request: Callable[..., Request], run: Callable[[Request, ImageLike | Scene, str, Boxes], Refinement]
    ) -> None:
        self._request, self._run = request, run
        self._memory: Memory | None = None
        self._last_request: Request | None = None

    @property
    def ids(self) -> list[TrackId]:
        """The tracks that it remembers."""
        return [] if self._memory is None else list(self._memory.tracks.ids)

    def reset(self) -> None:
        """Forget every track, as for a new video."""
        self._memory = None

    @overload
    def refine(
        self,
        frame: ImageLike | Scene,
        boxes: _SupervisionDetections,
        *,
        ids: Any = ...,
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
        frame: ImageLike | Scene,
        boxes: ArrayLike,
        box_format: str = ...,
        units: str = ...,
        channel_order: str = ...,
        iterations: int | None = ...,
        margin: float = ...,
        prior: str | Prior | None = ...,
        *,
        ids: Any = ...,
        independent: bool = ...,
        max_move: float | None = ...,
    ) -> Refinement: ...

    def refine(
        self,
        frame: ImageLike | Scene,
        boxes: Any,
        box_format: str = "xyxy",
        units: str = "pixels",
        channel_order: str = "rgb",
        iterations: int | None = None,
        margin: float = 0,
        prior: str | Prior | None = None,
        *,
        ids: Any = None,
        independent: bool = False,
        max_move: float | None = None,
    ) -> Any:
        """Refine the next frame's boxes. The options and the result are those of `Refiner.refine`.

        Args:
            ids: Each box's track, as a whole number or a string. A box with None, NaN or a negative number has no
                track, and is refined from this frame alone. `supervision.Detections` bring their `tracker_id`.

        Raises:
            InputError: The frame, a box, an id or an option cannot be used. The stream is then as it was before.
        """
        request = self._request(box_format, units, iterations, margin, prior, independent, max_move)
        given = request.form.read(boxes)
        track_ids = read_ids(ids, boxes, len(given))
        memory = self._memory if _same_evidence(request, self._last_request) else None

        def refine_pixels(scene: Scene, pixels: Boxes) -> RefinedBoxes:
            nonlocal memory
            tracks = tracks_for(memory, scene, pixels, track_ids, request.bundle.closeup is not None)
            refined = refine_frame(request, scene, pixels, tracks, learns_habit=prior is None)
            memory = remember(memory, tracks, scene.size)
            return refined

        result = self._run(replace(request, refine_pixels=refine_pixels), frame, channel_order, given)
        self._memory, self._last_request = memory, request
        return with_boxes(boxes, result.boxes, result.changed) if is_detections(boxes) else result


def _same_evidence(request: Request, last: Request | None) -> bool:
    """Whether the two ask the model the same question, so that its answers can be pooled."""
    if last is None or request.iterations != last.iterations:
        return False
    if request.prior is last.prior or request.prior is None or last.prior is None:
        return request.prior is last.prior
    return np.array_equal(request.prior.shares, last.prior.shares) and np.array_equal(
        request.prior.tilts, last.prior.tilts
    )
