"""A feed in which what is shown moves the time until the user's next visit.

    log gap = the user's usual − goodwill − mood + noise

An item that the user looks at earns its worth in goodwill. The next gap spends the share
1 − `memory` of what has been earned, and later gaps spend the rest. So an item's worth is the total
by which it shortens the logs of all later gaps. `family.py` draws these worlds at random.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl
from scipy.special import expit
from scipy.stats import poisson

from longgame.worlds.engagement import DAY
from longgame.worlds.play import Draws, History, Policy, Request, numbered_items

Logging = Literal["taste", "reactive", "deterministic"]

GENRES = (
    "action", "comedy", "cooking", "crime", "drama", "history",
    "music", "nature", "news", "science", "sport", "travel",
)  # fmt: skip
SHORTEST_GAP = 3 * 3_600.0  # added to every gap, so that no reader takes two sessions for one
_MOST_GOODWILL = 1.5  # nothing makes a user return more than e^1.5 times as soon, or as late
_USUAL_CLICK_RATE = 0.35
_HABIT_KEPT = 0.6  # from one session to the next


@dataclass(frozen=True)
class Mood:
    """A hidden cause. It has unit variance, and no log holds it."""

    pull: np.ndarray  # on the logit of showing each item
    on_return: float
    on_click: float
    persistence: float  # from one session to the next; at 1 it is a trait of the user


@dataclass(frozen=True)
class Streak:
    """A genre that costs, until it has filled most of `sessions` sessions running. Then it pays."""

    genre: int
    sessions: int
    cost: float
    payoff: float


@dataclass(frozen=True, eq=False)
class Feed:
    """One world's true parameters. Worths are in logs of the gap, and positive is sooner."""

    kind: str
    seed: int
    n_users: int  # in its log
    genre: np.ndarray  # for each item, as are the next four
    popularity: np.ndarray  # on the logit of being shown
    appeal: np.ndarray  # on the logit of a click
    item_worth: np.ndarray
    is_new: np.ndarray  # released after the log ends, so the logging policy never shows it
    taste_worth: np.ndarray  # by the genre liked, and the genre shown
    habit_worth: np.ndarray  # by genre, for a user who has clicked it in every session so far
    fatigue: float = 0.0  # the cost of a genre that this session has just shown
    fatigue_span: int = 1  # in requests
    click_worth: float = 0.0
    memory: float = 0.0
    noise: float = 0.6
    usual_gap: float = 3.3  # days, at the median
    session_length: float = 4.0  # requests, on average
    churn: float = 0.0  # the chance of leaving after a session
    days: float = 60.0
    taste_spread: float = 0.0  # at 0 each user likes one genre; above, a Dirichlet mixture
    logging: Logging = "taste"
    attention: tuple[float, ...] = (1.0,)  # the chance of looking at each position of a list
    price: np.ndarray | None = None  # the revenue from a click on each item
    mood: Mood | None = None
    streak: Streak | None = None

    @cached_property
    def item_ids(self) -> pl.Series:
        return numbered_items(len(self.genre))

    def items(self, *, new: bool = False) -> pl.DataFrame:
        """The item table: item, title and genre. With `new`, items released later are in it."""
        genres = [GENRES[genre] for genre in self.genre]
        titles = [f"{genre.capitalize()} no. {item}" for item, genre in enumerate(genres)]
        table = pl.DataFrame({"item": self.item_ids, "title": titles, "genre": genres})
        return table.filter(~self.is_new | new)

    def log(self) -> pl.DataFrame:
        """The log that the logging policy leaves: the same one every time."""
        return self.logged().frame()

    def logged(self) -> History:
        """The history behind `log`."""
        scored = len(self.attention) > 1 or self.logging == "deterministic"
        return History(FeedUsers(self, self.n_users, 0), scored=scored).run(self.logging_policy)

    def play(self, policy: Policy, n_users: int = 2_000, seed: int = 0) -> History:
        """Run `policy` over the whole calendar, among users who are not in the log."""
        return History(FeedUsers(self, n_users, seed + 1)).run(policy)

    def logging_policy(self, request: Request) -> np.ndarray:
        """Samples from the softmax of the ranker's scores, or if deterministic sorts by them."""
        scores = request.scores
        if self.mood:
            scores = scores + request.population.mood[request.users, None] * self.mood.pull
        return request.best(
            scores if self.logging == "deterministic" else scores + request.gumbel()
        )

    def informed(self, request: Request) -> np.ndarray:
        """Shows what the true parameters favour, and no item twice in a session.

        It plans for a habit or a streak by a rule of thumb, so it is a yardstick and not a bound.
        """
        population, users = request.population, request.users
        worth = population.worth(users)
        if self.habit_worth.any():
            worth += population.click_chance(users) * self.habit_worth[self.genre]
        if self.streak:
            worth[:, self.genre == self.streak.genre] += 10
        # The ranker's own sample breaks ties, which in a world with no effects is every choice.
        usual = np.maximum(request.scores, -50) + request.gumbel()
        return request.best(np.where(population.in_session[users], -np.inf, worth + 1e-7 * usual))


