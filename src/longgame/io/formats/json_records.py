"""JSON Lines, and JSON arrays of records."""

import json
import re
from functools import partial
from pathlib import Path

import polars as pl
from polars.datatypes import DataTypeClass

from longgame.core.errors import InputError
from longgame.io.formats.text_file import TextFile
from longgame.io.table import Table, flatten

ROWS_SEARCHED_FOR_KEYS = 100_000


def is_json(file: TextFile) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$', file.head))


def open_json(file: TextFile) -> Table:
    """Values are read as text, since a key may hold numbers at first and words or ids later."""
    label, reread = file.name, partial(_reread, file)
    try:
        if not file.head.lstrip().startswith("["):
            rows = _scan(file.for_polars())
            return Table(label, rows, reread=reread, rough_height=file.rough_lines())
        document = file.as_utf8()
        schema = _as_text(pl.read_json(document, infer_schema_length=None).schema)
        return Table(label, flatten(pl.read_json(document, schema=schema).lazy()))
    except (pl.exceptions.PolarsError, FileNotFoundError):  # brackets in a name are a pattern
        return Table(label, reread())


def _scan(source: Path | bytes) -> pl.LazyFrame:
    found = pl.scan_ndjson(source, infer_schema_length=ROWS_SEARCHED_FOR_KEYS).collect_schema()
    return flatten(pl.scan_ndjson(source, schema=_as_text(found)))


def _reread(file: TextFile) -> pl.LazyFrame:
    """Python's parser takes the NaN that Python writes, and knows on which line an error is."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    lines: list[str] = []
    with file.open() as text:
        is_array = file.head.lstrip().startswith("[")
        for number, part in enumerate([text.read()] if is_array else text, start=1):
            try:
                records = decoder.decode(part) if part.strip() else []
            except (json.JSONDecodeError, RecursionError) as error:
                line = getattr(error, "lineno", 1) if is_array else number
                raise InputError(
                    f"Line {line:,} of {file.name} is not valid JSON. "
                    "Save one whole object a line, or one array of objects."
                ) from error
            lines += map(json.dumps, records if isinstance(records, list) else [records])
    return _scan("\n".join(lines).encode()) if lines else pl.LazyFrame()


def as_text(kind: pl.DataType | DataTypeClass) -> pl.DataType:
    """The same nesting, with text for every value."""
    if isinstance(kind, pl.Struct):
        return pl.Struct({field.name: as_text(field.dtype) for field in kind.fields})
    return pl.List(as_text(kind.inner)) if isinstance(kind, pl.List) else pl.String()


def _as_text(schema: pl.Schema) -> pl.Schema:
    return pl.Schema({name: as_text(kind) for name, kind in schema.items()})
