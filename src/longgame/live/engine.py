"""One model, with the states and the posterior that a store gives it. A swap makes a new one."""

import time

from longgame.core.errors import InputError
from longgame.live.catalogue import LiveCatalogue
from longgame.live.history_cache import HistoryCache
from longgame.live.learner import Learner
from longgame.live.lists import Explorer
from longgame.live.returns import Maturity
from longgame.live.store import Store
from longgame.live.value_posterior import Head
from longgame.model.fitted import Fitted
from longgame.value.rewards import RewardFunction

_MOST_TO_DROP = 10_000  # beyond this many new events, emptying the cache is cheaper
_LEARNING_SHARE = 0.25  # of the time, under load
_LEARNING_BURST = 1.0  # seconds


class Engine:
    def __init__(
        self,
        fitted: Fitted,
        version: str,
        store: Store,
        learns: bool,
        reward: RewardFunction | None,
    ) -> None:
        self.version, self._store, self._marks = version, store, store.marks()
        self._read_experiment()
        self.shelf = LiveCatalogue(fitted)
        self.shelf.change(store.items_after(0))
        self.pasts = HistoryCache(self.shelf, store)
        self.explorer: Explorer | None = None
        self._learner: Learner | None = None
        self._rest_until = 0.0
        if learns:
            if fitted.rule.name == "custom" and reward is None:
                raise InputError(
                    "This model was fitted with a reward function, which is code and so is not "
                    "saved. Pass it to Live as reward=, or serve it frozen with --exploration 0."
                )
            self.explorer = Explorer(Head(self.shelf))
            self._learner = Learner(self.explorer.head, Maturity.of(self.shelf, reward), store)
            self._learner.start(self._marks.activity)
            self.explorer.refresh()

    def follow(self) -> None:
        """Notice what any process has written since the last look."""
        marks, seen = self._store.marks(), self._marks
        if marks.erasures != seen.erasures:
            self.pasts.drop(None)
        elif marks.activity != seen.activity:
            latest = self._store.activity_after(seen.activity, marks.activity, _MOST_TO_DROP)
            self.pasts.drop([user for _, user in latest] if len(latest) < _MOST_TO_DROP else None)
        if marks.items != seen.items:
            self.shelf.change(self._store.items_after(seen.items))
            if self.explorer:
                self.explorer.refresh()
        if marks.phases != seen.phases:
            self._read_experiment()
        self._marks = marks

    def _read_experiment(self) -> None:
        self.experiment = self._store.latest_experiment()
        self.phase = self.experiment.phases[-1].number if self.experiment else None

    def learn(self, *, paced: bool) -> None:
        """When `paced`, learning waits once it has had its share of the time."""
        while self._learner and self.explorer and self._learner.is_behind(self._marks.activity):
            began = time.monotonic()
            if paced and began < self._rest_until:
                return
            self._learner.step(self._marks.activity)
            self.explorer.refresh()
            owed = (time.monotonic() - began) / _LEARNING_SHARE
            self._rest_until = (
                max(self._rest_until, began - _LEARNING_BURST / _LEARNING_SHARE) + owed
            )

    def erase(self, user: str) -> None:
        learnt = self._learner.read([user]) if self._learner else None
        self._store.erase(user)
        if self._learner and self.explorer and learnt:
            self._learner.forget([user], *learnt)
            self.explorer.refresh()
