"""A fitted model as a policy for the simulators. Nothing else in them knows of the model."""

from collections.abc import Callable

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.data.timeline import Timeline
from longgame.io.times import MICROSECONDS
from longgame.model.departure import as_logged
from longgame.model.model import Model
from longgame.state.pooled import Requests, first_at_least
from longgame.worlds.play import Policy, Request, top

# For each waiting user, the caller's candidates as item numbers, and their scores.
Candidates = Callable[[Request], tuple[np.ndarray, np.ndarray]]


def model_policy(
    model: Model,
    world_items: pl.Series,
    *,
    strength: float | None = None,
    sample: bool = False,
    k: int = 1,
    scores: Candidates | None = None,
) -> Policy:
    """The model's lists for many users at once, from what a log would hold and nothing else.

    Args:
        model: A fitted model.
        world_items: The simulator's item ids, in the order of its item numbers.
        strength: None for the served list, or 0 for the relevance order.
        sample: Draw each list from the softmax of its scores, in place of sorting.
        k: The length of a list.
        scores: Gives the caller's scored candidates, such as `ranker_candidates(20)`.

    Returns:
        A policy to play.
    """
    if strength:
        raise InputError("This model has no strength to set. Give None or 0.")
    fitted = model._fitted
    ranker = fitted.ranker if strength is None else as_logged(fitted.ranker)
    to_model = ranker.catalogue.find(world_items)
    to_world = np.full(len(ranker.catalogue), -1)
    to_world[to_model[to_model >= 0]] = np.flatnonzero(to_model >= 0)

    def scored(request: Request) -> np.ndarray:
        users, events = request.users, request.history.events(request.users)
        past = Timeline(
            events["user"].astype(np.int32),
            to_model[events["item"]].astype(np.int32),
            events["time"] * MICROSECONDS,
            events["session"].astype(np.int32),
            events["feedback"].astype(np.float32),
        )
        end = request.history.count[users].cumsum()
        start = end - request.history.count[users]
        opening = first_at_least(past.session, start, end, request.session)
        requests = Requests(start, opening, end, request.now * MICROSECONDS)
        table = request.population.features
        features = fitted.encoders.user.encode(None if table is None else table[users], len(users))
        states = fitted.situations(past, requests, features)
        if scores or sample:
            ranking = ranker.rank(states, len(to_world), among=np.arange(len(to_world)))
        else:
            ranking = ranker.rank(states, k)
        # Where the model has nothing left that it would show, the world shows something at random.
        dense = request.gumbel().astype(np.float64) - 1e9
        row, place = np.nonzero((ranking.items >= 0) & (to_world[ranking.items] >= 0))
        dense[row, to_world[ranking.items[row, place]]] = ranking.scores[row, place]
        return dense

    def policy(request: Request) -> np.ndarray:
        noise = request.gumbel() if sample else np.zeros((len(request.users), len(world_items)))
        if scores is None:
            return top(scored(request) + noise, k)
        items, values = scores(request)
        if strength is None:
            values = np.take_along_axis(scored(request), items, 1)
        return np.take_along_axis(items, top(values + np.take_along_axis(noise, items, 1), k), 1)

    return policy
