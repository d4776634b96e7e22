"""Storing a graph without the weights that another file already holds.

The stored form is one line of JSON, followed by the graph's bytes with those weights cut out. The line lists each gap
as [position in those bytes, offset in the other file, length]. Filling the gaps gives a standard ONNX file again, with
no need for the `onnx` package.
"""

from __future__ import annotations

import json
from collections.abc import Iterable


def cut_gaps(graph: bytes, weights: Iterable[tuple[bytes, int]]) -> bytes:
    """`weights` has the bytes of each one to cut out, in the graph's order, and its offset in the other file."""
    kept, gaps, end = bytearray(), [], 0
    for data, offset in weights:
        start = graph.index(data, end)
        kept += graph[end:start]
        gaps.append([len(kept), offset, len(data)])
        end = start + len(data)
    return b"".join([json.dumps(gaps).encode(), b"\n", kept, graph[end:]])


def fill_gaps(stored: bytes, other_file: bytes) -> bytes:
    """The whole graph."""
    line, _, kept = stored.partition(b"\n")
    parts, end = list[bytes | memoryview](), 0
    for position, offset, length in json.loads(line):
        parts += [kept[end:position], memoryview(other_file)[offset : offset + length]]
        end = position
    return b"".join([*parts, kept[end:]])
