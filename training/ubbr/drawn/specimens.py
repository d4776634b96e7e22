"""What microscopes, scans and inspection cameras see: touching blobs, thin things and faint patches."""

import math
from dataclasses import replace

import cv2
import numpy as np

from .canvas import MIN_CONTRAST, Canvas, Colour, Finish, stretch, union
from .dice import Dice
from .paints import BLACK, WHITE, any_finish, backdrop, colour, contrasting, mix, mottled, shade, texture
from .shapes import DISC, Points, any_outline, blob, fit, path, polygon, turned


def _field(canvas: Canvas, dice: Dice) -> Colour:
    """A mottled background with specks of debris. Returns its mean colour."""
    base = mix(colour(dice), dice.choice([BLACK, WHITE]), dice.random())
    canvas.pixels = mottled(dice, canvas.width, canvas.height, base, dice.log_uniform(3, 35))
    speck = contrasting(dice, base, 0.1, 0.6)
    for _ in range(dice.choice([0, 10, 60])):
        centre = dice.randrange(canvas.width), dice.randrange(canvas.height)
        cv2.circle(canvas.pixels, centre, dice.randint(0, 2), speck, -1, cv2.LINE_AA)
    return base


def _clumps(canvas: Canvas, dice: Dice, size: float, count: int) -> list[tuple[float, float, float]]:
    """Centres and diameters of discs, most of which touch or overlap an earlier one."""
    discs: list[tuple[float, float, float]] = []
    spacing, spread = dice.uniform(0.7, 1), dice.uniform(0.05, 0.35)
    for _ in range(3 * count):
        diameter = size * math.exp(dice.uniform(-spread, spread))
        x, y = dice.uniform(0, canvas.width), dice.uniform(0, canvas.height)
        if discs and dice.chance(0.8):
            (x, y, other), angle = dice.choice(discs), dice.angle()
            reach = spacing * (diameter + other) / 2
            x, y = x + reach * math.cos(angle), y + reach * math.sin(angle)
        is_free = all(math.hypot(x - a, y - b) > 0.45 * spacing * (diameter + other) for a, b, other in discs)
        if is_free and 0 < x < canvas.width and 0 < y < canvas.height and len(discs) < count:
            discs.append((x, y, diameter))
    return discs


def blobs(canvas: Canvas, dice: Dice) -> None:
    """Cells with membranes and nuclei, or grains, in clumps."""
    base, size = _field(canvas, dice), dice.log_uniform(16, 100)
    body = mix(contrasting(dice, base, 0.2, 0.8), colour(dice), 0.2)
    core, core_size = contrasting(dice, body, 0.15, 0.7), dice.uniform(0.25, 0.7) * dice.chance(0.6)
    rim = mix(body, dice.choice([BLACK, WHITE]), dice.uniform(0.15, 0.6)) if dice.chance(0.6) else None
    finish = replace(any_finish(dice), rim=rim, softness=dice.choice([0, 0.7, min(size / 25, 2)]))
    finish = replace(finish, shadow_offset=(0, 0), opacity=dice.choice([1, 1, 0.7]))
    core_finish = Finish(softness=dice.choice([0.6, 0.6, size / 16]))
    roughness, elongation, is_angular = dice.log_uniform(0.03, 0.4), dice.log_uniform(1.05, 1.8), dice.chance(0.15)
    skin = mottled(dice, 160, 160, body, dice.log_uniform(5, 60))
    for x, y, diameter in _clumps(canvas, dice, size, min(dice.randint(8, 24), round(75_000 / size**2))):
        ratio, side = dice.uniform(1, elongation), math.ceil(diameter)
        quad = turned(x, y, diameter * ratio, diameter / ratio, dice.angle())
        top, left = dice.randrange(160 - side), dice.randrange(160 - side)
        paint = shade(dice, skin[top : top + side, left : left + side], 0.25)
        mask = canvas.shape(fit(polygon(dice) if is_angular else blob(dice, roughness), quad))
        canvas.draw(mask, paint, finish, min_contrast=MIN_CONTRAST)
        (canvas.label_opaque if finish.opacity == 1 else canvas.label)(mask)
        if core_size and not is_angular:
            inner = (blob(dice, roughness) - 0.5) * core_size + 0.5 + dice.uniform(-0.15, 0.15) * (1 - core_size)
            nucleus = canvas.draw(canvas.shape(fit(inner, quad)), core, core_finish)
            if core_finish.softness < 1 and size * core_size > 12:
                canvas.label(nucleus)


def _cut(outline: Points, site: Points, other: Points, gap: float) -> Points:
    """The part of a convex outline that is nearer to `site` than to `other`, by a margin."""
    normal = (other - site) / math.dist(other, site)
    along, middle = np.array([-normal[1], normal[0]]) * 1000, (site + other) / 2 - normal * gap / 2
    half = np.array([middle + along, middle - along, middle - along - 1000 * normal, middle + along - 1000 * normal])
    _, cut = cv2.intersectConvexConvex(outline.astype(np.float32), half.astype(np.float32))
    return outline if cut is None else cut.reshape(-1, 2).astype(np.float64)


