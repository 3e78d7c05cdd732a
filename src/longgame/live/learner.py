"""Keeps a posterior in step with a store. Every process follows the store for itself."""

from collections.abc import Iterable, Sequence

import numpy as np

from longgame.live.activity import Activity, LiveEvents, model_codes
from longgame.live.clock import event_clock
from longgame.live.evidence import Account, observe_decisions, revise
from longgame.live.returns import Maturity
from longgame.live.store import Records, Store
from longgame.live.value_posterior import Head

_EVENTS_A_STEP = 2_000
_USERS_AT_ONCE = 1_000
_CLOCK_EVENTS = 500


class Learner:
    def __init__(self, head: Head, maturity: Maturity, store: Store) -> None:
        self.head, self._maturity, self._store = head, maturity, store
        self._position, self._clock, self._is_clock_behind = 0, 0, False

    def is_behind(self, position: int) -> bool:
        return self._position < position or self._is_clock_behind

    def start(self, position: int) -> None:
        """Take in everything up to `position`, reading each user once."""
        clock = event_clock(self._store.latest_times(position, _CLOCK_EVENTS))
        for users in self._store.active_users(_USERS_AT_ONCE):
            self._move(users, position, clock)
        self._position, self._clock = position, clock

    def step(self, until: int) -> None:
        """Take in a bounded part of what has happened, and of the absence that has built up."""
        latest = self._store.activity_after(self._position, until, _EVENTS_A_STEP)
        position = latest[-1][0] if len(latest) == _EVENTS_A_STEP else max(until, self._position)
        clock = target = event_clock(self._store.latest_times(position, _CLOCK_EVENTS))
        waits = {self._maturity.patience, self._maturity.horizon}
        for wait in waits:
            ripe = self._store.events_between(self._clock - wait, clock - wait, _EVENTS_A_STEP)
            if len(ripe) == _EVENTS_A_STEP:
                clock = ripe[-1][0] + wait + int(np.sign(clock - ripe[-1][0] - wait))
        users = {user for _, user in latest}
        for wait in waits if clock != self._clock else ():
            ripe = self._store.events_between(self._clock - wait, clock - wait, None)
            users.update(user for _, user in ripe)
        self._move(sorted(users), position, clock)
        self._position, self._clock, self._is_clock_behind = position, clock, clock != target

    def read(self, users: Sequence[str]) -> tuple[Records, Account]:
        """What has been learnt from the users, to hand to `forget`."""
        records = self._store.records(users, self._position, decisions=True)
        return records, self._account(users, records, self._store.erased_users(users), self._clock)

    def forget(self, users: Sequence[str], records: Records, account: Account) -> None:
        revise(self.head, account, self._account(users, Records([], [], []), users, self._clock))
        observe_decisions(self.head, records, -1)

    def _move(self, users: Sequence[str], position: int, clock: int) -> None:
        # All reading comes first, so that a store that fails leaves the posterior as it was.
        records = self._store.records(users, position, decisions=True)
        erased = self._store.erased_users(users)
        earlier = Records(*([row for row in rows if row[0] <= self._position] for rows in records))
        old = self._account(users, earlier, erased, self._clock)
        revise(self.head, old, self._account(users, records, erased, clock))
        observe_decisions(self.head, earlier, -1)
        observe_decisions(self.head, records, 1)

    def _account(
        self, users: Sequence[str], records: Records, erased: Iterable[str], clock: int
    ) -> Account:
        shelf = self.head.shelf
        events = LiveEvents.of(records, users, shelf)
        activity = Activity.of(shelf.fitted, model_codes(shelf.fitted, users, set(erased)), events)
        return Account.of(activity, self._maturity, clock)
