"""Simulated experiments whose truth is known, as the tables that a store would hold.

Users visit at rates of their own, with a long tail. Some are there from the start and have a past.
Others join as time goes on, and are lighter, so that users who enter in different phases differ.
"""

from functools import cache

import numpy as np
import polars as pl

from longgame.live.assignment import holdout_rank
from longgame.live.clock import DAY
from longgame.live.experiment.trial import SERVED_PAST, Tables
from longgame.live.settings import Declaration
from longgame.live.store.definition import Definition
from longgame.live.store.schema import Phase

START = 20_000 * DAY
PAST_DAYS = 28


@cache
def _population(count):
    names = [f"u{n}" for n in range(count)]
    return pl.Series(names), np.array([holdout_rank(name, 0) for name in names])


def simulate(users, days, seed, shares=(0.5,), lift=0.0):
    """The shares divide the days evenly. While in Longgame's arm, users come `lift` more often."""
    random, (names, ranks) = np.random.default_rng(seed), _population(users)
    is_new = random.random(users) < 0.3
    joins = np.where(is_new, random.uniform(0, days, users), -PAST_DAYS)
    rate = random.gamma(0.8, 0.25, users) * np.where(is_new, 0.6, 1)

    # Visits are drawn at the lifted rate, and the extra ones kept only where they are earned.
    user = np.repeat(np.arange(users), random.poisson(rate * (1 + lift) * (days - joins)))
    day = random.uniform(joins[user], days)
    is_usual = random.random(len(user)) < 1 / (1 + lift)
    entered = np.full(users, np.inf)
    np.minimum.at(entered, user[is_usual & (day >= 0)], day[is_usual & (day >= 0)])
    phase = (day * len(shares) // days).astype(int).clip(0)
    is_held = ranks[user] < np.array(shares)[phase]
    visits = pl.DataFrame(
        {
            "code": user,
            "time": START + (day * DAY).astype(np.int64),
            "phase": phase + 1,
            "holdout": np.array(shares)[phase],
            "is_held": is_held,
        }
    ).filter(is_usual | (~is_held & (day > entered[user])))
    visits = visits.sort("time").with_columns(
        user=pl.lit(names).gather(pl.col("code")), position=2 * (pl.col("time") - START)
    )

    appetite, wealth = random.uniform(0.3, 0.9, users), random.lognormal(0, 1, users)
    rows = np.repeat(np.arange(visits.height), random.geometric(appetite[visits["code"]]))
    pays = (random.random(len(rows)) < 0.05) * random.lognormal(1, 1, len(rows))
    events = visits[rows].select(
        "user",
        pl.col("position") + 1,
        "time",
        received="time",
        feedback=1.0 * (random.random(len(rows)) < 0.4),
        **{"metrics.revenue": pays * wealth[visits["code"].to_numpy()[rows]]},
    )
    decisions = visits.filter(pl.col("time") >= START).select(
        *("user", "position", "time", "phase", "holdout"),
        *(pl.lit(None, pl.Int64).alias(name) for name in SERVED_PAST),
        arm=pl.when("is_held").then(pl.lit("holdout")).otherwise(pl.lit("longgame")),
        timed=1,
    )
    rewards = events.select("user", "position").clear().with_columns(value=0.0)
    phases = [
        Phase(n + 1, 1, share, 2 * n * days * DAY // len(shares)) for n, share in enumerate(shares)
    ]
    return Tables(decisions, events, rewards), Definition(1, 0, Declaration(), 0, phases)
