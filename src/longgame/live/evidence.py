"""Moving the posterior from what some users' activity showed before to what it shows now.

Only the difference is applied, so the posterior depends on the activity alone: not on the order
or the batches in which it came, nor on restarts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longgame.live.activity import Activity, reward_sums
from longgame.live.returns import Earned, Maturity
from longgame.live.store import Records
from longgame.live.value_posterior import Head


class Account(NamedTuple):
    """Some users' activity, and what it had earned by some time."""

    activity: Activity
    earned: Earned

    @classmethod
    def of(cls, activity: Activity, maturity: Maturity, clock: int) -> "Account":
        return cls(activity, maturity.earned(activity.timeline, clock))

    @property
    def live_rows(self) -> np.ndarray:
        return np.flatnonzero((self.activity.position > 0) & (self.activity.timeline.item >= 0))


def revise(head: Head, old: Account, new: Account) -> None:
    """`new` has the same users as `old`, and all of its events or none."""
    head.grow()
    before, after = old.live_rows, new.live_rows
    _, was, now = np.intersect1d(
        old.activity.position[before], new.activity.position[after], return_indices=True
    )
    was, now = before[was], after[now]

    # A late event or reward changes the states after it, so those rows are taken back whole.
    is_touched = new.activity.position > 0
    is_touched[now] = _differ(old.activity.reward[was], new.activity.reward[now])
    timeline = new.activity.timeline
    disturbed = np.full(len(new.activity.user_features), np.iinfo(np.int64).max)
    np.minimum.at(disturbed, timeline.user[is_touched], timeline.time[is_touched])
    reach = old.activity.timeline.time[old.earned.next_row[was]]
    is_intact = reach < disturbed[timeline.user[now]]
    was, now = was[is_intact], now[is_intact]
    _observe_whole(head, old, np.setdiff1d(before, was), -1)
    _observe_whole(head, new, np.setdiff1d(after, now), 1)

    earlier = Earned(*(column[was] for column in old.earned))
    earlier = earlier._replace(next_row=earlier.next_row - was + now)
    later = Earned(*(column[now] for column in new.earned))
    changed = np.any([_differ(*pair) for pair in zip(earlier, later, strict=True)], axis=0)
    versions = [Earned(*(column[changed] for column in each)) for each in (earlier, later)]
    _observe(head, new.activity, now[changed], versions, [-1, 1], feedback_too=False)


def observe_decisions(head: Head, records: Records, sign: int) -> None:
    """What events cannot show: lists whose first item was passed over, and rewards with no event.

    A list counts once its user has done something since, which shows that they were there.
    """
    if not records.decisions:
        return
    last_active = {user: position for position, user, *_ in records.events}
    taken = {(event[5], event[2]) for event in records.events}
    followed, rewards = {decision for decision, _ in taken}, reward_sums(records)
    seen = [
        (item, (id, item) in taken or rewards.get(id, 0) > 0)
        for position, id, user, item in records.decisions
        if item and (position < last_active.get(user, 0) or id in rewards)
    ]
    unclaimed = [
        (item, rewards[id])
        for _, id, _, item in records.decisions
        if item and id in rewards and id not in followed
    ]
    head.observe_uptake(*_placed(head, seen), sign)
    items, values = _placed(head, unclaimed)
    head.observe_now(items, None, np.full(len(items), sign), sign * head.paid(values))


def _placed(head: Head, pairs: Sequence[tuple[str, float]]) -> tuple[np.ndarray, np.ndarray]:
    items = head.shelf.meet([item for item, _ in pairs])
    head.grow()
    return items[items >= 0], np.array([value for _, value in pairs], float)[items >= 0]


def _observe_whole(head: Head, account: Account, rows: np.ndarray, sign: int) -> None:
    earned = Earned(*(column[rows] for column in account.earned))
    _observe(head, account.activity, rows, [earned], [sign], feedback_too=True)


def _observe(
    head: Head,
    activity: Activity,
    rows: np.ndarray,
    versions: Sequence[Earned],
    signs: Sequence[int],
    feedback_too: bool,
) -> None:
    """Add the signed sum of several versions of what the rows earned."""
    if not len(rows):
        return
    needed = np.unique(np.concatenate([rows, *(earned.next_row for earned in versions)]))
    states = head.states(activity.timeline, needed, activity.user_features)
    every = head.pairs(states, activity.timeline.item[needed].clip(0))
    pairs = every.select(np.searchsorted(needed, rows))
    feedback, reward = activity.feedback[rows], activity.reward[rows]
    if feedback_too:
        response = signs[0] * (head.surprise(pairs, feedback) + head.paid(reward))
        head.observe_now(pairs.item, pairs.taste, np.full(len(rows), signs[0]), response)

    for earned, sign in zip(versions, signs, strict=True):
        onward = earned.discount * every.frozen[np.searchsorted(needed, earned.next_row)]
        target = head.later_target(pairs, earned.reward + onward, feedback, reward)
        columns = (column[earned.matured] for column in (target, earned.discount, earned.company))
        head.observe_later(pairs.select(earned.matured), sign, *columns)


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return ~np.isclose(first, second, rtol=1e-9, atol=1e-9, equal_nan=True)
