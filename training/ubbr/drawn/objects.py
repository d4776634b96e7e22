"""Solid objects: scattered, in rows, and inside one another."""

import math

import numpy as np

from .canvas import Canvas, Finish, Mask, Pixels, union
from .dice import Dice
from .paints import BLACK, any_finish, backdrop, colour, face, mix, shade, tilt
from .shapes import DISC, SQUARE, Points, any_outline, fit, path, rectangle, rounded, turned, vessel


def _any_quad(canvas: Canvas, dice: Dice, width: float, height: float) -> Points:
    x, y = dice.triangular(0, canvas.width), dice.triangular(0, canvas.height)
    quad = turned(x, y, width, height, dice.choice([0, dice.gauss(0, 0.12), dice.angle()]))
    return quad + dice.rng.uniform(-1, 1, (4, 2)) * min(width, height) * dice.choice([0, 0, 0.15])


def _limbs(canvas: Canvas, dice: Dice, quad: Points, size: float, skin: Pixels, finish: Finish) -> list[Mask]:
    """Heads, wheels, wings, legs and aerials, each rooted near the middle of the quad."""
    limbs = []
    for _ in range(dice.randint(1, 4)):
        x, y = fit(dice.rng.uniform(0.35, 0.65, (1, 2)), quad)[0]
        paint = skin if dice.chance(0.6) else colour(dice)
        if dice.chance(0.45):
            line = path(dice, x, y, size * dice.uniform(0.5, 1), dice.choice([0, 0.12]))
            mask = canvas.stroke(line, max(1.5, size * dice.log_uniform(0.02, 0.2)))
        else:
            length, width, angle = size * dice.uniform(0.5, 0.9), size * dice.uniform(0.2, 0.6), dice.angle()
            x, y = x + 0.4 * length * math.cos(angle), y + 0.4 * length * math.sin(angle)
            mask = canvas.shape(fit(any_outline(dice, length, width), turned(x, y, length, width, angle)))
        limbs.append(canvas.draw(mask, paint, finish, min_contrast=15))
    return limbs


def compounds(canvas: Canvas, dice: Dice) -> None:
    """Objects of one or several parts, which overlap, and are sometimes all of a kind."""
    backdrop(canvas, dice)
    finish, typical, are_alike = any_finish(dice), dice.log_uniform(30, 120), dice.chance(0.35)
    for index in range(min(dice.randint(4, 12), round(60_000 / typical**2))):
        if not (index and are_alike):
            size, ratio = typical * dice.log_uniform(0.6, 1.5), dice.log_uniform(0.6, 1.7)
            width, height, has_limbs = size * ratio, size / ratio, dice.chance(0.5)
            outline, skin = any_outline(dice, width, height), face(dice, width, height)
        scale = dice.uniform(0.8, 1.2)
        quad = _any_quad(canvas, dice, width * scale, height * scale)
        limbs = _limbs(canvas, dice, quad, size * scale, skin, finish) if has_limbs else []
        body = canvas.draw_face(outline, shade(dice, skin, 0.3), quad, finish)
        canvas.label_opaque(union([*limbs, body]))
    for _ in range(dice.choice([0, 0, 0, 2])):  # Wires and branches in front.
        line = path(dice, dice.uniform(0, canvas.width), dice.uniform(0, canvas.height), 300, 0.05)
        canvas.hide(canvas.draw(canvas.stroke(line, dice.log_uniform(1, 8)), colour(dice)))


def shelves(canvas: Canvas, dice: Dice) -> None:
    """Runs of the same packet, bottle or book, side by side on boards."""
    backdrop(canvas, dice, mix(colour(dice), BLACK, 0.6))
    if dice.chance(0.5):
        tilt(canvas, dice, 0.1, 0.08)
    pitch, board, board_colour = dice.log_uniform(85, 200), dice.uniform(4, 16), colour(dice)
    gap, lean = dice.choice([0, 1, 2, 6]), dice.choice([0, 0.015, 0.06])
    finish = Finish(shadow=BLACK, shadow_blur=dice.randint(1, 4), shadow_opacity=dice.uniform(0.4, 0.9))
    for floor in np.arange(pitch * dice.uniform(0.5, 1), canvas.height + pitch / 2, pitch).tolist():
        x, left_in_run = dice.uniform(-20, 10), 0
        while x < canvas.width:
            if not left_in_run:
                height, left_in_run = (pitch - board) * dice.uniform(0.55, 0.98), dice.randint(1, 7)
                width = max(height * dice.log_uniform(0.3, 1.2), 24)
                outline = dice.choice([SQUARE, rounded(width, height, width / 7), vessel(dice), vessel(dice)])
                skin = shade(dice, face(dice, width, height), 0.4)
            if dice.chance(0.88):
                scale = 1 - dice.random() * lean * 2
                quad = turned(x + width / 2, floor - height * scale / 2, width, height * scale, dice.gauss(0, lean))
                canvas.label_opaque(canvas.draw_face(outline, skin, quad, finish))
            x, left_in_run = x + width + gap * dice.uniform(0.3, 1.5), left_in_run - 1
        canvas.hide(canvas.draw(canvas.shape(rectangle(-40, floor, canvas.width + 80, board)), board_colour))


