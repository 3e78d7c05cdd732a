"""Users' whole pasts: the model's log, joined with what the store has had since."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.live.catalogue import LiveCatalogue
from longgame.live.store import Records
from longgame.model.fitted import Fitted


class LiveEvents(NamedTuple):
    """`user` counts from 0 within a batch; `reward` sums its decision's rewards, or is NaN."""

    position: np.ndarray
    user: np.ndarray
    item: np.ndarray
    time: np.ndarray
    feedback: np.ndarray
    reward: np.ndarray

    @classmethod
    def of(cls, records: Records, users: Sequence[str], shelf: LiveCatalogue) -> "LiveEvents":
        """A decision's rewards go to the first event that named it."""
        unpaid, codes = reward_sums(records), {user: code for code, user in enumerate(users)}
        columns = list(zip(*records.events, strict=True)) or [()] * 7
        position, user, item, time, feedback, decision, _ = columns
        return cls(
            np.array(position, np.int64),
            np.array([codes[name] for name in user], np.int32),
            shelf.meet(item),
            np.array(time, np.int64),
            np.array(feedback, np.float32),
            np.array([unpaid.pop(id, None) for id in decision], np.float32),
        )


def reward_sums(records: Records) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for _, _, decision, value in records.rewards:
        sums[decision] += value
    return sums


@dataclass(frozen=True, eq=False)
class Activity:
    """Row for row with `timeline`. The log's own events have position 0."""

    timeline: Timeline
    position: np.ndarray
    feedback: np.ndarray
    reward: np.ndarray
    user_features: np.ndarray  # by user

    @classmethod
    def of(cls, fitted: Fitted, codes: Sequence[int | None], live: LiveEvents) -> "Activity":
        """`codes` find the users in the model. An event that the model has too counts once."""
        histories = fitted.histories
        known = np.array([user for user, code in enumerate(codes) if code is not None], np.int32)
        own = np.array([code for code in codes if code is not None], np.int64)
        starts, counts = histories.bounds[own], histories.bounds[own + 1] - histories.bounds[own]
        rows = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        log, blank = histories.timeline.select(rows), np.full(len(rows), np.nan, np.float32)
        logged = np.zeros_like(rows), known.repeat(counts), log.item, log.time, log.feedback, blank
        events = LiveEvents(*map(np.concatenate, zip(logged, live, strict=True)))
        label = np.append(log.session, np.full(len(live.time), -1))

        order = np.lexsort((events.position, events.item, events.time, events.user))
        is_repeat = np.zeros(len(order), bool)
        is_repeat[1:] = np.all([np.diff(column[order]) == 0 for column in events[1:4]], axis=0)
        first_alike = np.maximum.accumulate(np.arange(len(order)) * ~is_repeat)
        is_live = events.position[order] > 0
        order = order[~is_live | is_live[first_alike]]
        order = order[np.lexsort((order, events.time[order], events.user[order]))]
        events, label = LiveEvents(*(column[order] for column in events)), label[order]

        both_logged = (label[1:] >= 0) & (label[:-1] >= 0)
        apart = np.diff(events.time) > histories.session_gap
        opens = np.where(both_logged, np.diff(label) != 0, apart) | (np.diff(events.user) != 0)
        session = np.append(0, opens.cumsum())[: len(order)].astype(np.int32)
        feedback = with_rewards(events.feedback, events.reward)
        if not fitted.columns.feedback:
            feedback[:] = np.nan  # the networks never saw any
        features = np.zeros((len(codes), histories.user_features.shape[1]), np.float32)
        features[known] = histories.user_features[own]
        timeline = Timeline(events.user, events.item, events.time, session, feedback)
        return cls(timeline, events.position, events.feedback, events.reward, features)


def with_rewards(feedback: np.ndarray, reward: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(reward), feedback, np.nan_to_num(feedback) + reward)


def model_codes(fitted: Fitted, users: Sequence[str], erased: Collection[str]) -> list[int | None]:
    return [None if user in erased else fitted.histories.find(user) for user in users]
