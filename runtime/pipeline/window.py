"""Running the first stage on a window around each box. Only boxes that may be far off pay for it."""

from __future__ import annotations

import numpy as np

from ..backends import DeviceTensor
from ..bundles.manifest import WindowSettings
from ..geometry import Boxes, box_sizes, clip, enlarged, relative_to
from .crops import Tiles
from .scene import Scene


def run_pass(scene: Scene, settings: WindowSettings, boxes: Boxes) -> Boxes:
    """One pass of the first stage, for one or more boxes that lie inside the image."""
    backend = scene.backend

    def run_batch(rows: slice) -> Boxes:
        return backend.download(start_pass(scene, settings, boxes[rows]))

    refined = np.concatenate(backend.in_batches(run_batch, boxes.shape[0], backend.batch_size))
    return finish_pass(boxes, refined, settings, scene.size)


def start_pass(scene: Scene, settings: WindowSettings, boxes: Boxes) -> DeviceTensor:
    """One pass for one batch, without waiting for it. Download the result, and give it to `finish_pass`."""
    windows = windows_around(boxes, settings, scene.size)
    crops = Tiles.cut(scene.image, windows, settings.size).crop(scene.backend, "window_crop", windows, context=1)
    on_crops = (relative_to(boxes, windows) * settings.size).astype(np.float32)
    return scene.backend.run("window", crops=crops, boxes=on_crops)["refined"]


def finish_pass(boxes: Boxes, refined: Boxes, settings: WindowSettings, size: tuple[int, int]) -> Boxes:
    """From the crops' pixels to the image's."""
    windows = windows_around(boxes, settings, size)
    return windows[:, [0, 1, 0, 1]] + refined * (box_sizes(windows)[:, [0, 1, 0, 1]] / settings.size)


def windows_around(boxes: Boxes, settings: WindowSettings, size: tuple[int, int]) -> Boxes:
    return clip(enlarged(boxes, settings.context), size)
