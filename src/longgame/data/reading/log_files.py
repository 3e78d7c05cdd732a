"""Choosing, among the files that a source names, those that make up the log."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import Columns
from longgame.data.reading.contents import Contents
from longgame.data.reading.lists import list_steps
from longgame.data.reading.options import NO_COLUMN, GivenColumns, ReadOptions
from longgame.data.reading.roles import find_roles, is_dump
from longgame.io.column_names import plain_name
from longgame.io.formats import open_location
from longgame.io.locations import locate
from longgame.io.messages import listed
from longgame.io.sources import Source, open_frame, split_source
from longgame.io.table import Table

_ROW_ORDER = "row order"
_DATA_SUFFIXES = {
    *(".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".avro", ".orc"),
    *(".xlsx", ".zip", ".gz", ".bz2", ".xz", ".zst", ".lz4", ".snappy", ".tar", ".tgz", ".7z"),
}


@dataclass(frozen=True)
class Part:
    """Files or sheets that have the same columns. `given` has the names that apply to them."""

    tables: list[Table]
    given: GivenColumns
    columns: Columns
    notes: list[str]
    is_dump: bool

    @property
    def table(self) -> Table:
        return self.tables[0]


@dataclass(frozen=True)
class _Refused:
    label: str
    table: Table | None
    error: InputError


def find_logs(source: Source, options: ReadOptions) -> tuple[list[list[Part]], list[str]]:
    """The logs to be read as one, each as its parts with the widest first; and notes.

    The entries of a list may spell their columns differently, and each must hold a log. In a
    folder, other tables are left out, and the logs must be alike unless one is a dump.
    """
    entries = split_source(source)
    seen: set[str] = set()
    opened = [_open(entry, options, seen) for entry in entries]
    alike: dict[object, list[Table]] = {}
    for tables, _ in opened:
        for table in tables:
            alike.setdefault(_layout(table), []).append(table)
    found = {key: _as_part(tables, options.given) for key, tables in alike.items()}
    if any(isinstance(part, Part) and not part.is_dump for part in found.values()) and (
        len(entries) > 1
    ):
        # The names that were given are those of one log. Another may use the usual ones.
        for key, part in found.items():
            if isinstance(part, InputError):
                usual = _as_part(alike[key], _only_features(options.given))
                found[key] = usual if isinstance(usual, Part) else part

    notes: list[str] = []
    for tables, refused in opened:
        own = {_layout(table): found[_layout(table)] for table in tables}
        refused += [
            _Refused(table.label, table, error)
            for table in tables
            if isinstance(error := own[_layout(table)], InputError)
        ]
        notes += _check_entry([part for part in own.values() if isinstance(part, Part)], refused)

    logs: dict[object, list[Part]] = {}
    parts = [part for part in found.values() if isinstance(part, Part)]
    if not parts:
        raise InputError(
            f"{entries[0] if isinstance(entries[0], str | os.PathLike) else 'The frame'} is empty"
            f"{' in that period' * bool(options.period)}. Check that the export finished."
        )
    for part in sorted(parts, key=lambda part: (part.is_dump, -len(part.table.names))):
        fitting = (key for key, log in logs.items() if _is_part_of(part, log[0]))
        logs.setdefault(next(fitting, len(logs)), []).append(part)
    for log in logs.values():
        if narrow := [part for part in log if _names(part.table) != _names(log[0].table)]:
            names = listed(Path(table.label).name for part in narrow for table in part.tables)
            notes.append(f"Read as part of the log, though they lack some of its columns: {names}.")
    return list(logs.values()), notes


def _open(
    entry: Source, options: ReadOptions, seen: set[str]
) -> tuple[list[Table], list[_Refused]]:
    if not isinstance(entry, str | os.PathLike):
        return [table for table in [open_frame(entry)] if table.names], []
    tables: list[Table] = []
    refused: list[_Refused] = []

    def attempt(name: str, action: Callable[[], list[Any]]) -> list[Any]:
        try:
            return action()
        except InputError as error:
            refused.append(_Refused(name, None, error))
            return []

    for file in locate(entry, options.storage_options):
        path = os.path.realpath(file.name)
        if path not in seen and options.period.may_hold_partition(file.partitions):
            seen.add(path)
            for member in attempt(file.name, file.members):
                tables += attempt(member.name, partial(open_location, member, options.encoding))
    return [table for table in tables if table.names], refused


def _layout(table: Table) -> object:
    """Tables of one layout get the same roles. With no header, only the cells show a layout."""
    if table.has_header:
        return tuple((name, kind.is_nested() and str(kind)) for name, kind in table.schema.items())
    return table


def _only_features(given: GivenColumns) -> GivenColumns:
    off = {role: name for role, name in vars(given).items() if name == NO_COLUMN}
    return GivenColumns(**off, context=given.context, metrics=given.metrics, may_be_elsewhere=True)


def _as_part(tables: list[Table], given: GivenColumns) -> Part | InputError:
    try:
        first = next((n for n, table in enumerate(tables) if table.head.height), 0)
        tables = [tables[first], *tables[:first], *tables[first + 1 :]]
        if is_dump(tables[0]):
            if any(name not in tables[0].names for name in given.named([]).values()):
                given = _only_features(given)
            given = replace(given, may_be_elsewhere=True)
            return Part(tables, given, *find_roles(Contents(tables), given), is_dump=True)
        if given.user == NO_COLUMN and given.time in (NO_COLUMN, _ROW_ORDER):
            # With no users there are no visits, and time only orders the rows.
            tables = [table.then(lambda rows: rows.with_row_index(_ROW_ORDER)) for table in tables]
            given = replace(given, time=_ROW_ORDER)
        steps, given = list_steps(tables[0], given)
        if steps:  # a row may become many
            head = tables[0].head
            after = tables[0].collect(lambda _: reduce(pl.LazyFrame.pipe, steps, head.lazy()))
            growth = after.height / max(head.height, 1)
            tables = [replace(t, rough_height=round(t.rough_height * growth)) for t in tables]
        tables = [reduce(Table.then, steps, table) for table in tables]
        return Part(tables, given, *find_roles(Contents(tables), given), is_dump=False)
    except InputError as error:
        return error


def _check_entry(parts: list[Part], refused: list[_Refused]) -> list[str]:
    """Refuse a file or folder that is not one whole log, and say what is left out of one."""
    if not parts:
        if refused:
            raise max(refused, key=_likeness_to_a_log).error
        return []
    widest, *others = sorted(parts, key=lambda part: (part.is_dump, -len(part.table.names)))
    for part in others:
        if not (part.is_dump or _is_part_of(part, widest)):
            raise InputError(
                f"{widest.table.label} and {part.table.label} are different logs: one has the "
                f"columns {listed(widest.table.names)}, the other {listed(part.table.names)}. "
                "Name one file, or a pattern that matches like files."
            )
    suffixes = {Path(table.label).suffix.lower() for part in parts for table in part.tables}
    for other in refused:
        # Leaving out a damaged part of the log would lose events unnoticed.
        if other.table:
            is_part = _resembles(other.table, widest.table) and not _is_prose(other.label)
        else:
            is_part = Path(other.label).suffix.lower() in suffixes | _DATA_SUFFIXES
        if is_part:
            raise other.error
    names = listed(Path(other.label).name for other in refused)
    return [f"Left out, as not logs of users, items and times: {names}."] if refused else []


def _is_prose(label: str) -> bool:
    name = Path(label).name.lower()
    return name.endswith((".md", ".html", ".py")) or name.startswith(("readme", "licen"))


def _likeness_to_a_log(refused: _Refused) -> tuple[bool, int, int]:
    path, table = Path(refused.label), refused.table
    size = path.stat().st_size if path.is_file() else table.rough_height if table else 0
    return not _is_prose(refused.label), size, len(table.names) if table else 0


def _names(table: Table) -> set[str]:
    own = (name for name in table.names if name not in table.partitions)
    return {plain_name(name) for name in own if not name.startswith("column_")}


def _resembles(table: Table, log: Table) -> bool:
    if not table.has_header:
        return len(table.names) == len(log.names)
    return len(_names(table) & _names(log)) > max(1, len(_names(log)) / 2)


def _is_part_of(part: Part, widest: Part) -> bool:
    """A log may gain columns over time, but its parts agree on the ones that matter."""

    def key(part: Part) -> list[object]:
        names = (part.columns.user, part.columns.item, part.columns.time)
        return [part.is_dump, *(plain_name(name or "") for name in names)]

    return key(part) == key(widest) and _names(part.table) <= _names(widest.table)
