"""Reading just the columns of a log that have a role, under the names of their roles."""

from typing import NamedTuple

import polars as pl

from longgame.core.errors import InputError
from longgame.core.resource_checks import require_memory
from longgame.core.stages import logger
from longgame.data.event_log import Columns
from longgame.data.reading.log_files import Part
from longgame.data.reading.options import ROLES, ReadOptions
from longgame.data.reading.roles import METRIC_PREFIX
from longgame.io.column_names import plain_name
from longgame.io.ids import to_ids
from longgame.io.table import HEAD_ROWS, Table
from longgame.io.tables import stack

CONTEXT, METRIC = "context ", "metric "
MAX_ROWS = 2_000_000_000  # positions are 32-bit

_IDS = ("user", "item", "session", "request")
_MANY_ROWS = 10_000
_ROWS_WORTH_A_WORD = 2_000_000
# Below the peak that benchmarks/reading.py measures, so that no log that would fit is refused.
_BYTES_A_ROW, _BYTES_AN_EXTRA_CELL = 60, 16
_FEWER = "Use a sample of the users, or a shorter period with --since."

Cells = dict[str, pl.Series]


class Selection(NamedTuple):
    """A table, and how each role's cells are had from it."""

    table: Table
    cells: dict[str, pl.Expr]


def read_cells(parts: list[Part], options: ReadOptions) -> Cells:
    """Each role's cells, named as in the source. Others are `context NAME` and `metric NAME`."""
    found = selections(parts, options)
    _require_room(rough_rows(found, options), parts[0].columns)
    # Ids become small codes as they stream past, so that the text of each is kept once.
    codes = {role: pl.Categorical(pl.Categories.random()) for role in _IDS}
    return stacked([_read_table(each, codes) for each in found], parts[0])


def selections(parts: list[Part], options: ReadOptions) -> list[Selection]:
    names = _by_role(parts[0].columns)
    return [
        _selection(table, part.columns, names)
        for part in parts
        for table in _in_period(part, options)
    ]


def stacked(frames: list[pl.DataFrame], widest: Part) -> Cells:
    """One column for each role, from frames that may lack some and differ in their types."""
    cells = {}
    for role, name in _by_role(widest.columns).items():
        kind = next((frame[role].dtype for frame in frames if role in frame), pl.String)
        pieces = [
            frame[role] if role in frame else pl.Series(role, dtype=kind).clear(frame.height)
            for frame in frames
        ]
        if role in _IDS and any(piece.dtype != kind for piece in pieces):
            pieces = [to_ids(piece.alias(name), literal=widest.is_dump) for piece in pieces]
        cells[role] = stack(pieces).alias(name)
    return cells


def narrowed(frame: pl.DataFrame) -> pl.DataFrame:
    """With whole numbers in place of any column of text that loses nothing by it."""
    texts = [name for name, kind in frame.schema.items() if kind == pl.String]
    for rows in (frame.head(HEAD_ROWS), frame):
        texts = [name for name in texts if not rows.select(_not_whole(pl.col(name)).any()).item()]
    return frame.with_columns(pl.col(name).cast(pl.Int64) for name in texts if frame[name].count())


def joined_time(date: str, time: str) -> pl.Expr:
    day = pl.col(date).cast(pl.String).str.strip_chars().str.replace(r"[ T]00:00:00(\.0+)?$", "")
    clock = pl.col(time).cast(pl.String).str.strip_chars().str.replace(r"^1899-12-3. ", "")
    return day + " " + clock


def _by_role(columns: Columns) -> dict[str, str]:
    return {
        **{role: name for role in ROLES if (name := getattr(columns, role))},
        **{CONTEXT + name: name for name in columns.context},
        **{METRIC + name.removeprefix(METRIC_PREFIX): name for name in columns.metrics},
    }


def _in_period(part: Part, options: ReadOptions) -> list[Table]:
    if not options.period:
        return part.tables
    time = part.columns.date or part.columns.time

    def filtered(table: Table) -> Table:
        sample = part.table.head[time]
        is_typed = table.schema[time] in (pl.Datetime, pl.Date)
        if is_typed or sample.dtype != table.schema[time]:
            sample = pl.Series(time, dtype=table.schema[time])
        test = options.period.scan_filter(sample, options.style)
        return table if test is None else table.then(lambda rows: rows.filter(test))

    return list(map(filtered, part.tables))


def rough_rows(found: list[Selection], options: ReadOptions) -> int:
    """An estimate, but a count for a period of a large log."""
    rows = sum(each.table.rough_height for each in found)
    if options.period and rows >= _ROWS_WORTH_A_WORD:
        rows = sum(each.table.collect(lambda rows: rows.select(pl.len())).item() for each in found)
    if rows > MAX_ROWS:
        raise InputError(
            f"The log has about {rows:,} rows, and the limit is {MAX_ROWS:,}. {_FEWER}"
        )
    return rows


def bytes_to_read(rows: int, columns: Columns) -> int:
    return rows * (_BYTES_A_ROW + _BYTES_AN_EXTRA_CELL * len(columns.context + columns.metrics))


def _require_room(rows: int, columns: Columns) -> None:
    """Refuse, before it is read, a log that cannot fit."""
    fix = f"{_FEWER} `fit` needs neither if it is given the log's path."
    require_memory(bytes_to_read(rows, columns), f"Reading this log of about {rows:,} rows", fix)
    if rows >= _ROWS_WORTH_A_WORD:
        logger.info("Reading about %.0f million rows", rows / 1e6)


def _selection(table: Table, columns: Columns, names: dict[str, str]) -> Selection:
    own = {(role.split()[0], plain_name(name)): name for role, name in _by_role(columns).items()}
    wanted = {}
    for role, logs_name in names.items():
        # A part that lacks the log's feedback may have found some other.
        is_own = _by_role(columns).get(role) == logs_name
        name = logs_name if is_own else own.get((role.split()[0], plain_name(logs_name)))
        if name is not None:
            is_text = table.schema[name] in (pl.String, pl.Categorical, pl.Enum)
            wanted[role] = pl.col(name).cast(pl.String) if is_text else pl.col(name)
    if columns.date:
        wanted["time"] = joined_time(columns.date, columns.time)
    return Selection(table, wanted)


def _read_table(selection: Selection, codes: dict[str, pl.Categorical]) -> pl.DataFrame:
    table, wanted = selection
    kinds = table.rows.select(**wanted).collect_schema()
    texts = {role: text for role, text in wanted.items() if kinds[role] == pl.String}
    wanted = wanted | {
        role: text.cast(codes[role]) for role, text in texts.items() if role in codes
    }
    whole = {
        role: text
        for role, text in texts.items()
        if table.rough_height > _MANY_ROWS and not table.head.select(_not_whole(text).any()).item()
    }
    # Columns that start as whole numbers are read as such, which is much faster, and are read
    # again as text if that turns out to lose anything.
    if whole:
        numbers = {role: text.cast(pl.Int64, strict=False) for role, text in whole.items()}
        is_lossy = pl.any_horizontal(map(_not_whole, whole.values()))
        cells = table.collect(lambda rows: rows.select(**wanted | numbers, is_lossy=is_lossy))
        if not cells.drop_in_place("is_lossy").any():
            return cells
        del cells
    return table.collect(lambda rows: rows.select(**wanted))


def _not_whole(text: pl.Expr) -> pl.Expr:
    """Signs, spaces and leading zeros all sort before "1"."""
    is_other = text.cast(pl.Int64, strict=False).is_null() & text.is_not_null()
    return is_other | ((text < "1") & (text != "0"))
