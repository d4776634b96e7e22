"""Reading a Pascal VOC set, which has an XML file for each image."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...errors import InputError
from ..dataset import Dataset, Moves, warn_of
from ..image_paths import ImageFolders, find_images
from ..output_files import link_images_within, write_below
from ..paths import files_below, files_in, is_class_list, is_file, is_note
from ..sample import Sample
from ..splits import SPLITS, split_among, split_named
from ..text_files import decode
from ..values import parse_size
from ..xml_text import XmlText
from .layout import XML_FOLDER_NAMES, annotations_folder, image_folders
from .objects import has_whole_pixels, parse_object, text_of
from .writer import with_moved_boxes

MAX_BYTES = 64 << 20


class Voc(Dataset):
    """A split list such as ImageSets/Main/train.txt, a folder with XML files at any depth, or one of them."""

    format = "VOC"

    def __init__(self, path: Path, images: Path | None, boxes: bool = True) -> None:
        super().__init__()
        self._boxes, self._listings = boxes, ImageFolders()
        self.is_one_file = path.suffix.lower() == ".xml" and not path.is_dir()
        self.whole_pixels = True  # Until `_parse` finds another number.
        self._copied: list[Path] = []  # Split lists, class lists and notes, which the output gets unchanged.
        if self.is_one_file:
            self._root, self._xml_files = path.parent, [path]
        elif path.is_dir():
            self._read_folder(path)
        else:
            self._read_list(Path(os.path.abspath(path)))
        for file in self._copied:
            self.read(file, MAX_BYTES)
        is_folder = path.is_dir()
        parsed = {file: sample for file in self._xml_files if (sample := self._parse(file, skip_other_xml=is_folder))}
        if not parsed:
            self._parse(self._xml_files[0], skip_other_xml=False)  # Raises the error that says what the file is.
        warn_of([file for file in self._xml_files if file not in parsed], "Left out, as it is not VOC")
        self._xml_files, paths = list(parsed), self._find_images(parsed, images)
        splits = self._splits() if is_folder else {}
        self.samples = [replace(each, path=paths[file], split=splits.get(file, "")) for file, each in parsed.items()]
        self.doubt_shared_images([str(file.parent) for file in self._xml_files])
        self._unannotated = self._unannotated_images() if is_folder else []

    def write(self, out: Path, moves: Moves) -> None:
        for number, file in enumerate(self._xml_files):
            data = with_moved_boxes(self.read(file, MAX_BYTES), moves(number), self.whole_pixels)
            if self.is_one_file:
                out.write_bytes(data)
                return
            write_below(out, file.relative_to(self._root), data)
        for file in self._copied:
            write_below(out, file.relative_to(self._root), self.read(file, MAX_BYTES))
        link_images_within(self._root, [*(sample.path for sample in self.samples), *self._unannotated], out)

    def _read_folder(self, root: Path) -> None:
        folder, files = annotations_folder(root)
        self._root, self._xml_files, self.folders = root, files or files_below(root, [".xml"]), [folder]
        parents = {file.parent.relative_to(root) for file in self._xml_files}
        ancestors = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
        self._annotation_folders = sorted(root / each for each in ancestors if each.name in XML_FOLDER_NAMES)
        image_sets = filter(Path.is_dir, (each.with_name("ImageSets") for each in self._annotation_folders))
        self._copied = [file for each in image_sets for file in files_below(each, [".txt"])]
        self._copied += [each for each in files_in(root) if is_note(each) or is_class_list(each)]

    def _read_list(self, path: Path) -> None:
        root = next((above for above in path.parents[:3] if (above / "Annotations").is_dir()), None)
        if root is None:
            raise InputError(
                f"no Annotations folder lies above {str(path)!r}; keep a VOC split list in ImageSets/Main, "
                "or for YOLO give the data.yaml or the labels folder"
            )
        folder, names = root / "Annotations", []
        for line in filter(None, map(str.strip, self._lines(path))):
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
        self._root, self._copied, self.folders = root, [path], [folder]
        self._xml_files = [folder / f"{name}.xml" for name in dict.fromkeys(names)]

    def _lines(self, file: Path) -> list[str]:
        return decode(self.read(file, MAX_BYTES), file).splitlines()

    def _splits(self) -> dict[Path, str]:
        """Each XML file's split, from the lists in ImageSets/Main, or else from the names of the folders."""
        listed: dict[Path, str] = {}
        for top in self._annotation_folders:
            lists = [each for each in files_in(top.with_name("ImageSets") / "Main") if split_named(each.stem)]
            # An image takes the split of its first list. trainval.txt comes last, as it holds val.txt's images too.
            lists.sort(key=lambda each: (each.stem == "trainval", SPLITS.index(split_named(each.stem))))
            for file in lists:
                for line in self._lines(file):
                    listed.setdefault(top / f"{line.strip()}.xml", split_named(file.stem))
        return {
            file: listed.get(file) or split_among(file.parent.relative_to(self._root).parts) for file in self._xml_files
        }

    def _parse(self, file: Path, skip_other_xml: bool) -> Sample | None:
        """The sample's path is the image's name as written, not yet looked up. A skipped file gives None."""
        data = self.read(file, MAX_BYTES)
        try:
            root = XmlText(data).root
            if root.tag != "annotation":
                if skip_other_xml:
                    return None
                raise InputError(f"its root is <{root.tag:.40}>; a VOC file's is <annotation>")
            size = parse_size(text_of(root, "size/width"), text_of(root, "size/height"))
        except InputError as error:
            raise InputError(f"{str(file)!r}: {error}") from None
        elements = root.findall("object")
        objects = [parse_object(each, self._boxes) for each in elements]
        faults = [f"{str(file)!r}, object {at}: {each.fault}" for at, each in enumerate(objects, 1) if each.fault]
        if faults and not self._boxes:  # The label is all that is wanted, and it is unknown.
            raise InputError(faults[0])
        self.faults += faults
        self.whole_pixels = self.whole_pixels and all(
            found.fault or has_whole_pixels(element) for element, found in zip(elements, objects, strict=True)
        )
        return Sample.of(Path(text_of(root, "filename") or f"{file.stem}.jpg"), size, objects, id=file.stem)

    def _find_images(self, parsed: dict[Path, Sample], images: Path | None) -> dict[Path, Path]:
        """Each XML file's image. Each folder of XML files has its own folder of images."""
        groups = defaultdict(list)
        for file, sample in parsed.items():
            groups[file.parent].append((file, sample.path))
        found: dict[Path, Path] = {}
        for folder, group in groups.items():
            paths = find_images(image_folders(folder, self._root, images), partial(self._locate, group))
            found.update(zip((file for file, _ in group), paths, strict=True))
        return found

    def _locate(self, group: list[tuple[Path, Path]], folder: Path) -> Iterator[Path]:
        return (self._listings.paired(folder, file, str(name)) for file, name in group)

    def _unannotated_images(self) -> list[Path]:
        """The images with no XML file, which are a set's backgrounds or its unlabelled test images."""
        paths = {sample.path for sample in self.samples}
        listings = ((each, self._listings.by_stem(each)) for each in sorted({path.parent for path in paths}))
        images = (folder / name for folder, listing in listings for names in listing.values() for name in names)
        return [each for each in images if each not in paths]
