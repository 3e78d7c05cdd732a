"""Reading just the columns of a log that have a role, under the names of their roles."""

import polars as pl

from longgame.data.event_log import Columns
from longgame.data.log_files import Part
from longgame.io.column_names import plain_name
from longgame.io.ids import to_ids
from longgame.io.tables import stack

_IDS = ("user", "item", "session")
_MANY_ROWS = 10_000


def read_cells(parts: list[Part]) -> dict[str, pl.Series]:
    """Each role's cells, named as in the source. Context columns are `context 0` and so on."""
    # Ids become small codes as they stream past, so that the text of each is kept once.
    codes = {role: pl.Categorical(pl.Categories.random()) for role in _IDS}
    names = _by_role(parts[0].columns)
    frames = [_read_part(part, names, codes) for part in parts]
    cells = {}
    for role, name in names.items():
        kind = frames[0][role].dtype
        pieces = [
            frame[role] if role in frame else pl.Series(role, dtype=kind).clear(frame.height)
            for frame in frames
        ]
        if role in _IDS and any(piece.dtype != kind for piece in pieces):
            pieces = [to_ids(piece.alias(name)) for piece in pieces]
        cells[role] = stack(pieces).alias(name)
    return cells


def joined_time(date: str, time: str) -> pl.Expr:
    day = pl.col(date).cast(pl.String).str.strip_chars().str.replace(r"[ T]00:00:00(\.0+)?$", "")
    clock = pl.col(time).cast(pl.String).str.strip_chars().str.replace(r"^1899-12-3. ", "")
    return day + " " + clock


def _by_role(columns: Columns) -> dict[str, str]:
    roles = ("user", "item", "time", "feedback", "propensity", "session")
    names = {role: name for role in roles if (name := getattr(columns, role))}
    return names | {f"context {position}": name for position, name in enumerate(columns.context)}


def _read_part(part: Part, names: dict[str, str], codes: dict[str, pl.Categorical]) -> pl.DataFrame:
    table = part.table
    wanted, whole = {}, {}
    for role, name in _by_role(part.columns).items():
        if plain_name(name) != plain_name(names.get(role, "")):
            continue  # a part that lacks the log's feedback may have found some other
        wanted[role] = pl.col(name)
        if table.schema[name] in (pl.String, pl.Categorical, pl.Enum):
            text = pl.col(name).cast(pl.String)
            wanted[role] = text.cast(codes.get(role, pl.String))
            if (
                table.rough_height > _MANY_ROWS
                and not table.head.select(_not_whole(text).any()).item()
            ):
                whole[role] = text
    if part.columns.date:
        wanted["time"] = joined_time(part.columns.date, part.columns.time)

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
