"""Running a recommender among simulated users, and the log that this leaves."""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy.special import softmax

from longgame.worlds.engagement import Users, World

START = 1_735_689_600  # 2025-01-01, in Unix seconds
_FIRST_CAPACITY = 256


class Record:
    """What each user has been shown so far: one row a user, filled from the left."""

    def __init__(self, users: Users) -> None:
        self.users = users
        shape = (len(users.clock), _FIRST_CAPACITY)
        self.count = np.zeros(shape[0], np.int64)
        self.item = np.zeros(shape, np.int32)
        self.time = np.zeros(shape, np.int64)  # microseconds
        self.session = np.zeros(shape, np.int32)
        self.click = np.zeros(shape, np.float32)
        self.propensity = np.zeros(shape, np.float32)
        self.topic_surplus = np.zeros((shape[0], users.world.n_topics))  # clicks less half of shows
        self.topic_shows = np.zeros_like(self.topic_surplus)

    def now(self, users: np.ndarray) -> np.ndarray:
        return (START + self.users.clock[users].astype(np.int64)) * 1_000_000

    def play(self, users: np.ndarray, items: np.ndarray, propensities: np.ndarray) -> None:
        if self.count.max() == self.item.shape[1]:
            for name in ("item", "time", "session", "click", "propensity"):
                table = getattr(self, name)
                setattr(self, name, np.hstack([table, np.zeros_like(table)]))
        cell = users, self.count[users]
        self.item[cell], self.propensity[cell] = items, propensities
        self.time[cell], self.session[cell] = self.now(users), self.users.session[users]
        self.click[cell] = self.users.show(users, items)
        self.topic_surplus[users, self.users.items.topic[items]] += self.click[cell] - 0.5
        self.topic_shows[users, self.users.items.topic[items]] += 1
        self.count[users] += 1

    def step(
        self, recommender: "Recommender", users: np.ndarray, random: np.random.Generator
    ) -> None:
        chance = recommender(self, users)
        total = chance.cumsum(axis=1)
        items = (total <= random.random((len(users), 1)) * total[:, -1:]).sum(axis=1)
        self.play(users, items, chance[np.arange(len(users)), items])

    def clicks(self) -> np.ndarray:
        """Each user's clicks over the whole calendar: the true engagement."""
        return self.click.sum(axis=1)

    def frame(self, *, propensities: bool = False, user_prefix: str = "u") -> pl.DataFrame:
        """The log, as a team would have it."""
        filled = np.arange(self.item.shape[1]) < self.count[:, None]
        columns = {
            "user": user_prefix + pl.Series(np.nonzero(filled)[0]).cast(pl.String),
            "item": item_ids(self.users.world).gather(self.item[filled]),
            "time": self.time[filled] // 1_000_000,
            "click": self.click[filled].astype(np.int8),
        }
        if propensities:
            columns["propensity"] = self.propensity[filled]
        return pl.DataFrame(columns).sort("time", "user")


# Given the record and the users who are waiting, the chance of each item for each of them.
Recommender = Callable[[Record, np.ndarray], np.ndarray]


def item_ids(world: World) -> pl.Series:
    return pl.Series([f"i{item:04d}" for item in range(world.n_items)])


def uniform(record: Record, users: np.ndarray) -> np.ndarray:
    n_items = record.users.world.n_items
    return np.full((len(users), n_items), 1 / n_items)


def click_chaser(record: Record, users: np.ndarray) -> np.ndarray:
    """The logging policy: items that get clicks, in the topics that this user has clicked."""
    items = record.users.items
    liking = record.topic_surplus[users] / (record.topic_shows[users] + 3)
    chance = softmax(0.7 * items.appeal + 4 * liking[:, items.topic], axis=1)
    return 0.9 * chance + 0.1 * uniform(record, users)


def simulate(world: World, recommender: Recommender, n_users: int, seed: int) -> Record:
    """Run until every user has left or reached the end of the calendar."""
    random = np.random.default_rng([seed, world.seed])
    record = Record(Users(world, n_users, random))
    while len(users := record.users.active):
        record.step(recommender, users, random)
    return record
