"""Excel and OpenDocument workbooks, a table for each sheet."""

from pathlib import Path

import fastexcel
import polars as pl

from longgame.core.errors import InputError
from longgame.logs.header import find_header
from longgame.logs.table import HEAD_ROWS, Table, without_empty_rows


def open_workbook(path: Path) -> list[Table]:
    try:
        book = fastexcel.read_excel(path.read_bytes())
        sheets = {
            name: pl.DataFrame(book.load_sheet(name, header_row=None, dtypes="string"))
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"Cannot open {path} as a workbook. If it is a zip archive, unpack it; if it is "
            "damaged or has a password, save it again without one."
        ) from error
    tables = []
    for name, cells in sheets.items():
        header = find_header(cells.head(HEAD_ROWS).fill_null("").rows())
        if header.names:
            cells.columns = list(header.names)
            rows = without_empty_rows(cells.lazy().slice(header.first_data_row))
            tables.append(Table(f"{path} (sheet {name!r})", rows, header.is_written))
    return tables or [Table(str(path), pl.LazyFrame())]
