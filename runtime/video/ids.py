"""Track ids as callers give them, checked and converted to plain values."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..errors import InputError
from ..inputs.interop import is_detections, plain_boxes

TrackId = int | str


def read_ids(ids: Any, boxes: Any, count: int) -> list[TrackId | None]:
    """An id for each of `count` boxes, or None for a box that has no track. `boxes` may bring their own."""
    if ids is None and is_detections(boxes):
        ids = boxes.tracker_id
    if ids is None:
        if not count:
            return []
        source = "these Detections have no tracker_id; run a tracker first, or" if is_detections(boxes) else "no ids;"
        raise InputError(f"{source} pass ids= with each box's track id, and -1 for a box that has no track")
    ids = plain_boxes(ids)
    if isinstance(ids, np.ndarray):
        ids = ids.tolist()
    if not isinstance(ids, Sequence) or isinstance(ids, str | bytes):
        raise InputError(f"ids must be a list or an array with one id for each box, not {ids!r:.60}")
    if len(ids) != count:
        raise InputError(f"there are {count} boxes and {len(ids)} ids; give one id for each box")
    plain = [_read_id(each) for each in ids]
    for track, boxes_with_it in Counter(each for each in plain if each is not None).most_common(1):
        if boxes_with_it > 1:
            raise InputError(
                f"{boxes_with_it} boxes in this frame have the id {track!r:.60}; "
                "give each track its own id, and -1 to a box that has no track"
            )
    return plain


def _read_id(value: Any) -> TrackId | None:
    """Trackers mark a box that has no track yet with -1. In a table it is NaN, which makes the other ids floats."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Real) and not isinstance(value, bool):
        if isinstance(value, Integral):
            return int(value) if int(value) >= 0 else None
        if math.isnan(value):
            return None
        if float(value).is_integer():
            return _read_id(int(float(value)))
    raise InputError(f"a track's id must be a whole number, a string or None, not {value!r:.60}")
