"""What the caller of `read_log` said about the log."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import DEFAULT_SESSION_GAP_MINUTES
from longgame.io.messages import option, quoted
from longgame.io.period import Period
from longgame.io.sources import Source
from longgame.io.times import TimeStyle

Answer = TypeVar("Answer")
NO_COLUMN = "none"
ROLES = (
    *("user", "item", "time", "feedback", "session", "propensity"),
    *("request", "position", "score"),
)


@dataclass(frozen=True)
class GivenColumns:
    """The names that the user gave. `NO_COLUMN` turns off the search for an optional one.

    With `may_be_elsewhere`, the feedback, context and metrics may be in another file.
    """

    user: str | None = None
    item: str | None = None
    time: str | None = None
    feedback: str | None = None
    session: str | None = None
    propensity: str | None = None
    request: str | None = None
    position: str | None = None
    score: str | None = None
    context: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    may_be_elsewhere: bool = False

    def named(self, columns: list[str]) -> dict[str, str]:
        """The roles for which the user named a column."""
        unnamed = [None, *(word for word in (NO_COLUMN, "") if word not in columns)]
        return {role: name for role in ROLES if (name := getattr(self, role)) not in unnamed}

    def says_impressions(self) -> bool:
        return bool(self.named([]).keys() & {"request", "position"})


class Buckets(NamedTuple):
    """The users whose ids hash to buckets `first` up to `stop`, out of 2 ** `bits`."""

    first: int
    stop: int
    bits: int

    def has(self, ids: pl.Series) -> pl.Series:
        return bucket_of(ids, self.bits).is_between(self.first, self.stop, closed="left")


def bucket_of(ids: pl.Series, bits: int) -> pl.Series:
    """From the hash's leading bits, so that more bits split the same buckets further."""
    return ids.hash(seed=0) // 2 ** (64 - bits)


@dataclass(frozen=True)
class ReadOptions:
    """`shard` is set where only some users' rows are being read. `settled` then holds what the
    cells of the first shard showed, so that all shards are read alike."""

    given: GivenColumns = field(default_factory=GivenColumns)
    style: TimeStyle = field(default_factory=TimeStyle)
    period: Period = field(default_factory=Period)
    gap_minutes: float = DEFAULT_SESSION_GAP_MINUTES
    encoding: str = "utf-8"
    decimal_mark: str | None = None
    feedback_values: Mapping[str, float] = field(default_factory=dict)
    storage_options: Mapping[str, str] | None = None
    clicks: Source | None = None
    decisions: Source | None = None
    shard: Buckets | None = None
    settled: dict[object, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "ReadOptions":
        """From some or all of `read_log`'s keywords."""
        get = keywords.get
        given = GivenColumns(
            **{role: get(f"{role}_column") for role in ROLES},
            context=_several(get("context_columns")),
            metrics=_several(get("metric_columns")),
            may_be_elsewhere=get("clicks") is not None or get("decisions") is not None,
        )
        style = TimeStyle(get("date_order"), get("time_unit"), get("time_format"))
        return cls(
            given,
            style,
            Period.of(get("since"), get("until"), style),
            get("session_gap_minutes", DEFAULT_SESSION_GAP_MINUTES),
            get("encoding", "utf-8"),
            get("decimal_mark"),
            get("feedback_values") or {},
            get("storage_options"),
            get("clicks"),
            get("decisions"),
        )

    def once(self, question: str, work_out: Callable[[], Answer]) -> Answer:
        """The answer that the first shard gave."""
        if question not in self.settled:
            self.settled[question] = work_out()
        return self.settled[question]

    def __post_init__(self) -> None:
        if not (isinstance(self.gap_minutes, Real) and 0 <= float(self.gap_minutes) < math.inf):
            raise InputError(
                f"{option('--session-gap')} must be a number of minutes, 0 or more, "
                f"not {quoted(self.gap_minutes)}."
            )
        if self.decimal_mark not in (None, ".", ","):
            raise InputError(
                f"{option('--decimal-mark')} is '.' or ',', not {quoted(self.decimal_mark)}."
            )
        for word, value in self.feedback_values.items():
            if not (isinstance(word, str) and isinstance(value, Real) and math.isfinite(value)):
                raise InputError(
                    f"{option('--feedback-value')} pairs text with a finite number, "
                    f"not {word!r} with {value!r}."
                )


def _several(names: Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names or ()))
