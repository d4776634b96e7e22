"""COCO's measures, from pycocotools."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from runtime import Detections
from runtime.datasets import Sample


def coco_precisions(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[str, float]:
    """AP over IoUs from 0.5 to 0.95, and at two of them. A difficult object is ignored, as a crowd is."""
    ids = {name: number for number, name in enumerate(sorted({label for each in samples for label in each.labels}), 1)}

    def table(images: Sequence[Sample | Detections], field: str, values: Sequence[Any]) -> Any:
        rows: list[dict[str, Any]] = []
        for number, (image, extras) in enumerate(zip(images, values, strict=True)):
            for (x1, y1, x2, y2), label, extra in zip(image.boxes.tolist(), image.labels, extras.tolist(), strict=True):
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), field: extra}
                rows.append({"id": len(rows) + 1, "image_id": number, "category_id": ids.get(label, 0), **box})
        coco = COCO()
        coco.dataset = {
            "images": [{"id": number} for number in range(len(images))],
            "categories": [{"id": number} for number in ids.values()],
            "annotations": rows,
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        truth = table(samples, "iscrowd", [each.difficult for each in samples])
        scorer = COCOeval(truth, table(found, "score", [each.scores for each in found]), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return dict(zip(("AP", "AP50", "AP75"), scorer.stats[:3].tolist(), strict=True))
