"""Users' pasts for ranking. The store is the truth; a cache of bounded size stands before it."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.live.catalogue import LiveCatalogue
from longgame.live.clock import Strays
from longgame.live.messages import RankRequest
from longgame.live.store import Store
from longgame.live.store.schema import EventRecord
from longgame.live.traffic import activity_of, as_logged, traffic_of
from longgame.state.pooled import Requests

MOST_CACHED_BYTES = 64_000_000
_BYTES_A_USER = 800
_ROW = np.dtype([("item", "i4"), ("time", "i8"), ("session", "i4"), ("feedback", "f4")])


class Past(NamedTuple):
    rows: bytes  # of `_ROW`, with sessions counted from 0
    code: int  # in the model, or −1
    sessions: int
    last: int | None  # the last event's time
    received: int | None  # when the last live event arrived, by the wall clock
    has_unknown_items: bool
    position: int | None = None  # of the last event read, if the past is made of events alone

    @property
    def events(self) -> int:
        return len(self.rows) // _ROW.itemsize


class Moments(NamedTuple):
    """When some requests are taken to be made, and in which of their users' sessions."""

    pasts: list[Past]
    timeline: Timeline
    requests: Requests
    sessions: np.ndarray


class HistoryCache:
    """A model fitted on impressions learnt from histories that hold what was passed over.

    So they hold it here too, once the user has done something since. A `frozen` one has only the
    events that were sent, as `Model.recommend` does.
    """

    def __init__(
        self, catalogue: LiveCatalogue, store: Store, strays: Strays, *, frozen: bool
    ) -> None:
        self._frozen = frozen
        self._catalogue, self._store, self._strays = catalogue, store, strays
        self._cache: OrderedDict[str, Past] = OrderedDict()
        self._items = len(catalogue)
        self.cached_bytes = 0

    def drop(self, users: Iterable[str] | None) -> None:
        """None drops everyone."""
        for user in list(self._cache) if users is None else users:
            if (past := self._cache.pop(user, None)) is not None:
                self.cached_bytes -= _BYTES_A_USER + len(past.rows)

    def extend(self, events: Sequence[EventRecord]) -> None:
        """Take in new events, in order of position, which spares reading long pasts again."""
        fitted = self._catalogue.fitted
        histories, positions = fitted.histories, self._catalogue.positions
        for event in events:
            if (past := self._cache.get(event.user_id)) is None:
                continue
            if past.position is not None and event.position <= past.position:
                continue
            is_next = histories.end < event.time and (past.last or 0) <= event.time
            if past.position is None or not is_next or self._strays.may_be_one(event.time):
                self.drop([event.user_id])
                continue
            opens = past.last is None or event.time - past.last > histories.session_gap
            item, sessions = positions.get(event.item, -1), past.sessions + opens
            feedback = event.feedback if fitted.columns.feedback else None
            cells = item, event.time, sessions - 1, np.nan if feedback is None else feedback
            rows = past.rows + np.array(cells, _ROW).tobytes()
            facts = event.time, event.received, past.has_unknown_items or item < 0, event.position
            self._cache[event.user_id] = Past(rows, past.code, sessions, *facts)
            self.cached_bytes += _ROW.itemsize

    def moments(self, requests: Sequence[RankRequest], wall: int) -> Moments:
        pasts = self._pasts([request.user for request in requests])
        rows = np.frombuffer(b"".join(past.rows for past in pasts), _ROW)
        counts, sessions = np.array([(past.events, past.sessions) for past in pasts]).T
        stop = counts.cumsum()
        start, users = stop - counts, np.arange(len(pasts), dtype=np.int32).repeat(counts)
        labels = (rows["session"] + (sessions.cumsum() - sessions)[users]).astype(np.int32)
        item, time, feedback = (rows[name].copy() for name in ("item", "time", "feedback"))
        timeline = Timeline(users, item, time, labels, feedback)

        histories = self._catalogue.fitted.histories
        times = [_time(past, each.time, wall) for past, each in zip(pasts, requests, strict=True)]
        now = np.array([time or 0 for time in times])
        timed = histories.requests(timeline, start, stop, now)
        is_timed = np.array([time is not None for time in times])
        found = Requests(*np.where(is_timed, timed, histories.requests(timeline, start, stop)))
        begun = np.append(0, rows["session"] + 1)[found.opening] * (found.opening > start)
        return Moments(pasts, timeline, found, begun)

    def _pasts(self, users: Sequence[str]) -> list[Past]:
        if self._items != len(self._catalogue):
            self._items = len(self._catalogue)
            self.drop([user for user, past in self._cache.items() if past.has_unknown_items])
        self._load([user for user in dict.fromkeys(users) if user not in self._cache])
        for user in users:
            self._cache.move_to_end(user)
        pasts = [self._cache[user] for user in users]
        while self.cached_bytes > MOST_CACHED_BYTES:
            self.drop([next(iter(self._cache))])
        return pasts

    def _load(self, users: Sequence[str]) -> None:
        if not users:
            return
        fitted = self._catalogue.fitted
        with_lists = fitted.columns.zero_is_passed_over and not self._frozen
        records = self._store.records(users, 2**62, decisions="seen" if with_lists else None)
        traffic = as_logged(fitted, traffic_of(records, self._strays, passed_over=with_lists))
        modelled = [user for user in users if fitted.histories.find(user) is not None]
        erased = self._store.erased_users(modelled)
        timeline, _, codes, _ = activity_of(fitted, users, traffic, erased)
        arrivals = {(row.user, row.time): row.received for row in traffic if row.received}
        latest = {row.user: row.received for row in traffic if row.received}
        read: dict[str, int | None] = {each.user_id: each.position for each in records.events}
        # A reward goes to an event, and a stray takes another's time, whichever came first.
        read |= {user: None for _, user, *_ in records.rewards}
        read |= {e.user_id: None for e in records.events if self._strays.may_be_one(e.time)}
        rows = np.empty(len(timeline), _ROW)
        for name in _ROW.names or ():
            rows[name] = getattr(timeline, name)
        bounds = np.searchsorted(timeline.user, np.arange(len(users) + 1)).tolist()
        for user, code, start, end in zip(users, codes.tolist(), bounds, bounds[1:], strict=False):
            past = Past(b"", code, 0, None, None, False)
            if end > start:
                own = rows[start:end]
                own["session"] -= own["session"][0]
                received = arrivals.get((user, int(own["time"][-1])), latest.get(user))
                facts = int(own["session"][-1]) + 1, int(own["time"][-1]), received
                past = Past(own.tobytes(), code, *facts, bool(own["item"].min() < 0))
            self._cache[user] = past._replace(position=None if with_lists else read.get(user, 0))
            self.cached_bytes += _BYTES_A_USER + len(past.rows)


def _time(past: Past, given: int | None, wall: int) -> int | None:
    """With no time given, as long has passed since the user's last event as since it arrived.

    That is right whether the caller's clock is the real one or a simulator's. None leaves it to the
    model, as `Model.recommend` does.
    """
    if given is not None or past.last is None or past.received is None:
        return given
    return past.last + max(wall - past.received, 1)
