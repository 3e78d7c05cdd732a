"""Finding where a table starts among a sheet's first rows, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

from longgame.core.errors import InputError
from longgame.logs.numbers import MISSING_WORDS

MAX_COLUMNS = 10_000

_NUMBER_OR_TIME = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TZeE]*$|.*\d:\d\d")
_NAME_OF_AN_ID = re.compile(r"(?i:(.*[\W_])?id|user|item)|.*[a-z]I[dD]")

Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    """The column names, and which row is the first of the data."""

    names: tuple[str, ...]
    first_data_row: int
    is_written: bool


def find_header(rows: Sequence[Row]) -> Header:
    """Skip titles and empty rows. Columns that have no name are column_1, column_2 and so on."""
    rows = [[cell.strip() for cell in row] for row in rows]
    used = [number for number, row in enumerate(rows) if any(row)]
    if not used:
        return Header((), len(rows), is_written=False)
    body = [rows[number] for number in used[len(used) // 2 :]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    typical = median_high(map(_filled, body))
    used = [number for number in used if not _is_comment(rows[number], width)] or used
    full = next((number for number in used if _filled(rows[number]) >= typical), used[0])
    # A header may leave an index column unnamed, and a first event may lack a value.
    partial = [number for number in used if number < full and _filled(rows[number]) > typical / 2]
    partial = [number for number in partial if _filled(rows[number]) > 1 or not rows[number][0]]
    if full > 0 and typical == 2 and rows[full - 1][:1] == [""] and any(rows[full - 1]):
        partial.append(full - 1)

    best = max([full, *partial[-1:]], key=lambda number: _header_score(rows[number], body))
    if _header_score(rows[best], body) == 0:
        first = min([full, *(number for number in partial if len(rows[number]) == width)])
        return Header(distinct_names([""] * max(width, len(rows[first]))), first, is_written=False)
    names = list(rows[best])
    if len(names) == width - 1 and all(len(row) == width and row[-1] for row in body):
        names.insert(0, "")  # R writes no name above its row names
    return Header(distinct_names(names + [""] * (width - len(names))), best + 1, is_written=True)


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """A repeated name gains an underscore, so that asking for it is still ambiguous."""
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"The table has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check its line ends, or keep only the columns that are needed."
        )
    distinct: dict[str, None] = {}
    for position, written in enumerate(names, start=1):
        name = written.strip() or f"column_{position}"
        if name.startswith("^") and name.endswith("$"):
            name += "_"  # Polars would take it for a pattern
        while name in distinct or name == "*":
            name += "_"
        distinct[name] = None
    return tuple(distinct)


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_comment(row: Row, width: int) -> bool:
    return row[0].startswith(("#", "%")) and (len(row) != width or row[0] in "#%")


def _header_score(row: Row, body: Sequence[Row]) -> int:
    """0 for data, 1 for a row of words, 2 if a word stands above numbers or is called an id."""
    below = [other for other in body if other is not row]
    looks_like_data = False
    for position, cell in enumerate(row):
        column = [other[position] for other in below if position < len(other) and other[position]]
        if _NUMBER_OR_TIME.match(cell):
            looks_like_data = True
        elif re.search(r"\d", cell):
            looks_like_data |= _shape(cell) in map(_shape, column)
        elif cell.lower() not in MISSING_WORDS and (
            _NAME_OF_AN_ID.fullmatch(cell) or (column and all(map(_NUMBER_OR_TIME.match, column)))
        ):
            return 2
    return 0 if looks_like_data else 1


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
