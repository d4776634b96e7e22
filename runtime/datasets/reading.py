"""One way in for every annotation format."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from ..errors import InputError
from .coco import read_coco
from .files import is_file
from .sample import Sample
from .voc import read_voc


def read_dataset(
    annotations: str | os.PathLike[str],
    images: str | os.PathLike[str] | None = None,
    classes: Collection[str] = (),
    exclude_classes: Collection[str] = (),
) -> list[Sample]:
    """Read a COCO .json file, a VOC folder or a VOC split .txt, and check that every image is there.

    `images` is the folder of pictures, needed only if they are not in a usual place near the annotations.
    The class filters drop boxes, never images.
    """
    path, folder = Path(annotations), None if images is None else Path(images)
    if not path.exists():
        raise InputError(f"annotations {str(path)!r} do not exist; check the path")
    if path.is_dir() or path.suffix.lower() in (".txt", ".xml"):
        samples = read_voc(path, folder)
    elif path.suffix.lower() == ".json":
        samples = read_coco(path, folder)
    else:
        raise InputError(
            f"cannot tell the format of {str(path)!r}; give a COCO .json, a VOC folder or a VOC split .txt"
        )
    missing = [sample.path for sample in samples if not is_file(sample.path)]
    if missing:
        raise InputError(
            f"{str(path)!r} names a missing image, {str(missing[0])!r} ({len(missing)} of {len(samples)} are missing); "
            "restore it, remove its entry, or name the images' folder with --images"
        )
    return filter_classes(samples, classes, exclude_classes)


def filter_classes(
    samples: Sequence[Sample], classes: Collection[str] = (), exclude_classes: Collection[str] = ()
) -> list[Sample]:
    """Keep the boxes of `classes` (all, if it is empty), less those of `exclude_classes`.

    A name that matches nothing is refused: a typo would otherwise leave an excluded class in.
    """
    keep, drop = ({names} if isinstance(names, str) else set(names) for names in (classes, exclude_classes))
    if not keep and not drop:
        return list(samples)
    present = {label for sample in samples for label in sample.labels}
    if unknown := sorted((keep | drop) - present):
        raise InputError(f"no box has class {unknown[0]!r}; the classes are {str(sorted(present))[1:-1]:.1500}")
    wanted = (keep or present) - drop
    return [sample.select([row for row, label in enumerate(sample.labels) if label in wanted]) for sample in samples]
