"""Users' whole pasts: the model's log, joined with what the store has had since."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.live.catalogue import LiveCatalogue
from longgame.live.clock import Strays
from longgame.live.store import Records


class Activity(NamedTuple):
    """Users are numbered by their place in a batch, and `codes` find them in the model."""

    timeline: Timeline
    source: np.ndarray  # each row's place among the records' events, or −1 for one of the log's
    codes: np.ndarray


def activity_of(
    catalogue: LiveCatalogue,
    users: Sequence[str],
    records: Records,
    erased: set[str],
    strays: Strays,
) -> Activity:
    """A decision's rewards add to the feedback of the first event that named it."""
    fitted, numbers = catalogue.fitted, {user: number for number, user in enumerate(users)}
    codes = np.where([user in erased for user in users], -1, fitted.histories.codes(users))
    _, names, items, times, given, decisions, *_ = (
        list(zip(*records.events, strict=True)) or [()] * 6
    )
    user, unpaid = np.array([numbers[name] for name in names], np.int32), reward_sums(records)
    reward = np.array([unpaid.pop(id, None) for id in decisions], np.float32)
    feedback = np.array(given, np.float32)
    feedback = np.where(np.isnan(reward), feedback, np.nan_to_num(feedback) + reward)
    if not fitted.columns.feedback:
        feedback[:] = np.nan  # the networks never saw any
    time = strays.corrected(user, np.array(times, np.int64))
    new = Timeline(user, catalogue.find(items), time, np.full(len(user), -1), feedback)
    return Activity(*fitted.histories.joined(fitted.histories.of_users(codes), new), codes)


def reward_sums(records: Records) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for _, _, decision, value in records.rewards:
        sums[decision] += value
    return sums
