"""What the backends on the CPU share: they give a call's boxes to cores, in place of one operator's rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..bundles.graphs import CROP_GRAPHS
from ..bundles.manifest import AnyBundle, Bundle
from ..system.thread_team import ThreadTeam
from .base import NamedBackend, Options

_Result = TypeVar("_Result")

IMAGE_GRAPHS = ("encoder", "seeder", "trunk")
"""These run on a whole image, so their threads share each operator. Every other graph runs on one thread."""


class CpuBackend(NamedBackend):
    def __init__(self, bundle: AnyBundle, options: Options) -> None:
        self._bundle, self._options = bundle, options
        self._team = ThreadTeam(options.threads if self.device_type == "cpu" else 1)
        # Every graph is verified now. Loading one takes time and memory, so some wait until a call needs them.
        self._graphs = {graph: bundle.read_graph(graph) for graph in bundle.graphs}
        self._loaded_at_once = [graph for graph in bundle.graphs if graph not in self._loaded_later()]

    def _loaded_later(self) -> tuple[str, ...]:
        if self.device_type != "cpu":
            return ()
        only_for_proposals = isinstance(self._bundle, Bundle) and self._bundle.window is not None
        return (*CROP_GRAPHS, "seeder", *(("encoder", "head") if only_for_proposals else ()))

    def in_batches(self, job: Callable[[slice], _Result], count: int, batch_size: int) -> list[_Result]:
        """The batches are of equal size, and each thread gets as many."""
        rounds = -(-count // (batch_size * self._team.size))
        batches = min(count, rounds * self._team.size)
        ends = [count * number // batches for number in range(1, batches + 1)]
        return self._team.map(job, list(map(slice, [0, *ends], ends)))
