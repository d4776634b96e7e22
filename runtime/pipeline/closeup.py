"""Running the close-up stage: a uint8 tile is cut around each box, and the graph crops it and scores its sides."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backends.host_image import reduced_regions
from ..bundles.graphs import MAX_TILE_SHRINK, largest_tile
from ..bundles.manifest import CloseUpSettings
from ..geometry import Boxes, Floats, Mask, enlarged
from ..priors import IS_EARLY, KINDS, MOVING
from .blank import find_blank, may_be_blank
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


def run_closeup(
    scene: Scene, settings: CloseUpSettings, crop_boxes: Boxes, given: Boxes, neighbours: Boxes | None = None
) -> CloseUpOutput:
    """Run it on a crop around each of one or more boxes that lie inside the image.

    `given` holds the caller's box for each crop. The two differ once the first stage has moved a box.
    `neighbours` is as from `nearest_neighbours`. Without it, each box is taken to be alone.
    """
    count, step = len(given), scene.backend.batch_size
    if neighbours is None:
        neighbours = np.zeros((count, settings.neighbours, 4))
    kinds, blank = np.zeros((count, len(KINDS))), np.empty(count, bool)
    sides = np.full((count, len(MOVING), 4, len(settings.bins)), 1 / len(settings.bins))
    for start in range(0, count, step):
        rows = slice(start, start + step)
        output = _run_batch(scene, settings, crop_boxes[rows], given[rows], neighbours[rows])
        in_graph = IS_EARLY | (output.kinds.shape[1] == len(KINDS))
        kinds[rows, in_graph], sides[rows, in_graph[1:]], blank[rows] = output
    return CloseUpOutput(kinds, sides, blank)


def _run_batch(
    scene: Scene, settings: CloseUpSettings, crop_boxes: Boxes, given: Boxes, neighbours: Boxes
) -> CloseUpOutput:
    backend, image = scene.backend, scene.image
    windows = enlarged(crop_boxes, settings.context)
    regions, factors = reduced_regions(windows, image.size, settings.size * MAX_TILE_SHRINK, border=1)
    tiles = image.tiles(regions, factors, largest_tile(settings))

    scale, origin = np.tile(factors, 2), np.tile(regions[:, :2], 2)
    in_image = {"boxes": crop_boxes, "given": given, "bounds": np.array([0, 0, *image.size])}
    on_tiles = {name: (boxes / scale - origin).astype(np.float32) for name, boxes in in_image.items()}
    if settings.neighbours:
        on_tiles["neighbours"] = (neighbours / scale[:, None] - origin[:, None]).astype(np.float32)
    outputs = backend.run("closeup", tiles=tiles, **on_tiles)

    # Tiles on a GPU stay there, so every box takes the full check.
    blank = may_be_blank(tiles, on_tiles["boxes"]) if isinstance(tiles, np.ndarray) else np.ones(len(given), bool)
    if blank.any():
        blank[blank] = find_blank(backend, image, crop_boxes[blank])
    return CloseUpOutput(backend.download(outputs["kinds"]), backend.download(outputs["sides"]), blank)
