"""Colours, textures, backgrounds, and the decorated faces of objects."""

import math
from functools import cache

import cv2
import numpy as np

from . import glyphs
from .canvas import Canvas, Colour, Finish, Pixels, blend, stretch
from .dice import Dice
from .shapes import SQUARE, any_outline, homography, path, turned

BLACK: Colour = (0, 0, 0)
WHITE: Colour = (255, 255, 255)
_NOISE_SIDE = 512


def mix(first: Colour, second: Colour, fraction: float) -> Colour:
    return tuple(a + (b - a) * fraction for a, b in zip(first, second, strict=True))


def colour(dice: Dice) -> Colour:
    vivid = tuple(dice.uniform(0, 255) for _ in range(3))
    return mix(vivid, (dice.uniform(0, 255),) * 3, dice.random() ** 1.5)


def contrasting(dice: Dice, base: Colour, low: float = 0.45, high: float = 1) -> Colour:
    """A colour between the fractions `low` and `high` of the way from `base` to nearly black or white."""
    far = mix(BLACK if sum(base) > 384 else WHITE, colour(dice), dice.choice([0, 0.15, 0.4]))
    return mix(base, far, dice.uniform(low, high))


def paper(dice: Dice) -> Colour:
    return mix(WHITE, colour(dice), dice.choice([0, 0.05, 0.2, 0.4, 1]))


