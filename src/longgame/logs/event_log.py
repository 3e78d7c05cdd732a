"""The one event table that every kind of input becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

MICROSECONDS = 1_000_000
DEFAULT_SESSION_GAP_MINUTES = 30.0


@dataclass(frozen=True)
class Columns:
    """Which of the source's columns was taken for what."""

    user: str
    item: str
    time: str
    feedback: str | None = None
    session: str | None = None
    propensity: str | None = None
    context: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class EventLog:
    """Events in an order that does not depend on the source's: by user, time, item, feedback.

    `events` has these columns:
      user, item   Int32 positions in `user_ids` and `item_ids`, which are sorted strings
      time         Int64 microseconds since 1970, UTC
      session      Int32, rising from 0 down the table; a session has one user
      feedback     Float32, null where missing; only if `columns.feedback` is set
      propensity   Float32, null where no decision led to the event; only if `columns.propensity` is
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
