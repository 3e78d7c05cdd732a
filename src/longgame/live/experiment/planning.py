"""`plan`: how many users and days an experiment needs, from a rehearsal on the end of a log.

The rehearsal splits the users at random and runs the experiment's own analysis, so the variance
includes CUPED, the cap on outliers, and users who enter late.
"""

import math
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from longgame.core.errors import InputError
from longgame.core.settings import Settings
from longgame.data.event_log import EventLog
from longgame.io.sources import Source
from longgame.live.clock import DAY, reached
from longgame.live.experiment import metrics as known
from longgame.live.experiment.analysis import events_of
from longgame.live.experiment.estimator import FEWEST_USERS
from longgame.live.experiment.intervals import ALPHA, always_valid_width, fixed_horizon_width
from longgame.live.experiment.past import Pasts
from longgame.live.experiment.trial import SERVED_PAST, Tables, trial_of
from longgame.live.experiment.window import Window
from longgame.live.settings import Declaration
from longgame.live.store.definition import Definition
from longgame.live.store.schema import Phase

_LENGTHS = 7, 14, 21, 28, 42, 56, 84  # whole weeks, so that every weekday counts alike
_MOST_USERS = 200_000  # to rehearse on


class PlanSettings(Settings):
    lift: float = Field(gt=0, le=10)
    holdout: float = Field(gt=0, lt=1)
    power: float = Field(ge=0.5, lt=1)
    days: int | None = Field(ge=1, le=10_000)


@dataclass(frozen=True)
class Need:
    """What one way of reading an experiment needs.

    Attributes:
        users: How many must enter, in both arms together.
        days: How long it must run. None if the log's traffic would never bring that many.
        measured_days: The length of the rehearsal that these figures come from.
        users_in_log: How many users the log had in that time.
        baseline: The metric's figure over that time.
        users_saved: The share of users that CUPED saves, which `users` allows for.
    """

    users: int
    days: int | None
    measured_days: int
    users_in_log: int
    baseline: float
    users_saved: float


