"""Which detections a FiftyOne view shows, and the whole samples that hold them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ..errors import InputError

_BATCH = 100  # Samples that are fetched at once. A cursor that stayed open for a long job would time out.


def dataset_of(view: Any) -> Any:
    """The dataset that holds the labels. A view of patches has a temporary dataset of its own, which is not it."""
    if not hasattr(view, "_root_dataset"):
        raise InputError(f"give a FiftyOne dataset or view, not {type(view).__name__}")
    media_type = view.group_media_types[view.group_slice] if view.media_type == "group" else view.media_type
    if media_type not in ("image", None) or view._root_dataset.media_type == "video":
        what = "video" if media_type == "image" else media_type
        raise InputError(f"these samples are {what}, and tightbox needs images; put the frames in an image dataset")
    return view._root_dataset


def shown_detections(view: Any, field: str) -> dict[str, set[str]]:
    """For each sample's id, the ids of its detections that the view shows."""
    shown: dict[str, set[str]] = defaultdict(set)
    if view.has_sample_field(field):  # A view of selected labels leaves out the fields that have none.
        is_list = view.get_field(f"{field}.detections") is not None  # A patch holds one detection.
        paths = ["sample_id" if view._is_patches else "id", f"{field}.detections.id" if is_list else f"{field}.id"]
        for sample_id, ids in zip(*view.values(paths), strict=True):
            if ids:
                shown[sample_id].update(ids if is_list else [ids])
    return dict(shown)


def whole_samples(dataset: Any, ids: list[str], fields: list[str]) -> Iterator[Any]:
    """With every label of these fields. A hidden one is still a neighbour, and saving must not drop it."""
    images = dataset.select_group_slices(media_type="image") if dataset.media_type == "group" else dataset
    for start in range(0, len(ids), _BATCH):
        yield from list(images.select(ids[start : start + _BATCH]).select_fields(fields))
