"""Choosing, among the files that a source names, those that make up one log."""

from dataclasses import dataclass
from pathlib import Path

from longgame.core.errors import InputError
from longgame.data.event_log import Columns
from longgame.data.roles import GivenColumns, find_roles
from longgame.io.column_names import plain_name
from longgame.io.formats import open_file
from longgame.io.messages import listed
from longgame.io.sources import Source, list_files, names_files, open_frame
from longgame.io.table import Table


@dataclass(frozen=True)
class Part:
    """One file or sheet of a log."""

    table: Table
    columns: Columns
    notes: list[str]


@dataclass(frozen=True)
class _Refused:
    path: Path
    table: Table | None
    error: InputError


def find_parts(source: Source, given: GivenColumns, encoding: str) -> tuple[list[Part], list[str]]:
    """The log's parts, widest first, and notes. Other files, such as item tables, are left out."""
    if not names_files(source):
        table = open_frame(source)
        if not table.names:
            raise InputError(
                "The frame is empty. A log needs a user, an item and a time in each row."
            )
        part = Part(table, *find_roles(table, given))
        return [part], part.notes

    files = list_files(source)
    parts: list[Part] = []
    refused: list[_Refused] = []
    suffixes = set()
    for path in files:
        try:
            tables = open_file(path, encoding)
        except InputError as error:
            refused.append(_Refused(path, None, error))
            continue
        for table in filter(lambda table: table.names, tables):
            try:
                parts.append(Part(table, *find_roles(table, given)))
                suffixes.add(path.suffix.lower())
            except InputError as error:
                refused.append(_Refused(path, table, error))
    if not parts:
        if refused:
            raise max(refused, key=_likeness_to_a_log).error
        raise InputError(f"{files[0]} is empty. Check that the export finished.")

    parts.sort(key=lambda part: -len(part.table.names))
    for part in parts[1:]:
        _require_alike(parts[0], part)
    for other in refused:
        # Leaving out a damaged part of the log would lose events unnoticed.
        is_part = other.table is None or _resembles(other.table, parts[0].table)
        if is_part and other.path.suffix.lower() in suffixes:
            raise other.error
    notes = list(parts[0].notes)
    if narrow := [
        part for part in parts if _plain_names(part.table) != _plain_names(parts[0].table)
    ]:
        names = listed(Path(part.table.label).name for part in narrow)
        notes.append(f"Read as part of the log, though they lack some of its columns: {names}.")
    if refused:
        names = listed(
            Path(other.table.label if other.table else other.path).name for other in refused
        )
        notes.append(f"Left out, as not logs of users, items and times: {names}.")
    return parts, notes


def _likeness_to_a_log(refused: _Refused) -> tuple[bool, int, int]:
    is_prose = (
        refused.path.suffix.lower() in ("", ".md", ".html") or "readme" in refused.path.name.lower()
    )
    width = len(refused.table.names) if refused.table else 0
    return not is_prose, refused.path.stat().st_size if refused.path.exists() else 0, width


def _plain_names(table: Table) -> set[str]:
    return {plain_name(name) for name in table.names if not name.startswith("column_")}


def _resembles(table: Table, log: Table) -> bool:
    if not table.has_header:
        return len(table.names) == len(log.names)
    return len(_plain_names(table) & _plain_names(log)) > max(1, len(_plain_names(log)) / 2)


def _require_alike(widest: Part, part: Part) -> None:
    """A log may gain columns over time, but its parts agree on the ones that matter."""

    def key(columns: Columns) -> list[str]:
        return [plain_name(name or "") for name in (columns.user, columns.item, columns.time)]

    if key(part.columns) != key(widest.columns) or _plain_names(part.table) - _plain_names(
        widest.table
    ):
        raise InputError(
            f"{widest.table.label} and {part.table.label} are different logs: one has the columns "
            f"{listed(widest.table.names)}, the other {listed(part.table.names)}. Name one file, "
            "or a pattern that matches like files."
        )
