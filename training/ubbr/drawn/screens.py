"""Interface widgets and charts."""

import math
from dataclasses import replace

import numpy as np

from .canvas import MIN_CONTRAST, Canvas, Colour, Finish, Mask, union
from .dice import Dice
from .glyphs import Pen, any_pen, number, word
from .paints import BLACK, WHITE, colour, contrasting, face, mix, paper, photo_patch, tilt
from .shapes import DISC, SQUARE, any_outline, rectangle, rounded


def _pill(canvas: Canvas, x: float, y: float, width: float, height: float, radius: float) -> Mask:
    return canvas.shape(rounded(width, height, radius) * (width, height) + (x, y))


def _widget(canvas: Canvas, dice: Dice, kind: str, pen: Pen, base: Colour, x: int, y: int, height: int) -> int:
    """Draw and label one widget, and return its width."""
    accent, border = mix(colour(dice), pen.ink, 0.2), mix(base, pen.ink, dice.uniform(0.2, 0.8))
    caption, text_y, radius = word(dice), y + (height - pen.size) / 2, dice.choice([0, 3, 6, height])
    if kind == "link":
        canvas.label(pen.write(canvas, caption, x, text_y))
        return round(pen.width(caption))
    if kind in ("button", "field"):
        width = round(pen.width(caption) + dice.uniform(12, 50 if kind == "button" else 130))
        fill = accent if kind == "button" else mix(base, WHITE, dice.random())
        rim = border if kind == "field" or dice.chance(0.3) else None
        finish = Finish(rim, shadow=dice.choice([None, None, BLACK]), shadow_offset=(0, 2), shadow_opacity=0.25)
        body = _pill(canvas, x, y, width, height, radius)
        canvas.label(canvas.draw(body, fill, finish, min_contrast=0 if rim else MIN_CONTRAST))
        indent = (width - pen.width(caption)) / 2 if kind == "button" else 7
        replace(pen, ink=contrasting(dice, fill)).write(canvas, caption, x + indent, text_y)
        return width
    if kind == "check":
        side, top = round(pen.size), round(text_y)
        canvas.label(canvas.draw(_pill(canvas, x, top, side, side, radius), base, Finish(pen.ink, dice.randint(1, 2))))
        if dice.chance(0.5):
            canvas.draw(canvas.stroke(np.array([[0.25, 0.5], [0.45, 0.7], [0.75, 0.3]]) * side + (x, top), 2), accent)
        canvas.label(pen.write(canvas, caption, x + side + 5, text_y))
        return round(side + 5 + pen.width(caption))
    if kind == "slider":  # A switch is a short slider with a thick track.
        knob = height * 0.7
        width, track = dice.choice([(round(2 * knob), knob + 4), (dice.randint(60, 150), 4)])
        rail = canvas.draw(_pill(canvas, x, y + (height - track) / 2, width, track, track), border)
        handle = canvas.shape(DISC * knob + (x + 2 + dice.random() * (width - knob - 4), y + (height - knob) / 2))
        canvas.label(union([rail, canvas.draw(handle, accent, min_contrast=30)]))
        return width
    if kind == "icon":
        strokes = [canvas.stroke(dice.rng.integers(0, 4, (4, 2)) * (height - 4) / 3 + (x + 2, y + 2), 2) for _ in "ab"]
        canvas.label(canvas.draw(union(strokes), pen.ink))
        return height
    width = round(height * dice.choice([1, 1, 1.5]))
    outline = dice.choice([SQUARE, rounded(width, height, 8), any_outline(dice, width, height)])
    canvas.label(canvas.draw_face(outline, face(dice, width, height), rectangle(x, y, width, height)))
    return width


def widgets(canvas: Canvas, dice: Dice) -> None:
    """Rows of controls and pictures, some on bars and cards."""
    page = paper(dice)
    canvas.clear(photo_patch(dice, canvas.width, canvas.height) if dice.chance(0.1) else page)
    font, y = replace(any_pen(dice, dice.log_uniform(15, 30), BLACK), slant=0), dice.randint(-8, 15)
    kinds = ["link", "button", "button", "field", "check", "slider", "icon", "picture"]
    while y < canvas.height - 20:
        row_kinds, pad, x = dice.sample(kinds, dice.choice([1, 1, 3])), dice.randint(3, 12), dice.randint(-5, 40)
        height = round(font.size * dice.uniform(1.2, 5 if row_kinds == ["picture"] else 2.2))
        base = dice.choice([page, contrasting(dice, page, 0.08, 0.2), colour(dice)])
        if base != page and dice.chance(0.5):
            card = _pill(canvas, x - pad, y, canvas.width - 2 * (x - pad), height + 2 * pad, dice.randint(0, 10))
            canvas.label(canvas.draw(card, base, min_contrast=MIN_CONTRAST))
        else:
            canvas.pixels[max(y, 0) : y + height + 2 * pad] = base
        pen, gap = replace(font, ink=contrasting(dice, base, 0.6)), round(dice.log_uniform(2, 30))
        end = canvas.width * dice.uniform(0.4, 0.85)
        while x < end:
            x += _widget(canvas, dice, dice.choice(row_kinds), pen, base, x, y + pad, height) + gap
        y += height + 2 * pad + dice.randint(0, 16)


