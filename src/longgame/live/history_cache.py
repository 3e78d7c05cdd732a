"""Users' pasts for ranking. The store is the truth; a cache of bounded size stands before it."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from longgame.data.timeline import Timeline
from longgame.live.activity import Activity, LiveEvents, model_codes
from longgame.live.catalogue import LiveCatalogue
from longgame.live.messages import RankRequest
from longgame.live.store import Store
from longgame.state.feature_context import StateBatch
from longgame.state.pooled import Requests

MOST_CACHED_BYTES = 64_000_000
_BYTES_A_USER = 800
_ROW = np.dtype([("item", "i4"), ("time", "i8"), ("session", "i4"), ("feedback", "f4")])


class Past(NamedTuple):
    rows: bytes  # of `_ROW`
    code: int | None  # in the model
    sessions: int
    opening: int  # the last session's first row
    last: int | None  # the last event's time
    received: int | None  # when the last live event arrived, by the wall clock

    @property
    def events(self) -> int:
        return len(self.rows) // _ROW.itemsize


class Moment(NamedTuple):
    """When a request is taken to be made, and in which of its user's sessions."""

    past: Past
    now: int
    session: int


class HistoryCache:
    def __init__(self, shelf: LiveCatalogue, store: Store) -> None:
        self._shelf, self._store = shelf, store
        self._cache: OrderedDict[str, Past] = OrderedDict()
        self.cached_bytes = 0

    def drop(self, users: Iterable[str] | None) -> None:
        """None drops everyone."""
        for user in list(self._cache) if users is None else users:
            if (past := self._cache.pop(user, None)) is not None:
                self.cached_bytes -= _BYTES_A_USER + len(past.rows)

    def moments(self, requests: Sequence[RankRequest], wall: int) -> list[Moment]:
        users = dict.fromkeys(request.user for request in requests)
        self._load([user for user in users if user not in self._cache])
        for user in users:
            self._cache.move_to_end(user)
        moments = [self._moment(self._cache[each.user], each.time, wall) for each in requests]
        while self.cached_bytes > MOST_CACHED_BYTES:
            self.drop([next(iter(self._cache))])
        return moments

    def situations(self, moments: Sequence[Moment], context: np.ndarray) -> StateBatch:
        fitted = self._shelf.fitted
        rows = np.frombuffer(b"".join(moment.past.rows for moment in moments), _ROW)
        counts = np.array([len(moment.past.rows) // _ROW.itemsize for moment in moments])
        end = counts.cumsum()
        start = end - counts
        opening = np.array([moment.past.opening for moment in moments])
        is_new = np.array([moment.session == moment.past.sessions for moment in moments])
        now = np.array([moment.now for moment in moments])
        requests = Requests(start, np.where(is_new, end, start + opening), end, now)
        users = np.arange(len(moments), dtype=np.int32).repeat(counts)
        timeline = Timeline(users, *(rows[name].copy() for name in _ROW.names or ()))
        features = np.zeros((len(moments), fitted.encoders.user.size), np.float32)
        if features.size:
            features = np.vstack([fitted.histories.features_of(each.past.code) for each in moments])
        vectors = fitted.ranker.catalogue.vectors
        states = fitted.encoders.state.encode(timeline, requests, vectors, features, context)
        return StateBatch(states, timeline, requests)

    def _moment(self, past: Past, given: int | None, wall: int) -> Moment:
        """With no time given, as long has passed since the user's last event as since it arrived.

        That is right whether the caller's clock is the real one or a simulator's.
        """
        histories = self._shelf.fitted.histories
        if past.last is None:
            return Moment(past, histories.end + 1, 0)
        if given is None and past.received is None:  # as `Model.recommend` takes it
            return Moment(
                past, max(past.last + histories.usual_gap, histories.end + 1), past.sessions
            )
        since = wall - (past.received or 0) if given is None else given - past.last
        session = past.sessions - (since <= histories.session_gap)
        return Moment(past, past.last + max(since, 1), session)

    def _load(self, users: Sequence[str]) -> None:
        if not users:
            return
        fitted = self._shelf.fitted
        records = self._store.records(users, 2**62, decisions=False)
        modelled = [user for user in users if fitted.histories.find(user) is not None]
        codes = model_codes(fitted, users, self._store.erased_users(modelled))
        timeline = Activity.of(fitted, codes, LiveEvents.of(records, users, self._shelf)).timeline
        rows = np.empty(len(timeline), _ROW)
        for name in _ROW.names or ():
            rows[name] = getattr(timeline, name)
        received = {event[1]: event[6] for event in sorted(records.events, key=lambda e: e[3])}
        bounds = np.searchsorted(timeline.user, np.arange(len(users) + 1)).tolist()
        for user, code, start, end in zip(users, codes, bounds, bounds[1:], strict=False):
            past = Past(b"", code, 0, 0, None, None)
            if end > start:
                session = timeline.session[start:end]
                sessions, opening = session[-1] - session[0] + 1, session.searchsorted(session[-1])
                facts = int(sessions), int(opening), int(timeline.time[end - 1]), received.get(user)
                past = Past(rows[start:end].tobytes(), code, *facts)
            self._cache[user] = past
            self.cached_bytes += _BYTES_A_USER + len(past.rows)
