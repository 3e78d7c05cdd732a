"""One more pass over events that a trained model has not seen. It is far cheaper than a fit."""

import math
from dataclasses import replace

import numpy as np

from longgame.data.timeline import Timeline
from longgame.offline import compile_cache
from longgame.state.relevance.blend import Blend
from longgame.state.relevance.examples import Source
from longgame.state.relevance.model import Relevance
from longgame.state.relevance.neighbours import ItemStatistics
from longgame.state.relevance.objectives import NextItem
from longgame.state.relevance.phases import half_new
from longgame.state.relevance.training import Learner, Parameters, Run
from longgame.state.relevance.trend import Arrivals

_PASSES = 2
_RATE_SHARE = 0.3  # Adam starts again without its moments, so its first steps are at full length
_SQUARES_AN_EVENT = 4.0  # stands in for Adagrad's sums, which a model does not keep


def trained_further(
    model: Relevance,
    timeline: Timeline,
    user_features: np.ndarray,
    context: np.ndarray,
    is_new: np.ndarray,
    counts: np.ndarray,
    *,
    steps: int,
    seed: int,
) -> Relevance:
    """The sequence model after the new rows of a timeline, mixed with as many older ones.

    `counts` are each item's events in the whole log. The feedback heads stay as they are.
    """
    if not is_new.any():
        return model
    compile_cache.enable()
    # The items' vectors hold what their features say already, so they are trained with none.
    features = np.zeros((model.n_items + 1, len(model.weights.features)), np.float32)
    source = Source(timeline, model.n_items, features, user_features, context, model.feedback_scale)
    random = np.random.default_rng(seed)
    old, new = (source.examples(np.flatnonzero(is_new == each), random) for each in (False, True))
    both, slots = old.joined(new), np.append(np.arange(1, model.n_items + 1), 0).astype(np.int32)
    task = NextItem(source, slots, counts)
    draw = half_new(task, source, old, both)

    start = Parameters(model.weights, np.pad(model.vectors, [(1, 0), (0, 0)]))
    learner = Learner.new(start, np.pad(_SQUARES_AN_EVENT * counts, (1, 0)).astype(np.float32))
    steps = min(math.ceil(2 * _PASSES * new.batches), steps)
    objective = task.objective._replace(rate=_RATE_SHARE * task.objective.rate)
    run, round_steps = Run("", seed, steps, 1, None, None), math.ceil(steps / 4)
    learner, _ = run.train("sequence model", objective, learner, draw, [], steps, round_steps)
    weights, table = learner.best
    weights = weights._replace(features=model.weights.features)
    return replace(model, weights=weights, vectors=table[1:])


def recounted(model: Relevance, timeline: Timeline, training_end: int) -> Relevance:
    """With the trend and the neighbours of a longer log, under the same weights."""
    time, scale = int(timeline.time.max()) + 1, model.feedback_scale
    arrivals = Arrivals.of(timeline, model.n_items, training_end)
    known = ItemStatistics.of(timeline, model.n_items, time)
    plain = known.without_neighbours()
    return replace(
        model,
        ranking=Blend.of(model.ranking.weights, arrivals.at(time), known, scale),
        behaviour=Blend.of(model.behaviour.weights, arrivals.until(time), plain, scale),
    )
