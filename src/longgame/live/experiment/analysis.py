"""`experiment`: what the holdout shows, read from a store."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import DEFAULT_SESSION_GAP_MINUTES, EventLog
from longgame.io.messages import option
from longgame.io.sources import Source
from longgame.live.clock import DAY
from longgame.live.experiment.by_model import as_experiment, by_model
from longgame.live.experiment.past import Pasts
from longgame.live.experiment.result import CANNOT_TELL, Experiment
from longgame.live.experiment.trial import AMOUNTS, ARMS, Tables, trial_of
from longgame.live.experiment.verdict import Scorecard, overall, remarks, split_warning
from longgame.live.experiment.window import Window
from longgame.live.messages import microseconds
from longgame.live.settings import Declaration
from longgame.live.store import registry
from longgame.live.store.definition import Definition
from longgame.live.store.frames import METRIC_PREFIX, Reading, reading
from longgame.live.store.schema import Phase

_LOOKS = 20
_UTC = pl.Datetime("us", "UTC")
_NONE_YET = Definition(0, 0, Declaration(), 0, [Phase(1, 0, 1.0, 2**62)])

When = datetime | float | str | None


def experiment(
    store: str,
    *,
    session_gap_minutes: float = DEFAULT_SESSION_GAP_MINUTES,
    metric: str | None = None,
    guardrails: Sequence[str] = (),
    lower_is_better: Sequence[str] = (),
    retention: Sequence[int] | int = (),
    since: When = None,
    until: When = None,
    fixed_horizon: bool = False,
    past: Source | EventLog | None = None,
    cuped: bool = True,
    number: int | None = None,
) -> Experiment:
    """Compare the arms on what each user has done since their first decision under a holdout.

    Args:
        store: The store's URL. It may be in use, and is not changed.
        session_gap_minutes: A longer pause ends a session.
        metric: The metric that decides, if it is not the one that the service declared. With none,
            every metric counts.
        guardrails: The metrics that must not get worse. By default they are all the others.
        lower_is_better: Your own metrics of which less is wanted.
        retention: Days N for which to add day-N retention.
        since: Count only what users did from this time on, in Unix seconds or ISO 8601.
        until: Read the experiment as it stood at this time.
        fixed_horizon: Give the verdict for a single look, at a time chosen beforehand.
        past: A log of users' earlier events, such as the one fitted on, for CUPED.
        cuped: Whether to narrow the intervals by what users' pasts predict.
        number: Which of the store's experiments to read, from 1. By default it is the latest.

    Returns:
        The verdict, each metric's difference and intervals, and any warnings.
    """
    if not 0 <= session_gap_minutes < math.inf:
        raise InputError("--session-gap must be a number of minutes, 0 or more.")
    days = [retention] if isinstance(retention, int) else list(retention)
    if not all(isinstance(day, int) and 1 <= day < 10_000 for day in days):
        raise InputError(f"{option('--retention')} takes whole days from 1, not {retention!r}.")
    start, stop = _time(since, "--since"), _time(until, "--until")
    if start is not None and stop is not None and start >= stop:
        raise InputError(f"{option('--since')} must be earlier than {option('--until')}.")
    asked = Declaration.checked(
        {"metric": metric, "guardrails": guardrails, "lower_is_better": lower_is_better}
    )
    log = None if past is None else events_of(past)
    with reading(store) as opened:
        definitions = {each.number: each for each in opened.experiments()}
        if number is not None and number not in definitions:
            raise InputError(f"There is no experiment {number}: the store has {len(definitions)}.")
        tables = Tables.read(opened)
        canary = canary_result(opened, tables)
    definition = definitions.get(number or max(definitions, default=0), _NONE_YET)
    trial = trial_of(tables, definition, session_gap_minutes, log)
    pasts = Pasts(trial) if cuped else None
    result = judge(Window(trial, start, stop), definition, pasts, asked, days, fixed_horizon)
    return replace(result, models=by_model(tables), canary=canary)


def canary_result(opened: Reading, tables: Tables) -> dict[str, Any] | None:
    """The running canary against the model that it would replace.

    It is judged by what the store's experiment declared, or else by its own reward's main part.
    """
    if opened.version < 2 or not (state := registry.deployment(opened.connection)).canary:
        return None
    entry = registry.entry(opened.connection, state.canary, contents=False)
    assert entry is not None
    declared = Declaration(metric=entry.details["metric"], guardrails=entry.details["metric"])
    for each in opened.experiments()[-1:]:
        declared = each.declaration if each.holdout and each.declaration.metric else declared
    tables, definition = as_experiment(tables, state, declared)
    trial = trial_of(tables, definition, entry.details["session_gap"] / 60e6)
    result = judge(window := Window(trial), definition, Pasts(trial))
    # Its present share must have lasted long enough for users to come back.
    has_intervals = any(each.role == "main" and each.low is not None for each in result.metrics)
    is_ripe = (
        has_intervals
        and not result.lopsided
        and (
            window.end - max([_start(window), *trial.phase_ends[:-1]]) >= entry.details["usual_gap"]
        )
    )
    sides = {"longgame": "canary", "holdout": "present"}
    return {
        "model": state.canary,
        "against": state.model,
        "share": state.share,
        "verdict": result.verdict,
        "is_ripe": bool(is_ripe),
        "users": {sides[arm]: count for arm, count in result.users.items()},
        "metrics": [{sides.get(k, k): v for k, v in asdict(m).items()} for m in result.metrics],
    }


def judge(
    window: Window,
    definition: Definition,
    pasts: Pasts | None,
    asked: Declaration = _NONE_YET.declaration,
    days: Sequence[int] = (),
    fixed_horizon: bool = False,
) -> Experiment:
    """`asked` overrides what the experiment declared."""
    overrides = {name: value for name, value in asked if value}
    card = Scorecard.of(window, definition.declaration.model_copy(update=overrides), days)
    differences = card.differences(window, pasts)
    users = window.trial.users.filter(window.has_entered)
    split = split_warning(users)

    if window.trial.users.is_empty():
        blocking = ["No decision was made under a holdout. Serve with --holdout SHARE."]
    elif window.is_empty:
        entered = window.trial.users["entered"].to_numpy()
        period = f"{_iso(entered.min())} to {_iso(window.trial.phase_ends[-1])}"
        blocking = [f"No user is in this window. The experiment has run from {period}."]
    else:
        blocking = [*filter(None, [split]), *card.missing]
    warnings = [*blocking, *card.notes]
    if not window.is_empty:
        warnings += remarks(window, card, differences)
    if (declared := definition.declaration.metric) and asked.metric not in (None, declared):
        warnings.append(f"The declared main metric is {declared}. One chosen later proves less.")
    if definition.revisions:
        warnings.append("The main metric or the guardrails were changed while the experiment ran.")

    any_time, once = (
        CANNOT_TELL if blocking else overall(differences, fixed_horizon=fixed)
        for fixed in (False, True)
    )
    return Experiment(
        verdict=once if fixed_horizon else any_time,
        users=_sizes(users.clear() if window.is_empty else users),
        metrics=differences,
        lopsided=split is not None,
        warnings=warnings,
        fixed_verdict=once,
        fixed_horizon=fixed_horizon,
        main_metric=card.main,
        number=definition.number or None,
        phases=[
            {"holdout": phase.holdout, "users": _sizes(users.filter(cohort=index))}
            for index, phase in enumerate(definition.phases if definition.number else [])
        ],
        since=None if window.is_empty else _iso(_start(window)),
        until=None if window.is_empty else _iso(window.end),
        _by_user=partial(_by_user, window, card),
        _over_time=partial(_over_time, window, card, pasts),
    )


def events_of(source: Source | EventLog) -> pl.DataFrame:
    """A log's user ids, times and amounts."""
    from longgame.data.read import read_log

    log = read_log(source)
    events = log.events.with_columns(
        *(log.metrics[name].alias(METRIC_PREFIX + name) for name in log.metrics.columns)
        if log.metrics is not None
        else (),
        user=log.user_ids.gather(log.events["user"]),
    )
    if "passed_over" in events:  # which the service records as decisions, and not as events
        events = events.filter(~pl.col("passed_over"))
    return events.select("user", "time", AMOUNTS.cast(pl.Float64))