def rows(canvas: Canvas, dice: Dice) -> None:
    """Near-identical things in a grid, at any angle: panels, parked cars, roofs, pills, keys."""
    backdrop(canvas, dice)
    if dice.chance(0.65):
        tilt(canvas, dice, dice.choice([0.08, math.pi]), dice.choice([0, 0.08]))
    size, ratio = dice.log_uniform(18, 85), dice.log_uniform(0.6, 1.6)
    width, height = size * ratio, size / ratio
    outline = dice.choice([SQUARE, rounded(width, height, size / 5), DISC, any_outline(dice, width, height)])
    skins, finish = [face(dice, width, height) for _ in range(dice.choice([1, 1, 2, 4]))], any_finish(dice)
    across, down = width + dice.log_uniform(1.5, size / 2), height + dice.log_uniform(1.5, size)
    columns = dice.randint(3, min(8, math.ceil(canvas.width / across) + 1))
    count = dice.randint(2, max(2, min(30 // columns, math.ceil(canvas.height / down))))
    left = (canvas.width - (columns - 1) * across) / 2 + dice.uniform(-40, 40)
    top = (canvas.height - (count - 1) * down) / 2 + dice.uniform(-40, 40)
    disorder, stagger, filled = dice.choice([0, 0, 0.05]), dice.choice([0, 0, 0.5]), dice.choice([1, 0.8])
    for row, column in np.ndindex(count, columns):
        if dice.chance(filled):
            x, y = left + (column + stagger * (row % 2)) * across, top + (row + dice.gauss(0, disorder)) * down
            quad = turned(x, y, width, height, dice.gauss(0, disorder))
            canvas.label_opaque(canvas.draw_face(outline, dice.choice(skins), quad, finish))


def _fill(canvas: Canvas, dice: Dice, quad: Points, depth: int) -> None:
    """Put one object or a small grid of them inside the quad, and so on inside those."""
    columns, count = dice.choice([(1, 1), (1, 1), (2, 1), (1, 2), (2, 2), (3, 2)])
    finish = any_finish(dice)
    for row, column in np.ndindex(count, columns):
        shares = dice.rng.uniform(0.55, 0.9, 2)
        inner = fit((SQUARE * shares + dice.rng.random(2) * (1 - shares) + (column, row)) / (columns, count), quad)
        width, height = math.dist(inner[0], inner[1]), math.dist(inner[0], inner[3])
        if min(width, height) < 10:
            continue
        holds_more = depth > 0 and min(width, height) > 35 and dice.chance(0.5)
        outline = rounded(width, height, dice.uniform(0, 10)) if holds_more else any_outline(dice, width, height)
        canvas.label(canvas.draw_face(outline, face(dice, width, height), inner, finish))
        if holds_more:
            _fill(canvas, dice, inner, depth - 1)


def nested(canvas: Canvas, dice: Dice) -> None:
    """Trays, plates and boards that hold other objects."""
    backdrop(canvas, dice)
    for _ in range(dice.randint(1, 3)):
        width, height = dice.uniform(70, 220), dice.uniform(70, 220)
        quad, is_round = _any_quad(canvas, dice, width, height), dice.chance(0.3)
        outline = DISC if is_round else rounded(width, height, dice.uniform(0, 20))
        canvas.label_opaque(canvas.draw_face(outline, face(dice, width, height), quad, any_finish(dice)))
        _fill(canvas, dice, fit((SQUARE - 0.5) * (0.72 if is_round else 0.92) + 0.5, quad), 1)
