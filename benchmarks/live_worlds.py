"""Simulated users who live out their calendar against `Live`, through its public methods."""

import itertools
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import longgame as lg
from longgame.live.lists import deciding
from longgame.worlds.feed import FeedUsers
from longgame.worlds.play import History

DAY = 86_400
_WAVE_DAYS = 2  # users move on together, so that events arrive roughly in order


def fitted(world, steps, folder=None):
    """A model of the world's log. One in `folder` is used again."""
    if folder and Path(folder).exists():
        return lg.load(folder)
    scored = {"score_column": "score"} if "score" in (log := world.log()) else {}
    return lg.fit(lg.read_log(log, **scored), items=world.items(), steps=steps, out=folder)


class Traffic:
    """The same users, with the same luck, for every service that is given the same seed.

    They come after the log has ended. With `epsilon`, that share of lists is of a random item.
    """

    def __init__(self, world, live, users, seed, epsilon=0.0):
        self.world, self.live, self.epsilon = world, live, epsilon
        self.history = History(FeedUsers(world, users, seed + 1))
        self._numbers = {id: number for number, id in enumerate(world.item_ids)}
        self._random, self._day = np.random.default_rng(seed), 0
        new = world.items(new=True).filter(world.is_new).iter_rows()
        live.change_items(
            {"item": id, "title": title, "features": {"genre": genre}} for id, title, genre in new
        )

    def until(self, day):
        history, population = self.history, self.history.population
        while self._day < day:
            self._day = min(self._day + _WAVE_DAYS, day)
            while len(users := (a := population.active)[population.clock[a] < self._day * DAY]):
                history.step(self._ask, users)
                clicks = history.tables["click"][users, history.count[users] - 1].tolist()
                self.live.add_events(
                    each | {"feedback": click}
                    for each, click in zip(self._events, clicks, strict=True)
                )
        return history

    def _ask(self, request):
        times = (request.now + round((self.world.days + 1) * DAY)).tolist()
        counts, ids = self.history.count[request.users], self.world.item_ids
        asked = [
            {"id": f"{user}/{count}", "user": f"live{user}", "time": time}
            for user, count, time in zip(request.users, counts, times, strict=True)
        ]
        decisions = self.live.rank_many(
            each
            | {"k": 1}
            | (
                {"candidates": [ids[int(self._random.integers(len(ids)))]]}
                if self._random.random() < self.epsilon
                else {}
            )
            for each in asked
        )
        shown = [decision.items[0].item for decision in decisions]
        self._events = [
            each | {"item": item, "decision": each["id"]}
            for each, item in zip(asked, shown, strict=True)
        ]
        return np.array([[self._numbers[item]] for item in shown])


@contextmanager
def a_draw_a_request():
    """The same service, but no draw is held."""
    held, episodes = deciding.held_draw, itertools.count()
    deciding.held_draw = lambda seed, user, _, share: held(seed, user, next(episodes), share)
    try:
        yield
    finally:
        deciding.held_draw = held
