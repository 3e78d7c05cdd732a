"""The metrics. Each is a ratio of two totals that every user has."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from longgame.live.store.frames import METRIC_PREFIX

MOST_NAMED = 50
_RETENTION = re.compile(r"day_([1-9]\d{0,3})_retention|retention_([1-9]\d{0,3})")
_SHORT_NAMES = {"returns": "returns_per_user", "feedback": "feedback_per_user"}


class Metric(NamedTuple):
    name: str
    top: str
    bottom: str = "users"
    more_is_better: bool = True
    day: int | None = None  # of a retention


USUAL = (
    Metric("returns_per_user", "returns"),
    Metric("hours_to_return", "hours_away", "returns", more_is_better=False),
    Metric("session_length", "events", "sessions"),
)
ACTIVE = Metric("active_share", "active")
FEEDBACK = Metric("feedback_per_user", "feedback")


def retention(day: int) -> Metric:
    return Metric(f"day_{day}_retention", f"back_on_day_{day}", f"old_enough_for_{day}", day=day)


def sent(events: pl.DataFrame) -> list[Metric]:
    """Feedback and the callers' own metrics, those sent most often first."""
    counts = {name: events[name].count() for name in events.columns}
    own = [name for name in counts if name.startswith(METRIC_PREFIX) and counts[name]]
    taken = {metric.name for metric in (*USUAL, ACTIVE, FEEDBACK)}
    found = [FEEDBACK] if counts.get("feedback") else []
    for column in sorted(own, key=lambda name: -counts[name]):
        name = column.removeprefix(METRIC_PREFIX)
        is_taken = name in taken or (name.startswith("day_") and _RETENTION.fullmatch(name))
        found.append(Metric(column if is_taken else name, column))
    return found


def find(name: str, among: Iterable[Metric]) -> Metric | None:
    """By its name, a short name or its column. None if it was never sent."""
    known = {metric.name: metric for metric in (*USUAL, ACTIVE, *among)}
    columns = {metric.top: metric for metric in known.values() if METRIC_PREFIX in metric.top}
    if found := known.get(name) or columns.get(name) or known.get(_SHORT_NAMES.get(name, "")):
        return found
    day = _RETENTION.fullmatch(name)
    return retention(int(day[1] or day[2])) if day else None


def never_sent(name: str, among: Iterable[Metric]) -> str:
    names = ", ".join(metric.name for metric in (*USUAL, ACTIVE, *list(among)[:MOST_NAMED]))
    return f"The metric {name!r} was never sent. There are {names} and day_N_retention."
