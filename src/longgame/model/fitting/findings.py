"""Putting a fit's parts together as a model, and what its report says beside the verdict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from longgame.data.event_log import EventLog
from longgame.data.summary import summarise
from longgame.io.times import MICROSECONDS
from longgame.model.effects import Z, effects_summary
from longgame.model.fitted import Fitted
from longgame.model.fitting.prepare import Prepared, SideTables
from longgame.model.fitting.trial import Trial
from longgame.model.fitting.values import ValueFit
from longgame.model.settings import FitSettings
from longgame.ranking.candidates import Query
from longgame.ranking.pipeline import rank
from longgame.ranking.scorer import ValueScorer
from longgame.state.histories import Histories
from longgame.value.rewards import HOUR

_LISTED = 5


def assembled(
    events: EventLog,
    tables: SideTables,
    prepared: Prepared,
    scorer: ValueScorer,
    settings: FitSettings,
) -> Fitted:
    """The model, with no report yet. Users known only by their features join the histories."""
    timeline, encoder = replace(prepared.log.timeline, passed_over=None), scorer.encoder.user
    user_ids, features = events.user_ids, prepared.log.user_features
    if tables.users is not None and encoder.size:
        user_ids = pl.concat([user_ids, tables.users["id"]]).unique().sort()
        features = encoder.encode_ids(tables.users, user_ids)
        codes = user_ids.search_sorted(events.user_ids).to_numpy().astype(timeline.user.dtype)
        timeline = replace(timeline, user=codes[timeline.user])
    gaps = round(events.session_gap_minutes * 60 * MICROSECONDS), round(prepared.rule.usual_gap)
    histories = Histories(user_ids, features, timeline, *gaps, prepared.split.end)
    titles = titles_of(tables.items)
    return Fitted(
        scorer,
        histories,
        events.columns,
        prepared.rule,
        prepared.split,
        titles,
        settings.flat(),
        {},
    )


def described(
    fitted: Fitted,
    events: EventLog,
    prepared: Prepared,
    relevance: Mapping[str, Any],
    values: ValueFit | None,
    test: Trial,
    floor: float,
) -> dict[str, Any]:
    scorer = fitted.scorer
    assert isinstance(scorer, ValueScorer)
    popular = relevance["models"].get("popularity")
    attention, log_sd = scorer.positions[:2]
    return {
        "log": summarise(events).to_dict(),
        "churn_days": prepared.rule.churn_horizon / (24 * HOUR),
        "departure": {
            "places": scorer.departure,
            "candidates": scorer.policy.algorithm.candidates if scorer.policy else 1,
            "trend": relevance["blend"].get("trend", 0.0),
            "hit_rate_floor": floor,
            "repeats_allowed": scorer.repeats.allowed,
        },
        "hit_rate": {
            "events": len(test.item),
            "served": float(test.hits(scorer.strength, scorer.departure).mean()),
            "behaviour": float(test.hits(0).mean()),
            "recent_popularity": popular["hit_rate"]["mean"] if popular else 0.0,
        },
        "relevance": dict(relevance),
        "training": scorer.policy.curve if scorer.policy else [],
        "examples": examples(fitted),
        "step": {
            "strength": scorer.strength,
            "policy_slots": scorer.departure,
            "temperature": scorer.temperature,
            "critic_weight": scorer.critic_weight,
            "log_kind": "choices" if prepared.is_chosen else "impressions",
        },
        "effects": values and effects_summary(fitted) | _soundness(fitted, values),
        "positions": [
            {"position": at, "attention": share, "low": share / reach, "high": share * reach}
            for at, (share, reach) in enumerate(
                zip(attention.tolist(), np.exp(Z * log_sd).tolist(), strict=True), 1
            )
            if len(attention) > 1
        ],
    }


def _soundness(fitted: Fitted, values: ValueFit) -> dict[str, Any]:
    """How far items' values agree between two halves of the users, and what makes them up."""
    value = fitted.scorer.value
    assert value is not None
    halves = [replace(values.half(number), weights=value.weights).item_values for number in (0, 1)]
    spread = np.cov(halves, aweights=value.events, bias=True)
    scale = np.sqrt(spread[0, 0] * spread[1, 1])
    parts = value.parts(
        values.choices.pairs.select(slice(None, None, len(values.fold) // 4000 + 1))
    )
    return {
        "agreement": float(spread[0, 1] / scale) if scale > 1e-12 else None,
        "spread": {name: float(np.sqrt(part.var(axis=1).mean())) for name, part in parts.items()},
    }


def examples(fitted: Fitted) -> list[dict[str, Any]]:
    """A few users, from light to heavy: their latest items, and their list before and after."""
    histories, scorer = fitted.histories, fitted.scorer
    by_size = np.argsort(np.diff(histories.bounds), kind="stable")
    users = np.unique(by_size[(np.array([0.4, 0.7, 0.9]) * len(by_size)).astype(int)])
    start, end = histories.bounds[users], histories.bounds[users + 1]
    batch = fitted.next_visits(users)
    before, after = (rank(scorer, batch, Query(_LISTED, strength=s)).items for s in (0.0, None))

    def named(items: np.ndarray) -> list[str]:
        ids = scorer.catalogue.ids.gather(items[items >= 0])
        return [fitted.titles.get(item, item) for item in ids]

    return [
        {
            "user": histories.user_ids[user],
            "events": int(end[row] - start[row]),
            "latest": named(histories.timeline.item[start[row] : end[row]][::-1][:_LISTED]),
            "before": named(before[row]),
            "after": named(after[row]),
        }
        for row, user in enumerate(users.tolist())
    ]


def titles_of(items: pl.DataFrame | None) -> dict[str, str]:
    if items is None or "title" not in items:
        return {}
    return dict(items.select("id", "title").drop_nulls().iter_rows())
