"""Fitting the relevance model: the networks, then the blend, then the report."""

import hashlib
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from longgame.data.timeline import Split, Timeline
from longgame.offline import compile_cache
from longgame.offline.loop import Callback, Curve
from longgame.state.pooled import Requests
from longgame.state.relevance.blend import SIGNALS, Blend
from longgame.state.relevance.calibration import choose_weights
from longgame.state.relevance.examples import Source
from longgame.state.relevance.feedback import Head, HeadWeights, head_vectors
from longgame.state.relevance.model import Relevance, encode
from longgame.state.relevance.neighbours import ItemStatistics
from longgame.state.relevance.objectives import Feedback, NextItem
from longgame.state.relevance.phases import Periods, Trained, train_network
from longgame.state.relevance.report import compare
from longgame.state.relevance.sequence import SequenceWeights, item_vectors
from longgame.state.relevance.training import Run
from longgame.state.relevance.trend import Arrivals, Trend
from longgame.state.relevance.windows import FACTS, liking_of, padded_size

_FEWEST_VALIDATION_EVENTS = 20
_BLEND_EVENTS = 6000
_LATEST_SHARE = 0.75  # of the served blend's weights, which is chosen on the test period


@dataclass(frozen=True, eq=False)
class Fit:
    """What `fit_relevance` gives.

    Attributes:
        tuned: The model that has no event of the validation period in its counts.
        judged: The model that knows nothing of the test period.
        served: The model after a last pass that includes the held-out events.
        report: JSON values: the judged model beside simple ones, the blend and the training curve.
    """

    tuned: Relevance
    judged: Relevance
    served: Relevance
    report: dict[str, Any]


def fit_relevance(
    timeline: Timeline,
    split: Split,
    *,
    n_items: int,
    item_features: np.ndarray,
    user_features: np.ndarray,
    context: np.ndarray,
    halves: np.ndarray,
    steps: int = 3000,
    seed: int = 0,
    checkpoint: Path | None = None,
    callback: Callback | None = None,
) -> Fit:
    """Learn which item comes next and what feedback it gets.

    Args:
        timeline: The whole log.
        split: Where its validation and test periods begin.
        n_items: The size of the catalogue, which may include items with no events.
        item_features: A row an item, of length about 1. It may have no columns.
        user_features: A row a user.
        context: A row an event.
        halves: 0 or 1 for each user. Each half trains a feedback head of its own.
        steps: The most optimiser steps that each phase may take.
        seed: Fixes every random choice.
        checkpoint: A file from which an interrupted fit continues. The caller deletes it.
        callback: Told of the progress, which is counted over all the phases.

    Returns:
        The models to tune with, to judge and to serve, and a report.

    Raises:
        DivergenceError: If a loss stops being finite.
    """
    compile_cache.enable()
    boundary = _validation_start(timeline.time, split)
    usable = (timeline.item >= 0) & (timeline.item < n_items)
    early, before_test = timeline.time < boundary, timeline.time < split.test
    periods = Periods(*(np.flatnonzero(usable & x) for x in (early, ~early & before_test, ~early)))
    scale, bounds = _feedback_scale(timeline.feedback[periods.training])
    features = np.zeros((n_items + 1, padded_size(item_features.shape[1])), np.float32)
    features[:-1, : item_features.shape[1]] = item_features
    source = Source(timeline, n_items, features, user_features, context, scale)

    identity = _fingerprint(source, halves, (*split, steps, seed)) if checkpoint else ""
    run = Run(identity, seed, steps, 2 if bounds is None else 6, checkpoint, callback)
    try:
        judged, served, curve = _train_sequence(run, source, periods)
        heads = [
            _train_head(run, source, periods.where(halves[timeline.user] == half), half, bounds)
            for half in (0, 1)
            if bounds is not None
        ]
        return _blended(source, split, boundary, periods, (judged, served), heads, curve, seed)
    except KeyboardInterrupt:
        run.save()
        raise


