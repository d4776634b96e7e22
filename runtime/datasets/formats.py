"""Opening annotations of any format: `open_dataset` picks the reader, and `read_dataset` gives users its samples."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from .alignment import Orientation, align, check_orientation, in_frame
from .coco.export_folder import CocoExport
from .coco.reader import Coco
from .cvat.reader import CVAT_ROOT_TAG, Cvat, CvatExport
from .dataset import Dataset, OtherFormatError
from .embedded_images import stored_header
from .label_studio.reader import LabelStudio, LabelStudioFolder
from .labelme.reader import LabelMe, LabelMeFolder
from .other_formats import refuse_other_format
from .paths import files_below, is_file
from .sample import Sample
from .text_files import decode, read_limited
from .voc.layout import xml_files
from .voc.reader import Voc
from .xml_text import root_tag
from .yolo.config import CONFIG_SUFFIXES
from .yolo.layout import MAX_BYTES
from .yolo.paths import is_image_list
from .yolo.reader import Yolo

logger = logging.getLogger("tightbox")

_WHAT_TO_GIVE = (
    "give a COCO or Label Studio .json, a CVAT .xml, a VOC or LabelMe folder, a VOC split .txt, "
    "a YOLO data.yaml or labels folder, or an export's unzipped folder"
)


def open_dataset(
    annotations: str | os.PathLike[str], images: str | os.PathLike[str] | None = None, boxes: bool = True
) -> Dataset:
    """Annotations of any format. Their images are looked for, but need not be there.

    A box that cannot be used gets the shape "invalid" and a logged warning. Without `boxes`, only the objects' labels
    are read, and their boxes may be wrong or absent.
    """
    path, folder = Path(annotations), None if images is None else Path(images)
    if not os.path.exists(path):
        raise InputError(f"annotations {str(path)!r} do not exist; check the path")
    if folder is not None and not os.path.isdir(folder):
        raise InputError(f"the image folder {str(folder)!r} does not exist; check the path")
    try:
        dataset = (_open_folder if path.is_dir() else _open_file)(path, folder, boxes)
        if not dataset.samples and not dataset.is_one_file:
            raise InputError(f"{str(path)!r} leads to no annotations; {_WHAT_TO_GIVE}")
        dataset.report_faults()
    except InputError:
        refuse_other_format(path)
        raise
    return dataset


def _open_file(path: Path, images: Path | None, boxes: bool) -> Dataset:
    if not is_annotation_file(path):
        raise InputError(f"cannot tell the format of {str(path)!r}; {_WHAT_TO_GIVE}")
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _open_json(path, images, boxes)
    if suffix == ".xml" and root_tag(path) == CVAT_ROOT_TAG:
        return Cvat(path, images, boxes)
    is_yolo = suffix in CONFIG_SUFFIXES
    if suffix == ".txt":
        is_yolo = is_image_list(decode(read_limited(path, MAX_BYTES), path).splitlines())
    return (Yolo if is_yolo else Voc)(path, images, boxes)


def _open_json(path: Path, images: Path | None, boxes: bool) -> Dataset:
    """A file in none of these formats gets COCO's error, as that is the most common."""
    try:
        return Coco(path, images, boxes)
    except OtherFormatError:
        for reader in (LabelMe, LabelStudio):
            with suppress(OtherFormatError):
                return reader(path, images, boxes)
        raise


def _open_folder(path: Path, images: Path | None, boxes: bool) -> Dataset:
    """A folder may hold one set in several formats. The first that is found is read."""
    if xml_reader := _xml_reader(xml_files(path)):
        if is_file(path / "data.yaml"):
            logger.warning("%r is read as %s. For its YOLO labels, give its data.yaml.", str(path), xml_reader.format)
        return xml_reader(path, images, boxes)
    yolo = Yolo(path, images, boxes)
    rows = sum(len(sample.labels) for sample in yolo.samples)
    if rows > len(yolo.faults):  # It takes a valid row, as exports of other formats hold .txt files too.
        return yolo
    if (coco := CocoExport(path, images, boxes)).samples:
        return coco
    if xml_reader := _xml_reader(files := files_below(path, [".xml"])):
        return xml_reader(path, images, boxes)
    for reader in (LabelMeFolder, LabelStudioFolder):
        if (dataset := reader(path, images, boxes)).samples:
            return dataset
    return Voc(path, images, boxes) if files else yolo


