"""Opening one file as tables, in whichever format its first bytes show."""

import contextlib
import io
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from longgame.core.errors import InputError, MissingExtraError
from longgame.io.column_names import plain_name
from longgame.io.formats.delimited import open_delimited
from longgame.io.formats.json_records import is_json, open_json
from longgame.io.formats.text_file import TextFile
from longgame.io.formats.workbook import open_workbook
from longgame.io.locations import Location
from longgame.io.table import Table, flatten, unreadable_file

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NOT_READ = {
    b"SQLite format 3": "is a database. Export the table as CSV or Parquet",
    b"7z\xbc\xaf": "is a 7-Zip archive. Unpack it first",
    b"ORC\x00": "is an ORC file. Export the table as CSV or Parquet",
}
_TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl", ".ndjson", ".gz", ".zst"}


def open_location(location: Location, encoding: str, with_partitions: bool = True) -> list[Table]:
    """Its table, or one for each sheet, with the columns that its folders stand for."""
    # Otherwise Polars panics at a zone such as +05:30. Times are stored in UTC whatever their zone.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    try:
        if location.is_delta:
            tables = [_open_delta(location)]
        elif location.is_remote:
            tables = _open_remote(location)
        else:
            tables = _open_file(location, encoding)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise unreadable_file(location.name, error) from error
    keys = location.partitions if with_partitions else {}
    return [_with_partitions(table, keys) for table in tables]


def _open_file(location: Location, encoding: str) -> list[Table]:
    start = location.start
    for magic, advice in _NOT_READ.items():
        if start.startswith(magic):
            raise InputError(f"{location.name} {advice}.")
    if start.startswith(_WORKBOOK_STARTS):
        return open_workbook(location)
    if start.startswith((b"PAR1", b"ARROW1")):
        scan = pl.scan_parquet if start.startswith(b"PAR1") else pl.scan_ipc
        rows = scan(location.for_polars(), glob=False, hive_partitioning=False)
        return [_typed_table(location, rows)]
    if start.startswith(b"Obj\x01"):
        with location.open() as file:
            return [_typed_table(location, pl.read_avro(io.BytesIO(file.read())).lazy())]
    text = TextFile(location, encoding)
    return [open_json(text) if is_json(text) else open_delimited(text)]


def _open_remote(location: Location) -> list[Table]:
    """Parquet and Arrow are scanned where they lie, and text is fetched whole."""
    name, options = location.name, location.storage_options
    suffix = Path(name).suffix.lower()
    if suffix not in _TEXT_SUFFIXES:
        scan = pl.scan_ipc if suffix in (".arrow", ".ipc", ".feather") else pl.scan_parquet
        rows = scan(name, glob=False, hive_partitioning=False, storage_options=options)
        # Hive gives its files no suffix, whatever they hold.
        with contextlib.suppress(*([] if suffix else [pl.exceptions.PolarsError])):
            return [_typed_table(location, rows)]
    lines = pl.scan_lines(name, glob=False, storage_options=options).collect().to_series()
    return _open_file(replace(location, data=lines.str.join("\n").item().encode()), "utf-8")


def _open_delta(location: Location) -> Table:
    if find_spec("deltalake") is None:
        raise MissingExtraError(f"The Delta table {location.name}", "delta")
    from deltalake.exceptions import DeltaError

    address = location.name if location.is_remote else Path(location.name).absolute()
    try:
        rows = pl.scan_delta(address, storage_options=location.storage_options)
        return _typed_table(location, rows)
    except DeltaError as error:
        raise unreadable_file(location.name, error) from error


def _typed_table(location: Location, rows: pl.LazyFrame) -> Table:
    height = rows.select(pl.len()).collect().item()
    return Table(location.name, flatten(rows), rough_height=height)


def _with_partitions(table: Table, keys: dict[str, str | None]) -> Table:
    own = set(map(plain_name, table.names))
    new = {key: pl.lit(keys[key], pl.String) for key in keys if plain_name(key) not in own}
    if not (new and own):
        return table
    return replace(table.then(lambda rows: rows.with_columns(**new)), partitions=tuple(new))
