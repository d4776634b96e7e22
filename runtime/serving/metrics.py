"""The server's Prometheus metrics."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .workers import Workers


def new_registry(workers: Workers) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_WorkersCollector(workers))
    return registry


class _WorkersCollector(Collector):
    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def collect(self) -> Iterator[Metric]:
        cache = self._workers.cache
        yield GaugeMetricFamily("tightbox_calls", "Calls to a model that are waiting or running.", self._workers.calls)
        yield GaugeMetricFamily("tightbox_scene_cache_bytes", "The estimated size of the scene cache.", cache.bytes)
        yield CounterMetricFamily("tightbox_scene_cache_hits", "Images that were found in the cache.", cache.hits)
        yield CounterMetricFamily("tightbox_scene_cache_misses", "Images that were not in the cache.", cache.misses)


class RequestMetrics:
    """The ASGI middleware that counts and times requests. Unknown paths share one label, to keep the labels few."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry, paths: Collection[str]) -> None:
        self._app, self._paths = app, paths
        self._requests = Counter("tightbox_requests", "Requests answered.", ["path", "status"], registry=registry)
        self._seconds = Histogram(
            "tightbox_request_seconds", "Time to answer a request that succeeded.", ["path"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path, status, start = scope["path"] if scope["path"] in self._paths else "other", 500, time.perf_counter()

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_noting_status)
        finally:
            self._requests.labels(path, status).inc()
            if status < 400:  # Quick refusals would make an overloaded server look fast.
                self._seconds.labels(path).observe(time.perf_counter() - start)
