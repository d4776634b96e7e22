"""A folder with a COCO file for each split, as Roboflow, CVAT and COCO itself lay one out."""

from __future__ import annotations

from pathlib import Path

from ..file_folder import FileFolder
from .images import split_of_file
from .reader import Coco


class CocoExport(FileFolder):
    format, suffix = "COCO", ".json"

    def open_file(self, file: Path, images: Path | None, boxes: bool) -> Coco:
        return Coco(file, images, boxes)

    def split_of(self, name: Path) -> str:
        return split_of_file(name)

    def images_to_link(self) -> list[Path]:
        """A COCO file lists every image of its set."""
        return [sample.path for sample in self.samples]
