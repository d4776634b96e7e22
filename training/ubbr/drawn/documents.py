"""Text and tables. Text is boxed by its ink, and a ruled cell by the middle of its rules."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from .canvas import Canvas, Colour, Finish, Mask, union
from .dice import Dice
from .glyphs import Pen, any_pen, number, word
from .paints import backdrop, colour, contrasting, face, mix, mottled, paper, tilt
from .shapes import SQUARE, rectangle, rounded


def _page(canvas: Canvas, dice: Dice) -> Colour:
    base = paper(dice)
    canvas.clear(mottled(dice, canvas.width, canvas.height, base, dice.uniform(3, 20)) if dice.chance(0.4) else base)
    if dice.chance(0.2):
        tilt(canvas, dice, 0.06, 0.02)
    return base


def _paragraph(canvas: Canvas, dice: Dice, pen: Pen, x: float, y: float, width: float, line_count: int) -> float:
    """Write lines, label the words, the lines or the whole, and return the y below them."""
    unit = dice.choice(["word", "line", "line", "whole"] if line_count > 1 else ["word", "line"])
    pitch, align, lines = pen.size * dice.uniform(0.9, 1.4), dice.choice([0, 0, 0, 0.5, 1]), []
    for index in range(line_count):
        room = width * (dice.uniform(0.3, 1) if index == line_count - 1 or dice.chance(0.2) else 1)
        words = [pen.shorten(word(dice), room)]
        room -= pen.width(words[0])
        while (room := room - pen.width(" " + (following := word(dice)))) > 0:
            words.append(following)
        left = x + align * (width - pen.width(" ".join(words)))
        for piece in words if unit == "word" else [" ".join(words)]:
            lines.append(pen.write(canvas, piece, left, y))
            left += pen.width(piece + " ")
        if dice.chance(0.08):
            canvas.draw(canvas.shape(rectangle(x, y + pen.size, width, 1)), pen.ink)
        y += pitch
    for mask in [union(lines)] if unit == "whole" else lines:
        canvas.label(mask)
    return y


def text(canvas: Canvas, dice: Dice) -> None:
    """A page of headings, paragraphs and figures, in one or two columns."""
    base, columns = _page(canvas, dice), dice.choice([1, 1, 2])
    body = any_pen(dice, dice.log_uniform(15, 42 / columns), contrasting(dice, base))
    margin = dice.uniform(6, 30)
    width = (canvas.width - margin) / columns - margin
    for column in range(columns):
        x, y = margin + column * (width + margin), dice.uniform(-8, 40)
        while y < canvas.height - 40:
            kind = dice.random()
            if kind < 0.15:
                across, down = width * dice.uniform(0.4, 1), dice.uniform(40, 130)
                canvas.label(canvas.draw_face(SQUARE, face(dice, across, down), rectangle(x, y, across, down)))
                y += down
            elif kind < 0.45:
                heading = any_pen(dice, body.size * dice.uniform(1.1, 2.2), contrasting(dice, base))
                y = _paragraph(canvas, dice, heading, x, y, width, 1)
            else:
                y = _paragraph(canvas, dice, body, x, y, width, dice.randint(2, 5))
            y += body.size * dice.uniform(0.5, 1.8)


def signs(canvas: Canvas, dice: Dice) -> None:
    """Large words on photos and textures, some on plates."""
    backdrop(canvas, dice)
    y = dice.uniform(-5, 50)
    while y < canvas.height - 25:
        canvas.view = None
        x, size = dice.uniform(-10, canvas.width * 0.55), dice.log_uniform(18, 80)
        if dice.chance(0.4):
            tilt(canvas, dice, 0.15, 0.04)
        has_plate = dice.chance(0.45)
        under = canvas.pixels[max(int(y), 0) : int(y + size), max(int(x), 0) : int(x + 3 * size)]
        base = colour(dice) if has_plate else tuple(under[::4, ::4].mean(axis=(0, 1)).tolist())
        pen = any_pen(dice, size, contrasting(dice, base, 0.7))
        letters = pen.shorten(word(dice), canvas.width - x)
        if has_plate:
            pad = size * dice.uniform(0.05, 0.4)
            across, down = pen.width(letters) + 3 * pad, size + 2 * pad
            plate = canvas.shape(rounded(across, down, dice.uniform(0, 12)) * (across, down) + (x - pad, y))
            canvas.label_opaque(canvas.draw(plate, base, Finish(dice.choice([None, pen.ink]), 2), min_contrast=15))
            y += pad
        shadow = Finish(shadow=base, shadow_offset=(dice.randint(0, 3), dice.randint(0, 3)), shadow_opacity=0.8)
        canvas.label(canvas.draw(pen.mask(canvas, letters, x, y), pen.ink, shadow))
        y += size * dice.uniform(1.1, 1.8)


def _table(canvas: Canvas, dice: Dice, pen: Pen, base: Colour, x: float, y: float, width: float) -> float:
    """Draw a table, label it and its cells (their text where they are not ruled), and return the y below it."""
    shares = np.cumsum([0] + [dice.uniform(1, 2.5) for _ in range(dice.randint(2, max(2, min(5, int(width / 60)))))])
    xs = np.rint(x + width * shares / shares[-1]).tolist()
    pitch = pen.size * dice.uniform(1.1, 2.2)
    ys: list[float] = [round(y + row * pitch) for row in range(dice.randint(3, 8))]
    ruling = dice.choice(["grid", "grid", "grid", "rows", "ends", "none"])
    rule, thickness = mix(base, pen.ink, dice.uniform(0.3, 1)), dice.choice([1, 1, 1.5, 2])
    tint, shaded_rows = contrasting(dice, base, 0.08, 0.3), dice.choice([(), (), (0,), (0, 2, 4, 6)])
    align, parts = dice.choice([0, 0.5, 1]), list[Mask]()
    for row, (top, bottom) in enumerate(pairwise(ys)):
        if row in shaded_rows:
            parts.append(canvas.draw(canvas.shape(rectangle(xs[0], top, xs[-1] - xs[0], bottom - top)), tint))
        for column, (left, right) in enumerate(pairwise(xs)):
            if ruling == "grid":
                canvas.label(canvas.shape(rectangle(left, top, right - left, bottom - top)))
            if row and column and dice.chance(0.15):
                continue
            entry = pen.shorten(number(dice) if row and column else word(dice), right - left - 8)
            start = left + 4 + align * (right - left - 8 - pen.width(entry))
            parts.append(pen.write(canvas, entry, start, (top + bottom - pen.size) / 2))
            if ruling != "grid":
                canvas.label(parts[-1])
    left, top = xs[0] - thickness // 2, ys[0] - thickness // 2
    across, down = xs[-1] - xs[0] + thickness, ys[-1] - ys[0] + thickness
    ruled_ys = {"grid": ys, "rows": ys, "ends": [*ys[:2], ys[-1]], "none": []}[ruling]
    rules = [rectangle(left, at - thickness // 2, across, thickness) for at in ruled_ys]
    rules += [rectangle(at - thickness // 2, top, thickness, down) for at in xs if ruling == "grid"]
    canvas.label(union(parts + [canvas.draw(canvas.shape(quad), rule) for quad in rules]))
    return ys[-1]


def tables(canvas: Canvas, dice: Dice) -> None:
    base = _page(canvas, dice)
    pen = replace(any_pen(dice, dice.log_uniform(12, 26), contrasting(dice, base)), slant=0)
    margin, y, is_table = dice.uniform(5, 40), dice.uniform(0, 40), dice.chance(0.4)
    room = canvas.width - 2 * margin
    while y < canvas.height - 60:
        if is_table:
            width = room * min(dice.uniform(0.5, 1.2), 1)
            y = _table(canvas, dice, pen, base, margin + (room - width) * dice.choice([0, 0.5]), y, width)
        else:
            y = _paragraph(canvas, dice, pen, margin, y, room, dice.randint(1, 3))
        y, is_table = y + pen.size * dice.uniform(0.6, 2.5), not is_table
