"""A period of time, and the earliest places where rows outside it can be left out."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import cast

import polars as pl

from longgame.core.errors import InputError
from longgame.io.column_names import plain_name
from longgame.io.messages import option, quoted
from longgame.io.times import DAY, MICROSECONDS_IN, TimeStyle, to_times

Moment = str | float | date

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY_KEYS = ("date", "dt", "ds", "day", "eventdate")
# Unix seconds from 1985 to 2030. Above them lie dates written as digits, such as 2024013112.
_USUAL_SECONDS = (5 * 10**8, 19 * 10**8)


@dataclass(frozen=True)
class Period:
    """From `since` up to but not including `until`, in microseconds. None leaves an end open."""

    since: int | None = None
    until: int | None = None

    @classmethod
    def of(cls, since: Moment | None, until: Moment | None, style: TimeStyle) -> "Period":
        period = cls(_moment(since, "--since", style), _moment(until, "--until", style))
        if period.since is not None and period.until is not None and period.since >= period.until:
            raise InputError(f"--since ({since}) must come before --until ({until}).")
        return period

    def __bool__(self) -> bool:
        return self.since is not None or self.until is not None

    def holds(self, time: pl.Expr) -> pl.Expr:
        return time.is_between(*self._ends(), closed="left")

    def may_hold_partition(self, keys: Mapping[str, str | None]) -> bool:
        """False for a folder such as date=2024-01-31 that is over a day outside the period."""
        since, until = self._ends(slack=DAY)  # its days may be those of any time zone
        for key, value in keys.items():
            if plain_name(key) in _DAY_KEYS:
                with contextlib.suppress(ValueError):
                    start = (date.fromisoformat(value or "") - _EPOCH.date()).days * DAY
                    return since < start + DAY and start < until
        return True

    def scan_filter(self, sample: pl.Series, style: TimeStyle) -> pl.Expr | None:
        """A test on a column's raw cells that passes all of the period, and a little more.

        It compares the column with constants, so that Polars can skip whole blocks of Parquet.
        """
        cells, kind = pl.col(sample.name), sample.dtype
        since, until = self._ends(slack=DAY)
        first, last = (_EPOCH + timedelta(microseconds=end) for end in (since, until))
        if kind in (pl.Datetime, pl.Date):
            ends = pl.Series([first, last]).cast(kind).to_physical()
            lower, upper = (pl.lit(end, ends.dtype).cast(kind) for end in ends)
            return cells.is_between(lower, upper)
        if style.format or not (kind == pl.String or kind.is_integer()):
            return None
        if kind == pl.String:
            if not sample.cast(pl.Int64, strict=False).count():
                is_near = cells.is_between(pl.lit(f"{first:%F}"), pl.lit(f"{last:%F}~"))
                return is_near | ~cells.str.contains(r"^\d{4}-\d\d-\d\d")
            cells, sample = cells.cast(pl.Int64, strict=False), sample.cast(pl.Int64, strict=False)
        typical = cast("float", sample.median() or 0)
        for unit in ("s", "ms", "us", "ns"):
            per_second = round(MICROSECONDS_IN["s"] / MICROSECONDS_IN[unit])
            low, high = (seconds * per_second for seconds in _USUAL_SECONDS)
            if style.unit in (None, "unix", unit) and low < typical < high:
                start, end = (
                    min(max(end // 10**6 * per_second, low), high) for end in (since, until)
                )
                is_other = (cells < low) | (cells > high)  # in another unit, perhaps
                keeps = cells.is_between(start, end) | is_other
                return keeps | cells.is_null() if kind == pl.String else keeps
        return None

    def _ends(self, slack: int = 0) -> tuple[int, int]:
        far = 280 * 365 * DAY  # beyond any time that is read, and within what nanoseconds can hold
        since = -far if self.since is None else self.since - slack
        return since, far if self.until is None else self.until + slack


def _moment(value: Moment | None, flag: str, style: TimeStyle) -> int | None:
    if value is None:
        return None
    if isinstance(value, date | str | Real):
        text = value.isoformat() if isinstance(value, date) else str(value)
        for way in (style, TimeStyle(style.date_order)):
            if (time := to_times(pl.Series(flag, [text]), way)[0][0]) is not None:
                return time
    raise InputError(
        f"{option(flag)} cannot be {quoted(value)}. Give a time such as 2024-03-01 or "
        "2024-03-01T12:00:00Z."
    )
