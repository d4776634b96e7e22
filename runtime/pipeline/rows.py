"""Steps that only some boxes take, written so that they run on NumPy and can also be traced into the packed file.

`tightbox pack` runs the pipeline's arithmetic on symbolic tensors, whose values and number of rows are unknown. Traced
code cannot branch on a value, index with a mask, write into an array or call `len` on boxes. It uses `np.where` and
these functions, and gives `like=` to an array that it indexes with a tensor.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import singledispatch
from typing import Any, TypeVar

import numpy as np

from ..geometry import Floats, Mask, Rows

Table = TypeVar("Table", bound=tuple[Any, ...])
"""A named tuple of arrays, each with a row for each box."""


def update_rows(active: Mask, table: Table, step: Callable[[Table], Table]) -> Table:
    """A copy of the table, in which the active rows have been through `step`."""
    return repeat_on_rows(active, table, lambda some: (step(some), None), 1)


@singledispatch
def repeat_on_rows(
    active: Mask, table: Table, step: Callable[[Table], tuple[Table, Mask | None]], rounds: int
) -> Table:
    """A copy of the table, in which the active rows have taken up to `rounds` steps.

    `step` gets one or more rows. It returns their new values, and which of them take a further step.
    """
    rows = np.flatnonzero(active)
    for _ in range(rounds):
        if not len(rows):
            break
        before = with_columns(table, [column[rows] for column in table])
        after, goes_on = step(before)
        columns = list(table)
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            if new is not old:
                columns[index] = columns[index].copy()
                columns[index][rows] = new
        table, rows = with_columns(table, columns), rows[:0] if goes_on is None else rows[goes_on]
    return table


@singledispatch
def may_have_rows(active: Mask) -> bool:
    """False only if no row is active. That is never known while tracing."""
    return bool(active.any())


@singledispatch
def largest(values: Floats, count: int) -> Rows:
    """(N, count): where each row has its largest values, in order. The first of equal values wins."""
    return np.argsort(-values, axis=1, kind="stable")[:, :count]


def with_columns(table: Table, columns: list[Any]) -> Table:
    """A table of the same class."""
    return type(table)(*columns)
