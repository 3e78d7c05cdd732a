"""Excel and OpenDocument workbooks, a table for each sheet."""

import fastexcel
import polars as pl

from longgame.core.errors import InputError
from longgame.io.header import find_header
from longgame.io.locations import Location
from longgame.io.table import HEAD_ROWS, Table, without_empty_rows


def open_workbook(location: Location) -> list[Table]:
    path = location.name
    try:
        with location.open() as file:
            book = fastexcel.read_excel(file.read())
        tables = [_open_sheet(book, name, path) for name in book.sheet_names]
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"Cannot open {path} as a workbook. If it is damaged or has a password, "
            "save it again without one."
        ) from error
    return [table for table in tables if table] or [Table(path, pl.LazyFrame())]


def _open_sheet(book: fastexcel.ExcelReader, name: str, path: str) -> Table | None:
    cells = pl.DataFrame(book.load_sheet(name, header_row=None, dtypes="string"))
    header = find_header(cells.head(HEAD_ROWS).fill_null("").rows())
    if not header.names:
        return None
    cells.columns = list(header.names)
    cells = cells.slice(header.first_data_row)
    # A workbook rounds a long number unless it is text. With its exponent, it is refused as an id.
    cells = cells.with_columns(_with_exponents(column) for column in cells)
    return Table(f"{path} (sheet {name!r})", without_empty_rows(cells.lazy()), header.is_written)


def _with_exponents(column: pl.Series) -> pl.Series:
    """Long digits that all fall exactly on floating-point numbers were stored as such."""
    rows = column.str.contains(r"^[1-9]\d{17,30}$").arg_true()
    exact = column.gather(rows).cast(pl.Int128)
    floats = exact.cast(pl.Float64)
    if rows.is_empty() or (floats.cast(pl.Int128) != exact).any():
        return column
    return column.clone().scatter(rows, floats.cast(pl.String))
