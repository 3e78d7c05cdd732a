"""Playing a policy among simulated users, all at once, and the log that this leaves.

Any simulator that is a `Population` can be played. Its chance events come from `Draws`, so two
policies played with one seed meet the same users with the same luck.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Protocol
from zlib import crc32

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from longgame.core.errors import InputError
from longgame.worlds.rollout import START

_BLOCK = 64


class Draws:
    """Common random numbers: a user's n-th draw of a stream is the same whenever it is taken."""

    def __init__(self, n_users: int, *seed: int) -> None:
        self._n_users, self._seed = n_users, seed
        self._tables: dict[str, np.ndarray] = {}

    def uniform(self, stream: str, users: np.ndarray, n: np.ndarray) -> np.ndarray:
        table = self._tables.get(stream, np.empty((self._n_users, 0)))
        while table.shape[1] <= n.max(initial=0):
            random = np.random.default_rng([*self._seed, crc32(stream.encode()), table.shape[1]])
            more = random.random((self._n_users, max(_BLOCK, table.shape[1] // 2)))
            table = self._tables[stream] = np.hstack([table, more])
        return table[users, n]

    def normal(self, stream: str, users: np.ndarray, n: np.ndarray) -> np.ndarray:
        return ndtri(self.uniform(stream, users, n))


class Population(Protocol):
    """Users of a simulator, each on a clock of their own."""

    item_ids: pl.Series
    list_length: int
    features: pl.DataFrame | None  # what a table of users would hold, one row a user
    clock: np.ndarray  # seconds since the calendar began, at each user's next request
    session: np.ndarray  # the number of that request's session, from 0
    draws: Draws

    @property
    def active(self) -> np.ndarray:
        """The users who will make another request."""

    def scores(self, users: np.ndarray) -> np.ndarray:
        """The logging ranker's score of every item, for each of `users`."""

    def show(self, users: np.ndarray, lists: np.ndarray) -> dict[str, np.ndarray]:
        """Move the users on. Returns metrics shaped like `lists`, by name, the feedback first."""


@dataclass(frozen=True, eq=False)
class Request:
    """Users who are waiting for a list. Only a simulator's own rules may read `population`."""

    history: "History"
    users: np.ndarray

    @property
    def population(self) -> Any:
        return self.history.population

    @property
    def now(self) -> np.ndarray:
        """In Unix seconds."""
        return START + self.population.clock[self.users].astype(np.int64)

    @property
    def session(self) -> np.ndarray:
        return self.population.session[self.users]

    @cached_property
    def scores(self) -> np.ndarray:
        """The logging ranker's score of every item, −inf for one that it would not show."""
        return self.population.scores(self.users)

    def gumbel(self) -> np.ndarray:
        """Noise for every item: the best of logits plus this are a sample from their softmax."""
        windows = sliding_window_view(_gumbels(), len(self.population.item_ids))
        where = self.population.draws.uniform("policy", self.users, self.history.count[self.users])
        return windows[(where * len(windows)).astype(np.int64)]

    def best(self, scores: np.ndarray) -> np.ndarray:
        """Each user's list, from a score for every item."""
        return top(scores, self.population.list_length)


# A list of item numbers for each waiting user, best first.
Policy = Callable[[Request], np.ndarray]


@cache
def _gumbels() -> np.ndarray:
    # Slices of one long table cost a tenth as much as fresh noise for every user and item.
    return np.random.default_rng(0x6B1).gumbel(size=2**20).astype(np.float32)


def top(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's `k` highest scores, best first."""
    if k == 1:
        return scores.argmax(axis=1)[:, None]
    columns = np.argpartition(-scores, k - 1, axis=1)[:, :k]
    order = np.argsort(-np.take_along_axis(scores, columns, 1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1)


def at_random(request: Request) -> np.ndarray:
    """The policy that shows every item equally often."""
    return request.best(request.gumbel())


def ranker_candidates(count: int) -> Callable[[Request], tuple[np.ndarray, np.ndarray]]:
    """The logging ranker's `count` best items and their scores, for another policy to re-rank."""

    def candidates(request: Request) -> tuple[np.ndarray, np.ndarray]:
        items = top(request.scores, count)
        return items, np.take_along_axis(request.scores, items, 1)

    return candidates


class History:
    """What a log would hold. Each table has a row for each user, filled from the left.

    The tables are `item`, `time`, `session`, `position`, the simulator's metrics, and with
    `scored` the logging ranker's `score`.
    """

    def __init__(self, population: Population, *, scored: bool = False) -> None:
        self.population, self.scored = population, scored
        self.count = np.zeros(len(population.clock), np.int64)
        self.tables: dict[str, np.ndarray] = {}
        self.metrics: list[str] = []

    def step(self, policy: Policy, users: np.ndarray) -> None:
        """Answer one request of each of `users`."""
        request, k = Request(self, users), self.population.list_length
        lists = np.asarray(policy(request))
        n_items = len(self.population.item_ids)
        if lists.shape != (len(users), k):
            raise InputError(
                f"A policy must give a list of {k} for each waiting user: an array of shape "
                f"{(len(users), k)}, not {lists.shape}."
            )
        if (is_unknown := (lists < 0) | (lists >= n_items)).any():
            raise InputError(f"Item {lists[is_unknown][0]} is not one of 0 to {n_items - 1}.")
        cells = {
            "item": lists.astype(np.int32),
            "time": request.now[:, None],
            "session": request.session[:, None].astype(np.int32),
            "position": np.arange(1, k + 1, dtype=np.int16),
        }
        if self.scored:
            cells["score"] = np.take_along_axis(request.scores, lists, 1)
        metrics = self.population.show(users, lists)
        self.metrics, columns = list(metrics), self.count[users, None] + np.arange(k)
        for name, values in (cells | metrics).items():
            table = self.tables.setdefault(name, np.zeros((len(self.count), 0), values.dtype))
            if columns.max() >= table.shape[1]:
                more = max(table.shape[1], _BLOCK * k)
                table = self.tables[name] = np.pad(table, [(0, 0), (0, more)])
            table[users[:, None], columns] = values
        self.count[users] += k

    def run(self, policy: Policy) -> "History":
        """Go on until no user is left."""
        while len(users := self.population.active):
            self.step(policy, users)
        return self

    def events(self, users: np.ndarray) -> dict[str, np.ndarray]:
        """Flat columns of these users' events, by user and then time, with `feedback` so named."""
        count = self.count[users]
        if not self.tables:
            names = "user", "item", "time", "session", "position", "feedback"
            return dict.fromkeys(names, np.zeros(0, np.int64))
        filled = np.arange(count.max()) < count[:, None]
        flat = {name: table[users, : count.max()][filled] for name, table in self.tables.items()}
        return {"user": np.repeat(users, count), "feedback": flat[self.metrics[0]], **flat}

    def total(self, metric: str) -> np.ndarray:
        """Each user's sum of a metric, or their number of "visits"."""
        if metric == "visits":
            return self.tables["session"].max(axis=1) + (self.count > 0).astype(np.float64)
        if metric not in self.metrics:
            raise InputError(f"No metric {metric!r}. There are: visits, {', '.join(self.metrics)}.")
        return self.tables[metric].sum(axis=1, dtype=np.float64)

    def frame(self) -> pl.DataFrame:
        """The log, as a team would have it. One of lists has a `request` and a `position`."""
        events = self.events(np.arange(len(self.count)))
        columns: dict[str, Any] = {
            "user": user_ids(events["user"]),
            "item": self.population.item_ids.gather(events["item"]),
            "time": events["time"],
        }
        if self.population.list_length > 1:
            columns["request"] = "r" + pl.Series((events["position"] == 1).cumsum()).cast(pl.String)
            columns["position"] = events["position"]
        columns |= {name: events[name] for name in ["score"] * self.scored + self.metrics}
        return pl.DataFrame(columns).sort("time", maintain_order=True)


def user_ids(users: np.ndarray) -> pl.Series:
    return ("u" + pl.Series(users).cast(pl.String)).alias("user")


def numbered_items(count: int) -> pl.Series:
    return pl.Series("item", [f"i{item:04d}" for item in range(count)])