def tissue(canvas: Canvas, dice: Dice) -> None:
    """Cells, stones or fields pressed together, with thin walls between them."""
    base, size, gap = _field(canvas, dice), dice.log_uniform(28, 100), dice.uniform(1, 4)
    body, variety = contrasting(dice, base, 0.2, 0.7), dice.uniform(0, 0.4)
    discs = _clumps(canvas, dice, size, min(18, round(80_000 / size**2)))
    sites, reach = np.array(discs)[:, :2], size * dice.uniform(1.2, 1.9)
    for site in sites:
        outline = fit(DISC[::2], turned(site[0], site[1], reach, reach * dice.uniform(0.65, 1), dice.angle()))
        distances = np.hypot(*(sites - site).T)
        for other in sites[(distances > 0) & (distances < reach)]:
            outline = _cut(outline, site, other, gap)
        paint = mottled(dice, round(size), round(size), mix(body, colour(dice), variety), dice.uniform(5, 30))
        canvas.label(canvas.draw(canvas.shape(outline), paint, Finish(softness=0.6), min_contrast=MIN_CONTRAST))


def thin(canvas: Canvas, dice: Dice) -> None:
    """Rods, fibres, wires and branching cracks."""
    base = _field(canvas, dice)
    if dice.chance(0.4):
        canvas.pixels = cv2.addWeighted(canvas.pixels, 0.5, texture(dice, canvas.width, canvas.height, base), 0.5, 0)
    bend, jag = dice.choice([(0, 0), (0.04, 0), (0.2, 0), (0.08, 0.5)])
    width, ink = dice.log_uniform(1.2, 4 if jag else 12), contrasting(dice, base, 0.35)
    finish = replace(any_finish(dice), rim_width=1, softness=0) if width > 4 else Finish()
    for _ in range(dice.randint(4, 13)):
        length = dice.log_uniform(30, 220)
        line = path(dice, dice.triangular(0, canvas.width), dice.triangular(0, canvas.height), length, bend, jag)
        if not bend and dice.chance(0.4):  # Nearly along an axis, which makes the box thin too.
            line = line[0] + np.array([[0, 0], dice.sample([length, dice.uniform(-12, 12)], 2)])
        parts = [canvas.stroke(line, width * dice.uniform(0.8, 1.3))]
        for _ in range(dice.randint(0, 2) if jag else 0):
            x, y = line[dice.randrange(len(line))]
            parts.append(canvas.stroke(path(dice, x, y, length / 3, bend, jag), width * 0.8))
        if not jag and dice.chance(0.2):  # The head of a nail or a pin.
            parts.append(canvas.shape((DISC - 0.5) * (2 * width + 4) + line[0]))
        canvas.label(canvas.draw(union(parts), mix(ink, colour(dice), 0.15), finish, min_contrast=18))


def faint(canvas: Canvas, dice: Dice) -> None:
    """Patches that differ a little from their surroundings, in brightness or in grain."""
    if dice.chance(0.5):
        _field(canvas, dice)
    else:
        backdrop(canvas, dice)
        canvas.pixels = cv2.addWeighted(canvas.pixels, 0.5, stretch(colour(dice), canvas.width, canvas.height), 0.5, 0)
    placed: list[tuple[float, float, float]] = []
    for _ in range(dice.randint(4, 12)):
        size, ratio = dice.log_uniform(20, 130), dice.log_uniform(0.7, 1.4)
        x, y = dice.uniform(0.1, 0.9) * canvas.width, dice.uniform(0.1, 0.9) * canvas.height
        if any(math.hypot(x - a, y - b) < 0.6 * (size + other) for a, b, other in placed):
            continue  # Two faint patches that overlap look like one.
        placed.append((x, y, size))
        width, height = round(size * ratio), round(size / ratio)
        outline = blob(dice, dice.uniform(0.05, 0.4)) if dice.chance(0.5) else any_outline(dice, width, height)
        quad = turned(x, y, width, height, dice.choice([0, dice.angle()]))
        mask = canvas.shape(fit(outline, quad))
        rows, columns = mask.coverage().shape
        under = canvas.pixels[mask.y : mask.y + rows, mask.x : mask.x + columns]
        mean, deviation = (statistic.ravel().tolist() for statistic in cv2.meanStdDev(under))
        step = (dice.uniform(8, 25) + 0.8 * max(deviation)) * (1 if sum(mean) < dice.uniform(200, 550) else -1)
        if dice.chance(0.5):
            paint = cv2.add(under, (step, step, step, 0))
        else:
            paint = mottled(dice, columns, rows, tuple(level + step / 2 for level in mean), dice.uniform(15, 50))
            canvas.hide(mask)
        finish = Finish(softness=dice.uniform(0, min(size / 25, 2.5)))
        canvas.label(canvas.draw(mask, paint, finish, min_contrast=MIN_CONTRAST))
