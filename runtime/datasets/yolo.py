"""YOLO labels: a text file for each image, with a class and a box in shares of the image on each line."""

from __future__ import annotations

import re
from pathlib import Path

from ..errors import InputError
from .dataset import Dataset, Moves
from .files import read_lines, write_below
from .sample import NO_BOX, Annotation, Sample
from .yolo_layout import MAX_BYTES, pair_images, read_layout

_MOST_REACH = 2.0  # A box may reach past the image. A larger number is in pixels.
_BOX = re.compile(r"(\s*\S+\s+)\S+(\s+)\S+(\s+)\S+(\s+)\S+")


class Yolo(Dataset):
    format = "YOLO"

    def __init__(self, path: Path, images: Path | None) -> None:
        super().__init__()
        self._layout = layout = read_layout(path, self.read)
        if not layout.labels:
            raise InputError(
                f"{str(path)!r} leads to no annotations; give a COCO .json, a folder of VOC .xml files, "
                "or a YOLO data.yaml or labels folder"
            )
        self.folders, self.samples = layout.folders, []
        for file in layout.others:
            self.read(file, MAX_BYTES)
        for file, (image, *rivals) in zip(layout.labels, pair_images(layout, images), strict=True):
            lines = enumerate(read_lines(self.read(file, MAX_BYTES), file), 1)
            objects = [self._parse(line, f"{str(file)!r}, line {number}") for number, line in lines if line.strip()]
            if rivals:
                doubt = f"{str(file)!r} may be for {image.name!r} or {rivals[0].name!r}; remove one of those"
                self.doubts[len(self.samples)] = doubt
            self.samples.append(Sample.of(image, None, objects, normalized=True))
        self.doubt_shared_images([str(file) for file in layout.labels])

    def write(self, out: Path, moves: Moves) -> None:
        """A byte-order mark is dropped, as YOLO's readers fail on one."""
        for number, file in enumerate(self._layout.labels):
            lines = read_lines(self.read(file, MAX_BYTES), file)
            places = [at for at, line in enumerate(lines) if line.strip()]
            for row, (x1, y1, x2, y2) in moves(number).items():
                values = ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
                numbers = "".join(rf"\g<{gap}>{value:.7f}" for gap, value in enumerate(values, 1))
                lines[places[row]] = _BOX.sub(numbers, lines[places[row]], count=1)
            write_below(out, file.relative_to(self._layout.root), "".join(lines).encode())
        for file in self._layout.others:
            write_below(out, file.relative_to(self._layout.root), self.read(file, MAX_BYTES))

    def _parse(self, line: str, where: str) -> Annotation:
        try:
            kind, x, y, width, height, *more = map(float, line.split())
            label = self._layout.names.get(int(kind), str(int(kind)))
        except (ValueError, OverflowError):
            raise InputError(
                f"{where} is {line.strip()!r:.60}; it must be a class number, then cx cy w h, such as 0 0.5 0.5 0.2 0.1"
            ) from None
        if len(more) > 1 and not self._layout.has_keypoints:
            return Annotation(NO_BOX, label, True, "polygon")
        if not all(abs(each) <= _MOST_REACH for each in (x, y, width, height)) or min(width, height) < 0:
            raise InputError(f"{where} is {line.strip()!r:.60}; cx cy w h must be shares of the image, from 0 to 1")
        # A sixth number is a confidence, unless it cannot be one.
        shape = "keypoints" if len(more) > 1 else "rotation" if more and not 0 <= more[0] <= 1 else ""
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return Annotation(box, label, shape == "rotation", shape)
