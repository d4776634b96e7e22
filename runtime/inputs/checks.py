"""Checks of the plain numbers that callers pass as options."""

import math
from numbers import Integral, Real

from ..errors import InputError

MAX_THREADS = 1024
MAX_MOVE = 2.0


def check_workers(workers: int | None) -> None:
    if workers is not None:
        check_count("workers", workers, 1, MAX_THREADS)


def check_count(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def check_max_move(max_move: object) -> None:
    if max_move is not None and not (isinstance(max_move, Real) and 0 <= float(max_move) <= MAX_MOVE):
        raise InputError(f"the largest move must be a fraction from 0 to {MAX_MOVE:g}, such as 0.5, not {max_move!r}")


def check_margin(margin: object) -> None:
    if not isinstance(margin, Real) or not 0 <= float(margin) < math.inf:
        raise InputError(f"margin must be a number of pixels, 0 or more, not {margin!r}")
