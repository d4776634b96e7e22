"""A stream's tracks from one frame to the next: which go on, which begin, and which are forgotten."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..bundles.graphs import MAX_BATCH_SIZE
from ..geometry import Boxes, Rows, Size, box_sizes, clip
from ..pipeline.closeup import MIN_SIDE
from ..pipeline.scene import Scene
from .ids import TrackId
from .registration import Views
from .tracks import Tracks

MAX_MISSED_FRAMES = 30
"""A track that is absent for longer has ended."""
MAX_ABSENT_TRACKS = 500


class Memory(NamedTuple):
    """It is never changed in place, so a call that fails leaves it as it was."""

    tracks: Tracks
    size: Size


def tracks_for(
    memory: Memory | None, scene: Scene, boxes: Boxes, ids: list[TrackId | None], has_closeup: bool
) -> Tracks:
    """A row for each box: its track moved on to this frame, or else a new one."""
    given = clip(boxes, scene.size)
    kept_ids = np.array(ids, object)
    kept_ids[box_sizes(given).min(axis=1) < MIN_SIDE] = None  # There is nothing to follow, so its track is absent.
    tracks = Tracks.start(kept_ids, given, has_closeup)
    for rows in _batches(np.flatnonzero(tracks.has_id)):
        tracks.views[rows] = Views.cut(scene, given[rows])
    if memory is None:
        return tracks

    places = {each: place for place, each in enumerate(memory.tracks.ids)}
    found = np.array([places.get(each, -1) for each in kept_ids], np.intp)
    for rows in _batches(np.flatnonzero(found >= 0)):
        earlier = memory.tracks[found[rows]]
        if memory.size != scene.size:
            earlier.resize(memory.size, scene.size)
        same_object = earlier.follow(given[rows], tracks.views[rows], given, scene.size)
        if len(rows) == len(tracks.ids) and same_object.all():  # Most frames end here.
            return earlier
        tracks[rows[same_object]] = earlier[same_object]
    return tracks


def remember(memory: Memory | None, tracks: Tracks, size: Size) -> Memory:
    """This frame's tracks, and after them the absent ones that may yet return, the most recently seen first."""
    present = tracks if tracks.has_id.all() else tracks[tracks.has_id]
    if memory is None:
        return Memory(present, size)
    ids = set(present.ids)
    is_absent = np.array([each not in ids for each in memory.tracks.ids], bool)
    rows = np.flatnonzero(is_absent & (memory.tracks.missed < MAX_MISSED_FRAMES))[:MAX_ABSENT_TRACKS]
    if not len(rows):
        return Memory(present, size)
    absent = memory.tracks[rows]
    absent.missed += 1
    if memory.size != size:
        absent.resize(memory.size, size)
    return Memory(Tracks.concatenate([present, absent]), size)


def _batches(rows: Rows) -> list[Rows]:
    return [rows[start : start + MAX_BATCH_SIZE] for start in range(0, len(rows), MAX_BATCH_SIZE)]
