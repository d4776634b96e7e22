"""Reading LabelMe files, and writing them again with nothing changed but the points of the rectangles that moved."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path, PureWindowsPath

from ...errors import InputError
from ...geometry import Size
from ...inputs.images import read_header
from ..dataset import Dataset, Moves, OtherFormatError
from ..embedded_images import MAX_BYTES
from ..file_folder import FileFolder
from ..image_paths import ImageFolders, image_path
from ..json_text import Place, parse_json, with_numbers
from ..paths import is_file
from ..sample import Sample
from ..values import parse_size
from .shapes import corner_indices, parse_shape


class LabelMe(Dataset):
    """One file, and so one sample."""

    format, is_one_file = "LabelMe", True

    def __init__(
        self, path: Path, images: Path | None, boxes: bool = True, listings: ImageFolders | None = None
    ) -> None:
        super().__init__()
        self._path = path
        document = parse_json(self.read(path, MAX_BYTES), path)
        if not (isinstance(document, dict) and "shapes" in document and {"imagePath", "imageData"} & document.keys()):
            raise OtherFormatError(f"{str(path)!r} has no 'shapes' and 'imagePath'; a LabelMe file has both")
        try:
            if not isinstance(shapes := document["shapes"] or [], list):
                raise InputError("its 'shapes' is not a list; save it again with LabelMe")
            size = parse_size(document.get("imageWidth"), document.get("imageHeight"))
        except InputError as error:
            raise InputError(f"{str(path)!r}: {error}") from None
        objects = [
            self.checked(parse_shape(shape), f"{str(path)!r}, shape {position}", boxes)
            for position, shape in enumerate(shapes, 1)
        ]
        name = str(document.get("imagePath") or f"{path.stem}.jpg")
        image = _locate_image(path, name, images, listings or ImageFolders())
        if document.get("imageData") and not _is_embedded_image(image, path, size):
            image = path
        self.samples = [Sample.of(image, size, objects, id=path.stem)]

    def write(self, out: Path, moves: Moves) -> None:
        data, moved = self.read(self._path, MAX_BYTES), moves(0)
        shapes = parse_json(data, self._path)["shapes"] if moved else []
        numbers: dict[Place, float] = {
            ("shapes", row, "points", point, axis): round(box[side], 3)
            for row, box in moved.items()
            for point, sides in enumerate(corner_indices(shapes[row]))
            for axis, side in enumerate(sides)
        }
        out.write_bytes(with_numbers(data, numbers))


class LabelMeFolder(FileFolder):
    format, suffix = "LabelMe", ".json"

    def __init__(self, path: Path, images: Path | None, boxes: bool = True) -> None:
        self._listings, self._names = ImageFolders(), list[str]()
        super().__init__(path, images, boxes)
        self.doubt_shared_images(self._names)

    def open_file(self, file: Path, images: Path | None, boxes: bool) -> LabelMe:
        name = file.relative_to(self.root)
        if images is not None and (images / name.parent).is_dir():
            images /= name.parent
        part = LabelMe(file, images, boxes, self._listings)
        self._names.append(name.as_posix())
        return part


def _locate_image(file: Path, name: str, images: Path | None, listings: ImageFolders) -> Path:
    """`name` is a path from the file's own folder. It goes stale when people move the two together or apart."""
    if images is not None:
        return listings.paired(images, file, PureWindowsPath(name).name)
    beside = listings.paired(file.parent, file, name)
    if is_file(beside):
        return beside
    folders = (image_path(file.parent, name).parent, file.parent, file.absolute().parent.parent / "images")
    candidates = (listings.paired(folder, file, PureWindowsPath(name).name) for folder in folders)
    return next(filter(is_file, candidates), beside)


def _is_embedded_image(image: Path, file: Path, size: Size | None) -> bool:
    """Whether an image file is the one that LabelMe embedded, and so showed. The file is then the better copy."""
    with suppress(InputError):  # It is missing or unreadable.
        return image.stem == file.stem and size in (read_header(image).upright_size, None)
    return False
