"""Running the close-up stage: a tile is cut around each box and cropped, and the graph scores its sides."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..backends import DeviceTensor
from ..bundles.manifest import CloseUpSettings
from ..geometry import Boxes, Floats, Mask, enlarged, relative_to
from ..priors import IS_EARLY, KINDS, MOVING
from .blank import Thumbnails, may_be_blank
from .crops import Tiles
from .scene import Scene

MIN_SIDE = 2.0
"""In pixels. A thinner box shows nothing to judge it by."""


class CloseUpOutput(NamedTuple):
    kinds: Floats
    """(N, kinds): how well each kind of error fits the box, before any prior."""
    sides: Floats
    """(N, moving kinds, 4, bins): where each side of the object lies, if the error is of that kind."""
    blank: Mask
    """(N,): there is nothing in the box, or just around it."""
    first_pass: Boxes | None = None
    """(N, 4): what `start_pass` gave for each box, if there was one."""


def run_closeup(
    scene: Scene,
    settings: CloseUpSettings,
    crop_boxes: Boxes,
    given: Boxes,
    neighbours: Boxes | None = None,
    start_pass: Callable[[Boxes], DeviceTensor] | None = None,
) -> CloseUpOutput:
    """Run it on a crop around each of one or more boxes that lie inside the image.

    `given` holds the caller's box for each crop. The two differ once the first stage has moved a box.
    `neighbours` is as from `nearest_neighbours`. Without it, each box is taken to be alone.
    `start_pass` starts the first stage on a batch of the boxes, so that the host waits once for both stages.
    """
    count, backend = len(given), scene.backend
    near = np.zeros((count, settings.neighbours, 4)) if neighbours is None else neighbours
    kinds, blank, first_pass = np.zeros((count, len(KINDS))), np.ones(count, bool), np.empty((count, 4))
    sides = np.full((count, len(MOVING), 4, len(settings.bins)), 1 / len(settings.bins))

    def run_batch(rows: slice) -> None:
        boxes = crop_boxes[rows]
        tiles = Tiles.cut(scene.image, enlarged(boxes, settings.context), settings.size)
        results = run_graph(scene, settings, tiles, boxes, given[rows], near[rows])
        if start_pass is not None:
            results["first_pass"] = start_pass(boxes)
        if isinstance(tiles.pixels, np.ndarray):
            thumbnails, suspects = None, may_be_blank(tiles.pixels, tiles.locate(boxes))
            if suspects.any():
                suspects[suspects] = Thumbnails.of(scene.image, boxes[suspects]).find_blank()
            blank[rows] = suspects
        else:  # Tiles on a GPU stay there, so every box takes the full check.
            thumbnails = Thumbnails.of(scene.image, boxes)
            results["thumbnails"] = thumbnails.pixels

        found = dict(zip(results, backend.download_all(list(results.values())), strict=True))
        in_graph = IS_EARLY | (found["kinds"].shape[1] == len(KINDS))
        kinds[rows, in_graph], sides[rows, in_graph[1:]] = found["kinds"], found["sides"]
        if start_pass is not None:
            first_pass[rows] = found["first_pass"]
        if thumbnails is not None:
            blank[rows] = thumbnails._replace(pixels=found["thumbnails"]).find_blank()

    backend.in_batches(run_batch, count, backend.batch_size)
    return CloseUpOutput(kinds, sides, blank, None if start_pass is None else first_pass)


def run_graph(
    scene: Scene, settings: CloseUpSettings, tiles: Tiles, boxes: Boxes, given: Boxes, neighbours: Boxes
) -> dict[str, DeviceTensor]:
    if settings.takes_tiles:
        inputs = {"tiles": tiles.pixels, "boxes": tiles.locate(boxes), "bounds": tiles.bounds}
        given, neighbours = tiles.locate(given), tiles.locate(neighbours.swapaxes(0, 1)).swapaxes(0, 1)
    else:
        inputs = {"crops": tiles.crop(scene.backend, "crop", boxes, settings.context)}
        given, neighbours = relative_to(given, boxes), relative_to(neighbours, boxes[:, None])
    inputs["given"] = given.astype(np.float32)
    if settings.neighbours:
        inputs["neighbours"] = neighbours.astype(np.float32)
    return scene.backend.run("closeup", **inputs)
