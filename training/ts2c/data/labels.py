"""Images and their image-level labels. Nothing here holds a box, so no true box can reach training."""

from __future__ import annotations

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from runtime.datasets import Sample
from runtime.datasets.formats import open_dataset
from runtime.datasets.image_paths import IMAGE_SUFFIXES
from runtime.datasets.labelme.reader import LabelMeFolder
from runtime.datasets.paths import files_below, is_file
from runtime.datasets.saved_proposals import image_key
from runtime.datasets.splits import split_named
from runtime.datasets.voc.layout import xml_files
from runtime.datasets.yolo.config import CONFIG_SUFFIXES
from runtime.errors import InputError
from runtime.geometry import Size
from runtime.inputs.images import read_image
from runtime.system.cpus import usable_cpus

from ...data.parallel import map_with_progress
from ...data.source import Source
from ...data.splits import divide
from .label_table import TABLE_SUFFIXES, Row, read_table

logger = logging.getLogger("tightbox.training")
NO_CLASS = "_none"
"""The folder for images that show no class."""
_MAX_FILES_SHOWN = 10


class LabelledImage(NamedTuple):
    path: Path
    key: str
    """Its `image_key`: a hash of the file's bytes."""
    size: Size
    present: tuple[int, ...]
    """The indices of the classes that it shows."""


@dataclass(frozen=True)
class LabelledDataset:
    images: list[LabelledImage]
    classes: tuple[str, ...]


def read_labels(
    sources: Sequence[Source], classes: Collection[str] = (), exclude: Collection[str] = ()
) -> LabelledDataset:
    """Read and check all that training will need. An image that is listed twice has the labels of both entries."""
    rows: list[Row] = []
    declared: list[str] = []
    for source in sources:
        found, names = _read(source.annotations, source.images)
        training_rows, _ = divide(found, source.annotations, validate=False)
        rows += training_rows
        declared += names
    missing = [f"{str(row.path)!r} does not exist" for row in rows if not is_file(row.path)]
    _refuse("missing", missing, "restore or remove each, or name the images' folder with --images")
    spelling = _spellings([*declared, *(label for row in rows for label in row.labels)])
    wanted = _choose_classes(spelling, classes, exclude)
    numbers = {key: number for number, key in enumerate(wanted)}
    labels = [{numbers[key] for label in row.labels if (key := _label_key(label)) in numbers} for row in rows]
    names = [spelling[key] for key in wanted]
    if unused := [name for number, name in enumerate(names) if not any(number in each for each in labels)]:
        raise InputError(
            f"no image has the class {_listed(unused)}; add some, or leave it out with --exclude-class or --class"
        )

    images: dict[str, LabelledImage] = {}
    for row, present, (key, size) in zip(rows, labels, _keys_and_sizes([row.path for row in rows]), strict=True):
        first = images.get(key, LabelledImage(row.path, key, size, ()))
        images[key] = first._replace(present=tuple(sorted({*first.present, *present})))
    counts = Counter(number for image in images.values() for number in image.present)
    if everywhere := [names[number] for number, count in counts.items() if count == len(images)]:
        raise InputError(
            f"every image has the class {_listed(everywhere)}, so nothing shows what it looks like; add images "
            f"without it: rows with no label, or a folder named {NO_CLASS}"
        )
    return LabelledDataset(list(images.values()), tuple(names))


def _read(path: Path, images: Path | None) -> tuple[list[Row], list[str]]:
    """Returns one dataset's rows, and the classes that it declares, whether or not a row uses them."""
    if path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir():
        return read_table(path, images)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{str(path)!r} is a workbook; save it as CSV UTF-8, and give that")
    if path.is_dir() and not _holds_annotations(path):
        return _read_folders(path)
    dataset = open_dataset(path, images, boxes=False)
    dataset.refuse_doubts()
    if isinstance(dataset, LabelMeFolder):
        _warn_of_unlabelled(images or path, dataset.samples)
    rows = []
    for sample in dataset.samples:  # As in VOC's own protocol, a difficult object gives no label.
        objects = zip(sample.labels, sample.difficult, sample.shapes, strict=True)
        rows.append(Row(sample.path, [label for label, hard, shape in objects if shape or not hard], sample.split))
    return rows, list(dataset.classes)


def _warn_of_unlabelled(folder: Path, samples: Sequence[Sample]) -> None:
    """LabelMe saves no file for an image without shapes, so such an image may be either empty or not yet labelled."""
    labelled = {sample.path.stem for sample in samples}
    if others := [each for each in files_below(folder, IMAGE_SUFFIXES) if each.stem not in labelled]:
        logger.warning(
            "Leaving out the images that have no LabelMe file: %d, such as %r. If they show none of the classes, "
            "move them to OTHER/%s and add --data OTHER.",
            len(others),
            str(others[0]),
            NO_CLASS,
        )


