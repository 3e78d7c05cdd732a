"""What a log's cells show: how full a column is, and which ids and times are only placeholders."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from longgame.data.reading.feedback import share_of_words
from longgame.io.ids import NO_ID
from longgame.io.numbers import MISSING_WORDS, to_numbers
from longgame.io.period import Period
from longgame.io.table import Table
from longgame.io.times import DAY

PLACEHOLDERS = [
    *MISSING_WORDS,
    *(word.lower() for word in NO_ID),
    *("nil", "undefined", "unknown", "anonymous", "anon", "guest", "missing", "(none)", "(null)"),
    *("<null>", "-1", "00000000-0000-0000-0000-000000000000"),
]
_SAMPLED_FILES, _SAMPLED_ROWS = 12, 300_000
_FEWEST_IDS_TO_SHOW_A_PATTERN = 20
_FEWEST_TIMES = 100


@dataclass(frozen=True)
class Contents:
    """The tables of a log that have the same columns. The first has rows, if any does."""

    tables: Sequence[Table]

    @property
    def table(self) -> Table:
        return self.tables[0]

    def sample(self, names: Sequence[str]) -> pl.DataFrame:
        """Some columns of the first rows of files from all over the log."""
        if not names:
            return pl.DataFrame()
        tables = self.tables[:: len(self.tables) // _SAMPLED_FILES + 1]
        height = _SAMPLED_ROWS // len(tables)
        parts = [table.collect(lambda rows: rows.head(height).select(names)) for table in tables]
        return pl.concat(parts, how="vertical_relaxed")


def share_filled(column: pl.Series) -> float:
    """The share of cells that are neither empty nor a placeholder such as NA."""
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return 0.0
    if column.dtype == pl.Binary or column.dtype.is_temporal():
        return column.count() / max(len(column), 1)
    words = column.drop_nulls().cast(pl.String).str.strip_chars().str.to_lowercase()
    return int((~words.is_in(PLACEHOLDERS)).sum()) / max(len(column), 1)


def share_of_feedback(column: pl.Series) -> float:
    """The share of cells that hold a number or a usual word."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        return 0.0
    numbers = to_numbers(column, decimal_mark=".", strict=False).count()
    if column.dtype == pl.String:
        numbers = max(numbers, to_numbers(column, decimal_mark=",", strict=False).count())
    return numbers / max(len(column), 1) + share_of_words(column)


def placeholder_ids(codes: pl.Series, ids: pl.Series, role: str) -> list[int]:
    """The codes of ids such as NA that stand for nobody.

    NA can be a name, so it is kept where it has no more events than real ids do and the other ids
    are not all codes with digits. User 0 must have far more events than anyone else.
    """
    is_word = ids.str.to_lowercase().is_in(PLACEHOLDERS).to_numpy()
    is_zero = (ids == "0").to_numpy() & (role == "user")
    is_real = ~(is_word | is_zero)
    if is_real.all() or not is_real.any():
        return []
    counts = np.bincount(codes.drop_nulls().to_numpy(), minlength=len(ids))
    real = counts[is_real]
    has_pattern = len(real) >= _FEWEST_IDS_TO_SHOW_A_PATTERN
    are_codes = has_pattern and ids.filter(is_real).str.contains(r"\d").all()
    is_giant = counts > min(3 * real.mean(), real.max())
    is_nobody = is_word & (is_giant | are_codes) | is_zero & has_pattern & (counts > 5 * real.max())
    return np.flatnonzero(is_nobody).tolist()


def usual_period(times: pl.Series) -> Period:
    """The period outside which a time is a stray, such as one row dated 2037.

    Each end lies beyond the outermost 1% of the events, by four times as long as the next 9% take.
    A log that starts or ends thinly therefore gets a wide margin.
    """
    sample = times.gather_every(len(times) // 1_000_000 + 1).drop_nulls().sort()
    if len(sample) < _FEWEST_TIMES:
        return Period()
    outer, inner = max(2, len(sample) // 100), len(sample) // 10
    first, early, late, last = sample.gather([outer, inner, -1 - inner, -1 - outer])
    least = max((last - first) // 4, 7 * DAY)
    return Period(first - max(4 * (early - first), least), last + max(4 * (last - late), least))
