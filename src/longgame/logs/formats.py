"""Opening one file, in whichever format its first bytes show."""

import lzma
import re
import zlib
from pathlib import Path

import polars as pl
from polars.datatypes import DataTypeClass

from longgame.core.errors import InputError
from longgame.logs.delimited import open_delimited
from longgame.logs.header import find_header
from longgame.logs.table import HEAD_ROWS, Table, flatten, unreadable_file, without_empty_rows
from longgame.logs.text_file import TextFile

_JSON_ROWS_SEARCHED_FOR_KEYS = 100_000
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_file(path: Path, encoding: str) -> list[Table]:
    """The file's table, or one for each sheet of a workbook."""
    try:
        with path.open("rb") as file:
            start = file.read(16)
        if start.startswith(_WORKBOOK_STARTS):
            return _open_workbook(path)
        if start.startswith(b"SQLite format 3"):
            raise InputError(f"{path} is a database. Export the table as CSV or Parquet.")
        if start.startswith(b"PAR1"):
            return [Table(str(path), flatten(pl.scan_parquet(path.absolute(), glob=False)))]
        if start.startswith(b"ARROW1"):
            return [Table(str(path), flatten(pl.scan_ipc(path.absolute(), glob=False)))]
        text = TextFile(path, encoding)
        is_json = re.match(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$', text.head)
        return [_open_json(text) if is_json else open_delimited(text)]
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pl.exceptions.PolarsError) as error:
        raise unreadable_file(str(path), error) from error


def _open_json(file: TextFile) -> Table:
    """Values are read as text, since a key may hold numbers at first and words or ids later."""
    if file.head.lstrip().startswith("["):
        document = file.as_utf8()
        found = pl.read_json(document, infer_schema_length=None).schema
        schema = {name: _as_text(kind) for name, kind in found.items()}
        return Table(str(file.path), flatten(pl.read_json(document, schema=schema).lazy()))

    def scan(source: Path | bytes) -> pl.LazyFrame:
        found = pl.scan_ndjson(source, infer_schema_length=_JSON_ROWS_SEARCHED_FOR_KEYS)
        schema = {name: _as_text(kind) for name, kind in found.collect_schema().items()}
        return flatten(pl.scan_ndjson(source, schema=schema))

    try:
        source = file.for_polars()
        return Table(str(file.path), scan(source), reread=lambda: scan(file.as_utf8()))
    except (pl.exceptions.PolarsError, FileNotFoundError):
        # Polars stops at a byte-order mark, and takes brackets in a name for a pattern.
        return Table(str(file.path), scan(file.as_utf8()))


def _as_text(kind: pl.DataType | DataTypeClass) -> pl.DataType:
    if isinstance(kind, pl.Struct):
        return pl.Struct({field.name: _as_text(field.dtype) for field in kind.fields})
    return pl.List(_as_text(kind.inner)) if isinstance(kind, pl.List) else pl.String()


def _open_workbook(path: Path) -> list[Table]:
    import fastexcel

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
