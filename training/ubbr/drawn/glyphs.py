"""Made-up words in fonts varied from those built into Pillow and OpenCV, and in made-up scripts."""

import random
import string
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .canvas import Canvas, Colour, Mask, Pixels
from .dice import Dice
from .shapes import rectangle

FONT_COUNT = 36
LINE_HEIGHT = 56  # Of a glyph's bitmap, with room for ascenders and descenders.
_BASELINE = 42
_HERSHEY_FACES = (0, 2, 3, 4, 6, 7)


@cache
def _pillow_font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(46)


def _made_up_glyph(cell: Pixels, character: str, font: int) -> None:
    """Straight strokes in a square in odd fonts, and a scribble in even ones."""
    chooser = random.Random(f"{font}{character}")
    if font % 2:
        for _ in range(chooser.randint(4, 7)):
            start, end, at = chooser.randint(6, 20), chooser.randint(32, 48), chooser.randrange(6, 49, 7)
            ends = chooser.choice([((start, at), (end, at)), ((at, start), (at, end)), ((26, start), (at, end))])
            cv2.line(cell, *ends, 255, 2, cv2.LINE_AA)
        return
    top, bottom = chooser.choice([(16, 46), (16, 46), (0, 46), (16, 60)])
    knots = [(chooser.randint(6, 36), chooser.choice([top, bottom, 30])) for _ in range(3)]
    points = np.array([(8, 40), (20, top + 4), *knots, (34, 40)], np.float32)
    curve = cv2.blur(cv2.resize(points, (2, 48)), (1, 7))
    cv2.polylines(cell, [curve.astype(np.int32)], False, 255, 2, cv2.LINE_AA)


@cache
def _glyph(font: int, character: str) -> Pixels:
    cell = np.zeros((LINE_HEIGHT, 80), np.uint8)
    variant, source = divmod(font, 6)
    if character == " ":
        return cell[:, : 11 + 2 * variant]
    if source < 2:
        image = Image.fromarray(cell)
        ImageDraw.Draw(image).text((8, _BASELINE), character, 255, _pillow_font(), anchor="ls")
        cell = np.array(image)
    elif source < 5:
        cv2.putText(cell, character, (8, _BASELINE), _HERSHEY_FACES[variant], 1.4, 255, 1 + source // 3, cv2.LINE_AA)
    else:
        _made_up_glyph(cell, character, variant)
    weight = [(1, 1), (1, 3), (1, 1), (3, 3), (2, 2), (3, 5)][(variant + source) % 6]
    cell = cv2.dilate(cell, np.ones(weight, np.uint8))
    if source == 1:  # Serifs: widen the ink along the baseline and the top of the capitals.
        for rows in (np.s_[_BASELINE - 2 : _BASELINE + 1], np.s_[8:12]):
            cell[rows] = cv2.dilate(cell[rows], np.ones((1, 7), np.uint8))
    x, _, width, _ = cv2.boundingRect(cell)
    is_monospaced = font % 7 == 3
    gap = max(2, 28 - width) if is_monospaced else 2 + font % 4
    return np.pad(cell[:, x : x + width], ((0, 0), (gap // 2, gap - gap // 2)))


def word(dice: Dice, max_letters: int = 8) -> str:
    letters = "".join(dice.choices("aaeeeiioouunnrrsstt" + string.ascii_lowercase, k=dice.randint(2, max_letters)))
    return dice.choices([letters, letters.capitalize(), letters.upper(), number(dice)], [12, 5, 2, 1])[0]


def number(dice: Dice) -> str:
    return f"{dice.log_uniform(10, 9999):.{dice.randint(0, 2)}f}"


def bitmap(font: int, text: str) -> Pixels:
    return np.concatenate([_glyph(font, character) for character in text], axis=1)


@dataclass(frozen=True)
class Pen:
    font: int
    size: float  # The height of a line, in pixels.
    ink: Colour
    stretch: float = 1
    slant: float = 0

    def width(self, text: str) -> float:
        return sum(_glyph(self.font, character).shape[1] for character in text) * self.size * self.stretch / LINE_HEIGHT

    def shorten(self, text: str, width: float) -> str:
        """As much of the text as fits, and at least one character."""
        while len(text) > 1 and self.width(text) > width:
            text = text[:-1]
        return text

    def mask(self, canvas: Canvas, text: str, x: float, y: float) -> Mask:
        """The ink of a line whose top left corner is (x, y)."""
        quad = rectangle(x, y, self.width(text), self.size)
        quad[:2, 0] += self.slant * self.size
        return canvas.stencil(bitmap(self.font, text), quad)

    def write(self, canvas: Canvas, text: str, x: float, y: float) -> Mask:
        return canvas.draw(self.mask(canvas, text, x, y), self.ink)


def any_pen(dice: Dice, size: float, ink: Colour) -> Pen:
    slant = dice.uniform(0.1, 0.35) if dice.chance(0.15) else 0
    return Pen(dice.randrange(FONT_COUNT), size, ink, dice.log_uniform(0.75, 1.25), slant)
