"""Work on a stream in several threads, with the results in order and few items held at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_order(job: Callable[[_Item], _Result], items: Iterable[_Item], workers: int) -> Generator[_Result, None, None]:
    """Unlike `Executor.map`, it reads at most twice as many items ahead as there are workers.

    An error, from the job or from `items`, comes in its turn: after every result that lies before it.
    """
    source, pool = iter(items), ThreadPoolExecutor(workers, "tightbox")
    pending: deque[Future[_Result]] = deque()
    try:
        while True:
            try:
                pending.append(pool.submit(job, next(source)))
            except StopIteration:
                break
            except Exception as error:
                pending.append(Future())
                pending[-1].set_exception(error)
                break
            while pending and (len(pending) >= 2 * workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
