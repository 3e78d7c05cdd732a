"""One model, with the states and the posterior that a store gives it. A swap makes a new one."""

from longgame.live.catalogue import LiveCatalogue
from longgame.live.clock import Strays
from longgame.live.explorer import Explorer
from longgame.live.history_cache import HistoryCache
from longgame.live.store import Store, wall_clock
from longgame.model.fitted import Fitted
from longgame.value.rewards import RewardFunction

_MOST_TO_DROP = 10_000  # beyond this many new events, emptying the cache is cheaper


class Engine:
    def __init__(
        self,
        fitted: Fitted,
        version: str,
        store: Store,
        exploration: float,
        reward: RewardFunction | None,
    ) -> None:
        self.version, self._store, self._marks = version, store, store.marks()
        self._read_experiment()
        self.catalogue = LiveCatalogue(fitted)
        self.catalogue.change(store.items_after(0))
        known = max(wall_clock(), fitted.histories.end)
        strays = Strays(known, lambda: store.latest_times(2**62, 500))
        self.histories = HistoryCache(self.catalogue, store, strays)
        self.explorer = Explorer(self.catalogue, exploration) if exploration else None

    def follow(self) -> None:
        """Notice what any process has written since the last look."""
        marks, seen = self._store.marks(), self._marks
        if marks.erasures != seen.erasures:
            self.histories.drop(None)
        elif marks.activity != seen.activity:
            latest = self._store.activity_after(seen.activity, marks.activity, _MOST_TO_DROP)
            self.histories.drop(
                [user for _, user in latest] if len(latest) < _MOST_TO_DROP else None
            )
        if marks.items != seen.items:
            self.catalogue.change(self._store.items_after(seen.items))
        if marks.phases != seen.phases:
            self._read_experiment()
        self._marks = marks

    def _read_experiment(self) -> None:
        self.experiment = self._store.latest_experiment()
        self.phase = self.experiment.phases[-1].number if self.experiment else None

    def erase(self, user: str) -> None:
        self._store.erase(user)
