"""Simulated users who live out their calendar against `Live`, through its public methods."""

import itertools
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import longgame as lg
from longgame.live.lists import deciding
from longgame.worlds.feed import FeedUsers
from longgame.worlds.play import History

DAY = 86_400
_WAVE_DAYS = 3  # users move on together, so that events arrive roughly in order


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


class Serials:
    """A visit has one of 8 serials. One of them delays the next visit a little, until the user has
    had it three visits running. From then on it brings them back in half of the time."""

    ITEMS, RUN, COST, PAYOFF, NOISE, USUAL_GAP = 8, 3, 0.05, 0.7, 0.4, 2 * DAY

    def __init__(self, seed):
        self.seed, self.special = seed, np.random.default_rng(seed).integers(self.ITEMS)

    def play(self, choose, users, days, name, first_day=0, record=lambda events: None):
        """`choose` takes requests and gives item numbers. Gives the events, and which were paid."""
        random = np.random.default_rng([self.seed, first_day])
        clock, luck = random.uniform(0, self.USUAL_GAP, users), random.normal(size=(users, 999))
        (run, visits), events, paid = np.zeros((2, users), int), [], []
        for day in range(1, days + 1):
            while len(due := np.flatnonzero(clock < day * DAY)):
                due = due[np.argsort(clock[due])]
                times = 1.7e9 + first_day * DAY + clock[due].round()
                asked = [
                    {"id": f"{user}/{visits[user]}", "user": f"{name}{user}", "time": time}
                    for user, time in zip(due, times.tolist(), strict=True)
                ]
                items = np.array(choose(asked))
                done = [each | {"item": f"s{n}"} for each, n in zip(asked, items, strict=True)]
                record(done)
                run[due] = (run[due] + 1) * (items == self.special)
                pays = run[due] >= self.RUN
                effect = np.where(pays, -self.PAYOFF, self.COST * (items == self.special))
                clock[due] += self.USUAL_GAP * np.exp(effect + self.NOISE * luck[due, visits[due]])
                visits[due] += 1
                events, paid = events + done, paid + pays.tolist()
        return pl.DataFrame(events), np.array(paid)

    def at_random(self, asked):
        key = [self.seed, int(asked[0]["time"])]
        return np.random.default_rng(key).integers(self.ITEMS, size=len(asked))

    def served(self, live, *arguments):
        def choose(asked):
            lists = live.rank_many(each | {"k": 1} for each in asked)
            return [int(each.items[0].item[1:]) for each in lists]

        def record(events):
            live.add_events(each | {"decision": each["id"]} for each in events)

        return self.play(choose, *arguments, record)


@contextmanager
def a_draw_a_request():
    """The same service, but no draw is held."""
    held, episodes = deciding.held_draw, itertools.count()
    deciding.held_draw = lambda seed, user, _, share: held(seed, user, next(episodes), share)
    try:
        yield
    finally:
        deciding.held_draw = held
