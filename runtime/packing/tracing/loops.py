"""Loops, and working on some rows of a table in batches.

A batch's size follows from the number of rows alone, since TensorRT allows no other shapes inside a loop. How many
batches run depends on the data, so rows that need no step cost next to nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from onnx import helper

from ...bundles.graphs import TYPICAL_BATCH_SIZE
from ...pipeline.rows import Table, may_have_rows, repeat_on_rows, with_columns
from .graph import Graph, new_graph
from .numpy_functions import arange, expand
from .tensor import Tensor, Traced, as_tensor, op

_MAX_SMALL_BATCHES = 8  # With more, a GPU would wait too often. With fewer, a CPU would work on too much padding.


def while_loop(
    goes_on: Traced, start: Sequence[Traced], body: Callable[..., tuple[Traced, Sequence[Traced]]]
) -> list[Traced]:
    """`body` takes the carried tensors. It returns whether to go on, and their new values in the same shapes."""
    with new_graph() as graph:
        carried = [Tensor(graph.new_name("carried"), each.dtype, each.known_shape) for each in start]
        again, results = body(*carried)
    return _append_loop(graph, goes_on, start, carried, again, results)


def map_rows(
    active: Traced,
    function: Callable[[Traced], Sequence[Traced | None]],
    start: Sequence[Traced] | None = None,
    batch_size: Traced = None,
) -> list[Traced]:
    """Call `function` on the numbers of the active rows, a batch at a time, and collect the rows that it returns.

    Args:
        active: (N,), with N at least 1.
        start: What the other rows hold, which is zeros by default. For a column of these that does not change,
            `function` may return None.
        batch_size: The default suits a mask in which nearly every row is active.
    """
    count = active.shape[0]
    batch_size = _ceil_divide(count, _ceil_divide(count, TYPICAL_BATCH_SIZE)) if batch_size is None else batch_size
    numbers, ranks = arange(count), active.cumsum(axis=0).astype(int)
    total, in_batch = active.sum(), arange(batch_size)
    active_first = _scatter(numbers, np.where(active, ranks - 1, total + numbers - ranks), numbers)

    with new_graph() as graph:
        done = Tensor(graph.new_name("done"), np.int64, ())
        rows = active_first[np.minimum(done + in_batch, total - 1)]  # The last row is repeated to fill its batch.
        results = function(rows)
        changed = {index: each for index, each in enumerate(results) if each is not None}
        carried = [
            Tensor(graph.new_name("rows"), each.dtype, (None, *each.known_shape[1:])) for each in changed.values()
        ]
        updated = [_scatter(old, rows, new) for old, new in zip(carried, changed.values(), strict=True)]
        done_after = done + batch_size
        again = done_after < total

    if start is None:
        start = [expand(as_tensor(0, each.dtype), (count, *each.known_shape[1:])) for each in changed.values()]
    first = [as_tensor(0), *(start[index] for index in changed)]
    _, *last = _append_loop(graph, total > 0, first, [done, *carried], again, [done_after, *updated])
    return [last.pop(0) if index in changed else each for index, each in enumerate(start)]


may_have_rows.register(Tensor, lambda active: True)


@repeat_on_rows.register(Tensor)
def _repeat_on_rows(  # type: ignore[misc]
    active: Traced, table: Table, step: Callable[[Table], tuple[Table, Traced | None]], rounds: int
) -> Table:
    """The batches are small, as few rows may be active."""
    batch_size = np.minimum(_ceil_divide(active.shape[0], _MAX_SMALL_BATCHES), TYPICAL_BATCH_SIZE)

    def one_round(active: Traced, *columns: Traced) -> list[Traced]:
        def run_batch(rows: Traced) -> list[Traced | None]:
            before = with_columns(table, [each[rows] for each in columns])
            after, goes_on = step(before)
            changes = [None if new is old else new for old, new in zip(before, after, strict=True)]
            return [goes_on if rounds > 1 else None, *changes]

        return map_rows(active, run_batch, [active, *columns], batch_size)

    def body(number: Traced, *carried: Traced) -> tuple[Traced, list[Traced]]:
        results = one_round(*carried)
        return (number + 1 < rounds) & results[0].any(), [number + 1, *results]

    if rounds <= 1:
        return with_columns(table, one_round(active, *table)[1:]) if rounds else table
    return with_columns(table, while_loop(active.any(), [as_tensor(0), active, *table], body)[2:])


def _ceil_divide(count: Traced, by: Traced) -> Traced:
    return (count + by - 1) // by


def _scatter(tensor: Traced, rows: Traced, values: Traced) -> Traced:
    return op("ScatterND", tensor, rows[:, None], values)


def _append_loop(
    body: Graph,
    goes_on: Traced,
    start: Sequence[Traced],
    carried: Sequence[Traced],
    again: Traced,
    results: Sequence[Traced],
) -> list[Traced]:
    assert body.parent is not None
    name = body.new_name("Loop")
    unused = [Tensor(f"{name}.number", np.int64, ()), Tensor(f"{name}.goes_on", bool, ())]
    graph = body.finish(
        name, [*unused, *carried], {f"{name}.next{n}": each for n, each in enumerate([again, *results])}
    )
    outputs = [Tensor(f"{name}.{n}", each.dtype, each.known_shape) for n, each in enumerate(carried)]
    inputs = ["", goes_on.name, *(each.name for each in start)]
    body.parent.nodes.append(helper.make_node("Loop", inputs, [each.name for each in outputs], name, body=graph))
    return outputs
