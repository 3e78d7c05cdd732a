"""What only a simulator can say: what a policy, a choice or an item is truly worth."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import softmax

from longgame.core.errors import InputError
from longgame.worlds.engagement import DAY
from longgame.worlds.feed import SHORTEST_GAP, Feed, FeedUsers
from longgame.worlds.play import History, Request, top, user_ids
from longgame.worlds.rollout import START

HORIZON = 30 * DAY
_PER = 1_000  # impressions


class Estimate(NamedTuple):
    mean: float
    error: float  # the standard error

    @classmethod
    def of(cls, values: np.ndarray) -> "Estimate":
        return cls(float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values))))


def engagement(played: History, metric: str = "visits") -> Estimate:
    """The mean over users of their "visits", "click" or "revenue"."""
    return Estimate.of(played.total(metric))


def gain(played: History, baseline: History, metric: str = "visits") -> Estimate:
    """How far one policy beats another. Play both with one seed, and most of the noise cancels."""
    return Estimate.of(played.total(metric) - baseline.total(metric))


@dataclass(frozen=True, eq=False)
class Choices:
    """Users of the log, a few requests after its end, each with candidates of known worth.

    `request` is for a batched policy. To ask a model one user at a time, `users`, `new_events`
    and `request.now` give the same state.
    """

    request: Request
    users: pl.Series
    new_events: pl.DataFrame
    candidates: np.ndarray  # item numbers, a row for each user
    worth: np.ndarray

    def share(self, values: np.ndarray) -> float:
        """The gain from taking the candidate of highest value, as a share of the best choice's.

        Both are gains over a candidate taken at random. Where none is better, it is NaN.
        """
        is_taken = values == values.max(axis=1, keepdims=True)
        worth = self.worth - self.worth.mean(axis=1, keepdims=True)
        taken, best = (worth * is_taken).sum(axis=1) / is_taken.sum(axis=1), worth.max(axis=1)
        return float(taken.sum() / best.sum()) if best.mean() > 1e-12 else np.nan


def choices(world: Feed, n_users: int = 1_000, n_candidates: int = 10) -> Choices:
    """Choices among candidates drawn evenly from the logged catalogue, for scoring `values`."""
    random, history = np.random.default_rng([world.seed, 0xC01]), world.logged()
    population = history.population
    assert isinstance(population, FeedUsers)
    users = np.flatnonzero(~population.gone)[:n_users]
    more = random.integers(1, 3, len(users))
    for step in range(2):
        if len(going := users[(more > step) & ~population.gone[users]]):
            history.step(world.logging_policy, going)
    lots = random.random((len(users), len(world.genre)))
    candidates = top(lots - (world.is_new | population.in_session[users]), n_candidates)
    later = history.frame().filter(pl.col("time") >= START + world.days * DAY)
    worth = population.worth(users, candidates)
    return Choices(Request(history, users), user_ids(users), later, candidates, worth)


def true_effects(world: Feed, *, by: str = "item", where_shown: bool = True) -> pl.DataFrame:
    """Extra visits in the next 30 days for 1,000 impressions that users look at.

    The comparison is with what the logging policy would have shown at the same request. An item's
    worth is turned into visits by replaying logged users' later gaps with that worth added.

    Args:
        world: One without fatigue, habit or a streak; for those, use `paired_effect`.
        by: "item", or "genre" for the mean over its impressions.
        where_shown: Average over the requests at which the log shows the item, or else over all.
            They differ only where worth depends on the user.

    Returns:
        A frame of the item or genre, its `effect`, and its `share` of the log's impressions.
    """
    if world.fatigue or world.habit_worth.any() or world.streak:
        raise InputError("Here an item changes what later ones are worth. Use paired_effect.")
    if by not in ("item", "genre"):
        raise InputError(f"by must be 'item' or 'genre', not {by!r}.")
    n_users, n_items = 1_500, len(world.genre)
    grid = np.linspace(-1, 1, 21)
    curve = _visits_by_worth(world, grid, n_users)
    weight, total = np.zeros((2, n_items))
    shown = np.zeros(n_items)

    def watching(request: Request) -> np.ndarray:
        lists = world.logging_policy(request)
        logits = request.scores.astype(np.float64)
        if world.mood:
            logits += request.population.mood[request.users, None] * world.mood.pull
        chance = softmax(logits * (1e6 if world.logging == "deterministic" else 1), axis=1)
        visits = np.interp(request.population.worth(request.users), grid, curve)
        visits -= (chance * visits).sum(axis=1, keepdims=True)
        # An item that is never shown falls back on the mean over all requests.
        among = chance + 1e-12 if where_shown else np.ones_like(chance)
        weight[:] += among.sum(axis=0)
        total[:] += (among * visits).sum(axis=0)
        shown[:] += chance.sum(axis=0)
        return lists

    world.play(watching, n_users // 2)
    items = world.items(new=True).with_columns(
        effect=_PER * total / weight, share=shown / shown.sum()
    )
    if by == "item":
        return items.select("item", "effect", "share")
    share = pl.col("share") + 1e-12
    effect = (pl.col("effect") * share).sum() / share.sum()
    return items.group_by("genre").agg(effect, pl.col("share").sum()).sort("genre")


def _visits_by_worth(world: Feed, worths: np.ndarray, n_users: int) -> np.ndarray:
    """Mean extra visits within the horizon of a logged session, had it earned each worth more."""
    longer = FeedUsers(world, n_users, seed=1)
    longer.until += 3 * HORIZON  # later visits must be known, since a worth draws them nearer
    events = History(longer).run(world.logging_policy).events(np.arange(n_users))
    opens = np.flatnonzero(
        np.diff(events["session"], prepend=-1) | np.diff(events["user"], prepend=-1)
    )
    user, time = events["user"][opens], events["time"][opens] - START
    rows, ahead = np.flatnonzero(time < world.days * DAY), np.arange(int(2 * HORIZON / DAY))
    later = np.minimum(rows[:, None] + ahead + 1, len(time) - 1)
    is_known = (user[later] == user[rows, None]) & (rows[:, None] + ahead + 1 < len(time))
    gaps = np.where(is_known, time[later] - time[later - 1] - SHORTEST_GAP, np.inf)
    spent = (1 - world.memory) * world.memory**ahead

    def visits(worth: float) -> float:
        arrivals = (SHORTEST_GAP + gaps * np.exp(-worth * spent)).cumsum(axis=1)
        # An edge two days wide has nearly the same mean as a sharp one, and much less noise.
        return ((HORIZON - arrivals) / (2 * DAY) + 0.5).clip(0, 1).sum(axis=1).mean()

    return np.array([visits(worth) for worth in worths]) - visits(0)


def paired_effect(world: Feed, item: int, n_users: int = 10_000, seed: int = 0) -> Estimate:
    """An item's effect on visits, as in `true_effects` over all requests, by brute force.

    The same users live twice. In one life, one request has the item in first place.
    """
    # Visits are counted until the horizon, however late in the calendar the request is.
    pilot = replace(world, n_users=300).logged().count // len(world.attention)
    random = np.random.default_rng([world.seed, seed, 0xBA1])
    turn = random.integers(random.choice(pilot, n_users, p=pilot / pilot.sum()))

    def visits(forced: bool) -> np.ndarray:
        population = FeedUsers(world, n_users, seed + 1)
        since, weight = np.zeros((2, n_users))

        def policy(request: Request) -> np.ndarray:
            lists = world.logging_policy(request)
            is_turn = population.requests[request.users] == turn[request.users]
            users = request.users[is_turn]
            population.until[users] = population.clock[users] + HORIZON
            since[users], weight[users] = population.session[users] + 1, 1
            if forced:
                lists[is_turn, 0] = item
            return lists

        return (History(population).run(policy).total("visits") - since)[weight > 0]

    return Estimate.of(_PER * (visits(True) - visits(False)))