def _blended(
    source: Source,
    split: Split,
    boundary: int,
    periods: Periods,
    networks: tuple[Trained, Trained],
    heads: list[list[Head]],
    curve: Curve,
    seed: int,
) -> Fit:
    """`networks`, and each of `heads`, hold the one to judge and then the one to serve."""
    timeline, n_items, scale = source.timeline, source.n_items, source.feedback_scale
    random = np.random.default_rng([seed, 1 << 20])
    arrivals = Arrivals.of(timeline, n_items, boundary)
    vectors = [_vectors(network, source) for network in networks]
    statistics = cache(partial(ItemStatistics.of, timeline, n_items))

    def chosen_on(rows: np.ndarray, trend: Trend, known: ItemStatistics) -> np.ndarray:
        rows = _some(rows, _BLEND_EVENTS, random)
        requests, side = Requests.before(timeline, rows), source.side(rows)
        states = encode(networks[0].weights, vectors[0], scale, timeline, requests, side)
        return choose_weights(states, vectors[0], timeline, rows, trend, known, scale, random)

    # Lists are made with a trend that ages after the fit, so their weights are chosen that way.
    for_ranking = chosen_on(periods.validation, arrivals.at(boundary), statistics(boundary))
    for_behaviour = chosen_on(
        periods.validation, arrivals.until(split.test), statistics(boundary).without_neighbours()
    )

    def as_of(time: int, which: int, weights: np.ndarray) -> Relevance:
        known = statistics(time)
        return Relevance(
            networks[which].weights,
            vectors[which],
            scale,
            Blend.of(weights, arrivals.at(time), known, scale),
            Blend.of(for_behaviour, arrivals.until(time), known.without_neighbours(), scale),
            tuple(pair[which] for pair in heads),
        )

    tuned, judged = (as_of(time, 0, for_ranking) for time in (boundary, split.test))
    report = compare(judged, source, split.test, random)
    report |= {"blend": dict(zip(SIGNALS, for_ranking.tolist(), strict=True)), "curve": curve}
    tested = periods.held_out[timeline.time[periods.held_out] >= split.test]
    if len(tested) >= _FEWEST_VALIDATION_EVENTS:
        latest = chosen_on(tested, arrivals.at(split.test), statistics(split.test))
        for_ranking = _LATEST_SHARE * latest + (1 - _LATEST_SHARE) * for_ranking
    return Fit(tuned, judged, as_of(split.end + 1, 1, for_ranking), report)


def _validation_start(time: np.ndarray, split: Split) -> int:
    """Training needs events to stop on. With none held out, it sets aside its own last tenth."""
    if ((time >= split.validation) & (time < split.test)).sum() >= _FEWEST_VALIDATION_EVENTS:
        return split.validation
    earlier = time[time < split.test]
    if len(earlier) < 10 * _FEWEST_VALIDATION_EVENTS:
        return split.validation
    start = int(np.quantile(earlier, 0.9, method="higher"))
    return (
        min(start, split.validation)
        if 2 * (earlier < start).sum() > len(earlier)
        else split.validation
    )


def _feedback_scale(feedback: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The centre and unit, and the bounds of standardised feedback if it varies at all."""
    given = feedback[np.isfinite(feedback)].astype(np.float64)
    if not len(given) or given.min() == given.max():
        return np.array([0, np.inf]), None
    scale = np.array([given.mean(), given.std()])
    return scale, liking_of(np.array([given.min(), given.max()]), scale)


def _sizes(source: Source) -> tuple[int, int]:
    side = FACTS + source.user_features.shape[1] + source.context.shape[1]
    return source.item_features.shape[1], padded_size(side)


def _train_sequence(run: Run, source: Source, periods: Periods) -> tuple[Trained, Trained, Curve]:
    def task(slots: np.ndarray, rows: np.ndarray) -> NextItem:
        counts = np.bincount(source.timeline.item[rows], minlength=source.n_items)
        return NextItem(source, slots, counts)

    random = np.random.default_rng([run.seed, 1 << 21])
    weights = SequenceWeights.new(*_sizes(source), random)
    return train_network(run, "sequence model", source, periods, weights, task, random)


def _train_head(
    run: Run, source: Source, periods: Periods, half: int, bounds: np.ndarray
) -> list[Head]:
    """The head to judge and the head to serve."""
    random = np.random.default_rng([run.seed, 1 << 22, half])
    base = float(logit(np.clip(-bounds[0] / (bounds[1] - bounds[0]), 1e-4, 1 - 1e-4)))
    period = np.zeros(len(source.timeline), np.int8)
    period[periods.training], period[periods.validation] = 1, 2
    *networks, _ = train_network(
        run,
        f"feedback head {half}",
        source,
        periods.where(np.isfinite(source.timeline.feedback)),
        HeadWeights.new(*_sizes(source), base, random),
        lambda slots, _: Feedback(source, slots, bounds, period),
        random,
    )
    return [
        Head(weights, head_vectors(np, weights, table[slots], source.item_features), bounds)
        for weights, table, slots in networks
    ]


def _vectors(network: Trained, source: Source) -> np.ndarray:
    own = network.table[network.slots[:-1]]
    return item_vectors(network.weights, own, source.item_features[:-1])


def _some(rows: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(random.choice(rows, most, replace=False))


def _fingerprint(source: Source, halves: np.ndarray, settings: tuple[int, ...]) -> str:
    timeline, digest = source.timeline, hashlib.sha256(repr([*map(int, settings)]).encode())
    events = timeline.user, timeline.item, timeline.time, timeline.session, timeline.feedback
    for array in (*events, source.item_features, source.user_features, source.context, halves):
        digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return digest.hexdigest()
