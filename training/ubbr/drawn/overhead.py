"""The ground from above: small objects at any angle, among roofs, roads, trees and their shadows."""

import math
from dataclasses import replace

import cv2
import numpy as np

from .canvas import Canvas, Colour, Finish, Pixels, union
from .dice import Dice
from .paints import BLACK, WHITE, colour, face, mix, mottled, photo_patch, shade
from .shapes import DISC, SQUARE, Points, blob, fit, rounded, turned


def _dull(dice: Dice) -> Colour:
    return mix(colour(dice), (dice.uniform(50, 200),) * 3, dice.uniform(0.4, 0.95))


def _spot(canvas: Canvas, dice: Dice) -> tuple[float, float]:
    return dice.uniform(0, canvas.width), dice.uniform(0, canvas.height)


def _ground(canvas: Canvas, dice: Dice, heading: float, sun: Finish) -> None:
    """Fields, yards, roads and trees. None of them is labelled."""
    size = canvas.width, canvas.height
    canvas.pixels = cv2.addWeighted(mottled(dice, *size, _dull(dice), 40), 0.7, photo_patch(dice, *size), 0.3, 0)
    for _ in range(dice.randint(2, 7)):
        length, width = dice.choice([(900, dice.uniform(8, 40)), (dice.uniform(40, 150), dice.uniform(30, 100))])
        quad = turned(*_spot(canvas, dice), length, width, heading + dice.choice([0, math.pi / 2]))
        cv2.fillPoly(canvas.pixels, [quad.astype(np.int32)], _dull(dice), cv2.LINE_AA)
    leaves = mottled(dice, 48, 48, mix((40, 75, 35), _dull(dice), 0.3), 45, 2)
    for _ in range(dice.choice([0, 4, 12])):
        side = dice.log_uniform(12, 60)
        canvas.draw(canvas.shape(fit(blob(dice, 0.4), turned(*_spot(canvas, dice), side, side))), leaves, sun)


def _cells(dice: Dice, columns: int, rows: int, base: Colour, seam: Colour) -> Pixels:
    image = mottled(dice, 6 * columns, 9 * rows, base, dice.uniform(3, 20))
    image[::9], image[:, ::6] = seam, seam
    return cv2.blur(image, (2, 2))


def _block_of_panels(canvas: Canvas, dice: Dice, quad: Points, cell: float, finish: Finish) -> None:
    """Panels or skylights that adjoin, and so are one object. Some blocks have a shorter second part."""
    base = mix(dice.choice([(20, 28, 60), (25, 25, 30), (70, 90, 130), (190, 200, 215)]), colour(dice), 0.12)
    seam, parts, split = mix(base, WHITE, dice.uniform(0, 0.5)), [], dice.choice([1, 1, 0.5])
    for top, bottom, length in [(0, split, 1), *([(split, 1, dice.uniform(0.3, 0.8))] if split < 1 else [])]:
        part = fit(SQUARE * (length, bottom - top) + (dice.choice([0, 1 - length]), top), quad)
        columns, rows = (max(1, round(math.dist(part[0], part[corner]) / cell)) for corner in (1, 3))
        parts.append(canvas.draw_face(SQUARE, _cells(dice, columns, rows, base, seam), part, finish))
    canvas.label_opaque(union(parts))


def _building(canvas: Canvas, dice: Dice, quad: Points, cell: float, sun: Finish, is_labelled: bool) -> None:
    """A roof of two slopes, with vents, and often with panels on a slope."""
    roof = mottled(dice, 40, 40, _dull(dice), dice.uniform(4, 25))
    roof[20:] = roof[20:] * dice.choice([1, dice.uniform(0.55, 0.9)])
    mask = canvas.draw_face(SQUARE, roof, quad, sun)
    (canvas.label_opaque if is_labelled else canvas.hide)(mask)
    for _ in range(dice.randint(0, 3)):
        vent = SQUARE * dice.uniform(0.03, 0.07) + dice.rng.uniform(0.05, 0.85, 2)
        canvas.draw(canvas.shape(fit(vent, quad)), _dull(dice))
    for top in (0, 0.5):
        if dice.chance(0.5):
            extent = np.array([dice.uniform(0.25, 0.85), dice.uniform(0.22, 0.44)])
            corner = dice.rng.random(2) * ((0.94, 0.46) - extent) + (0.03, top + 0.02)
            _block_of_panels(canvas, dice, fit(SQUARE * extent + corner, quad), cell, Finish(softness=sun.softness))


def overhead(canvas: Canvas, dice: Dice) -> None:
    """Roofs and what is on them, vehicles, tanks and courts, all lit by one sun."""
    heading, bearing, reach = dice.choice([0, dice.angle(), dice.angle()]), dice.angle(), dice.uniform(1, 8)
    offset = round(reach * math.cos(bearing)), round(reach * math.sin(bearing))
    sun = Finish(None, 1, BLACK, offset, 1, dice.uniform(0.3, 0.7), dice.choice([0, 0.6, 0.9]))
    _ground(canvas, dice, heading, sun)
    house, labels_buildings = dice.log_uniform(50, 170), dice.chance(0.4)
    for _ in range(min(dice.randint(2, 9), round(70_000 / house**2))):
        sides = house * dice.uniform(0.8, 1.4), house * dice.uniform(0.55, 1)
        quad = turned(*_spot(canvas, dice), *sides, heading + dice.choice([0, math.pi / 2]) + dice.gauss(0, 0.03))
        _building(canvas, dice, quad, house / dice.uniform(10, 20), sun, labels_buildings)
    low_sun = replace(sun, shadow_offset=(offset[0] // 2, offset[1] // 2))
    for _ in range(dice.randint(0, 3)):  # A run of like things.
        length, is_round, angle = dice.log_uniform(14, 60), dice.chance(0.3), dice.choice([heading, dice.angle()])
        width = length if is_round else length * dice.uniform(0.35, 0.6)
        outline = DISC if is_round else rounded(length, width, width * dice.choice([0.02, 0.3]))
        (x, y), skin, pitch = _spot(canvas, dice), face(dice, length, width), width * dice.uniform(1.05, 1.8)
        for place in range(dice.randint(1, 5)):
            quad = turned(
                x - place * pitch * math.sin(angle), y + place * pitch * math.cos(angle), length, width, angle
            )
            canvas.label_opaque(canvas.draw_face(outline, shade(dice, skin, 0.5), quad, low_sun))
