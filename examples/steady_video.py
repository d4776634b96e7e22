"""Steady and tighten a tracker's boxes on a clip, and draw them before and after as an animation.

python examples/steady_video.py out/video.gif
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from runtime import Refiner
from runtime.drawing import draw_boxes
from runtime.geometry import Boxes, box_sizes, relative_to

COINS = Path(__file__).parent / "data/images/coins.jpg"
# A made-up tracker's boxes on six coins, by track id. Each is too large on some sides.
LOOSE_BOXES = {
    1: [78, 99, 131, 148], 2: [133, 101, 180, 151], 3: [182, 100, 232, 149],
    4: [77, 170, 128, 223], 5: [131, 171, 181, 221], 6: [185, 164, 244, 223],
}  # fmt: skip
FRAMES, FRAME_SIZE, CAPTION_HEIGHT = 48, (400, 320), 28
DEFAULT_OUT = Path("out/video.gif")


def tracked_clip() -> Iterator[tuple[Image.Image, Boxes]]:
    """A camera drifts over a photo, and the tracker's boxes jitter. Put your own frames and tracker in its place."""
    rng, photo, boxes = np.random.default_rng(0), Image.open(COINS).convert("RGB"), np.array([*LOOSE_BOXES.values()])
    for angle in np.linspace(0, 2 * np.pi, FRAMES, endpoint=False):
        window = np.array([58, 80, 258, 240]) + np.tile([10 * np.cos(angle), 6 * np.sin(angle)], 2)
        in_frame = relative_to(boxes, window) * (FRAME_SIZE * 2)
        jitter = rng.normal(0, 0.01, boxes.shape) * np.tile(box_sizes(in_frame), 2)
        yield photo.resize(FRAME_SIZE, Image.Resampling.BICUBIC, tuple(window)), in_frame + jitter


def side_by_side(frame: Image.Image, tracked: Boxes, alone: Boxes, streamed: Boxes) -> Image.Image:
    none = np.zeros((0, 4))
    panels = {"The tracker": (tracked, none), "refine on each frame": (none, alone), "A video stream": (none, streamed)}
    sheet = Image.new("RGB", (len(panels) * frame.width, CAPTION_HEIGHT + frame.height), "white")
    for place, (caption, boxes) in enumerate(panels.items()):
        sheet.paste(draw_boxes(frame, *boxes), (place * frame.width, CAPTION_HEIGHT))
        ImageDraw.Draw(sheet).text((place * frame.width + 6, 4), caption, "black", ImageFont.load_default(18))
    return sheet


def main(out: Path) -> None:
    if out.suffix.lower() != ".gif":
        sys.exit(f"Error: {out} must end in .gif")
    if out.exists() and out != DEFAULT_OUT:
        sys.exit(f"Error: {out} already exists; delete it or choose another path")
    refiner = Refiner()
    stream = refiner.video()
    sheets = []
    for frame, boxes in tracked_clip():
        result = stream.refine(frame, boxes, ids=list(LOOSE_BOXES))
        sheets.append(side_by_side(frame, boxes, refiner.refine(frame, boxes).boxes, result.boxes))
    out.parent.mkdir(parents=True, exist_ok=True)
    sheets[0].save(out, save_all=True, append_images=sheets[1:], duration=60, loop=0)
    print(f"Before and after, {len(sheets)} frames: {out}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_OUT)