def _holds_annotations(folder: Path) -> bool:
    """Whether the folder is an annotated dataset. If not, its subfolders are classes.

    A class may be named "train", so a subfolder counts as a split only if it has annotations in it.
    """
    if xml_files(folder) or "labels" in folder.absolute().parts[-2:]:
        return True
    entries = [each for each in folder.iterdir() if not each.name.startswith(".")]
    has_json = any(each.suffix.lower() == ".json" for each in entries)
    if has_json and sum(each.is_dir() for each in entries) < 2:  # Beside two folders or more, it may be mere notes.
        return True
    names = {each.name.lower() for each in entries}
    if any(each.suffix.lower() in IMAGE_SUFFIXES and f"{each.stem.lower()}.json" in names for each in entries):
        return True
    return any(
        each.suffix.lower() in CONFIG_SUFFIXES
        or (each.is_dir() and each.name.lower() in ("labels", "annotations"))
        or (each.is_dir() and split_named(each.name) and _is_annotated_split(each))
        for each in entries
    )


def _is_annotated_split(folder: Path) -> bool:
    files = files_below(folder, (".json", ".xml", ".txt"))
    return any(not each.name.lower().startswith(("readme", "license")) for each in files)


def _read_folders(root: Path) -> tuple[list[Row], list[str]]:
    folders = sorted(each for each in root.iterdir() if each.is_dir() and not each.name.startswith((".", "__")))
    loose = [each for each in root.iterdir() if each.suffix.lower() in IMAGE_SUFFIXES and each.name[0] != "."]
    if loose or not folders:
        cause = f"{str(min(loose))!r} is in no class's folder" if loose else f"{str(root)!r} holds no folder"
        raise InputError(f"{cause}; make a folder of images for each class, or give a CSV of files and labels")
    if "train" in (splits := {split_named(each.name) for each in folders}) and splits & {"val", "test"}:
        raise InputError(f"the folders in {str(root)!r} look like splits, not classes; give the one named train")
    classes = {folder: [] if folder.name == NO_CLASS else [folder.name] for folder in folders}
    rows = [Row(path, labels) for folder, labels in classes.items() for path in files_below(folder, IMAGE_SUFFIXES)]
    return rows, [name for labels in classes.values() for name in labels]


def _label_key(label: str) -> str:
    """Labels that differ only in case, spacing or Unicode form are the same class."""
    return " ".join(unicodedata.normalize("NFC", label).casefold().split())


def _spellings(labels: Iterable[str]) -> dict[str, str]:
    """Each class's most common spelling, by its key."""
    forms: dict[str, Counter[str]] = defaultdict(Counter)
    for label in labels:
        forms[_label_key(label)][" ".join(label.split())] += 1
    return {key: forms[key].most_common(1)[0][0] for key in sorted(forms)}


def _choose_classes(spelling: dict[str, str], classes: Collection[str], exclude: Collection[str]) -> list[str]:
    if unknown := [name for name in (*classes, *exclude) if _label_key(name) not in spelling]:
        raise InputError(f"no image has the class {_listed(unknown)}; the classes are {_listed([*spelling.values()])}")
    kept = (set(map(_label_key, classes)) or set(spelling)) - set(map(_label_key, exclude))
    if not kept:
        raise InputError("there is no class to learn; label some images, or exclude fewer classes")
    return sorted(kept)


def _keys_and_sizes(paths: Sequence[Path]) -> list[tuple[str, Size]]:
    """Decode every image in full, since a truncated file has a valid header. Reports all unreadable files at once."""

    def examine(path: Path) -> tuple[str, Size] | str:
        try:
            size = read_image(path).size
        except InputError as error:
            return str(error)
        return image_key(path), size

    found = map_with_progress(examine, paths, "Checking images", usable_cpus())
    if errors := [each for each in found if isinstance(each, str)]:
        causes, _, cures = zip(*(each.rpartition("; ") for each in errors), strict=True)
        _refuse("unreadable", causes, f"remove each, or {', or '.join(list(dict.fromkeys(cures))[:3])}")
    return [each for each in found if not isinstance(each, str)]


def _refuse(fault: str, causes: Sequence[str], cure: str) -> None:
    if causes:
        count = f"{len(causes)} images are" if len(causes) > 1 else "an image is"
        shown = "; ".join(causes[:_MAX_FILES_SHOWN]) + " ..." * (len(causes) > _MAX_FILES_SHOWN)
        raise InputError(f"{count} {fault}: {shown}; {cure}")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.60}" for name in names[: 10 * _MAX_FILES_SHOWN]) + " ..." * (
        len(names) > 10 * _MAX_FILES_SHOWN
    )