@cache
def _noise_tile(index: int) -> Pixels:
    """Fractal noise, smoother as the index grows."""
    rng = np.random.default_rng(index)
    total = np.zeros((_NOISE_SIDE, _NOISE_SIDE), np.float32)
    for cell in (1, 2, 4, 8, 16, 32, 64):
        octave = rng.standard_normal((_NOISE_SIDE // cell,) * 2, dtype=np.float32)
        total += cv2.resize(octave, total.shape, interpolation=cv2.INTER_CUBIC) * cell ** (0.4 * index - 0.5)
    return np.clip(128 + 55 * total / total.std(), 0, 255).astype(np.uint8)


def noise(dice: Dice, width: int, height: int, smoothness: int | None = None) -> Pixels:
    """Grey noise with a smoothness from 0 to 4, sometimes drawn out into streaks."""
    tile = _noise_tile(dice.randrange(5) if smoothness is None else smoothness)
    zoom = dice.log_uniform(0.7, 3)
    across, down = (min(math.ceil(side / zoom / dice.choice([1] * 7 + [8])), _NOISE_SIDE) for side in (width, height))
    x, y = dice.randint(0, _NOISE_SIDE - across), dice.randint(0, _NOISE_SIDE - down)
    return cv2.resize(tile[y : y + down, x : x + across], (width, height))


def _two_tone(levels: Pixels, first: Colour, second: Colour) -> Pixels:
    return cv2.merge([cv2.addWeighted(levels, (b - a) / 255, levels, 0, a) for a, b in zip(first, second, strict=True)])


def mottled(dice: Dice, width: int, height: int, base: Colour, depth: float, smoothness: int | None = None) -> Pixels:
    dark, light = tuple(level - depth for level in base), tuple(level + depth for level in base)
    return _two_tone(noise(dice, width, height, smoothness), dark, light)


def _pattern(dice: Dice, width: int, height: int, base: Colour) -> Pixels:
    """Stripes, a grid, dots or checks."""
    period = round(dice.log_uniform(4, 28))
    tile = np.zeros((period, period), np.uint8)
    kind, bar = dice.randrange(5), max(1, round(period * dice.uniform(0.05, 0.5)))
    if kind == 4:
        cv2.circle(tile, (period // 2,) * 2, bar, 255, -1, cv2.LINE_AA)
    else:
        tile[:bar] = 255 * (kind != 0)
        tile[:, :bar] = 255 - tile[:, :bar] if kind == 3 else tile[:, :bar] | 255 * (kind != 1)
    if dice.chance(0.6):
        levels = cv2.repeat(tile, height // period + 1, width // period + 1)[:height, :width]
    else:
        side = math.ceil(math.hypot(width, height)) + 2
        matrix = cv2.getRotationMatrix2D((side / 2, side / 2), dice.uniform(0, 180), 1)
        matrix[:, 2] -= (side - width) / 2, (side - height) / 2
        levels = cv2.warpAffine(cv2.repeat(tile, side // period + 1, side // period + 1), matrix, (width, height))
    return _two_tone(levels, base, contrasting(dice, base, 0.08, 0.6))


def photo_patch(dice: Dice, width: int, height: int) -> Pixels:
    """A small part of a photo, so that few whole objects go unlabelled, mirrored to fill the size."""
    photo, zoom = dice.photo(), dice.log_uniform(0.8, 2.5)
    across = math.ceil(min(width / zoom, photo.width * 0.4))
    down = math.ceil(min(height / zoom, photo.height * 0.4))
    x, y = dice.randint(0, photo.width - across), dice.randint(0, photo.height - down)
    size = min(math.ceil(across * zoom), width), min(math.ceil(down * zoom), height)
    patch = cv2.resize(np.asarray(photo.crop((x, y, x + across, y + down))), size)
    return cv2.copyMakeBorder(patch, 0, height - size[1], 0, width - size[0], cv2.BORDER_REFLECT)


def texture(dice: Dice, width: int, height: int, base: Colour | None = None) -> Pixels:
    base, kind = base or colour(dice), dice.random()
    if kind < 0.12:
        return stretch(base, width, height)
    if kind < 0.45:
        return mottled(dice, width, height, base, dice.log_uniform(8, 80))
    if kind < 0.6:
        return _pattern(dice, width, height, base)
    tint = dice.choice([0, 0, 0.4, 0.7])
    return cv2.addWeighted(photo_patch(dice, width, height), 1 - tint, stretch(base, width, height), tint, 0)


def shade(dice: Dice, image: Pixels, depth: float) -> Pixels:
    """Uneven light, which changes brightness by up to the fraction `depth`."""
    light = (128 + 127 * depth * dice.rng.uniform(-1, 0.6, (dice.randint(1, 4), dice.randint(2, 4)))).astype(np.uint8)
    return cv2.multiply(image, cv2.cvtColor(cv2.resize(light, image.shape[1::-1]), cv2.COLOR_GRAY2RGB), scale=1 / 128)


def face(dice: Dice, width: float, height: float, base: Colour | None = None) -> Pixels:
    """A texture under bands, frames, panels and print: inner edges that are not the object's sides."""
    columns, rows = max(round(width), 4), max(round(height), 4)
    image = texture(dice, columns, rows, base)
    for _ in range(dice.choice([0, 1, 2, 3, 4])):
        kind, ink = dice.randrange(6), colour(dice)
        left, top = int(columns * dice.uniform(0, 0.4)), int(rows * dice.uniform(0, 0.7))
        bottom = min(rows, top + 1 + int(rows * dice.uniform(0.1, 0.5)))
        panel = image[top:bottom, left : columns - left]
        if kind == 0:
            cv2.rectangle(image, (0, top), (columns, bottom), ink, -1)
        elif kind == 1:  # A cap, or a side that catches other light.
            cv2.rectangle(image, (0, 0), dice.choice([(columns, top // 3), (left, rows)]), ink, -1)
        elif kind == 2:
            inset = dice.randint(0, min(columns, rows) // 6)
            cv2.rectangle(image, (inset, inset), (columns - 1 - inset, rows - 1 - inset), ink, dice.randint(1, 4))
        elif kind == 3:
            panel[:] = texture(dice, panel.shape[1], panel.shape[0])
        elif kind == 4:
            outline = any_outline(dice, columns, rows) * panel.shape[1::-1] + (left, top)
            cv2.fillPoly(image, [outline.astype(np.int32)], ink, cv2.LINE_AA)
        else:
            letters = glyphs.bitmap(dice.randrange(glyphs.FONT_COUNT), glyphs.word(dice, 5))
            coverage = cv2.resize(letters, panel.shape[1::-1], interpolation=cv2.INTER_AREA)
            panel[:] = blend(panel, stretch(ink, panel.shape[1], panel.shape[0]), coverage)
    return shade(dice, image, dice.uniform(0.1, 0.6)) if dice.chance(0.6) else image


def any_finish(dice: Dice) -> Finish:
    is_halo, reach = dice.chance(0.2), dice.choice([2, 5, 10])
    return Finish(
        rim=mix(colour(dice), BLACK, dice.random()) if dice.chance(0.25) else None,
        rim_width=dice.choice([1, 1, 2, 3]),
        shadow=(WHITE if is_halo else BLACK) if dice.chance(0.5) else None,
        shadow_offset=(0, 0) if is_halo else (dice.randint(-reach, reach), dice.randint(-reach, reach)),
        shadow_blur=dice.randint(1, 6),
        shadow_opacity=dice.uniform(0.2, 0.6),
        softness=dice.choice([0, 0, 0.6, 0.9]),
    )


def backdrop(canvas: Canvas, dice: Dice, base: Colour | None = None) -> None:
    """A texture crossed by lines and long edges that belong to no object."""
    canvas.pixels = texture(dice, canvas.width, canvas.height, base)
    for _ in range(dice.choice([0, 1, 3, 6])):
        x, y = dice.uniform(0, canvas.width), dice.uniform(0, canvas.height)
        ink = mix(tuple(canvas.pixels[int(y) - 1, int(x) - 1].tolist()), colour(dice), dice.uniform(0.2, 0.9))
        line = turned(x, y, 1200, 0, dice.choice([0, math.pi / 2, dice.angle()]))
        line = path(dice, x, y, 700, 0.1) if dice.chance(0.25) else line[:2]
        cv2.polylines(canvas.pixels, [line.astype(np.int32)], False, ink, int(dice.log_uniform(1, 30)), cv2.LINE_AA)


def tilt(canvas: Canvas, dice: Dice, max_angle: float, max_skew: float) -> None:
    """See all that is drawn next turned, and in perspective, with corners moved by up to a fraction of the size."""
    size = np.array([canvas.width, canvas.height])
    quad = turned(canvas.width / 2, canvas.height / 2, canvas.width, canvas.height, dice.uniform(-1, 1) * max_angle)
    canvas.view = homography(SQUARE * size, quad + dice.rng.uniform(-max_skew, max_skew, (4, 2)) * size)
