"""Times, however they are written, as microseconds since 1970 in UTC."""

from dataclasses import dataclass, replace
from typing import cast

import polars as pl

from longgame.core.errors import InputError
from longgame.io.messages import option, quoted
from longgame.io.numbers import to_numbers
from longgame.io.time_layouts import TimeLayout, layout_of, layouts_of_format, shapes

MICROSECONDS = 1_000_000
DAY = 86_400 * MICROSECONDS
YEAR = 31_556_952 * MICROSECONDS
DATE_ORDERS = ("day-first", "month-first")
UNIX = "unix"  # seconds to nanoseconds, as each number's size shows
MICROSECONDS_IN = {
    "s": MICROSECONDS, "ms": 1_000, "us": 1, "ns": 0.001,
    "minutes": 60 * MICROSECONDS, "hours": 3_600 * MICROSECONDS, "days": DAY, "excel": DAY,
}  # fmt: skip

# Outside 1900 to 2200, a time is a placeholder such as 0001-01-01 or 9999-12-31.
_EARLIEST, _LATEST = -70 * YEAR, 230 * YEAR
_RECENT = (15 * YEAR, 70 * YEAR)
# Any time from 1973 on is below the bound in its own unit, and above it in the next finer one.
_UNIX_BOUNDS = {"s": 10**11, "ms": 10**14, "us": 10**17}
_SPREADSHEET_1970, _SPREADSHEET_2100 = 25_569, 73_051
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_NUMERIC_DATE = r"^(?:[A-Za-z]+,? )?{}[-/.]{}[-/.]\d\d"
_ANY, _ABOVE_12 = r"\d\d?", "(?:1[3-9]|2[0-9]|3[01])"
_MOST_SHAPES = 5_000


@dataclass(frozen=True)
class TimeStyle:
    """What the cells alone may not tell. None leaves it to be worked out from them."""

    date_order: str | None = None
    unit: str | None = None
    format: str | None = None

    def __post_init__(self) -> None:
        for flag, value, allowed in (
            ("--date-order", self.date_order, DATE_ORDERS),
            ("--time-unit", self.unit, (*MICROSECONDS_IN, UNIX)),
        ):
            if value is not None and value not in allowed:
                raise InputError(
                    f"{option(flag)} cannot be {quoted(value)}. Give one of: {', '.join(allowed)}."
                )


def to_times(column: pl.Series, style: TimeStyle) -> tuple[pl.Series, TimeStyle]:
    """Int64 times, null where unreadable, and the style with whatever the column settled."""
    if column.dtype in (pl.Datetime, pl.Date, pl.Duration):
        whole = column.dt.total_microseconds() if column.dtype == pl.Duration else column.dt.epoch()
        return _in_range(whole), style
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise InputError(f"Column {quoted(column.name)} should hold one time a row.")
    if column.dtype == pl.Boolean:
        return _no_times(column), style
    if column.dtype.is_numeric() and not style.format:
        return _from_numbers(column if column.dtype.is_integer() else to_numbers(column), style)
    if column.dtype.is_float():
        column = column.cast(pl.Int64, strict=False)
    texts = column.cast(pl.String)
    if style.format:
        return _by_users_format(texts.str.strip_chars(), style.format), style
    whole = texts.cast(pl.Int64, strict=False)
    if whole.null_count() == texts.null_count():
        return _from_numbers(whole, style)
    if texts.cast(pl.Float64, strict=False).null_count() == texts.null_count():
        return _from_numbers(_numbers_in(texts), style)

    texts = texts.str.strip_chars()
    times, style = _from_dates(texts, style)
    if times.null_count() > texts.null_count():
        rest = (times.is_null() & texts.is_not_null()).arg_true()
        numbers = _numbers_in(texts.gather(rest))
        if times.count() and not style.unit:
            # Among dates, a number can only be a Unix time.
            counted = _from_unix(numbers)
            counted = counted.set(~counted.is_between(*_RECENT).fill_null(True), None)
        else:
            counted, style = _from_numbers(numbers, style)
        times = times.scatter(rest, counted)
    return times, style


def looks_like_times(column: pl.Series) -> bool:
    """Whether nearly all of a sample are dates, or numbers that make recent Unix times."""
    column = column.drop_nulls()
    if column.is_empty() or column.dtype.is_nested() or column.dtype == pl.Object:
        return False
    if column.dtype.is_temporal():
        return column.dtype in (pl.Datetime, pl.Date)
    try:
        times, _ = to_times(column, TimeStyle(date_order="day-first"))
        other, _ = to_times(column, TimeStyle(date_order="month-first"))
    except InputError:
        return False
    return times.fill_null(other).is_between(*_RECENT).sum() >= 0.9 * len(column)


