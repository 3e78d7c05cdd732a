"""Finding columns by their place and contents, where names do not help."""

from dataclasses import replace
from typing import Any

import polars as pl

from longgame.core.errors import InputError
from longgame.data.reading.contents import Contents
from longgame.data.reading.feedback import share_of_words
from longgame.data.reading.options import GivenColumns
from longgame.io.column_names import find_column
from longgame.io.messages import listed, option, quoted
from longgame.io.table import Table
from longgame.io.times import MICROSECONDS, TimeStyle, looks_like_times, to_times

_ITEM_ID = r"^(B0[0-9A-Z]{8}|tt\d{7,}|(?i:item|sku|prod|product|movie)[\W_]?\d+)$"
_USER_ID = r"^(A[0-9A-Z]{11,}|(?i:u|user|cust|customer)[\W_]?\d+)$"
_FEWEST_ROWS, _MOST_GRADES = 50, 11
_ONE_VISIT = 1_800 * MICROSECONDS


def by_position(contents: Contents, given: GivenColumns) -> tuple[GivenColumns, list[str]]:
    """The time is the column of times, and the rest are user, item and feedback, in that order.

    A column of words such as view and purchase is the feedback wherever it stands.
    """
    table = contents.table
    taken: dict[str, Any] = {
        role: find_column(table.names, role, [], given=name, flag=f"--{role}-column")
        for role, name in given.named(table.names).items()
    }
    free = [name for name in table.names if name not in taken.values() and table.head[name].count()]
    if "time" not in taken:
        own = [name for name in free if name not in table.partitions]
        taken["time"] = only_time(table, own if _times(table, own) else free)
    free = [name for name in free if name != taken["time"] and name.startswith("column_")]
    guessed: dict[str, Any] = {}
    wordy = [name for name in free if share_of_words(table.head[name]) > 0.5]
    if given.feedback is None and len(wordy) == 1:
        guessed["feedback"] = free.pop(free.index(wordy[0]))
    wanted = [role for role in ("user", "item") if getattr(given, role) is None]
    if len(free) < len(wanted) or (wanted and len(free) > len(wanted) + 1):
        raise missing_column(table, wanted[-1])
    if wanted and not guessed and given.feedback is None and table.names.index(taken["time"]) >= 2:
        wanted.append("feedback")
    guessed = dict(zip(wanted, free, strict=False)) | guessed
    if "user" in guessed and "item" in guessed:
        _require_usual_order(contents, guessed, taken["time"])
    note = ", ".join(f"{name} is the {role}" for role, name in guessed.items())
    notes = [
        f"There is no header, so by position {note}. Flags such as --item-column 1 change that."
    ]
    return replace(given, **taken, **guessed), notes if guessed else []


def only_time(table: Table, names: list[str]) -> str:
    found = _times(table, names)
    if len(found) > 1:
        raise InputError(
            f"The time column is ambiguous: it could be {listed(found)}. "
            f"Name it with {option('--time-column')}."
        )
    if not found:
        raise missing_column(table, "time")
    return found[0]


def missing_column(table: Table, role: str) -> InputError:
    flag = option(f"--{role}-column")
    if not table.has_header:
        return InputError(
            f"{table.label} has no header, and its first row ({_first_row(table)}) does not show "
            f"which column is the {role}. A log needs a user, an item and a time: add a header, "
            f"or give column numbers, counted from 1, with flags such as {flag}."
        )
    no_users = " If the log has no users, give none." if role == "user" else ""
    if role == "time":
        no_users = " If it has neither users nor times, give none for both."
    return InputError(
        f"Found no {role} column in {table.label}, which has {listed(table.names)}. A log needs "
        f"a user, an item and a time in each row. Name the {role} column with {flag}.{no_users}"
    )


def _times(table: Table, names: list[str]) -> list[str]:
    return [name for name in names if looks_like_times(table.head[name])]


def _first_row(table: Table) -> str:
    return listed(cell or "" for row in table.head.head(1).rows() for cell in row)


def _require_usual_order(contents: Contents, guessed: dict[str, str], time: str) -> None:
    rows = contents.sample([*guessed.values(), time])
    user, item = (rows[guessed[role]].cast(pl.String) for role in ("user", "item"))
    doubt = None
    if _mostly(user, _ITEM_ID) or (_mostly(item, _USER_ID) and not _mostly(user, _USER_ID)):
        doubt = "the ids look like those of an item and then a user"
    elif rows.height >= _FEWEST_ROWS:
        grades = rows[guessed["feedback"]].n_unique() if "feedback" in guessed else 0
        fewest = min(user, item, key=pl.Series.n_unique)
        if fewest.n_unique() <= _MOST_GRADES and grades > 2 * _MOST_GRADES:
            doubt = f"{quoted(fewest.name)} has only {fewest.n_unique()} values"
        else:
            times = to_times(rows[time], TimeStyle("day-first"))[0]
            if _burstiness(item, times) > max(_burstiness(user, times), 0) * 2 + 0.1:
                doubt = f"the events of {quoted(item.name)} come in visits, as a user's do"
    if doubt:
        raise InputError(
            f"{contents.table.label} has no header, and may not be in the usual order of user, "
            f"item and feedback: {doubt}. Its first row is {_first_row(contents.table)}. Give "
            f"column numbers, counted from 1, with {option('--user-column')} and --item-column."
        )


def _mostly(ids: pl.Series, pattern: str) -> bool:
    return ids.str.contains(pattern).sum() > len(ids) / 2


def _burstiness(ids: pl.Series, times: pl.Series) -> float:
    """How much more often than by chance an id's event soon follows its previous one."""

    def share(times: pl.Series) -> float:
        rows = pl.DataFrame({"id": ids, "time": times}).sort("id", "time")
        is_soon = (pl.col("id") == pl.col("id").shift()) & (pl.col("time").diff() <= _ONE_VISIT)
        return rows.select(is_soon.fill_null(False).mean()).item()

    return share(times) - share(times.shuffle(seed=0))
