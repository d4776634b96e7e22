"""Pascal VOC XML."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from ..errors import InputError, one_line
from .files import find_images, image_path, is_file, read_limited
from .sample import Annotation, Sample, parse_flag, parse_number, parse_size

MAX_BYTES = 64 << 20
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp")


def read_voc(path: Path, images: Path | None) -> list[Sample]:
    """Read a split list such as ImageSets/Main/train.txt, a VOC root, a folder of XML files, or one of them."""
    files = _xml_files(path)
    if not files:
        raise InputError(f"{str(path)!r} has no VOC XML files; give a COCO .json, a VOC folder or a VOC split .txt")
    parsed = [_parse(file) for file in files]
    here, above = files[0].parent, files[0].absolute().parent.parent
    paths = find_images(
        [images] if images else [above / "JPEGImages", here, above / "images", here / "images", above],
        lambda folder: (_locate(folder, sample.path, file) for sample, file in zip(parsed, files, strict=True)),
    )
    return [replace(sample, path=image) for sample, image in zip(parsed, paths, strict=True)]


def _locate(folder: Path, name: Path, xml: Path) -> Path:
    """The devkit pairs files by stem, and <filename> goes stale when people rename a pair. So the stem wins."""
    stated = image_path(folder, str(name))
    if stated.stem == xml.stem and is_file(stated):
        return stated
    by_stem = (folder / (xml.stem + form) for suffix in _IMAGE_SUFFIXES for form in (suffix, suffix.upper()))
    return next(filter(is_file, by_stem), stated)


def _xml_files(path: Path) -> list[Path]:
    if path.is_dir():
        folder = next((each for each in (path / "Annotations", path / "annotations") if each.is_dir()), path)
        # Names that start with a dot are macOS resource forks and editors' leftovers.
        return sorted(each for each in folder.iterdir() if each.suffix.lower() == ".xml" and each.name[0] != ".")
    if path.suffix.lower() == ".xml":
        return [path]
    for folder in (above / "Annotations" for above in path.absolute().parents[:3]):
        if folder.is_dir():
            break
    else:
        raise InputError(f"no Annotations folder lies above {str(path)!r}; keep a VOC split list in ImageSets/Main")
    try:
        lines = read_limited(path, MAX_BYTES).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{str(path)!r} is not UTF-8 text; save it as UTF-8") from error
    files = []
    for line in filter(None, map(str.strip, lines)):
        # A per-class list follows each id with 1 (present), 0 (difficult) or -1 (absent).
        name, *flag = line.rsplit(maxsplit=1)
        if flag not in (["1"], ["0"], ["-1"]) or is_file(folder / f"{line}.xml"):
            files.append(folder / f"{line}.xml")
        elif flag != ["-1"]:
            files.append(folder / f"{name}.xml")
    return files


class _NoDoctype(ElementTree.TreeBuilder):
    """Entities can only be declared in a DOCTYPE, and VOC files have none."""

    def doctype(self, name: str, pubid: str, system: str) -> None:
        raise InputError("it has a DOCTYPE, which could declare entities; remove that")


def _parse(file: Path) -> Sample:
    """The sample's path is the name as written, not yet looked up."""
    data = read_limited(file, MAX_BYTES)
    try:
        root = ElementTree.fromstring(data, ElementTree.XMLParser(target=_NoDoctype()))
        if root.tag != "annotation":
            raise InputError(f"its root is <{root.tag}>; a VOC file's is <annotation>")
        size = parse_size(_text(root, "size/width"), _text(root, "size/height"))
        objects = [_parse_object(element, number) for number, element in enumerate(root.findall("object"), 1)]
    except InputError as error:
        raise InputError(f"{str(file)!r}: {error}") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # The last two: an unknown encoding.
        raise InputError(f"{str(file)!r} is not valid XML ({one_line(error)}); repair it or export it again") from error
    return Sample.of(Path(_text(root, "filename") or f"{file.stem}.jpg"), size, objects)


def _parse_object(element: ElementTree.Element, number: int) -> Annotation:
    x1, y1, x2, y2 = (
        parse_number(_text(element, f"bndbox/{tag}"), f"<{tag}> of object {number}")
        for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    if x2 < x1 or y2 < y1:
        raise InputError(f"object {number} has xmax < xmin or ymax < ymin; swap them")
    label = _text(element, "name")
    if label is None:
        raise InputError(f"object {number} has no <name>; give it a class")
    # VOC counts pixels from 1 and includes both ends, so only the minima shift.
    return Annotation((x1 - 1, y1 - 1, x2, y2), label, parse_flag(_text(element, "difficult")))


def _text(element: ElementTree.Element, path: str) -> str | None:
    return element.findtext(path, "").strip() or None
