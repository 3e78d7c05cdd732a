"""A store's traffic by the model that answered it, and a canary as an experiment of its own."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from longgame.live.assignment import canary_seed, holdout_rank
from longgame.live.experiment.trial import ARMS, Tables
from longgame.live.settings import Declaration
from longgame.live.store.definition import Definition
from longgame.live.store.registry import Deployment
from longgame.live.store.schema import Phase

_NEVER = 2**62


def by_model(tables: Tables) -> list[dict[str, Any]]:
    """Totals for each model and arm. An event counts for its user's latest list."""
    lists = tables.decisions.select("user", "position", "model", "arm")
    events = tables.events.select("user", "position", "feedback").join_asof(
        lists.drop_nulls("position").sort("position", maintain_order=True),
        on="position",
        by="user",
        check_sortedness=False,
    )
    done = events.group_by("model", "arm").agg(
        events=pl.len(), feedback_per_event=pl.mean("feedback")
    )
    shown = lists.group_by("model", "arm", maintain_order=True).agg(
        users=pl.n_unique("user"), lists=pl.len()
    )
    table = shown.join(done, ["model", "arm"], "left", maintain_order="left")
    return table.with_columns(pl.col("events").fill_null(0)).to_dicts()


def as_experiment(
    tables: Tables, state: Deployment, declared: Declaration
) -> tuple[Tables, Definition]:
    """The canary's users as one arm, and the present model's as the holdout.

    Arms are read from the hash, so a replica that is late to follow dilutes and does not bias.
    """
    assert state.canary
    seed, starts = canary_seed(state.canary), [step.position for step in state.steps]
    lists = tables.decisions.filter(pl.col("arm") == ARMS[0])
    is_after = pl.col("position").fill_null(_NEVER) > starts[0]
    has_begun = (is_after & (pl.col("model") == state.canary)).cum_max()
    lists = lists.filter(has_begun & is_after)

    # A list's position may be taken long after it, but lists are in order.
    positions = lists["position"].fill_null(_NEVER).cum_min(reverse=True)
    phase = (np.searchsorted(starts, positions, side="right") - 1).clip(0)
    held = 1 - np.array([step.share for step in state.steps])
    ranks = {user: holdout_rank(user, seed) for user in lists["user"].unique()}
    is_held = np.array([ranks[user] for user in lists["user"]]) < held[phase]
    lists = lists.with_columns(
        phase=pl.Series(phase + 1, dtype=pl.Int64),
        holdout=pl.Series(held[phase], dtype=pl.Float64),
        arm=pl.Series(ARMS).gather(is_held.astype(int)),
    )
    phases = [Phase(n + 1, 1, float(held[n]), start) for n, start in enumerate(starts)]
    return replace(tables, decisions=lists), Definition(1, seed, declared, 0, phases)
