"""Pascal VOC XML."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from ..errors import InputError
from .dataset import Dataset, Moves
from .files import IMAGE_SUFFIXES, files_below, find_images, image_path, is_file, read_lines, write_below
from .sample import NO_BOX, Annotation, Sample, is_turned, parse_flag, parse_number, parse_size
from .xml_text import XmlText

MAX_BYTES = 64 << 20
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_SHIFTS = (1, 1, 0, 0)  # VOC counts pixels from 1 and includes both ends, so only the minima shift.
_SHAPES = {
    "robndbox": "rotation",
    "polygon": "polygon",
    "segm": "polygon",
    "segmentation": "polygon",
    "keypoints": "keypoints",
    "point": "keypoints",
}


class Voc(Dataset):
    """A split list such as ImageSets/Main/train.txt, a VOC root, a folder of XML files, or one of them."""

    format = "VOC"

    def __init__(self, path: Path, images: Path | None, boxes: bool = True) -> None:
        super().__init__()
        self._boxes = boxes
        self.is_one_file, self.whole_pixels = path.suffix.lower() == ".xml" and not path.is_dir(), True
        self._lists: list[Path] = []
        if self.is_one_file:
            self._root, self._xml = path.parent, [path]
        elif path.is_dir():
            self._root, self._xml = path, xml_files(path)
            self.folders = [self._xml[0].parent]
            if self._xml[0].parent != path and (path / "ImageSets").is_dir():
                self._lists = files_below(path / "ImageSets", [".txt"])
        else:
            self._read_list(Path(os.path.abspath(path)))
        for file in self._lists:
            self.read(file, MAX_BYTES)
        parsed = [self._parse(file) for file in self._xml]
        here, above = self._xml[0].parent, self._xml[0].absolute().parent.parent
        paths = find_images(
            [images] if images else [above / "JPEGImages", here, above / "images", here / "images", above],
            lambda folder: (_locate(folder, each.path, file) for each, file in zip(parsed, self._xml, strict=True)),
        )
        self.samples = [replace(sample, path=image) for sample, image in zip(parsed, paths, strict=True)]

    def write(self, out: Path, moves: Moves) -> None:
        for number, file in enumerate(self._xml):
            data = self.read(file, MAX_BYTES)
            if moved := moves(number):
                data = self._moved(XmlText(data), moved)
            if self.is_one_file:
                out.write_bytes(data)
            else:
                write_below(out, file.relative_to(self._root), data)
        for file in self._lists:
            write_below(out, file.relative_to(self._root), self.read(file, MAX_BYTES))

    def _moved(self, text: XmlText, moved: dict[int, list[float]]) -> bytes:
        objects = text.root.findall("object")
        return text.replaced(
            {
                objects[row].findall(f"bndbox/{side}")[0]: f"{value + shift:.{0 if self.whole_pixels else 3}f}"
                for row, box in moved.items()
                for side, shift, value in zip(_SIDES, _SHIFTS, box, strict=True)
            }
        )

    def _read_list(self, path: Path) -> None:
        root = next((above for above in path.parents[:3] if (above / "Annotations").is_dir()), None)
        if root is None:
            raise InputError(
                f"no Annotations folder lies above {str(path)!r}; keep a VOC split list in ImageSets/Main, "
                "or for YOLO give the data.yaml or the labels folder"
            )
        folder, names = root / "Annotations", []
        for line in filter(None, map(str.strip, read_lines(self.read(path, MAX_BYTES), path))):
            if Path(line).anchor or ".." in Path(line).parts:
                raise InputError(f"{str(path)!r} lists {line!r:.80}, which is outside Annotations; list image ids only")
            # A per-class list follows each id with 1 (present), 0 (difficult) or -1 (absent).
            name, *flag = line.rsplit(maxsplit=1)
            if flag not in (["1"], ["0"], ["-1"]) or is_file(folder / f"{line}.xml"):
                names.append(line)
            elif flag != ["-1"]:
                names.append(name)
        if not names:
            raise InputError(f"{str(path)!r} lists no image; give a VOC split list with an id on each line")
        self._root, self._lists, self.folders = root, [path], [folder]
        self._xml = [folder / f"{name}.xml" for name in dict.fromkeys(names)]

    def _parse(self, file: Path) -> Sample:
        """The sample's path is the name as written, not yet looked up."""
        data = self.read(file, MAX_BYTES)
        try:
            root = XmlText(data).root
            if root.tag != "annotation":
                raise InputError(f"its root is <{root.tag:.40}>; a VOC file's is <annotation>")
            size = parse_size(_text(root, "size/width"), _text(root, "size/height"))
            objects = [_parse_object(each, at, self._boxes) for at, each in enumerate(root.findall("object"), 1)]
        except InputError as error:
            raise InputError(f"{str(file)!r}: {error}") from None
        if self.whole_pixels:
            numbers = (each.text or "" for each in root.iterfind("object/bndbox/*") if each.tag in _SIDES)
            self.whole_pixels = all(each.strip().removeprefix("-").isdigit() for each in numbers)
        return Sample.of(Path(_text(root, "filename") or f"{file.stem}.jpg"), size, objects, id=file.stem)


def xml_files(folder: Path) -> list[Path]:
    """Those of a VOC root or a plain folder. Names that start with a dot are macOS resource forks and the like."""
    folder = next((each for each in (folder / "Annotations", folder / "annotations") if each.is_dir()), folder)
    return sorted(each for each in folder.iterdir() if each.suffix.lower() == ".xml" and each.name[0] != ".")


def _locate(folder: Path, name: Path, xml: Path) -> Path:
    """The devkit pairs files by stem, and <filename> goes stale when people rename a pair. So the stem wins."""
    stated = image_path(folder, str(name))
    if stated.stem == xml.stem and is_file(stated):
        return stated
    by_stem = (folder / (xml.stem + form) for suffix in IMAGE_SUFFIXES for form in (suffix, suffix.upper()))
    return next(filter(is_file, by_stem), stated)


def _parse_object(element: Element, number: int, boxes: bool) -> Annotation:
    label, shape = _text(element, "name"), _shape(element)
    if label is None:
        raise InputError(f"object {number} has no <name>; give it a class")
    if not boxes:
        return Annotation(NO_BOX, label, parse_flag(_text(element, "difficult")))
    if shape and element.find("bndbox") is None:
        return Annotation(NO_BOX, label, True, shape)
    x1, y1, x2, y2 = (parse_number(_text(element, f"bndbox/{tag}"), f"<{tag}> of object {number}") for tag in _SIDES)
    if x2 < x1 or y2 < y1:
        raise InputError(f"object {number} has xmax < xmin or ymax < ymin; swap them")
    difficult = parse_flag(_text(element, "difficult")) or shape == "rotation"
    return Annotation((x1 - _SHIFTS[0], y1 - _SHIFTS[1], x2, y2), label, difficult, shape)


def _shape(element: Element) -> str:
    angles = [each.text for each in (*element, *element.iterfind("bndbox/*")) if each.tag in ("rotation", "angle")]
    cvats = element.iterfind("attributes/attribute")
    angles += [_text(each, "value") for each in cvats if _text(each, "name") == "rotation"]
    if any(is_turned((each or "").strip()) for each in angles):
        return "rotation"
    return next((_SHAPES[each.tag] for each in element if each.tag in _SHAPES and "".join(each.itertext()).strip()), "")


def _text(element: Element, path: str) -> str | None:
    return element.findtext(path, "").strip() or None