class FeedUsers:
    """The users of a `Feed`, stepped together: a `Population`."""

    features: pl.DataFrame | None = None

    def __init__(self, world: Feed, count: int, seed: int) -> None:
        random, n_genres = np.random.default_rng([world.seed, seed, 0xFEED]), len(GENRES)
        self.world, self.draws = world, Draws(count, world.seed, seed)
        self.item_ids, self.list_length = world.item_ids, len(world.attention)
        self.until = np.full(count, world.days * DAY)
        self.clock = random.uniform(0, 0.25 * world.days * DAY, count)
        self.usual_gap = world.usual_gap * DAY * random.lognormal(0, 0.3, count)
        self.mood = random.normal(size=count)
        if world.taste_spread:
            self.taste = random.dirichlet(np.full(n_genres, world.taste_spread), count)
        else:
            self.taste = np.eye(n_genres)[random.integers(n_genres, size=count)]
        self.liking = self.taste / self.taste.max(axis=1, keepdims=True)
        self.session, self.requests, self.streak = np.zeros((3, count), np.int64)
        self.goodwill, self.gone = np.zeros(count), np.zeros(count, bool)
        self.habit, self.shows, self.clicks = np.zeros((3, count, n_genres))
        self.session_shows, self.session_clicks = np.zeros((2, count, n_genres))
        self.last_shown = np.full((count, n_genres), -np.inf)  # the request, in this session
        self.in_session = np.zeros((count, len(world.genre)), bool)
        self.times_shown = np.zeros((count, len(world.genre)), np.int16)
        self._lengths = poisson.cdf(np.arange(60), world.session_length - 1)
        self._requests_left = self._session_length(np.arange(count))

    @property
    def active(self) -> np.ndarray:
        return np.flatnonzero(~self.gone & (self.clock < self.until))

    def scores(self, users: np.ndarray) -> np.ndarray:
        """Popularity and taste. A ranker that reacts learns part of the taste from clicks."""
        world, by_genre = self.world, 2 * self.liking[users]
        if world.logging != "taste":
            surplus = self.clicks[users] - _USUAL_CLICK_RATE * self.shows[users]
            by_genre = by_genre / 2 + 4 * surplus / (self.shows[users] + 3)
        scores = by_genre.astype(np.float32)[:, world.genre]
        scores += np.where(world.is_new, -np.inf, world.popularity).astype(np.float32)
        if world.logging == "deterministic":
            scores -= 2 * self.times_shown[users]
        scores[self.in_session[users]] = -np.inf
        return scores

    def click_chance(self, users: np.ndarray, items: np.ndarray | None = None) -> np.ndarray:
        """If the user looks at it: for a row of `items` for each user, or for every item."""
        world = self.world
        logit = 1.5 * self.liking[users] - 1.2
        if world.mood:
            logit += world.mood.on_click * self.mood[users, None]
        appeal = world.appeal if items is None else world.appeal[items]
        return expit(self._by_item(logit, items) + appeal)

    def worth(self, users: np.ndarray, items: np.ndarray | None = None) -> np.ndarray:
        """The goodwill to be expected from each item, if the user looks at it now.

        It leaves out what the item does to the worth of later ones, by fatigue, habit or a streak.
        """
        worth = self._worth_unclicked(users, items)
        if self.world.click_worth:
            worth += self.world.click_worth * self.click_chance(users, items)
        return worth

    def show(self, users: np.ndarray, lists: np.ndarray) -> dict[str, np.ndarray]:
        world, rows, genres = self.world, users[:, None], self.world.genre[lists]
        slots = self.requests[rows] * self.list_length + np.arange(self.list_length)
        looks = self.draws.uniform("look", rows, slots) < np.array(world.attention)
        clicks = looks & (
            self.draws.uniform("click", rows, slots) < self.click_chance(users, lists)
        )
        earned = looks * self._worth_unclicked(users, lists) + world.click_worth * clicks
        self.goodwill[users] += earned.sum(axis=1)

        for shows, hits in (self.shows, self.clicks), (self.session_shows, self.session_clicks):
            np.add.at(shows, (rows, genres), world.attention)
            np.add.at(hits, (rows, genres), clicks)
        self.last_shown[rows, genres] = self.requests[rows]
        self.in_session[rows, lists] = True
        self.times_shown[rows, lists] += 1
        self.clock[users] += 20 + 100 * self.draws.uniform("pause", users, self.requests[users])
        self.requests[users] += 1
        self._requests_left[users] -= 1
        self._end_sessions(users[self._requests_left[users] == 0])
        metrics = {"click": clicks.astype(np.int8)}
        return (
            metrics if world.price is None else metrics | {"revenue": clicks * world.price[lists]}
        )

    def _by_item(self, by_genre: np.ndarray, items: np.ndarray | None) -> np.ndarray:
        if items is None:
            return by_genre[:, self.world.genre]
        return np.take_along_axis(by_genre, self.world.genre[items], 1)

    def _worth_unclicked(self, users: np.ndarray, items: np.ndarray | None) -> np.ndarray:
        world = self.world
        just_shown = self.requests[users, None] - self.last_shown[users] <= world.fatigue_span
        by_genre = (
            self.taste[users] @ world.taste_worth
            + self.habit[users] * world.habit_worth
            - world.fatigue * just_shown
            - world.click_worth * _USUAL_CLICK_RATE
        )
        if streak := world.streak:
            pays = self.streak[users] >= streak.sessions
            by_genre[:, streak.genre] += np.where(pays, streak.payoff, -streak.cost)
        own = world.item_worth if items is None else world.item_worth[items]
        return self._by_item(by_genre, items) + own

    def _end_sessions(self, users: np.ndarray) -> None:
        world, session = self.world, self.session[users]
        spent = (1 - world.memory) * self.goodwill[users]
        self.goodwill[users] -= spent
        delay = world.noise * self.draws.normal("gap", users, session)
        delay -= spent.clip(-_MOST_GOODWILL, _MOST_GOODWILL)
        if mood := world.mood:
            delay -= mood.on_return * self.mood[users]
            fresh = np.sqrt(1 - mood.persistence**2) * self.draws.normal("mood", users, session)
            self.mood[users] = mood.persistence * self.mood[users] + fresh
        self.clock[users] += SHORTEST_GAP + self.usual_gap[users] * np.exp(delay)
        self.gone[users] = self.draws.uniform("churn", users, session) < world.churn

        clicked = self.session_clicks[users] > 0
        self.habit[users] = _HABIT_KEPT * self.habit[users] + (1 - _HABIT_KEPT) * clicked
        if world.streak:
            shows = self.session_shows[users]
            kept_up = 2 * shows[:, world.streak.genre] > shows.sum(axis=1)
            self.streak[users] = (self.streak[users] + 1) * kept_up
        self.session_shows[users] = self.session_clicks[users] = 0
        self.last_shown[users], self.in_session[users] = -np.inf, False
        self.session[users] += 1
        self._requests_left[users] = self._session_length(users)

    def _session_length(self, users: np.ndarray) -> np.ndarray:
        luck = self.draws.uniform("length", users, self.session[users])
        return 1 + np.searchsorted(self._lengths, luck)
