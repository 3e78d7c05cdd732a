"""Opening one file, in whichever format its first bytes show."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from longgame.core.errors import InputError
from longgame.io.column_names import plain_name
from longgame.io.delimited import open_delimited
from longgame.io.json_records import is_json, open_json
from longgame.io.sources import Location
from longgame.io.table import Table, flatten, unreadable_file
from longgame.io.text_file import TextFile
from longgame.io.workbook import open_workbook

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NOT_READ = {
    b"SQLite format 3": "is a database. Export the table as CSV or Parquet",
    b"\x28\xb5\x2f\xfd": "is compressed with Zstandard. Unpack it first",
}


def open_location(location: Location, encoding: str) -> list[Table]:
    """Its tables, each with the columns that its folders stand for."""
    tables = open_file(Path(location.name), encoding)
    return [_with_partitions(table, location.partitions) for table in tables]


def _with_partitions(table: Table, keys: dict[str, str | None]) -> Table:
    own = set(map(plain_name, table.names))
    new = {
        key: pl.lit(value, pl.String) for key, value in keys.items() if plain_name(key) not in own
    }
    if not (new and own):
        return table
    return replace(table.then(lambda rows: rows.with_columns(**new)), partitions=tuple(new))


def open_file(path: Path, encoding: str) -> list[Table]:
    """The file's table, or one for each sheet of a workbook."""
    try:
        with path.open("rb") as file:
            start = file.read(16)
        for magic, advice in _NOT_READ.items():
            if start.startswith(magic):
                raise InputError(f"{path} {advice}.")
        if start.startswith(_WORKBOOK_STARTS):
            return open_workbook(path)
        if start.startswith((b"PAR1", b"ARROW1")):
            scan = pl.scan_parquet if start.startswith(b"PAR1") else pl.scan_ipc
            rows = scan(path.absolute(), glob=False)
            height = rows.select(pl.len()).collect().item()
            return [Table(str(path), flatten(rows), rough_height=height)]
        text = TextFile(path, encoding)
        return [open_json(text) if is_json(text) else open_delimited(text)]
    except (OSError, pl.exceptions.PolarsError) as error:
        raise unreadable_file(str(path), error) from error
