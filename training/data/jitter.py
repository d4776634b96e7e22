"""Jitter: making imprecise boxes from true ones, for training and for benchmarks."""

from __future__ import annotations

import csv
from pathlib import Path

import numpy as np

from runtime.errors import InputError
from runtime.geometry import Boxes, Floats, Size, box_sizes, clip, iou

# For each kind of error, the range over which a side moves outward, as a fraction of the box's width or height.
_SIDE_MOVES = {"sloppy": (-0.05, 0.25), "near": (-0.08, 0.08), "shaky": (-0.25, 0.25), "exact": (0.0, 0.0)}
_STEADY_SIDES = 0.4  # The fraction of a shaky box's sides that move a tenth as far.
_MAX_SCALING = 0.4
_MIN_CROWD_IOU = 0.3
_CROWD_SPREAD = np.array([0.13, 0.047, 0.13, 0.047])


def jitter(
    truth: Boxes,
    kind: str,
    size: Size,
    rng: np.random.Generator,
    alpha: float = 0.35,
    beta: float = 0.5,
    t: float = 0.3,
) -> Boxes:
    """One box with this kind of error for each (N, 4) true box, clipped to an image of `size`.

    `alpha` (the largest shift), `beta` (the largest change of scale) and `t` (the lowest IoU) are the UBBR paper's, and
    apply only to the kind "rough".
    """
    if kind == "rough":
        return clip(_rough(truth, rng, alpha, beta, t), size)
    if kind == "crowd":
        return crowd_jitter(truth, _crowd_like_errors(len(truth) + 8, rng), size, rng)
    if kind == "scaled":
        growth = rng.uniform(-_MAX_SCALING, _MAX_SCALING, (len(truth), 1)) / 2
        return clip((truth + growth * np.hstack([-box_sizes(truth), box_sizes(truth)])).astype(truth.dtype), size)
    moves = rng.uniform(*_SIDE_MOVES[kind], size=truth.shape) * np.tile(box_sizes(truth), 2) * (-1, -1, 1, 1)
    if kind == "shaky":
        moves[rng.random(truth.shape) < _STEADY_SIDES] *= 0.1
    return clip((truth + moves).astype(truth.dtype), size)


def read_crowd_errors(path: Path) -> Floats:
    """(N, 4): how far each side of a crowd worker's box is from an expert's, as a fraction of the expert's size."""
    columns = [f"{who}_{side}" for who in ("crowd", "expert") for side in ("x1", "y1", "x2", "y2")]
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            pairs = np.array([[row[name] for name in columns] for row in csv.DictReader(file)], float).reshape(-1, 2, 4)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{str(path)!r} must be a CSV of numbers with the columns {', '.join(columns)}") from error
    pairs = pairs[iou(pairs[:, 0], pairs[:, 1]) >= _MIN_CROWD_IOU]
    if not len(pairs):
        raise InputError(f"{str(path)!r} has no pair of boxes that overlap by an IoU of {_MIN_CROWD_IOU}; check it")
    return (pairs[:, 0] - pairs[:, 1]) / np.tile(box_sizes(pairs[:, 1]), 2)


def crowd_jitter(truth: Boxes, errors: Floats, size: Size, rng: np.random.Generator) -> Boxes:
    """Add one of the measured `errors` to each true box. Half of the time, the error's x and y are swapped."""
    drawn = errors[rng.integers(len(errors), size=len(truth))]
    drawn = np.where(rng.random((len(truth), 1)) < 0.5, drawn[:, [1, 0, 3, 2]], drawn)
    return clip((truth + drawn * np.tile(box_sizes(truth), 2)).astype(truth.dtype), size)


def _crowd_like_errors(count: int, rng: np.random.Generator) -> Floats:
    """Up to `count` errors as from `read_crowd_errors`, drawn from a distribution that was fitted to real ones.

    The real ones are those of Branson, Van Horn and Perona (2017). A worker's care varies from box to box, one axis
    is less certain than the other, and a side errs further outward than inward.
    """
    spread = _CROWD_SPREAD * np.exp(rng.normal(0, 0.45, (count, 1)))
    outward = spread * (rng.exponential(size=(count, 4)) - 0.58 * rng.exponential(size=(count, 4)))
    errors, unit = outward * (-1, -1, 1, 1), np.array([0.0, 0, 1, 1])
    return np.asarray(errors[iou(unit + errors, unit) >= _MIN_CROWD_IOU])


def _rough(truth: Boxes, rng: np.random.Generator, alpha: float, beta: float, t: float) -> Boxes:
    """UBBR's equations 1 and 2. A box whose IoU is under t is drawn again."""
    boxes, pending = truth.copy(), np.arange(len(truth))
    for _ in range(10_000):
        if not len(pending):
            return boxes
        true_sizes = box_sizes(truth[pending])
        centres = truth[pending, :2] + true_sizes * (0.5 + rng.uniform(-alpha, alpha, true_sizes.shape))
        scales = np.exp(rng.uniform(np.log(1 - beta), np.log(1 + beta), true_sizes.shape))
        half_sizes = true_sizes * scales / 2
        boxes[pending] = np.hstack([centres - half_sizes, centres + half_sizes])
        pending = pending[iou(boxes[pending], truth[pending]) < t]
    raise InputError(f"almost no random box reaches IoU {t}; lower boxes.t, boxes.alpha or boxes.beta")