def _pie(canvas: Canvas, dice: Dice, x: float, y: float, radius: float) -> list[Mask]:
    cuts = np.cumsum([0] + [dice.uniform(1, 4) for _ in range(dice.randint(3, 6))])
    cuts, hole, slices = cuts / cuts[-1] * 2 * math.pi + dice.angle(), dice.choice([0, 0.55]), []
    for index in range(len(cuts) - 1):
        angles = np.linspace(cuts[index], cuts[index + 1], 16)
        arc = np.stack([np.cos(angles), np.sin(angles)], axis=1) * radius
        wedge = canvas.shape(np.concatenate([arc, arc[::-1] * hole]) + np.array([x, y]))
        slices.append(canvas.draw(wedge, colour(dice), min_contrast=20))
        canvas.label(wedge)
    return slices


def _plot(canvas: Canvas, dice: Dice, pen: Pen, x: float, y: float, width: float, height: float) -> list[Mask]:
    """Axes with bars, markers or a curve."""
    parts, floor = [], y + height
    for tick in np.linspace(y, floor, dice.randint(2, max(2, min(5, int(height / 25))))).tolist():
        parts.append(canvas.draw(canvas.shape(rectangle(x - 3, tick, width + 3, 1)), pen.ink, Finish(opacity=0.3)))
        value = number(dice)[:2]
        parts.append(pen.write(canvas, value, x - 5 - pen.width(value), tick - pen.size / 2))
        canvas.label(parts[-1])
    kind, count = dice.choice(["bars", "bars", "markers", "curve"]), dice.randint(3, max(3, min(12, int(width / 14))))
    pitch, levels = width / count, dice.rng.uniform(0.1, 1, count) * height
    inks = [mix(colour(dice), pen.ink, 0.2) for _ in range(dice.randint(1, 3))]
    points = np.stack([x + (np.arange(count) + 0.5) * pitch, floor - levels], axis=1)
    across = pitch * min(dice.uniform(0.5, 1.2), 1) if kind == "bars" else dice.uniform(8, 18)
    finish = Finish(pen.ink if across == pitch or dice.chance(0.3) else None)
    if kind == "curve":
        parts.append(canvas.draw(canvas.stroke(points, dice.uniform(1, 3)), inks[0], min_contrast=30))
        canvas.label(parts[-1])
    else:
        marker = any_outline(dice, across, across) - 0.5
        for index, (middle, top) in enumerate(points.tolist()):
            bar = rectangle(middle - across / 2, top, across, floor - top)
            mask = canvas.shape(bar if kind == "bars" else marker * across + (middle, top))
            parts.append(canvas.draw(mask, inks[index % len(inks)], finish, min_contrast=15))
            canvas.label(mask)
    axes = rectangle(x, y, 1, height), rectangle(x, floor, width, 1)
    return parts + [canvas.draw(canvas.shape(axis), pen.ink) for axis in axes]


def charts(canvas: Canvas, dice: Dice) -> None:
    """One to four charts. Each is labelled whole, and so are its marks, its numbers and its title."""
    base = paper(dice)
    canvas.clear(base)
    if dice.chance(0.15):
        tilt(canvas, dice, 0.05, 0.03)
    pen = any_pen(dice, dice.uniform(12, 18), contrasting(dice, base, 0.7))
    columns, rows = dice.choice([(1, 1), (1, 2), (1, 2), (2, 1), (2, 2)])
    width, height = canvas.width / columns, canvas.height / rows
    for row, column in np.ndindex(rows, columns):
        x, y = column * width + dice.uniform(28, 40), row * height + dice.uniform(28, 40)
        across, down = (width - 45) * dice.uniform(0.75, 1), (height - 50) * dice.uniform(0.75, 1)
        title = pen.write(canvas, pen.shorten(f"{word(dice)} {word(dice)}", across), x, y - pen.size - 8)
        canvas.label(title)
        if dice.chance(0.25):
            canvas.label(union(_pie(canvas, dice, x + across / 2, y + down / 2, min(across, down) / 2)))
        else:
            canvas.label(union([title, *_plot(canvas, dice, pen, x, y, across, down)]))
