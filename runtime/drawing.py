"""Before-and-after pictures."""

from __future__ import annotations

from PIL import Image, ImageDraw

from .geometry import Boxes, clip, sides

# Orange and blue-green stay apart for colour-blind readers, and the line widths differ too.
BEFORE = (255, 140, 0)
AFTER = (0, 255, 190)


def draw_boxes(image: Image.Image, before: Boxes, after: Boxes) -> Image.Image:
    """A copy of an RGB image, with xyxy pixel boxes: `before` thin and orange, `after` thick and green."""
    canvas = image.copy()
    canvas.info = {}  # The copy is already upright, and the photo's own metadata has no place in it.
    draw = ImageDraw.Draw(canvas)
    line = max(2, round(min(image.size) / 250))
    for boxes, colour, width in ((before, BEFORE, line), (after, AFTER, line + (line + 1) // 2)):
        inside = clip(boxes, image.size)
        for x1, y1, x2, y2 in inside[sides(inside).min(axis=1) > 0].round().tolist():
            x2, y2 = max(x1, x2 - 1), max(y1, y2 - 1)  # Pillow's rectangle includes its far corner.
            draw.rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), outline="black", width=width + 2)
            draw.rectangle((x1, y1, x2, y2), outline=colour, width=width)
    return canvas
