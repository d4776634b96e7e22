"""All the measures of some detections, and where those detections come from."""

from __future__ import annotations

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from runtime import Detections, Detector, InputError
from runtime.datasets import Sample, filter_classes
from runtime.datasets.coco import MAX_BYTES
from runtime.datasets.files import read_limited
from runtime.errors import one_line
from runtime.geometry import Boxes, Size
from runtime.streaming import in_order

from .coco import coco_precisions
from .voc import average_precisions, corlocs

logger = logging.getLogger("tightbox.training")
MIN_SCORE = 1e-4
"""AP wants every detection that could matter. Each image keeps its best 100."""


def score(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[str, Any]:
    """In percent."""
    precisions, localised = average_precisions(samples, found), corlocs(samples, found)
    return {
        "images": len(samples),
        "mAP": _percent(np.mean(list(precisions.values()))),
        "CorLoc": _percent(np.mean(list(localised.values()))),
        "COCO": {name: _percent(value) for name, value in coco_precisions(samples, found).items()},
        "classes": {
            name: {"AP": _percent(precisions[name]), "CorLoc": _percent(localised[name])} for name in precisions
        },
    }


def of_known_classes(samples: Sequence[Sample], known: Collection[str]) -> list[Sample]:
    """Only classes that both the detector and the data have can be scored."""
    present = {label for each in samples for label, hard in zip(each.labels, each.difficult, strict=True) if not hard}
    if not present & set(known):
        raise InputError(
            f"the annotations have none of the classes {str(sorted(known))[1:-1]:.300}; name them as the detector does"
        )
    if others := sorted(present - set(known)):
        logger.warning("Not scored, as the detector has no such class: %s.", f"{str(others)[1:-1]:.600}")
    return filter_classes(samples, present & set(known))


def detect_all(
    detector: Detector, samples: Sequence[Sample], proposals: Callable[[Path, Size], Boxes] | None, refine: bool = False
) -> list[Detections]:
    def detect(sample: Sample) -> Detections:
        image = sample.read_image()
        given = None if proposals is None else proposals(sample.path, image.size)
        return detector.detect(image, MIN_SCORE, proposals=given, refine=refine)

    return list(tqdm(in_order(detect, samples, detector.workers), "Detecting", len(samples), leave=False, disable=None))


def read_results(path: Path, samples: Sequence[Sample], classes: Mapping[str, Any]) -> list[Detections]:
    """A COCO results file. A row's class is its "label", or else what the annotations call its category_id."""
    names, numbers = (
        {str(key): name for name, key in classes.items()},
        {_key(each): at for at, each in enumerate(samples)},
    )
    rows = defaultdict(list)
    try:
        for row in json.loads(read_limited(path, MAX_BYTES)):
            x, y, width, height, confidence = map(float, (*row["bbox"], row["score"]))
            label, image = row.get("label") or names.get(str(row["category_id"])), str(row["image_id"]).lstrip("0")
            if label is None or image not in numbers:
                field = "category_id" if label is None else "image_id"
                raise InputError(
                    f"{str(path)!r} has {field} {row[field]!r:.60}, which the annotations do not; check --data"
                )
            rows[numbers[image]].append(((x, y, x + width, y + height, confidence), str(label)))
    except InputError:
        raise
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(
            f"{str(path)!r} is not a COCO results file ({one_line(error)}); "
            "give a list of objects with image_id, category_id, bbox and score"
        ) from error
    tables = (np.array([each for each, _ in rows[at]], np.float32).reshape(-1, 5) for at in range(len(samples)))
    return [Detections(table[:, :4], table[:, 4], [label for _, label in rows[at]]) for at, table in enumerate(tables)]


def _key(sample: Sample) -> str:
    """VOC's image "000012" is 12 in a results file."""
    return str(sample.path.stem if sample.id is None else sample.id).lstrip("0")


def _percent(share: float | np.floating[Any]) -> float:
    return round(100 * float(share), 2)
