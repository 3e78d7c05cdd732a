"""What the holdout shows: Longgame's users against those who were randomly left out."""

from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import DEFAULT_SESSION_GAP_MINUTES
from longgame.data.sessions import in_sessions
from longgame.io.times import MICROSECONDS
from longgame.live.experiment.intervals import Ratio, is_lopsided, margin
from longgame.live.store.frames import reading

_ALPHA, _SPLIT_ALPHA = 0.05, 0.001
_FEWEST_USERS = 30  # in each arm
_ARMS = "longgame", "holdout"
# The top and bottom of each ratio, and whether more is better.
_METRICS = {
    "returns_per_user": ("returns", "one", True),
    "hours_to_return": ("hours_away", "returns", False),
    "session_length": ("events", "sessions", True),
}


@dataclass(frozen=True)
class Difference:
    """Longgame's figure less the holdout's. `low` and `high` are None while users are too few."""

    metric: str
    longgame: float | None
    holdout: float | None
    difference: float | None
    low: float | None
    high: float | None
    verdict: str


@dataclass(frozen=True)
class Experiment:
    """The intervals hold together, at all times, with 95% confidence."""

    verdict: str
    users: dict[str, int]
    metrics: list[Difference]
    lopsided: bool
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.metrics)


def experiment(
    store: str, *, session_gap_minutes: float = DEFAULT_SESSION_GAP_MINUTES
) -> Experiment:
    """Compare the arms on what each user has done since their first decision under a holdout."""
    if not 0 <= session_gap_minutes < float("inf"):
        raise InputError("--session-gap must be a number of minutes, 0 or more.")
    with reading(store) as tables:
        decisions = tables.frame("decisions", "position", "user", "arm", "holdout")
        events = tables.frame("events", "position", "user", "item", "time")
    return compare_arms(decisions, events, session_gap_minutes)


def compare_arms(decisions: pl.DataFrame, events: pl.DataFrame, gap_minutes: float) -> Experiment:
    users = _by_user(decisions, events, gap_minutes)
    arms = [users.filter(arm=arm) for arm in _ARMS]
    metrics = [_difference(name, arms, float(users["sessions"].sum())) for name in _METRICS]
    splits = _split_warnings(users)
    warnings = list(splits)
    if users.is_empty():
        warnings.append("No decision was made under a holdout. Serve with --holdout SHARE.")
    elif any(metric.low is None for metric in metrics):
        warnings.append(f"An interval needs {_FEWEST_USERS} users in each arm who have its figure.")
    if moved := users["moved"].sum():
        warnings.append(
            f"{moved:,} users have been in both arms, because --holdout or --seed changed. They "
            "count in their first, which understates any difference."
        )
    found = {metric.verdict for metric in metrics} - {"cannot tell"}
    verdict = "cannot tell" if splits or not found else "mixed" if len(found) > 1 else found.pop()
    counts = {name: arm.height for name, arm in zip(_ARMS, arms, strict=True)}
    return Experiment(verdict, counts, metrics, bool(splits), warnings)


def _by_user(decisions: pl.DataFrame, events: pl.DataFrame, gap_minutes: float) -> pl.DataFrame:
    users = (
        decisions.filter(pl.col("holdout") > 0, pl.col("arm").is_in(_ARMS))
        .group_by("user")
        .agg(pl.first("arm", "holdout"), since=pl.first("position"), moved=pl.n_unique("arm") > 1)
        .with_row_index("code")
    )
    since = events.join(users, "user").filter(pl.col("position") > pl.col("since"))
    since = since.select("item", "time", user="code").with_columns(session=0)
    if since.height:
        since = in_sessions(since.drop("session"), gap_minutes)[0]
    away = pl.col("time").diff().filter(pl.col("session").diff() > 0).sum()
    totals = since.group_by(code="user").agg(
        events=pl.len(), sessions=pl.n_unique("session"), hours_away=away / (3600 * MICROSECONDS)
    )
    users = users.join(totals, "code", "left").fill_null(0)
    return users.with_columns(one=1, returns=(pl.col("sessions").cast(pl.Int64) - 1).clip(0))


def _difference(name: str, arms: list[pl.DataFrame], sessions: float) -> Difference:
    top, bottom, more_is_better = _METRICS[name]
    ratios = [Ratio(*arm.select(top, bottom).cast(pl.Float64).to_numpy().T) for arm in arms]
    own, held = (ratio.value if ratio.bottom.any() else None for ratio in ratios)
    if own is None or held is None:
        return Difference(name, own, held, None, None, None, "cannot tell")
    difference = own - held
    if not sessions or min((ratio.bottom > 0).sum() for ratio in ratios) < _FEWEST_USERS:
        return Difference(name, own, held, difference, None, None, "cannot tell")
    # Rounding must not decide where every user is alike.
    half = margin(ratios[0], ratios[1], sessions, _ALPHA / len(_METRICS)) + 1e-9 * abs(held)
    found = "better" if (difference > 0) == more_is_better else "worse"
    verdict = found if abs(difference) > half else "cannot tell"
    return Difference(name, own, held, difference, difference - half, difference + half, verdict)


def _split_warnings(users: pl.DataFrame) -> list[str]:
    for which, group, causes in (
        ("users", users, "one arm's requests are being dropped, or its users deleted"),
        (
            "users with events",
            users.filter(pl.col("events") > 0),
            "one arm's events are being lost",
        ),
    ):
        is_held, chance = (group["arm"] == "holdout").to_numpy(), group["holdout"].to_numpy()
        if is_lopsided(is_held, chance, _SPLIT_ALPHA):
            return [
                f"The split is lopsided: {is_held.mean():.1%} of the {which} are in the holdout, "
                f"where {chance.mean():.1%} should be. Check whether {causes}."
            ]
    return []
