"""What some users were shown and did, as one table. Histories, learning and refits all read it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from longgame.data.timeline import Timeline
from longgame.live.clock import Strays
from longgame.live.store import Records
from longgame.live.store.schema import DecisionRecord
from longgame.model.fitted import Fitted
from longgame.state.histories import coinciding

_NEVER = 2**62


class Row(NamedTuple):
    """An event, or an item that was shown and has none."""

    position: int
    user: str
    item: str
    time: int
    feedback: float | None  # with its decision's rewards
    received: int | None  # None without an event
    metrics: str | None = None
    decision: DecisionRecord | None = None
    place: int = 0  # in the decision's list, from 1; 0 if it is not there
    probability: float | None = None
    score: float | None = None


class Activity(NamedTuple):
    """Users' whole pasts. They are numbered by their place in a batch."""

    timeline: Timeline
    source: np.ndarray  # each row's place among the traffic, or −1 for one of the model's log
    codes: np.ndarray  # each user's in the model, or −1
    is_modelled: np.ndarray  # by row: whether the model's log has it


def traffic_of(records: Records, strays: Strays, *, passed_over: bool) -> list[Row]:
    """A row for each event, and then for each reward that no event claims.

    A decision's rewards go to the first event that names it, or else to its first item. An event
    that names no decision belongs to the user's latest list that held its item. With `passed_over`,
    every other item that was shown gets a row too, with feedback 0.
    """
    unpaid: dict[str, float] = defaultdict(float)
    for _, _, decision, value in records.rewards:
        unpaid[decision] += value
    lists = {each.id: _entries(each) for each in records.decisions}
    by_id, holding = {each.id: each for each in records.decisions}, defaultdict(list)
    if any(event.decision is None for event in records.events):
        for each in records.decisions:
            for item in lists[each.id]:
                holding[each.user_id, item].append(each)

    rows, answered, own = [], dict[str, int](), defaultdict(list)
    users, times = [e.user_id for e in records.events], [e.time for e in records.events]
    for event, time in zip(records.events, strays.corrected(users, times), strict=True):
        source = by_id.get(event.decision or "")
        if event.decision is None:
            earlier = reversed(holding.get((event.user_id, event.item), []))
            source = next((d for d in earlier if (d.position or _NEVER) < event.position), None)
        feedback = event.feedback
        if event.decision in unpaid:
            feedback = (feedback or 0) + unpaid.pop(event.decision)
        entry = lists[source.id].pop(event.item, ()) if source else ()
        facts = event.position, event.user_id, event.item, time, feedback, event.received
        rows.append(row := Row(*facts, event.metrics, source, *entry))
        own[row.user].append(row)
        if source:
            answered.setdefault(source.id, time)

    for each in records.decisions if passed_over or unpaid else ():
        for item, entry in lists[each.id].items():
            reward = unpaid.get(each.id) if entry[0] == 1 else None
            if passed_over or reward is not None:
                time = answered.get(each.id) or _on_their_clock(each, own[each.user_id])
                shown = each.position or _NEVER, each.user_id, item, time, reward or 0.0
                rows.append(Row(*shown, None, None, each, *entry))
    return rows


def activity_of(
    fitted: Fitted,
    users: Sequence[str],
    traffic: Sequence[Row],
    erased: set[str],
    *,
    whole: bool = False,
) -> Activity:
    """The model's log of the users, joined with their traffic.

    An event that is in both is taken from the model, unless the traffic is wanted `whole`.
    """
    histories, numbers = fitted.histories, {user: number for number, user in enumerate(users)}
    codes = np.where([user in erased for user in users], -1, histories.codes(users))
    feedback = np.array([row.feedback for row in traffic], np.float32)
    if not fitted.columns.feedback:
        feedback[:] = np.nan  # the networks never saw any
    new = Timeline(
        np.array([numbers[row.user] for row in traffic], np.int32),
        fitted.scorer.catalogue.find([row.item for row in traffic]),
        np.array([row.time for row in traffic], np.int64),
        np.full(len(traffic), -1),
        feedback,
        feedback == 0 if fitted.columns.zero_is_passed_over else None,
    )
    old, is_modelled = histories.of_users(codes), np.zeros(len(traffic), bool)
    if whole and (is_modelled := coinciding(old, new)).any():
        old = old.select(~coinciding(new, old))
    timeline, source = histories.joined(old, new)
    return Activity(timeline, source, codes, np.append(is_modelled, True)[source])


def as_logged(fitted: Fitted, traffic: Sequence[Row]) -> list[Row]:
    """The rows that the model's own log would have held."""
    if fitted.columns.zero_is_passed_over:
        return list(traffic)
    return [row for row in traffic if row.received is not None]


def _entries(decision: DecisionRecord) -> dict[str, tuple[Any, ...]]:
    """Each listed item's place, probability and score."""
    shown = from_json(decision.shown)
    scores = from_json(decision.scores) if decision.scores else [None] * len(shown)
    return {entry[0]: (at + 1, entry[1], scores[at]) for at, entry in enumerate(shown)}


def _on_their_clock(decision: DecisionRecord, events: Sequence[Row]) -> int:
    """A decision with no time of the caller's has the wall clock's, which may not be theirs."""
    if decision.timed or not events:
        return decision.time
    later = (each for each in events if each.position > (decision.position or _NEVER))
    nearest = next(later, events[-1])
    return decision.time + nearest.time - (nearest.received or 0)
