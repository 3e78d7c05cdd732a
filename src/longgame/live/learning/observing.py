"""Traffic as the value model's choices, with outcomes that are only partly in.

A session counts once the log's long gap has passed since it ended, whether or not its user is back:
counting returns as they come would favour whatever was tried last. A user who is still away is
credited with what such users went on to earn in the log.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from longgame.core.errors import InputError
from longgame.data.timeline import Timeline
from longgame.live.catalogue import encode_features
from longgame.live.traffic import Activity, Row
from longgame.model.fitted import Fitted
from longgame.state.feature_context import FeatureContext
from longgame.state.features import FeatureEncoder
from longgame.value.choices import Choices, ChoiceSource, gather
from longgame.value.features import ValueFeatures
from longgame.value.rewards import RewardFunction

_SAMPLE_EVENTS = 300_000
_MOST_SLOTS, _MOST_NEW_SLOTS, _FEWEST_FOR_A_SLOT = 2_000, 500, 5
_OF_THE_GAP = "return", "custom"


class Observations(NamedTuple):
    """`residuals` and `known` have a row for each choice, and a column for each outcome."""

    choices: Choices
    residuals: np.ndarray
    known: np.ndarray
    units: np.ndarray  # of the immediate outcomes: an event, or a whole list


def matured(fitted: Fitted, timeline: Timeline, clock: int) -> np.ndarray:
    """Which sessions ended long enough ago."""
    patience = min(fitted.rule.long_gap, fitted.rule.churn_horizon)
    return timeline.sessions.ended + patience <= clock


def settled(fitted: Fitted, timeline: Timeline, end: int) -> np.ndarray:
    """The rows that a fit on a log with this `end` counts: those whose users can have left."""
    if not len(timeline):
        return np.zeros(0, bool)
    return np.repeat(fitted.rule.uncensored(timeline, end), timeline.sessions.rows)


def wanting_slots(fitted: Fitted, items: Iterable[str]) -> tuple[str, ...]:
    """Of the items of some events, the common ones that have no weight of their own yet."""
    counts, value = Counter(items), fitted.scorer.value
    assert value is not None
    has_slot = value.features.slot[fitted.scorer.catalogue.find(list(counts))] >= 0
    wanting = [id for id, has in zip(counts, has_slot, strict=True) if not has]
    room = max(_MOST_SLOTS - int(value.features.slot.max()) - 1, 0)
    wanting = sorted(wanting, key=lambda id: (-counts[id], id))[: min(_MOST_NEW_SLOTS, room)]
    return tuple(sorted(id for id in wanting if counts[id] >= _FEWEST_FOR_A_SLOT))


def observe(
    fitted: Fitted,
    features: ValueFeatures,
    activity: Activity,
    traffic: Sequence[Row],
    rows: np.ndarray,
    clock: int,
    function: RewardFunction | None,
) -> Observations:
    """Of the timeline's `rows`, which are all traffic."""
    value, timeline = fitted.scorer.value, activity.timeline
    assert value is not None
    rule, log = value.rule, in_context(fitted, activity, traffic)
    is_in = matured(fitted, timeline, clock)
    vectors = fitted.scorer.catalogue.vectors
    source = ChoiceSource(log, vectors, features, rule, value.attention, function)
    choices = gather(source, rows, is_in, clock)[0]

    parts, sessions = rule.by_session(timeline, function, log.metrics), timeline.sessions
    is_away = np.isinf(sessions.gap) & (clock - sessions.ended < fitted.rule.churn_horizon)
    for kind, expected in _if_still_away(fitted, function).items():
        parts[kind] = np.where(is_away, expected(clock - sessions.ended), parts[kind])
    observed = rule.observe(timeline, rows, parts, is_in, log.metrics, clock)

    # What callers never send would read as 0, and teach that nothing moves it.
    sent = {name for row in traffic if row.metrics for name in from_json(row.metrics)}
    sent |= {"feedback"} if any(row.feedback is not None for row in traffic) else set()
    is_sent = np.array([o.kind in sent or o.kind not in rule.limits for o in rule.outcomes])
    known = observed.known * observed.trust * is_sent
    residuals = value.baseline.residuals(choices.controls, observed) * is_sent
    # The baseline is the log's, and traffic has a level of its own.
    residuals -= known * residuals.sum(axis=0) / np.maximum(known.sum(axis=0), 1e-9)
    units = rows if timeline.passed_over is None else timeline.ties[0][rows]
    return Observations(choices, residuals, known, units)


def _if_still_away(
    fitted: Fitted, function: RewardFunction | None
) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """For each kind that depends on the gap, its mean among the log's gaps beyond some wait."""
    assert fitted.scorer.value is not None
    log = fitted.histories.timeline.select(slice(_SAMPLE_EVENTS))
    parts = fitted.scorer.value.rule.by_session(log, function, {})
    gaps = log.sessions.gap
    settled = np.flatnonzero(fitted.rule.uncensored(log, fitted.histories.end))
    longest = settled[np.argsort(-gaps[settled])]

    def expected(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        means = values[longest].cumsum() / np.arange(1, len(longest) + 1)
        return lambda waits: means[(np.searchsorted(-gaps[longest], -waits) - 1).clip(0)]

    return {kind: expected(parts[kind]) for kind in _OF_THE_GAP if kind in parts and len(longest)}


def in_context(fitted: Fitted, activity: Activity, traffic: Sequence[Row]) -> FeatureContext:
    """With what each request and event said beside the item. The model's own rows have none."""
    (timeline, source, codes, _), encoder, value = activity, fitted.encoder, fitted.scorer.value
    live = np.flatnonzero(source >= 0)
    own = [traffic[at] for at in source[live]]
    users = fitted.histories.features_of(codes)
    context = encoder.context.encode(None, len(timeline))
    for_user, for_context = _encoding(encoder.user), _encoding(encoder.context)
    for at, row in zip(live, own, strict=True) if users.size or context.size else ():
        if row.decision and row.decision.user_features:
            users[timeline.user[at]] = for_user(row.decision.user_features)
        if row.decision and row.decision.context:
            context[at] = for_context(row.decision.context)

    def column(values: Sequence[float | None], otherwise: float) -> np.ndarray:
        whole = np.full(len(timeline), otherwise, np.float32)
        whole[live] = np.array(values, np.float32)
        return whole

    # The model keeps no metrics of its log, so those events are taken to have been usual ones.
    sent: list[Mapping[str, float]] = [from_json(row.metrics or "{}") for row in own]
    metrics = {}
    if value is not None and len(timeline):
        a_session = len(timeline) / len(timeline.sessions.first)
        for name in value.rule.limits.keys() - {"feedback"}:
            usual = value.rule.usual[name] / a_session
            metrics[name] = column([each.get(name) for each in sent], usual)
    position = column([row.place or 1 for row in own], 1).astype(np.int64)
    score = column([row.score for row in own], np.nan) if fitted.columns.score else None
    return FeatureContext(timeline, encoder, users, context, metrics, position, score)


def _encoding(encoder: FeatureEncoder) -> Callable[[str], np.ndarray]:
    @cache
    def encoded(text: str) -> np.ndarray:
        try:
            return encode_features(encoder, json.loads(text))
        except InputError:  # it was checked against another model's columns
            return encode_features(encoder, None)

    return encoded
