"""One model, with the histories and the posterior that a store gives it."""

import threading
from collections.abc import Sequence

from longgame.core.errors import InputError
from longgame.live.catalogue import LiveCatalogue
from longgame.live.clock import CLOCK_EVENTS, Strays
from longgame.live.history_cache import HistoryCache
from longgame.live.learning.learner import learn
from longgame.live.learning.learnt import Learnt
from longgame.live.lists.explorer import Explorer
from longgame.live.store import Store, wall_clock
from longgame.live.store.schema import Marks
from longgame.model.fitted import Fitted
from longgame.value.rewards import RewardFunction

_MOST_TO_FOLLOW = 20_000  # positions, beyond which emptying the cache is cheaper
_FEWEST_NEW, _GROWTH = 16, 0.25  # positions, and a share of the rows that were last learnt from


class Engine:
    """`lock` is held by whoever ranks. Learning takes it only for a moment, at its two ends."""

    def __init__(
        self,
        fitted: Fitted,
        version: str,
        store: Store,
        lock: threading.RLock,
        exploration: float,
        reward: RewardFunction | None,
    ) -> None:
        if exploration and fitted.rule.name == "custom" and reward is None:
            raise InputError(
                "This model was fitted with a reward function, which is code and so is not "
                "saved. Pass it to Live as reward=, or serve it frozen with --exploration 0."
            )
        self.fitted, self.version, self._store, self._marks = fitted, version, store, store.marks()
        self._lock, self._reward = lock, reward
        self._read_experiment()
        self.catalogue = LiveCatalogue(fitted)
        self.catalogue.change(store.items_after(0))
        known = max(wall_clock(), fitted.histories.end)
        self._strays = Strays(known, lambda: store.latest_times(2**62, CLOCK_EVENTS))
        self.histories = HistoryCache(self.catalogue, store, self._strays, frozen=not exploration)
        self.explorer = Explorer(self.catalogue, exploration) if exploration else None
        if self.explorer and (snapshot := self._snapshot(-1)):
            self.explorer.adopt(snapshot)

    @property
    def learnt(self) -> Learnt:
        return self.explorer.posterior.learnt if self.explorer else Learnt()

    def follow(self, marks: Marks) -> None:
        """Notice what any process has written since the last look."""
        seen = self._marks
        if marks.counter <= seen.counter:
            return
        if marks.erasures != seen.erasures or marks.activity - seen.activity > _MOST_TO_FOLLOW:
            self.histories.drop(None)
        elif marks.activity != seen.activity:
            events, rewarded = self._store.activity_after(seen.activity, marks.activity)
            self.histories.drop(rewarded)
            self.histories.extend(events)
        if marks.items != seen.items:
            self.catalogue.change(self._store.items_after(seen.items))
            if self.explorer:
                self.explorer.adopt(self.learnt)
        if marks.phases != seen.phases:
            self._read_experiment()
        self._marks = marks

    def is_behind(self, marks: Marks, *, by_much: bool) -> bool:
        """Learning is in bulk, so a caller who waits for it asks only `by_much`."""
        learnt = self.learnt
        enough = max(_FEWEST_NEW, _GROWTH * learnt.rows) if by_much else 1
        is_stale = learnt.rows > 0 and learnt.erasures != marks.erasures
        return bool(self.explorer) and (is_stale or marks.activity - learnt.position >= enough)

    def learn(self) -> None:
        """Catch up with the store, by another process's snapshot if that is good enough."""
        if self.explorer is None:
            return
        learnt, position = self._snapshot(self.learnt.position), self._store.marks().activity
        if learnt is None or position - learnt.position > _GROWTH * learnt.rows / 10:
            learnt = learn(self._store, self._knowing, self._strays, self._reward)
            facts = self.version, learnt.position, learnt.erasures
            self._store.add_snapshot(*facts, learnt.to_bytes())
        with self._lock:
            self.explorer.adopt(learnt)

    def _snapshot(self, after: int) -> Learnt | None:
        contents = self._store.snapshot(self.version, after)
        return None if contents is None else Learnt.from_bytes(contents)

    def _knowing(self, items: Sequence[str]) -> Fitted:
        with self._lock:
            self.follow(self._store.marks())
            self.catalogue.meet(items)
            return self.catalogue.fitted

    def _read_experiment(self) -> None:
        self.experiment = self._store.latest_experiment()
        self.phase = self.experiment.phases[-1].number if self.experiment else None
