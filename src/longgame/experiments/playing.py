"""A fitted model as a policy for the simulators. Nothing else in them knows of the model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from longgame.data.timeline import Timeline
from longgame.io.times import MICROSECONDS
from longgame.model.model import Model
from longgame.ranking.candidates import Query
from longgame.ranking.pipeline import rank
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
        strength: None for the served list, or another, such as 0 for the relevance order.
        sample: Draw each list at the model's temperature, in place of sorting.
        k: The length of a list.
        scores: Gives the caller's scored candidates, such as `ranker_candidates(20)`.

    Returns:
        A policy to play.
    """
    fitted = model._fitted
    count = len(fitted.scorer.catalogue)
    to_model = fitted.scorer.catalogue.find(world_items)
    to_model[to_model < 0] = count + np.arange((to_model < 0).sum())
    to_world = np.full(count + len(to_model) + 1, -1)
    to_world[to_model] = np.arange(len(to_model))

    def policy(request: Request) -> np.ndarray:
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
        features = fitted.encoder.user.encode(None if table is None else table[users], len(users))
        query = Query(k, strength=strength)
        if scores is not None:
            items, values = scores(request)
            query = replace(query, among=to_model[items], scores=values.astype("f8"))
        if sample:
            draws, asked = request.population.draws, request.history.count[users]
            uniforms = [draws.uniform(f"place {place}", users, asked) for place in range(k)]
            query = replace(query, uniforms=np.column_stack(uniforms))
        lists = to_world[rank(fitted.scorer, fitted.states(past, requests, features), query).items]
        # Where the model has nothing left that it would show, the world shows something at random.
        return np.where(lists < 0, top(request.gumbel(), k), lists) if (lists < 0).any() else lists

    return policy
