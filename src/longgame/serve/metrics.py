"""Prometheus metrics. No label holds a caller's text."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from longgame.live.recommender import Live

_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5


class Metrics:
    def __init__(self, live: Live) -> None:
        self._live, self.registry = live, CollectorRegistry()
        own: dict[str, Any] = {"namespace": "longgame", "registry": self.registry}
        requests = Counter("requests", "Requests answered.", ["route", "status"], **own)
        seconds = Histogram(
            "request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, **own
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self.events = Counter("events", "New events stored.", **own)
        self.rewards = Counter("rewards", "New rewards stored.", **own)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        engine = self._live._engine
        yield InfoMetricFamily("longgame_model", "The model in use.", {"version": engine.version})
        for name, meaning, value in (
            ("items", "Items on offer.", engine.catalogue.offered.sum()),
            ("cached_bytes", "Memory that users' histories take.", engine.histories.cached_bytes),
        ):
            yield GaugeMetricFamily(f"longgame_{name}", meaning, value)
