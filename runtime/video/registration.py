"""How each object moved between two frames, from its pixels alone.

It is Lucas-Kanade alignment of a small grey patch, for a shift and a scale on each axis. The patch is sampled with
Gaussian weights, so it changes smoothly with its position, and the motion is found to a fraction of a pixel.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..geometry import Boxes, Floats, box_sizes, enlarged, reduced_regions
from ..pipeline.scene import Scene
from .table import Table

_VIEW_CONTEXT, _VIEW_SIDE = 1.5, 60
_TILE_SIDE = _VIEW_SIDE + 3  # A region is rounded outward at both ends, and a tile repeats its last row and column.
_PATCH_CONTEXT, _PATCH_SIDE = 1.12, 20  # The outline of a plain object is all that there is to follow.
_BLUR, _MIN_BLUR = 0.6, 0.7  # The Gaussian's deviation, in the patch's cells and in the view's pixels.
_MAX_STEPS = 3
_MAX_STEP, _LAST_STEP, _SAME_GUESS = 0.1, 0.006, 0.03  # Of the patch.
_GUESS_ERROR = 0.05  # Of the patch. Where the pixels say nothing, as along a stripe, the guess stands.
_MIN_NOISE, _MAX_NOISE, _MIN_CONTRAST = 0.3, 4.0, 4.0  # In grey levels.
_CELLS_PER_SAMPLE = 6  # Blurred cells share their noise.

_CELLS = ((np.arange(_PATCH_SIDE) + 0.5) / _PATCH_SIDE - 0.5).astype(np.float32)
_X, _Y = (each.ravel() for each in np.meshgrid(_CELLS, _CELLS))
_CENTRE_WEIGHTS = np.exp(-3 * (_X**2 + _Y**2))  # The corners of a box are mostly background.
_GRADIENT = np.asarray(np.gradient(np.eye(_PATCH_SIDE, dtype=np.float32), axis=0)) * _PATCH_SIDE
_PIXELS = np.arange(_TILE_SIDE, dtype=np.float32) + 0.5
_GREY = np.array([0.3, 0.45, 0.25], np.float32)


@dataclass
class Views(Table):
    """A small grey copy of the frame around each box."""

    pixels: NDArray[np.float32]
    """(N, side, side). Each view fills the top left corner."""
    regions: Boxes
    """(N, 4): what it covers, in the frame's pixels."""
    extents: Floats
    """(N, 2): its width and height, in its own pixels."""

    @classmethod
    def empty(cls, count: int) -> Views:
        return cls(np.zeros((count, _TILE_SIDE, _TILE_SIDE), np.float32), np.zeros((count, 4)), np.zeros((count, 2)))

    @classmethod
    def cut(cls, scene: Scene, boxes: Boxes) -> Views:
        """For one batch of boxes that lie inside the frame."""
        regions, factors = reduced_regions(enlarged(boxes, _VIEW_CONTEXT), scene.size, _VIEW_SIDE)
        tiles = scene.image.tiles(regions, factors, _TILE_SIDE)
        tiles = tiles if isinstance(tiles, np.ndarray) else scene.backend.download(tiles)
        views = cls.empty(len(boxes))
        views.pixels[:, : tiles.shape[1], : tiles.shape[2]] = tiles.astype(np.float32) @ _GREY
        views.regions[:], views.extents[:] = regions * np.tile(factors, 2), regions[:, 2:] - regions[:, :2]
        return views

    def sample(self, centres: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """A patch of each (N, 2) centre and size, as (N, cells), and how far each cell lies inside its view, 0 to 1."""
        scale = self.extents / box_sizes(self.regions)
        spans, extents = (sizes * scale).astype(np.float32)[..., None], self.extents.astype(np.float32)[..., None]
        places = ((centres - self.regions[:, :2]) * scale).astype(np.float32)[..., None] + spans * _CELLS
        blur = np.maximum(spans * (_BLUR / _PATCH_SIDE), _MIN_BLUR)
        inside = (np.minimum(places, extents - places) / blur - 1).clip(0, 1)
        distances = (_PIXELS - places.clip(0, extents)[..., None]) / blur[..., None]
        weights = np.exp(np.maximum(-0.5 * distances * distances, -30)) * (extents > _PIXELS)[:, :, None]
        weights /= weights.sum(axis=3, keepdims=True)
        patches = weights[:, 1] @ self.pixels @ weights[:, 0].swapaxes(1, 2)
        return patches.reshape(len(sizes), -1), (inside[:, 1, :, None] * inside[:, 0, None]).reshape(len(sizes), -1)


class Motion(NamedTuple):
    shift: Floats
    """(N, 2): how far each box's centre moved, in pixels."""
    scale: Floats
    """(N, 2)"""
    error: Floats
    """(N,): the likely error of the shift, as a fraction of the box."""
    change: Floats
    """(N,): how much of the patch's contrast differs, beyond noise. It is 0 for a rigid object, and near 1 at a cut."""


class _Match(NamedTuple):
    """The weighted differences between two patches, split into their mean and the rest."""

    residuals: Floats
    weights: Floats
    offset: Floats
    spread: Floats
    """The variance of the residuals."""

    @classmethod
    def of(cls, differences: Floats, weights: Floats) -> _Match:
        total = weights.sum(axis=-1)
        offset = (differences * weights).sum(axis=-1) / total
        residuals = differences - offset[..., None]
        return cls(residuals, weights, offset, (residuals * residuals * weights).sum(axis=-1) / total)


def register(before: Views, after: Views, boxes: Boxes, guess: Floats, second_guess: Floats) -> Motion:
    """Find where the content of `boxes` has gone. The search starts at the better of two (N, 2) shifts."""
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(box_sizes(boxes), 1) * _PATCH_CONTEXT
    template, seen = before.sample(centres, sizes)
    square = template.reshape(-1, _PATCH_SIDE, _PATCH_SIDE)
    down, across = (_GRADIENT @ square).reshape(template.shape), (square @ _GRADIENT.T).reshape(template.shape)
    # How the patch changes with a shift in x and y, a scale in x and y, and the frame's brightness.
    slopes = np.stack([across, down, across * _X, down * _Y, np.full_like(across, 1000)], axis=1)
    seen = seen * _CENTRE_WEIGHTS + 1e-9

    def compare(pose: Floats) -> _Match:
        patch, inside = after.sample(centres + pose[:, :2] * sizes, sizes * np.exp(pose[:, 2:4]))
        return _Match.of(patch - template, seen * (inside + 1e-6))

    start = np.zeros((len(boxes), 5))
    start[:, :2] = guess / sizes
    found = compare(start)
    if (np.abs(second_guess - guess) > _SAME_GUESS * sizes).any():
        second_start = np.hstack([second_guess / sizes, start[:, 2:]])
        second = compare(second_start)
        is_better = second.spread < found.spread
        for column, other in zip((start, *found), (second_start, *second), strict=True):
            column[is_better] = other[is_better]

    pose = start.copy()
    for _ in range(_MAX_STEPS):
        residuals, weights, spread = found.residuals, found.weights, found.spread + _MIN_NOISE**2
        # Cells that fit badly count less: they are background that moves otherwise, or something in front.
        weighted = slopes * (weights / (1 + residuals**2 / (2 * spread[:, None])))[:, None]
        stiffness = (_CELLS_PER_SAMPLE * spread / _GUESS_ERROR**2)[:, None]
        covariance = np.linalg.inv(weighted @ slopes.swapaxes(1, 2) + stiffness[..., None] * np.eye(5))
        pull = weighted @ residuals[..., None] + (stiffness * (pose - start))[..., None]
        step = np.minimum(np.maximum((covariance @ pull)[:, :4, 0], -_MAX_STEP), _MAX_STEP)
        pose[:, :4] -= step
        if np.abs(step).max() < _LAST_STEP:  # So short a step changes the patch as its slopes say.
            found = _Match.of(residuals + found.offset[:, None] - (step[:, None] @ slopes[:, :4])[:, 0], weights)
            break
        found = compare(pose)

    residuals, weights, offset, spread = found
    # Sensor noise is in every cell, and a change of shape is in a few. For Gaussian noise the median square is 0.45.
    squares = np.sort(residuals**2 + (weights < 0.01) * 1e6, axis=1)
    median = squares[np.arange(len(boxes)), (weights >= 0.01).sum(axis=1) // 2]
    noise = np.minimum(3 * median, _MAX_NOISE**2)
    contrast = _Match.of(np.stack([template, template + residuals]), weights).spread.sum(axis=0) + 2 * _MIN_CONTRAST**2
    change = (np.maximum(spread - noise, 0) + offset**2 / 20) / contrast
    error = np.sqrt(_CELLS_PER_SAMPLE * (spread + _MIN_NOISE**2) * (covariance[:, 0, 0] + covariance[:, 1, 1]) / 2)
    return Motion(pose[:, :2] * sizes, np.exp(pose[:, 2:4]), error, change)
