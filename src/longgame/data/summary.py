"""What a log holds, and whether there is enough of it to learn from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from longgame.data.event_log import Columns, EventLog
from longgame.io.times import MICROSECONDS

_HOUR = 3_600 * MICROSECONDS
# Rules of thumb: below these, a held-out period has too few returns to tell policies apart.
_FEWEST_RETURNS = 1_000
_FEWEST_RETURNING_USERS = 50
_FEWEST_GAPS_IN_SPAN = 10


@dataclass(frozen=True)
class Gaps:
    """Hours from the end of a session to the start of the user's next. None if nobody returns."""

    count: int
    p10_hours: float | None
    median_hours: float | None
    p90_hours: float | None


@dataclass(frozen=True)
class LogSummary:
    """Items that were passed over are not events, and count only in `passed_over` and `items`.

    Shares are of events. `reasons` says why the log is too short, where it is.
    """

    rows: int
    events: int
    users: int
    items: int
    sessions: int
    returning_users: int
    session_gap_minutes: float | None
    gaps: Gaps
    first_time: str
    last_time: str
    span_days: float
    repeat_share: float
    tie_share: float
    dropped: Mapping[str, int]
    columns: Columns
    notes: tuple[str, ...]
    long_enough: bool
    reasons: tuple[str, ...]
    requests: int = 0
    passed_over: int = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "LogSummary":
        parts = {"gaps": Gaps(**saved["gaps"]), "columns": Columns(**saved["columns"])}
        return cls(**{**saved, **parts, **{n: tuple(saved[n]) for n in ("notes", "reasons")}})


def summarise(log: EventLog) -> LogSummary:
    user, time, session = pl.col("user"), pl.col("time"), pl.col("session")
    same_user = user == user.shift()
    events = log.events.select("user", "item", "time", "session")
    if "passed_over" in log.events:
        events = events.filter(~log.events["passed_over"])
    returns = (
        events.lazy()
        .select(user, hours=time.diff() / _HOUR, is_return=same_user & (session != session.shift()))
        .filter("is_return")
        .collect()
    )
    first, last = log.events.select(first=time.min(), last=time.max()).row(0)
    ties, pairs, sessions = events.select(
        ties=(same_user & (time.diff() == 0)).sum(),
        # Sorting counts distinct pairs in a fraction of the memory that hashing them takes.
        pairs=(user.cast(pl.Int64) * len(log.item_ids) + pl.col("item")).sort().rle_id().max() + 1,
        sessions=session.n_unique(),
    ).row(0)
    hours = returns["hours"]
    gaps = Gaps(len(hours), *(hours.quantile(share, "linear") for share in (0.1, 0.5, 0.9)))
    returning_users = returns["user"].n_unique()
    span_hours = (last - first) / _HOUR
    summary = LogSummary(
        rows=log.rows,
        events=len(events),
        users=len(log.user_ids),
        items=len(log.item_ids),
        sessions=sessions,
        returning_users=returning_users,
        session_gap_minutes=None if log.columns.session else log.session_gap_minutes,
        gaps=gaps,
        first_time=_iso(first),
        last_time=_iso(last),
        span_days=span_hours / 24,
        repeat_share=1 - pairs / len(events) if len(events) else 0.0,
        tie_share=ties / max(len(events), 1),
        dropped=dict(log.dropped),
        columns=log.columns,
        notes=log.notes,
        long_enough=True,
        reasons=(),
        requests=log.events["request"].drop_nulls().n_unique() if "request" in log.events else 0,
        passed_over=len(log) - len(events),
    )
    return _judged(summary)


def combined(first: LogSummary, others: Sequence[LogSummary]) -> LogSummary:
    """Of shards that share no users. The first gives the gaps' quantiles, and already has the
    whole log's rows, items and notes."""
    parts = [first, *others]
    added = "events", "users", "sessions", "returning_users", "requests", "passed_over"
    totals: dict[str, Any] = {name: sum(getattr(each, name) for each in parts) for name in added}
    for name in ("repeat_share", "tie_share"):
        totals[name] = sum(getattr(each, name) * each.events for each in parts)
        totals[name] /= max(totals["events"], 1)
    start, end = min(each.first_time for each in parts), max(each.last_time for each in parts)
    span = (datetime.fromisoformat(end) - datetime.fromisoformat(start)) / timedelta(days=1)
    gaps = replace(first.gaps, count=sum(each.gaps.count for each in parts))
    whole = replace(first, gaps=gaps, first_time=start, last_time=end, span_days=span, **totals)
    return _judged(whole)


def _judged(summary: LogSummary) -> LogSummary:
    reasons = tuple(_shortfalls(summary))
    return replace(summary, long_enough=not reasons, reasons=reasons)


def _shortfalls(log: LogSummary) -> Iterator[str]:
    gaps, returning_users, span_hours = log.gaps, log.returning_users, 24 * log.span_days
    if log.users == 1:
        yield "It has one user. Export more users, or check --user-column."
    if log.items == 1:
        yield "It has one item, so there is nothing to choose. Check --item-column."
    if log.columns.user is None:
        yield "It has no users, so it can teach immediate feedback and nothing about returns."
        return
    if gaps.median_hours is None:
        fix = "check --session-column" if log.columns.session else "shorten --session-gap"
        yield f"No user returns for a second session. Export a longer period, or {fix}."
        return
    if gaps.count < _FEWEST_RETURNS:
        yield (
            f"Returns for another session number {gaps.count:,}, and about {_FEWEST_RETURNS:,} are "
            "needed. Export more users or a longer period."
        )
    if log.users > 1 and returning_users < _FEWEST_RETURNING_USERS:
        yield (
            f"Users who return number {returning_users:,}, and about {_FEWEST_RETURNING_USERS} are "
            "needed. Export more users."
        )
    if span_hours < _FEWEST_GAPS_IN_SPAN * gaps.median_hours:
        yield (
            f"It spans {span_hours / gaps.median_hours:.1f} times the median gap between sessions, "
            f"and later effects show only from about {_FEWEST_GAPS_IN_SPAN}. "
            "Export a longer period."
        )


def _iso(time: int) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time)).isoformat()
