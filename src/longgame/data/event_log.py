"""The one event table that every kind of input becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

DEFAULT_SESSION_GAP_MINUTES = 30.0


@dataclass(frozen=True)
class Columns:
    """Which of the source's columns was taken for what, and how their cells were read.

    `date` is set where the day and the time of day are in two columns. The fields after it hold
    whatever had to be settled, so that later events are read as the log's were.
    """

    user: str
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

    def __post_init__(self) -> None:
        # JSON gives lists back.
        object.__setattr__(self, "context", tuple(self.context))
        object.__setattr__(self, "feedback_values", tuple(map(tuple, self.feedback_values)))


@dataclass(frozen=True, eq=False, repr=False)
class EventLog:
    """Events in an order that does not depend on the source's: by user, time, item, feedback.

    `events` has these columns:
      user, item   Int32 positions in `user_ids` and `item_ids`, which are sorted strings
      time         Int64 microseconds since 1970, UTC
      session      Int32, rising from 0 down the table; a session has one user
      feedback     Float32, null where missing; only if `columns.feedback` is set
      propensity   Float32, null where no decision led to the event; only if `columns.propensity` is
    Where the source names its sessions, events at one time are in the order of their sessions.
    `context` has the request features, row for row: numbers as Float32, the rest as strings.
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

    def __len__(self) -> int:
        return self.events.height

    def __repr__(self) -> str:
        users, items = len(self.user_ids), len(self.item_ids)
        return f"EventLog({len(self):,} events, {users:,} users, {items:,} items)"