def _xml_reader(files: list[Path]) -> type[Voc | CvatExport] | None:
    """None if the files are all something else, such as GeoTIFF sidecars. VOC's reader explains an unreadable one."""
    tags = set()
    for tag in map(root_tag, files):
        if tag == "annotation":
            return Voc
        tags.add(tag)
    return CvatExport if CVAT_ROOT_TAG in tags else Voc if "" in tags else None


def is_annotation_file(file: Path) -> bool:
    return file.suffix.lower() in (".json", ".xml", ".txt", *CONFIG_SUFFIXES)


def read_dataset(
    annotations: str | os.PathLike[str],
    images: str | os.PathLike[str] | None = None,
    classes: Collection[str] = (),
    exclude_classes: Collection[str] = (),
    *,
    exif: Orientation | None = None,
) -> list[Sample]:
    """Read annotations of any format, and check that every image is there. No image file is decoded.

    Each sample's boxes are in the pixels of its `read_image()`. `images` is the folder of images, needed only if they
    are not in a usual place near the annotations. The class filters drop boxes, never images. `exif` says whether the
    boxes lie on the "upright" or the "stored" pixels of a rotated image whose size cannot tell. None means upright.
    """
    check_orientation(exif)
    dataset, name = open_dataset(annotations, images), repr(os.fspath(annotations))
    dataset.refuse_doubts()
    missing = [sample.path for sample in dataset.samples if not is_file(sample.path)]
    if missing:
        raise InputError(
            f"{name} names a missing image, {str(missing[0])!r} ({len(missing)} of {len(dataset.samples)} are "
            "missing); restore it, remove its entry, or name the images' folder with --images"
        )
    samples = [_align_sample(sample, exif or "upright") for sample in dataset.samples]
    return filter_classes(samples if exif else _mark_ambiguous_as_difficult(samples), classes, exclude_classes)


def _align_sample(sample: Sample, assume: Orientation) -> Sample:
    """The sample with its alignment, and its boxes in pixels. Only the image's header is read."""
    try:
        alignment = align(sample, stored_header(sample.path), assume)
    except InputError:
        if sample.normalized:
            raise
        return sample  # Not every caller needs the image. For one that does, `read_image` raises this error.
    boxes = in_frame(sample, alignment.frame).astype(np.float32)
    return replace(sample, size=alignment.frame, boxes=boxes, normalized=False, alignment=alignment)


def _mark_ambiguous_as_difficult(samples: list[Sample]) -> list[Sample]:
    """If some boxes of a set ignore EXIF rotation, those on rotated images with an ambiguous size may do so too."""
    aligned = [(number, each.alignment) for number, each in enumerate(samples) if each.alignment]
    ambiguous = [number for number, alignment in aligned if alignment.ambiguous and samples[number].labels]
    if not ambiguous or not any(alignment.orientation == "stored" for _, alignment in aligned):
        return samples
    logger.warning(
        "The boxes of %d images, such as %r, are marked difficult: this set ignores some EXIF rotations, and their "
        "sizes cannot tell whether it ignores theirs. Save them without EXIF rotation, as they were annotated.",
        len(ambiguous),
        str(samples[ambiguous[0]].path),
    )
    for number in ambiguous:
        samples[number] = replace(samples[number], difficult=np.ones_like(samples[number].difficult))
    return samples


def filter_classes(
    samples: Sequence[Sample], classes: Collection[str] = (), exclude_classes: Collection[str] = ()
) -> list[Sample]:
    """Keep the boxes of `classes` (all, if it is empty), less those of `exclude_classes`."""
    if not classes and not exclude_classes:
        return list(samples)
    wanted = choose_classes(samples, classes, exclude_classes)
    return [sample.select([row for row, label in enumerate(sample.labels) if label in wanted]) for sample in samples]


def choose_classes(samples: Sequence[Sample], classes: Collection[str], exclude_classes: Collection[str]) -> set[str]:
    """The classes that pass both filters. An unknown name is refused, or a typo would leave an excluded class in."""
    keep, drop = ({names} if isinstance(names, str) else set(map(str, names)) for names in (classes, exclude_classes))
    present = {label for sample in samples for label in sample.labels}
    if unknown := sorted((keep | drop) - present):
        raise InputError(f"no box has class {unknown[0]!r}; the classes are {str(sorted(present))[1:-1]:.1500}")
    return (keep or present) - drop
