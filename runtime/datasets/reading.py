"""One way in for every annotation format."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..geometry import rescale
from .coco import Coco
from .dataset import Dataset
from .files import is_file
from .sample import Sample
from .voc import Voc, xml_files
from .yolo import Yolo

_BY_SUFFIX = {".json": "COCO", ".xml": "VOC", ".txt": "VOC", ".yaml": "YOLO", ".yml": "YOLO"}


def open_dataset(
    annotations: str | os.PathLike[str], images: str | os.PathLike[str] | None = None, boxes: bool = True
) -> Dataset:
    """Annotations of any format. Their images are looked for, but need not be there.

    Without `boxes`, only the labels of COCO and VOC objects are read, and their boxes may be wrong or absent.
    """
    path, folder = Path(annotations), None if images is None else Path(images)
    if not path.exists():
        raise InputError(f"annotations {str(path)!r} do not exist; check the path")
    if folder is not None and not folder.is_dir():
        raise InputError(f"the image folder {str(folder)!r} does not exist; check the path")
    if not path.is_dir() and not is_annotations(path):
        raise InputError(
            f"cannot tell the format of {str(path)!r}; give a COCO .json, a VOC folder or split .txt, "
            "or a YOLO data.yaml or labels folder"
        )
    kind = ("VOC" if xml_files(path) else "YOLO") if path.is_dir() else _BY_SUFFIX[path.suffix.lower()]
    return Yolo(path, folder) if kind == "YOLO" else (Coco if kind == "COCO" else Voc)(path, folder, boxes)


def is_annotations(file: Path) -> bool:
    return file.suffix.lower() in _BY_SUFFIX


def read_dataset(
    annotations: str | os.PathLike[str],
    images: str | os.PathLike[str] | None = None,
    classes: Collection[str] = (),
    exclude_classes: Collection[str] = (),
) -> list[Sample]:
    """Read COCO, VOC or YOLO annotations, and check that every image is there.

    `images` is the folder of pictures, needed only if they are not in a usual place near the annotations.
    The class filters drop boxes, never images.
    """
    dataset, name = open_dataset(annotations, images), repr(os.fspath(annotations))
    missing = [sample.path for sample in dataset.samples if not is_file(sample.path)]
    if missing:
        raise InputError(
            f"{name} names a missing image, {str(missing[0])!r} ({len(missing)} of {len(dataset.samples)} are "
            "missing); restore it, remove its entry, or name the images' folder with --images"
        )
    dataset.refuse_doubts()
    return filter_classes(list(map(_in_pixels, dataset.samples)), classes, exclude_classes)


def _in_pixels(sample: Sample) -> Sample:
    if not sample.normalized:
        return sample
    size = sample.read_image().size
    return replace(sample, size=size, boxes=rescale(sample.boxes, (1, 1), size), normalized=False)


def filter_classes(
    samples: Sequence[Sample], classes: Collection[str] = (), exclude_classes: Collection[str] = ()
) -> list[Sample]:
    """Keep the boxes of `classes` (all, if it is empty), less those of `exclude_classes`."""
    if not classes and not exclude_classes:
        return list(samples)
    wanted = choose_classes(samples, classes, exclude_classes)
    return [sample.select([row for row, label in enumerate(sample.labels) if label in wanted]) for sample in samples]


def choose_classes(samples: Sequence[Sample], classes: Collection[str], exclude_classes: Collection[str]) -> set[str]:
    """A name that matches nothing is refused: a typo would otherwise leave an excluded class in."""
    keep, drop = ({names} if isinstance(names, str) else set(map(str, names)) for names in (classes, exclude_classes))
    present = {label for sample in samples for label in sample.labels}
    if unknown := sorted((keep | drop) - present):
        raise InputError(f"no box has class {unknown[0]!r}; the classes are {str(sorted(present))[1:-1]:.1500}")
    return (keep or present) - drop
