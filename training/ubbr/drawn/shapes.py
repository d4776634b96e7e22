"""Outlines and paths as (N, 2) points. A unit outline fills the unit square, and `fit` maps it onto a quad."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from .dice import Dice

Points = NDArray[np.float64]

SQUARE: Points = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
_ANGLES = np.linspace(0, 2 * math.pi, 48, endpoint=False)
_RAYS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
DISC: Points = (_RAYS + 1) / 2
_HARMONICS = np.arange(2, 10)[:, None]


def rectangle(x: float, y: float, width: float, height: float) -> Points:
    """A quad, clockwise from its top left corner."""
    return np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]], dtype=np.float64)


def turned(x: float, y: float, width: float, height: float, angle: float = 0) -> Points:
    """A quad turned about its centre (x, y)."""
    cos, sin = math.cos(angle), math.sin(angle)
    return (SQUARE - 0.5) @ np.array([[width * cos, width * sin], [-height * sin, height * cos]]) + (x, y)


def homography(source: Points, target: Points) -> Points:
    return cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))


def project(points: Points, matrix: Points) -> Points:
    return cv2.perspectiveTransform(points[None], matrix)[0]


def fit(outline: Points, quad: Points) -> Points:
    return project(outline, homography(SQUARE, quad))


def to_unit(points: Points) -> Points:
    shifted = points - points.min(axis=0)
    return shifted / shifted.max(axis=0)


def rounded(width: float, height: float, radius: float) -> Points:
    """The unit outline of a rectangle of this size with round corners."""
    corner = min(radius, width / 2, height / 2) / np.array([width, height])
    return _RAYS * corner + np.where(_RAYS > 0, 1 - corner, corner)


def blob(dice: Dice, roughness: float) -> Points:
    weights, phases = dice.rng.standard_normal((2, len(_HARMONICS), 1))
    waves = (weights / _HARMONICS * np.cos(_HARMONICS * _ANGLES + 6 * phases)).sum(axis=0)
    return to_unit(_RAYS * np.exp(roughness * waves)[:, None])


def polygon(dice: Dice) -> Points:
    """A regular or irregular polygon, or a star."""
    is_star = dice.chance(0.2)
    count = dice.randint(3, 8) * (1 + is_star)
    angles = (np.arange(count) + dice.choice([0, 0.35]) * dice.rng.uniform(-1, 1, count)) * 2 * math.pi / count
    radii = 1 - is_star * dice.uniform(0.2, 0.6) * (np.arange(count) % 2)
    return to_unit(np.stack([np.sin(angles), -np.cos(angles)], axis=1) * radii[:, None])


def vessel(dice: Dice) -> Points:
    """A mirrored profile: a bottle, a vase or a pinched packet."""
    if dice.chance(0.5):
        neck, shoulder = dice.uniform(0.25, 0.7), dice.uniform(0.15, 0.45)
        ys, widths = [0, shoulder / 2, shoulder * 0.8, shoulder, 0.96, 1], [neck, neck, 0.7 + neck * 0.3, 1, 1, 0.85]
    else:
        low = dice.choice([0.3, 0.8])
        ys, widths = [i / 5 for i in range(6)], [dice.uniform(low, 1) for _ in range(6)]
    right = np.array([widths, ys]).T
    return to_unit(np.concatenate([right, right[::-1] * (-1, 1)]))


def any_outline(dice: Dice, width: float, height: float) -> Points:
    kind = dice.random()
    if kind < 0.2:
        return SQUARE
    if kind < 0.38:
        return rounded(width, height, min(width, height) * dice.uniform(0.05, 0.5))
    if kind < 0.5:
        return DISC
    if kind < 0.55:  # An L, as many roofs are.
        x, y = dice.uniform(0.3, 0.7), dice.uniform(0.3, 0.7)
        return np.array([[0, 0], [x, 0], [x, y], [1, y], [1, 1], [0, 1]])
    if kind < 0.75:
        return blob(dice, dice.uniform(0.1, 0.6))
    return polygon(dice) if kind < 0.88 else vessel(dice)


def path(dice: Dice, x: float, y: float, length: float, bend: float, jag: float = 0) -> Points:
    """A walk from (x, y). `bend` curves it smoothly and `jag` roughens it, both in radians a step."""
    turns, jolts = dice.rng.standard_normal((2, 16))
    angles = dice.angle() + bend * np.cumsum(turns + dice.gauss(0, 0.7)) + jag * jolts
    steps = np.stack([np.cos(angles), np.sin(angles)], axis=1) * (length / 15)
    steps[0] = x, y
    return np.cumsum(steps, axis=0)