def _numbers_in(texts: pl.Series) -> pl.Series:
    scientific = texts.filter(texts.str.contains("E+", literal=True))
    rounded = scientific.filter(scientific.str.contains(r"^\d[.,]\d{1,5}E\+(09|1\d)$"))
    if len(rounded) > texts.count() / 2:
        raise InputError(
            f"Column {quoted(texts.name)} has times such as {quoted(rounded.min())}, which a "
            "spreadsheet has rounded. Export the column again with all its digits."
        )
    if texts.str.contains(",", literal=True).any():
        # Three decimals are usual in a time, and grouping would need more than one comma.
        texts = texts.str.replace(r"^(\d{4,}),(\d+)$", "$1.$2")
    return to_numbers(texts, strict=False)


def _from_numbers(numbers: pl.Series, style: TimeStyle) -> tuple[pl.Series, TimeStyle]:
    if numbers.null_count() == len(numbers):
        return _no_times(numbers), style
    if style.unit == UNIX:
        return _from_unix(numbers), style
    if style.unit:
        return _from_unit(numbers, style.unit), style
    if numbers.dtype.is_float():
        numbers = numbers.set(numbers.is_infinite().fill_null(False), None)
    # A few strays must not decide what the rest are.
    sample = numbers.gather_every(len(numbers) // 100_000 + 1).drop_nulls().sort()
    ends = len(sample) // 100
    low, high = _bounds(sample[ends : len(sample) - ends] if ends else numbers)
    if _SPREADSHEET_1970 <= low <= high < _SPREADSHEET_2100:
        raise InputError(
            f"Column {quoted(numbers.name)} has times from {low:g} to {high:g}, which could be a "
            f"spreadsheet's day numbers or seconds. Set {option('--time-unit')} to excel or s."
        )
    if compact := _compact_format(low, high):
        times, _ = to_times(numbers, TimeStyle(format=compact))
        if times.count() >= 0.98 * numbers.count():
            return times, replace(style, format=compact)
    if high * MICROSECONDS < _RECENT[0]:
        # Seconds from a start of the log's own stay seconds, whatever size later ones reach.
        return _from_unit(numbers, "s"), replace(style, unit="s")
    style = replace(style, unit=UNIX)
    times = _from_unix(numbers)
    strays = numbers.count() - times.is_between(*_RECENT).sum()
    if _unix_unit(low) != _unix_unit(high) and strays > max(1, 0.05 * len(numbers)):
        raise InputError(
            f"Column {quoted(numbers.name)} has times from {low:.0f} to {high:.0f}, which are not "
            f"Unix times. Give their unit with {option('--time-unit')}."
        )
    return times, style


def _compact_format(low: float, high: float) -> str | None:
    """The format of dates such as 20240131, if the numbers begin with likely years."""
    first, last = f"{low:.0f}", f"{high:.0f}"
    if len(first) == len(last) and "1980" <= first[:4] <= last[:4] < "2100":
        return _COMPACT_FORMATS.get(len(first))
    return None


def _from_unix(numbers: pl.Series) -> pl.Series:
    """Each number in the unit that its size shows, since a merged log may mix them."""
    low, high = _bounds(numbers)
    if _unix_unit(low) == _unix_unit(high):
        return _from_unit(numbers, _unix_unit(high))
    times = _from_unit(numbers, "ns")
    for unit, bound in reversed(_UNIX_BOUNDS.items()):
        times = _from_unit(numbers, unit).zip_with((numbers < bound).fill_null(False), times)
    return times


def _unix_unit(number: float) -> str:
    return next((unit for unit, bound in _UNIX_BOUNDS.items() if number < bound), "ns")


def _bounds(numbers: pl.Series) -> tuple[float, float]:
    return cast("float", numbers.min() or 0), cast("float", numbers.max() or 0)


def _from_unit(numbers: pl.Series, unit: str) -> pl.Series:
    scale = MICROSECONDS_IN[unit]
    if unit == "excel":
        # A day number holds a time of day to the millisecond at best.
        numbers, scale = (
            ((numbers.cast(pl.Float64) - _SPREADSHEET_1970) * (DAY / 1000)).round(),
            1000,
        )
    if numbers.dtype.is_float():
        return _in_range((numbers * scale).round().cast(pl.Int64, strict=False))
    whole = numbers.cast(pl.Int64, strict=False)
    if unit == "ns":
        return _in_range(whole // 1000)
    return _in_range(whole, int(scale)) * int(scale)


def _from_dates(texts: pl.Series, style: TimeStyle) -> tuple[pl.Series, TimeStyle]:
    """Parse all by the first cell's layout, then what is left by each other layout found there."""
    times = _no_times(texts)
    tried: set[TimeLayout | None] = {None}
    left = texts.drop_nulls().head(1)
    for _ in range(2):
        left = left.filter(~left.str.contains(r"^\d*[.,]?\d*$"))  # plain numbers are not dates
        for shape in shapes(left).value_counts(sort=True, name="")[:_MOST_SHAPES, 0]:
            if not style.date_order and layout_of(shape, True) != layout_of(shape, False):
                style = replace(style, date_order=_find_date_order(texts))
            layout = layout_of(shape, day_first=style.date_order == "day-first")
            if layout is None or layout in tried:
                continue
            if len(tried) == 1:
                times = _parse(texts, layout)
            else:
                rows = (times.is_null() & texts.is_not_null()).arg_true()
                times = times.scatter(rows, _parse(texts.gather(rows), layout))
            tried.add(layout)
        if times.null_count() == texts.null_count():
            break
        left = texts.filter(times.is_null()).drop_nulls()
    return times, style


def _find_date_order(texts: pl.Series) -> str | None:
    """None if every date reads the same either way."""
    _refuse_leading_years(texts)
    day_first = texts.str.contains(_NUMERIC_DATE.format(_ABOVE_12, _ANY))
    month_first = texts.str.contains(_NUMERIC_DATE.format(_ANY, _ABOVE_12))
    fix = f"Set {option('--date-order')} to day-first or month-first"
    if day_first.any() and month_first.any():
        raise InputError(
            f"Column {quoted(texts.name)} mixes day-first and month-first dates, as in "
            f"{quoted(texts.filter(day_first).min())} and {quoted(texts.filter(month_first).min())}"
            f". {fix}, or export the dates again as year-month-day."
        )
    if day_first.any() or month_first.any():
        return "day-first" if day_first.any() else "month-first"
    pairs = texts.str.extract_groups(_NUMERIC_DATE.format(r"0?(\d\d?)", r"0?(\d\d?)")).struct
    unsure = texts.filter(pairs[0] != pairs[1])
    if len(unsure):
        raise InputError(
            f"Column {quoted(texts.name)} has dates such as {quoted(unsure.min())}, and none "
            f"shows whether the day or the month comes first. {fix}."
        )
    return None


def _refuse_leading_years(texts: pl.Series) -> None:
    """In 24/01/31, a last field that varies more than the others is a day, not a year."""
    sample = texts.gather_every(len(texts) // 100_000 + 1)
    fields = sample.str.extract_groups(r"^(\d\d)[-/.](\d\d)[-/.](\d\d)\b").struct.unnest()
    first, _, last = (field.drop_nulls().n_unique() for field in fields)
    if last > max(first, 2) and (fields[:, 2].drop_nulls() <= "31").all():
        raise InputError(
            f"Column {quoted(texts.name)} has dates such as {quoted(sample.drop_nulls()[0])}, in "
            f"which the year could come first. Give {option('--time-format')}, such as "
            "'%y/%m/%d %H:%M', or else --date-order."
        )


def _by_users_format(texts: pl.Series, pattern: str) -> pl.Series:
    times = _no_times(texts)
    if ",%f" in pattern:
        texts = texts.str.replace(r"(\d\d\D?\d\d\D?\d\d),(\d)", "$1.$2")
    for layout in layouts_of_format(pattern, texts):
        times = times.fill_null(_parse(texts, layout, is_users=True))
    return times


def _parse(texts: pl.Series, layout: TimeLayout, is_users: bool = False) -> pl.Series:
    pattern = layout.format
    if "%H" in pattern and "%M" not in pattern:  # Polars takes no hour without its minutes
        texts, pattern = texts + " 00", f"{pattern} %M"
    try:
        parsed = texts.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
        if layout.zone:
            parsed = parsed.dt.replace_time_zone(
                layout.zone, ambiguous="earliest", non_existent="null"
            )
    except pl.exceptions.PolarsError as error:
        if is_users:
            raise InputError(
                f"{option('--time-format')} cannot be {quoted(layout.format)}. Give a strftime "
                "format, such as '%d.%m.%Y %H:%M'."
            ) from error
        return _no_times(texts)
    return _in_range(parsed.dt.epoch() - layout.hours_ahead * 3_600 * MICROSECONDS)


def _in_range(times: pl.Series, scale: int = 1) -> pl.Series:
    earliest, latest = _EARLIEST // scale, _LATEST // scale
    low, high = _bounds(times)
    if earliest <= low and high <= latest:
        return times
    return times.set(~times.is_between(earliest, latest).fill_null(True), None)


def _no_times(column: pl.Series) -> pl.Series:
    return pl.Series(column.name, dtype=pl.Int64).clear(len(column))
