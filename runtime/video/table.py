"""A base for dataclasses in which every field has one row for each track."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np

from ..geometry import Mask, Rows


class Table:
    """A field is an array, or another table."""

    def __getitem__(self, rows: Rows | Mask) -> Self:
        """A copy of these rows."""
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __setitem__(self, rows: Rows | Mask, other: Self) -> None:
        for name, column in vars(self).items():
            column[rows] = getattr(other, name)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(
            *(each[0].concatenate(each) if isinstance(each[0], Table) else np.concatenate(each) for each in columns)
        )