@dataclass(frozen=True)
class Plan(Need):
    """The need of an experiment that is read at any time, with that of one read once beside it."""

    metric: str
    lift: float
    holdout: float
    power: float
    fixed_horizon: Need
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Gives what `longgame plan --json` prints."""
        return asdict(self)


class Rehearsal(NamedTuple):
    days: int
    users: float
    arrivals: float  # users entering in a day, at its end
    baseline: float
    variance: float  # of one user
    users_saved: float
    observations: float  # for each user


def plan(
    log: Source | EventLog,
    lift: float,
    *,
    metric: str = "returns_per_user",
    holdout: float = 0.5,
    power: float = 0.8,
    days: int | None = None,
    cuped: bool = True,
) -> Plan:
    """Work out the size of an experiment whose main metric is declared.

    Args:
        log: Recent events, as `read_log` takes or gives them.
        lift: The smallest change worth finding, as a share of the metric: 0.01 is 1%.
        metric: The main metric, under any name that `experiment` takes.
        holdout: The share of users to hold out.
        power: The chance of finding a change of that size.
        days: How long the experiment will run. By default it is the shortest that will do.
        cuped: Whether the experiment will be given this log as its `past`.

    Returns:
        The users and days that are needed, for both ways of reading the result.
    """
    from longgame.data.read import read_log

    asked = PlanSettings.checked({"lift": lift, "holdout": holdout, "power": power, "days": days})
    log = read_log(log)
    events = events_of(log)
    if not (chosen := known.find(metric, sent := known.sent(events))):
        raise InputError(
            known.never_sent(metric, sent).replace("was never sent", "is not in the log")
        )
    sampled = min(_MOST_USERS / len(log.user_ids), 1)
    if sampled < 1:
        events = events.join(log.user_ids.sample(_MOST_USERS, seed=0).to_frame("user"), "user")
    end = reached(events) or 0
    span = (end - int(events["time"].to_numpy().min())) // DAY
    if days and days > span:
        raise InputError(f"The log covers {span:,} days, so it cannot rehearse {days:,}.")
    # Half of the log is kept as the users' past.
    lengths = [days] if days else [n for n in _LENGTHS if n <= span / 2] or [max(span, 1)]

    found: list[Rehearsal] = []
    for length in lengths:
        if each := rehearse(events, chosen, end, length, log.session_gap_minutes, cuped):
            found.append(
                each._replace(users=each.users / sampled, arrivals=each.arrivals / sampled)
            )
            if users_needed(each, asked, fixed_horizon=False) <= found[-1].users:
                break
    if not found:
        raise InputError(
            f"The last {lengths[-1]:,} days of the log have too few users with a figure for "
            f"{chosen.name}. Give a longer or a busier log, or another --metric."
        )
    any_time, once = (_need(found, asked, fixed_horizon) for fixed_horizon in (False, True))
    return Plan(
        **asdict(any_time),
        metric=chosen.name,
        lift=lift,
        holdout=holdout,
        power=power,
        fixed_horizon=once,
        notes=_notes(any_time, asked),
    )


def users_needed(rehearsal: Rehearsal, asked: PlanSettings, fixed_horizon: bool) -> int:
    unit = rehearsal.variance / (asked.holdout * (1 - asked.holdout))
    unit /= (asked.lift * rehearsal.baseline) ** 2
    beyond = NormalDist().inv_cdf(asked.power)
    fewest = FEWEST_USERS / min(asked.holdout, 1 - asked.holdout)
    users = max(unit * (fixed_horizon_width(ALPHA) + beyond) ** 2, fewest)
    for _ in range(0 if fixed_horizon else 8):  # the width itself depends on the number of users
        width = always_valid_width(users * rehearsal.observations, ALPHA)
        users = max(unit * (width + beyond) ** 2, fewest)
    return math.ceil(users)


def as_experiment(events: pl.DataFrame, start: int, seed: int) -> tuple[Tables, Definition]:
    """As if each user had been given an arm at their first event from `start` on."""
    events = events.sort("time", "user").with_columns(
        position=2 * pl.int_range(pl.len()) + 2, received="time"
    )
    firsts = events.filter(pl.col("time") >= start).unique(
        "user", keep="first", maintain_order=True
    )
    is_held = np.random.default_rng(seed).random(firsts.height) < 0.5
    decisions = firsts.select("user", "time", pl.col("position") - 1).with_columns(
        *(pl.lit(None, pl.Int64).alias(name) for name in SERVED_PAST),
        arm=pl.Series(np.where(is_held, "holdout", "longgame"), dtype=pl.String),
        holdout=0.5,
        timed=1,
        phase=1,
    )
    rewards = events.select("user", "position").clear().with_columns(value=0.0)
    definition = Definition(1, 0, Declaration(), 0, [Phase(1, 1, 0.5, 0)])
    return Tables(decisions, events, rewards), definition


def rehearse(
    events: pl.DataFrame, metric: known.Metric, end: int, days: int, gap: float, cuped: bool
) -> Rehearsal | None:
    trial = trial_of(*as_experiment(events, end - days * DAY, seed=0), gap)
    window = Window(trial, until=end)
    (own, held, _, error, plain), _ = window.compare(metric, Pasts(trial) if cuped else None)
    if own is None or held is None or not (error and plain and own + held):
        return None
    users = trial.users.filter(window.has_entered)
    share, last = users["is_held"].to_numpy().mean(), min(days, 7)
    return Rehearsal(
        days=days,
        users=users.height,
        arrivals=int((users["entered"] >= end - last * DAY).sum()) / last,
        baseline=float(own + share * (held - own)),
        variance=error**2 * users.height * share * (1 - share),
        users_saved=1 - (error / plain) ** 2,
        observations=window.observations / users.height,
    )


def _need(found: list[Rehearsal], asked: PlanSettings, fixed_horizon: bool) -> Need:
    needs = [(each, users_needed(each, asked, fixed_horizon)) for each in found]
    each, users = next((pair for pair in needs if pair[1] <= pair[0].users), needs[-1])
    days: int | None = each.days
    if users > each.users and not asked.days:
        days = (
            each.days + math.ceil((users - each.users) / each.arrivals) if each.arrivals else None
        )
    return Need(users, days, each.days, round(each.users), each.baseline, each.users_saved)


def _notes(need: Need, asked: PlanSettings) -> list[str]:
    if need.users <= need.users_in_log:
        return []
    short = f"The log had only {need.users_in_log:,} users in {need.measured_days:,} days."
    if asked.days or need.days is None:
        return [f"{short} Look for a larger lift, or run for longer."]
    return [f"{short} The days suppose that new users keep coming as they did in the last week."]
