"""An image and its feature map."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from ..backends import Backend, DeviceTensor
from ..backends.host_image import BackendImage
from ..bundles.manifest import Defaults
from ..errors import InputError
from ..geometry import Boxes, Mask, Size, rescale
from ..inputs.resizing import Resizing
from .first_stage import run_passes
from .rows import may_have_rows


class Scene:
    """What `Refiner.encode` returns. Its feature map stays in the backend, so only that `Refiner` can use it."""

    def __init__(self, image: BackendImage, resizing: Resizing, backend: Backend) -> None:
        self.image, self.backend = image, backend
        self.input_size = resizing.size_for(image.size)
        self._features: DeviceTensor = None

    @property
    def size(self) -> Size:
        """Width and height of the upright image."""
        return self.image.size

    def features(self) -> DeviceTensor:
        """The backbone runs on first use. An image whose boxes are all close to their objects never needs it."""
        if self._features is None:
            self._features = self.backend.run("encoder", pixels=self.image.resized(self.input_size))["features"]
        return self._features

    def to_input(self, boxes: Boxes) -> Boxes:
        """From the image's pixels to the encoder's."""
        return rescale(boxes, self.size, self.input_size)

    def from_input(self, boxes: Boxes) -> Boxes:
        return rescale(boxes.astype(np.float64), self.input_size, self.size)

    def start_pass(self, boxes: Boxes) -> DeviceTensor:
        """One pass for one batch, without waiting for it. The result is in the encoder's pixels."""
        start = self.to_input(boxes).astype(np.float32)
        return self.backend.run("head", features=self.features(), boxes=start)["refined"]

    def move(self, boxes: Boxes, active: Mask, rule: Defaults, first_pass: Boxes | None = None) -> Boxes:
        """The first stage's passes, for the active boxes. They lie inside the image. `first_pass` is `start_pass`'s."""
        if not may_have_rows(active):  # Then the image need not be encoded.
            return boxes
        start = self.to_input(boxes).astype(np.float32)
        first_pass = None if first_pass is None else first_pass.astype(np.float32)
        end = run_passes(self.backend, self.features(), start, active, self.input_size, rule, first_pass)
        moved = (end != start).any(axis=1, keepdims=True)
        return np.where(moved, self.from_input(end), boxes)

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "a Scene cannot be pickled, as its feature map lives in its Refiner's backend; "
            "send the image, and encode it where it is needed"
        )

    def __copy__(self) -> Scene:
        """Nothing in a scene can be changed, so it serves as its own copy."""
        return self

    def __deepcopy__(self, _: object) -> Scene:
        return self

    def __repr__(self) -> str:
        return f"Scene(size={self.size})"
