"""Reading CVAT XML, and writing it again with no byte changed but in the boxes that moved."""

from __future__ import annotations

from pathlib import Path

from ...errors import InputError
from ..dataset import Dataset, Moves, OtherFormatError
from ..file_folder import FileFolder
from ..sample import Annotation, Sample
from ..splits import split_named
from ..xml_text import XmlText, with_attributes
from .frames import Frame, image_frames, locate_frames, track_frames
from .shapes import moved_attributes, parse_shape

MAX_BYTES = 512 << 20
CVAT_ROOT_TAG = "annotations"


class Cvat(Dataset):
    """One annotations.xml, of a job, a task or a project."""

    format, is_one_file = "CVAT", True

    def __init__(self, path: Path, images: Path | None, boxes: bool = True) -> None:
        super().__init__()
        self._path, data = path, self.read(path, MAX_BYTES)
        try:
            xml = XmlText(data)
            if xml.root.tag != CVAT_ROOT_TAG:
                raise OtherFormatError(f"its root is <{xml.root.tag:.40}>; a CVAT file's is <{CVAT_ROOT_TAG}>")
            frames = [*image_frames(xml.root), *track_frames(xml.root)]
            paths = locate_frames(xml.root, frames, path, images)
        except InputError as error:
            raise type(error)(f"{str(path)!r}: {error}") from None
        self.samples = [
            Sample.of(image, frame.size, self._objects(frame, boxes), split=split_named(frame.subset))
            for image, frame in zip(paths, frames, strict=True)
        ]
        self._offsets = [[xml.offsets[shape.element] for shape in frame.shapes] for frame in frames]
        self._row_ids = [[shape.row_id for shape in frame.shapes] for frame in frames]
        self.doubt_shared_images([Path(frame.subset, frame.name).as_posix() for frame in frames])

    def _objects(self, frame: Frame, boxes: bool) -> list[Annotation]:
        place = f"{str(self._path)!r}, {frame.name!r:.200},{' shape' * (frame.number is None)}"
        return [
            self.checked(parse_shape(shape.element, shape.label), f"{place} {shape.row_id:.40}", boxes)
            for shape in frame.shapes
        ]

    def row_id(self, number: int, row: int) -> str:
        return self._row_ids[number][row]

    def write(self, out: Path, moves: Moves) -> None:
        values = {
            offsets[row]: moved_attributes(box)
            for number, offsets in enumerate(self._offsets)
            for row, box in moves(number).items()
        }
        out.write_bytes(with_attributes(self.read(self._path, MAX_BYTES), values))


class CvatExport(FileFolder):
    """An unzipped export, or a folder of several."""

    format, suffix = "CVAT", ".xml"

    def open_file(self, file: Path, images: Path | None, boxes: bool) -> Cvat:
        return Cvat(file, images, boxes)
