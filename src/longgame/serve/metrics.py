"""Prometheus metrics. No label holds a caller's text."""

import collections
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import filterfalse
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, Summary
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from longgame.live.lists.deciding import arm_of
from longgame.live.messages import Decision, Event, RankRequest
from longgame.live.recommender import Live
from longgame.live.store import wall_clock

_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5
_RECENT_LISTS = 10_000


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
        self._feedback = Summary("feedback", "Of events, by their user's arm.", ["arm"], **own)
        named = Counter("named_items", "Items that callers name.", ["source", "known"], **own)
        self._named = cache(named.labels)
        self._firsts: deque[str] = deque(maxlen=_RECENT_LISTS)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def ranked(self, request: RankRequest, decision: Decision) -> None:
        if decision.arm == "longgame" and decision.items:
            self._firsts.append(decision.items[0].item)
        if request.candidates:
            self._count("candidates", request.candidates.ids)

    def stored(self, events: Sequence[Event], new: int) -> None:
        """A batch that is wholly resent counts once."""
        self.events.inc(new)
        if not new:
            return
        self._count("events", [event.item for event in events])
        engines, settings = self._live._serving.engines, self._live._settings
        for event in events:
            if event.feedback is not None:
                arm = arm_of(settings, event.user)
                is_canary = arm == "longgame" and engines.of(event.user) is engines.canary
                self._feedback.labels("canary" if is_canary else arm).observe(event.feedback)

    def collect(self) -> Iterator[Metric]:
        serving, firsts = self._live._serving, collections.Counter(self._firsts.copy())
        engine, _, share = serving.engines
        yield InfoMetricFamily("longgame_model", "The model in use.", {"version": engine.version})
        age = (wall_clock() - engine.fitted.histories.end) / 1e6
        leading = sum(count for _, count in firsts.most_common(10)) / max(firsts.total(), 1)
        for name, meaning, value in (
            ("model_age_seconds", "Since the last event that the model was fitted on.", age),
            ("model_behind", "1 if a promoted model cannot be loaded.", bool(serving.problem)),
            ("canary_share", "The share of users on the canary.", share),
            ("top_ten_share", "Of recent first places, the ten commonest items' share.", leading),
            ("items", "Items on offer.", engine.catalogue.offered.sum()),
            ("cached_bytes", "Memory that users' histories take.", engine.histories.cached_bytes),
            ("matured_events", "Events whose returns are in the posterior.", engine.learnt.matured),
        ):
            yield GaugeMetricFamily(f"longgame_{name}", meaning, value)

    def _count(self, source: str, items: Sequence[str]) -> None:
        catalogue = self._live._engine.catalogue
        modelled, added = self._live._engine.fitted.scorer.catalogue.positions, catalogue.added
        unknown = sum(item not in added for item in filterfalse(modelled.__contains__, items))
        self._named(source, "true").inc(len(items) - unknown)
        self._named(source, "false").inc(unknown)
