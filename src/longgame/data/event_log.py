"""The one event table that every kind of input becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

DEFAULT_SESSION_GAP_MINUTES = 30.0
SHARD_EVENTS = 4_000_000


@dataclass(frozen=True)
class Columns:
    """Which of the source's columns was taken for what, and how their cells were read.

    `user` is None in a one-step log, where each request is its own user. `date` is set where the
    day and the time of day are in two columns. The fields from `date_order` to `unknown_words` hold
    whatever had to be settled, so that later events are read as the log's were. `request` is None
    where requests were told apart by user and time. `metrics` names the columns of
    `EventLog.metrics`. With `zero_is_passed_over`, a row with feedback 0 was shown and not taken.
    """

    user: str | None
    item: str
    time: str
    feedback: str | None = None
    session: str | None = None
    propensity: str | None = None
    context: tuple[str, ...] = ()
    date: str | None = None
    date_order: str | None = None
    time_unit: str | None = None
    time_format: str | None = None
    decimal_mark: str | None = None
    feedback_values: tuple[tuple[str, float], ...] = ()
    unknown_words: tuple[str, ...] = ()
    request: str | None = None
    position: str | None = None
    score: str | None = None
    metrics: tuple[str, ...] = ()
    zero_is_passed_over: bool = False

    def __post_init__(self) -> None:
        # JSON gives lists back.
        for name in ("context", "metrics", "unknown_words"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        object.__setattr__(self, "feedback_values", tuple(map(tuple, self.feedback_values)))


@dataclass(frozen=True, eq=False, repr=False)
class EventLog:
    """A log as `read_log` gives it, in an order that does not depend on the source's.

    Rows are sorted by user and time, then by request and position, then by item. Where the source
    names its sessions, events at one time are in the order of their sessions.

    Attributes:
        events: A row for each event, and for each item that was shown. It always has `user` and
            `item` (Int32 positions in `user_ids` and `item_ids`), `time` (Int64 microseconds since
            1970, UTC) and `session` (Int32, rising from 0 down the table). Where they apply it has
            `feedback`, `propensity` and `score` (Float32), `request` (Int32, rising from 0; its
            rows share a user and a time), `position` (Int16, from 1), and `passed_over` (true for
            an item that was shown and not taken). All but the last are null where unknown.
        user_ids: The users' ids, as sorted strings.
        item_ids: The items' ids, as sorted strings.
        columns: Which of the source's columns was taken for what.
        rows: How many rows were read.
        session_gap_minutes: The longest pause within a session.
        context: The request features, row for row: numbers as Float32, the rest as strings.
        dropped: How many rows were left out, for each reason.
        notes: What is worth knowing about how the log was read.
        metrics: Named outcomes such as revenue, row for row, as Float32 with nulls where missing.
    """

    events: pl.DataFrame
    user_ids: pl.Series
    item_ids: pl.Series
    columns: Columns
    rows: int
    session_gap_minutes: float = DEFAULT_SESSION_GAP_MINUTES
    context: pl.DataFrame | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    metrics: pl.DataFrame | None = None

    def __len__(self) -> int:
        return self.events.height

    def __repr__(self) -> str:
        users, items = len(self.user_ids), len(self.item_ids)
        return f"EventLog({len(self):,} events, {users:,} users, {items:,} items)"
