"""Drawing boxes on images, and saving those drawings."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from .errors import InputError, one_line
from .geometry import Boxes, Floats, box_sizes, clip
from .results import Detections
from .system.atomic_write import write_atomically
from .system.fonts import Run, split_by_font
from .system.records import has_mark, marked
from .system.replacing import check_unnamed_file

# Orange and blue-green stay apart for colour-blind readers, and the line widths differ too.
BEFORE = (255, 140, 0)
AFTER = (0, 255, 190)
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def draw_boxes(image: Image.Image, before: Boxes, after: Boxes) -> Image.Image:
    """A copy of an RGB image, with xyxy pixel boxes: `before` thin and orange, `after` thick and green."""
    canvas = image.copy()
    canvas.info = {}  # The copy is already upright, and the image's own metadata has no place in it.
    draw = ImageDraw.Draw(canvas)
    line = max(2, round(min(image.size) / 250))
    for boxes, colour, width in ((before, BEFORE, line), (after, AFTER, line + (line + 1) // 2)):
        inside = clip(boxes, image.size)
        for x1, y1, x2, y2 in inside[box_sizes(inside).min(axis=1) > 0].round().tolist():
            x2, y2 = max(x1, x2 - 1), max(y1, y2 - 1)  # Pillow's rectangle includes its far corner.
            draw.rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), outline="black", width=width + 2)
            draw.rectangle((x1, y1, x2, y2), outline=colour, width=width)
    return canvas


def draw_ranked(image: Image.Image, boxes: Boxes, scores: Floats) -> Image.Image:
    """A copy of an RGB image with boxes that come best first: the best green, the others orange, with their scores."""
    canvas = draw_boxes(image, boxes[:0:-1], boxes[:1])
    for rank in reversed(range(len(boxes))):
        _caption(canvas, boxes[rank], [Run(f"{rank + 1}: {scores[rank]:.2f}")], BEFORE if rank else AFTER)
    return canvas


def draw_labelled(image: Image.Image, found: Detections) -> Image.Image:
    """A copy of an RGB image with detections, each with its class and its score."""
    canvas = draw_boxes(image, found.boxes[:0], found.boxes[::-1])
    for row in reversed(range(len(found.boxes))):
        name = split_by_font(" ".join(found.labels[row].split())[:40])
        _caption(canvas, found.boxes[row], [*name, Run(f" {found.scores[row]:.2f}")], AFTER)
    return canvas


def _caption(canvas: Image.Image, box: Boxes, runs: Sequence[Run], colour: tuple[int, int, int]) -> None:
    """At the box's corner, or as near as it fits in the image. The runs share one baseline."""
    draw, size = ImageDraw.Draw(canvas), max(11, min(canvas.size) // 36)
    parts = [(run.text, run.font(size)) for run in (Run(" "), *runs, Run(" "))]
    starts = np.cumsum([0, *(draw.textlength(*part) for part in parts)])
    _, tops, _, bottoms = np.transpose([draw.textbbox((0, 0), *part, anchor="ls") for part in parts])
    ascent = max(size, -tops.min())
    extent = np.array([starts[-1], ascent + max(size // 5, bottoms.max())])
    corner = np.minimum(box[:2], canvas.size - extent).clip(0).round()
    draw.rectangle((*corner, *(corner + extent)), colour)
    for start, (text, font) in zip(starts, parts, strict=False):
        draw.text((corner[0] + start, corner[1] + ascent), text, "black", font, anchor="ls")


def drawing_format(path: Path) -> str:
    """Pillow's name for the format that a file's name asks for."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"the drawing {str(path)!r} must end in one of {', '.join(_FORMATS)}")
    return _FORMATS[path.suffix.lower()]


def save_drawing(drawing: Image.Image, path: Path, overwrite: bool = False) -> None:
    """Without `overwrite`, the only file that this replaces is an earlier drawing of ours."""
    encoded, file_format = io.BytesIO(), drawing_format(path)
    if not overwrite:
        check_unnamed_file(path, "path", has_mark)
    try:
        drawing.save(encoded, file_format, quality=92)
        write_atomically(path, marked(encoded.getvalue()))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {str(path)!r}: {one_line(error)}; choose another path") from error


def crop_around(image: Image.Image, boxes: Boxes, side: int) -> tuple[Image.Image, Boxes]:
    """A square crop of some boxes and what lies around them, and those boxes on it."""
    inside = clip(boxes, image.size)
    low, high = inside[:, :2].min(axis=0), inside[:, 2:].max(axis=0)
    reach = max((high - low).max() * 0.7, 8)
    window = np.concatenate([(low + high) / 2 - reach, (low + high) / 2 + reach])
    seen, scale, corner = clip(window, image.size), side / (2 * reach), np.tile(window[:2], 2)
    left, top, right, bottom = ((seen - corner) * scale).round().astype(int).tolist()
    size = (max(1, right - left), max(1, bottom - top))
    square = Image.new("RGB", (side, side), (128, 128, 128))
    square.paste(image.resize(size, Image.Resampling.BICUBIC, tuple(seen.tolist()), reducing_gap=2.0), (left, top))
    return square, (boxes - corner) * scale
