"""Who is in an experiment and since when, with their events before and after."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from longgame.data.sessions import in_sessions
from longgame.live.assignment import holdout_rank
from longgame.live.clock import DAY, plausible_span, reached
from longgame.live.store.definition import Definition
from longgame.live.store.frames import METRIC_PREFIX, Reading, with_metric_columns

ARMS = "longgame", "holdout"
HOUR = DAY // 24
SERVED_PAST = "past_sessions", "past_events", "away"
AMOUNTS = pl.selectors.by_name("feedback", require_all=False) | pl.selectors.starts_with(
    METRIC_PREFIX
)
_NEVER = 2**62


@dataclass(frozen=True, eq=False)
class Tables:
    """What an experiment is read from. Positions give the order of arrival across all three."""

    decisions: pl.DataFrame
    events: pl.DataFrame
    rewards: pl.DataFrame

    @classmethod
    def read(cls, store: Reading) -> "Tables":
        decisions = "user", "position", "time", "timed", "arm", "holdout", "phase", "model"
        events = "user", "position", "time", "received", "feedback", "metrics"
        return cls(
            store.frame("decisions", *decisions, *SERVED_PAST),
            with_metric_columns(store.frame("events", *events)),
            store.frame("rewards", "user", "position", "value"),
        )


@dataclass(frozen=True, eq=False)
class Trial:
    """Phases count from 0 within the experiment, and `code` is a row of `users`.

    `users` has: user, is_held, cohort (their first phase), share, entered (on the events' clock),
    inferred (that time is a guess), reference (the same, but untouched by what the user did),
    last_phase (the last before they change arm), moved, and the service's record of their past.
    `events` and `past` have: code, time, opens (a session), and the amounts. `events` also has
    phase, is_event (or a reward), and hours_away where a return begins.
    """

    users: pl.DataFrame
    events: pl.DataFrame
    past: pl.DataFrame
    phase_ends: np.ndarray  # times; the last is how far the experiment has come
    strays: int


def trial_of(
    tables: Tables, definition: Definition, gap_minutes: float, log: pl.DataFrame | None = None
) -> Trial:
    """`log` has earlier events than the store's: user, time and any amounts."""
    starts = np.array([phase.position for phase in definition.phases])
    shares = [phase.holdout for phase in definition.phases]
    running = len(shares) - (shares[-1] == 0)
    users = _entrants(tables.decisions, definition, running)
    events = tables.events.join(
        users.select("user", "code", "since"), "user", maintain_order="left"
    )
    events = events.with_columns(
        is_after=pl.col("position") > pl.col("since"), phase=_phase_at(events["position"], starts)
    ).filter(pl.col("phase") < running)

    after = events.filter("is_after")
    is_prompt = (after["time"] - after["received"]).abs() < HOUR
    on_wall_clock = 2 * is_prompt.sum() >= len(is_prompt)
    first, last = plausible_span(after)
    is_stray = pl.col("time") > last
    is_early = pl.col("time") > pl.col("received") + DAY
    # A few events from the future are a device's mistake. Many are a simulation.
    if on_wall_clock and after.filter(is_early)["user"].n_unique() <= users.height / 100:
        is_stray |= is_early
    strays = events.select((is_stray & pl.col("is_after")).sum()).item()
    events = events.filter(~is_stray)
    users = _with_entry_times(users, events.filter("is_after"), on_wall_clock, first, last)

    # What is sent late but dated well before the user's first list is their past.
    entered = pl.lit(users["entered"]).gather(pl.col("code"))
    is_after = pl.col("is_after") & (pl.col("time") >= entered - HOUR)
    after, past = events.filter(is_after), events.filter(~is_after).select("code", "time", AMOUNTS)
    if log is not None:
        logged = log.join(users.select("user", "code"), "user").filter(pl.col("time") < entered)
        parts = [logged.drop("user"), past.join(logged, "code", "anti")]
        past = pl.concat(parts, how="diagonal_relaxed")

    entries = users.select("user", "position", time="entered")
    moments = pl.concat([after.select(entries.columns), entries])
    closes = [reached(moments.filter(pl.col("position") < start)) for start in starts[1:running]]
    ends = np.maximum.accumulate([end or -_NEVER for end in [*closes, reached(moments)]])
    rewards = _rewards(tables.rewards, users, after, starts).filter(pl.col("phase") < running)
    after = _with_sessions(after.select("code", "time", "phase", AMOUNTS), gap_minutes)
    is_return = pl.col("opens") & (pl.col("code").diff() == 0)
    after = after.with_columns(
        is_event=True, hours_away=pl.when(is_return).then(pl.col("time").diff() / HOUR)
    )
    return Trial(
        _with_last_phases(users, shares[:running], definition.seed),
        pl.concat([after, rewards], how="diagonal_relaxed"),
        _with_sessions(past, gap_minutes),
        ends,
        strays,
    )


def _phase_at(positions: pl.Series, starts: np.ndarray) -> pl.Series:
    return pl.Series(np.searchsorted(starts, positions.fill_null(_NEVER), side="right") - 1)


def _entrants(decisions: pl.DataFrame, definition: Definition, running: int) -> pl.DataFrame:
    """Each user's first decision in the experiment."""
    starts = np.array([phase.position for phase in definition.phases])
    # Format 1 did not record the phase, but its positions say.
    phase = (decisions["phase"] - definition.phases[0].number).fill_null(
        _phase_at(decisions["position"], starts)
    )
    made = decisions.with_columns(cohort=phase, is_held=pl.col("arm") == "holdout").filter(
        pl.col("cohort").is_between(0, running - 1),
        pl.col("holdout") > 0,
        pl.col("arm").is_in(ARMS),
    )
    firsts = pl.first("is_held", "cohort", "position", "time", "timed", *SERVED_PAST)
    moved_in = pl.col("cohort").filter(pl.col("is_held") != pl.first("is_held")).min()
    users = made.group_by("user", maintain_order=True).agg(
        firsts, share=pl.first("holdout"), moved_in=moved_in
    )
    # A user who has done nothing since has no position. They came before the next who has one.
    return users.with_row_index("code").with_columns(
        since=pl.col("position").fill_null(_NEVER),
        position=pl.col("position").backward_fill().fill_null(_NEVER).cum_min(reverse=True),
    )


def _with_entry_times(
    users: pl.DataFrame, after: pl.DataFrame, on_wall_clock: bool, first: int, last: int
) -> pl.DataFrame:
    """A request's time, where that is on the events' clock. Else that of the next event to come."""
    after = after.filter(pl.col("time") >= first)
    is_known = (pl.col("timed").fill_null(0).cast(pl.Boolean) | on_wall_clock) & (
        pl.col("time") <= last
    )
    is_known &= pl.col("time") >= first
    arrivals = after.select("position", arrival="time")
    own = after.group_by("code").agg(own=pl.min("time"))
    users = users.join_asof(arrivals, on="position", strategy="forward")
    guess = pl.coalesce("arrival", pl.lit(reached(after), pl.Int64), "time")
    return users.join(own, "code", "left", maintain_order="left").with_columns(
        inferred=~is_known,
        reference=pl.when(is_known).then("time").otherwise(guess),
        entered=pl.when(is_known).then("time").otherwise(pl.min_horizontal(guess, "own")),
    )


def _with_last_phases(users: pl.DataFrame, shares: list[float], seed: int | None) -> pl.DataFrame:
    """Who changes arm is read from the hash, since those who come back to show it are no sample."""
    last = users["cohort"].to_numpy().copy()
    if len(shares) > 1:
        ranks = np.array([holdout_rank(user, seed or 0) for user in users["user"]])
        is_held = users["is_held"].to_numpy()
        # Format 1 kept no seed. If this one is not it, only each user's first phase can count.
        if ((ranks < users["share"].to_numpy()) == is_held).sum() >= 0.98 * users.height:
            for phase, share in enumerate(shares[1:], 1):
                last[(last == phase - 1) & ((ranks < share) == is_held)] = phase
    users = users.with_columns(last_phase=last)
    return users.with_columns(moved=(pl.col("moved_in") <= pl.col("last_phase")).fill_null(False))


def _rewards(
    rewards: pl.DataFrame, users: pl.DataFrame, after: pl.DataFrame, starts: np.ndarray
) -> pl.DataFrame:
    """A reward has no time, so it takes that of its user's latest event, or of their entry."""
    rewards = rewards.join(
        users.select("user", "code", "since", "entered"), "user", maintain_order="left"
    ).filter(pl.col("position") > pl.col("since"))
    rewards = rewards.join_asof(
        after.select("position", "code", "time"), on="position", by="code", check_sortedness=False
    )
    return rewards.select(
        "code",
        time=pl.coalesce("time", "entered"),
        phase=_phase_at(rewards["position"], starts),
        feedback="value",
        opens=False,
        is_event=False,
    )


def _with_sessions(events: pl.DataFrame, gap_minutes: float) -> pl.DataFrame:
    if events.is_empty():
        return events.with_columns(opens=False)
    rows = events.select("time", user="code", item=pl.int_range(pl.len()))
    rows = in_sessions(rows, gap_minutes)[0]
    return events[rows["item"]].with_columns(opens=rows["session"].diff().fill_null(1) > 0)