def _by_user(window: Window, card: Scorecard) -> pl.DataFrame:
    trial, totals = window.trial, dict[str, Any]()
    for name in ("sessions", "events", "returns"):
        totals[name] = window.total(name).sum(axis=1).astype(np.int64)
    for metric in card.roles:
        top, bottom = (total.sum(axis=1) for total in window.totals(metric))
        if metric.day:  # empty for a user who is not old enough
            totals[metric.name] = pl.Series(np.where(bottom > 0, top, np.nan), nan_to_null=True)
        else:
            totals.setdefault(metric.top, top)
    past = trial.past.group_by("code").agg(sessions=pl.sum("opens"), events=pl.len())
    users = trial.users.join(past, "code", "left", maintain_order="left")
    return users.select(
        "user",
        arm=pl.when("is_held").then(pl.lit(ARMS[1])).otherwise(pl.lit(ARMS[0])),
        entered=pl.col("entered").cast(_UTC),
        phase=pl.col("cohort") + 1,
        last_phase=pl.col("cohort") + pl.Series(window.design.counts.sum(axis=1)),
        holdout="share",
        **{name: pl.Series(values) for name, values in totals.items()},
        past_sessions=pl.max_horizontal("past_sessions", "sessions", 0),
        past_events=pl.max_horizontal("past_events", "events", 0),
    ).filter(window.has_entered & (not window.is_empty))


def _over_time(window: Window, card: Scorecard, pasts: Pasts | None) -> pl.DataFrame:
    if window.is_empty:
        return pl.DataFrame()
    start = _start(window)
    step = max((window.end - start) / _LOOKS, 1)
    step = math.ceil(step / DAY) * DAY if step > DAY / 4 else math.ceil(step)
    looks = [Window(window.trial, window.since, t) for t in range(start + step, window.end, step)]
    rows = [
        {"time": look.end, "users": int(look.has_entered.sum())} | asdict(each)
        for look in (*looks, window)
        for each in card.differences(look, pasts)
    ]
    return pl.DataFrame(rows, infer_schema_length=None).with_columns(pl.col("time").cast(_UTC))


def _start(window: Window) -> int:
    return max(window.since, int(window.trial.users["entered"].to_numpy().min()))


def _sizes(users: pl.DataFrame) -> dict[str, int]:
    held = int(users["is_held"].sum())
    return dict(zip(ARMS, (users.height - held, held), strict=True))


def _time(value: When, flag: str) -> int | None:
    try:
        return None if value is None else microseconds(value)
    except ValueError as error:
        raise InputError(f"{option(flag)} cannot be {value!r}. {error}.") from None


def _iso(time: int) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(time))
    return moment.isoformat(timespec="seconds")
