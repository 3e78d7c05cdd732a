"""Reading any table as people save it."""

from collections.abc import Sequence

import polars as pl

from longgame.core.errors import InputError
from longgame.io.column_names import find_column, plain_name
from longgame.io.formats import open_location
from longgame.io.ids import to_ids
from longgame.io.locations import StorageOptions, locate
from longgame.io.messages import listed
from longgame.io.numbers import to_numbers
from longgame.io.sources import Source, names_files, open_frame
from longgame.io.table import Table

__all__ = ["find_column", "open_tables", "read_table", "stack", "to_ids", "to_numbers"]


def read_table(
    source: Source, *, encoding: str = "utf-8", storage_options: StorageOptions = None
) -> pl.DataFrame:
    """Read a file, a folder or glob of like files, or a frame.

    Cells from text and workbooks are strings without outer spaces, and null where empty. Where
    there is no header, the columns are called column_1, column_2 and so on.
    """
    tables = open_tables(source, encoding, storage_options)
    first = tables[0]
    frames = []
    for table in tables:
        if sorted(map(plain_name, table.names)) != sorted(map(plain_name, first.names)):
            raise InputError(
                f"{first.label} has the columns {listed(first.names)}, but {table.label} has "
                f"{listed(table.names)}. Name one file, or a pattern that matches like files."
            )
        frame = table.collect()
        if table.names != first.names:
            frame = frame.select(
                frame[find_column(frame, name, [], given=name)].alias(name) for name in first.names
            )
        frames.append(frame)
    cells = pl.DataFrame([stack([frame[name] for frame in frames]) for name in first.names])
    return cells.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))


def open_tables(
    source: Source, encoding: str, storage_options: StorageOptions = None
) -> list[Table]:
    """The source's tables. Of a workbook, the longest sheet and those with the same columns."""
    if not names_files(source):
        return [open_frame(source)]
    files = locate(source, storage_options)
    tables = []
    for location in (member for file in files for member in file.members()):
        sheets = open_location(location, encoding, with_partitions=len(files) > 1)
        main = (
            sheets[0] if len(sheets) == 1 else max(sheets, key=lambda sheet: sheet.collect().height)
        )
        tables += [sheet for sheet in sheets if sheet.names and sheet.names == main.names]
    if not tables:
        raise InputError(f"{files[0].name} is empty. Check that the export finished.")
    return tables


def stack(parts: Sequence[pl.Series]) -> pl.Series:
    """One column from several files'. Where their types differ, it is text."""
    parts = [part for part in parts if len(part)] or parts[:1]
    kinds = {part.dtype for part in parts if part.count()} or {parts[0].dtype}
    if len(kinds) == 1:
        (kind,) = kinds
        parts = [
            p if p.dtype == kind else pl.Series(p.name, dtype=kind).clear(len(p)) for p in parts
        ]
    else:
        parts = [part.cast(pl.String) for part in parts]
    return pl.concat(parts, rechunk=False)
