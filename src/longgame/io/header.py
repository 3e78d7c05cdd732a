"""Finding where a table starts among a sheet's first rows, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

from longgame.core.errors import InputError
from longgame.io.numbers import MISSING_WORDS

MAX_COLUMNS = 10_000

_MOST_TITLE_ROWS = 10
_NUMBER = re.compile(r"[-+]?([.,]?\d[-+\d.,eE]*|inf)")
_TIME = re.compile(r"\d{9}|\d{1,4}[-/.]\d\d?[-/.]\d\d|.{0,30}\d:\d\d")
_NAME_OF_AN_ID = re.compile(r"(?i:([a-z]+[ _.-]){0,3}id|(user|item)(id)?)|[A-Za-z]{0,30}[a-z]I[dD]")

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
    full = [number for number in used if _filled(rows[number]) >= typical] or used
    # A header may leave an index column unnamed, and a first event may lack a value.
    partial = [
        number for number in used if number < full[0] and _is_mostly_filled(rows[number], typical)
    ]
    # A title can be as wide as the table, so names of ids a little further down outrank it.
    further = [number for number in full[1:_MOST_TITLE_ROWS] if _is_names_of_ids(rows[number])]
    candidates = [full[0], *partial[-1:], *further]

    best = max(candidates, key=lambda number: _header_score(rows[number], body))
    if _header_score(rows[best], body) == 0:
        first = min([full[0], *(number for number in partial if len(rows[number]) == width)])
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


def _is_mostly_filled(row: Row, typical: int) -> bool:
    has_index = not row[0] and _filled(row) == typical - 1
    return has_index or _filled(row) > max(1, typical / 2)


def _is_names_of_ids(row: Row) -> bool:
    has_values = any(_NUMBER.fullmatch(cell) or _TIME.match(cell) for cell in row)
    return any(map(_NAME_OF_AN_ID.fullmatch, row)) and not has_values


def _header_score(row: Row, body: Sequence[Row]) -> int:
    """3 if it names an id, 2 if a word stands above numbers, 1 for other words, 0 for data."""
    if _is_names_of_ids(row):
        return 3
    if any(map(_TIME.match, row)):
        return 0
    below = [other for other in body if other is not row]
    looks_like_data = False
    for position, cell in enumerate(row):
        column = [other[position] for other in below if position < len(other) and other[position]]
        if _NUMBER.fullmatch(cell):
            looks_like_data = True
        elif re.search(r"\d", cell):
            looks_like_data |= _shape(cell) in map(_shape, column)
        elif cell.lower() not in MISSING_WORDS and column and all(map(_NUMBER.fullmatch, column)):
            return 2
        elif position == 0 and _NAME_OF_AN_ID.fullmatch(cell) and row[1:2] == ["0"]:
            return 2  # vectors saved by pandas, whose other columns are called 0, 1, 2
    return 0 if looks_like_data else 1


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
