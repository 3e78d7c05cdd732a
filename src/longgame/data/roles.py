"""Which column of a log is the user, the item, the time and so on."""

import re
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import Columns
from longgame.io.column_names import UsualNames, find_column
from longgame.io.messages import listed, option, quoted
from longgame.io.table import Table
from longgame.io.times import looks_like_times

NO_COLUMN = "none"


def _names(nouns: str, endings: str = "") -> list[str]:
    return [noun + ending for noun in nouns.split() for ending in endings.split() or [""]]


_PEOPLE = (
    "user customer cust visitor member reviewer shopper buyer subscriber viewer listener "
    "reader player student learner person"
)
_THINGS = (
    "item product movie film video song track article book game recipe business anime news "
    "content post listing story episode show venue poi place hotel restaurant ad offer course job"
)
_ID = "id no number key idx uuid code"

# Each list is in order of preference, and the names in an inner list are equally likely.
USER_NAMES = [
    [*_names(_PEOPLE, _ID), "user", "uid"],
    [
        *_names(_PEOPLE),
        "distinct_id",
        "client_id",
        "account_id",
        "profile_id",
        "household_key",
        "msno",
    ],
    ["user_pseudo_id", "full_visitor_id", "customer_unique_id", "amplitude_id"],
    ["anonymous_id", "username", "login", "steam_id"],
    ["device_id", "cookie_id"],
]
ITEM_NAMES = [
    [*_names(_THINGS, _ID), "item", "iid", "stock_code", "asin", "isbn"],
    ["sku", "sku_id", "product_sku", "parent_asin", "gmap_id", "track_uri"],
    _names(_THINGS),
    [*_names("album location question problem app object document page photo", "id"), "aid"],
    [*_names(_THINGS, "name title"), "title"],
    ["artist_id"],
    ["artist", "artist_name"],
]
TIME_NAMES = [
    _names(
        "timestamp time ts datetime eventtime eventtimestamp eventts eventdatetime unixtime "
        "unixtimestamp unixreviewtime epoch timems timestampms tsms timestamputc timeutc "
        "utctime utctimestamp occurredat"
    ),
    _names("createdat created createtime createdtime createdutc invoicedate"),
    _names("date eventdate orderdate purchasedate transactiondate reviewdate tdat"),
    _names("dt day t"),
]
_DATE_NAMES = _names("date eventdate orderdate invoicedate transactiondate day dt")
FEEDBACK_NAMES = _names(
    "feedback rating reward ratings userrating bookrating starrating stars overall click clicked "
    "isclick liked like label watchratio score eventvalue"
)
_EVENT_KIND_NAMES = _names("eventtype event behaviortype behaviourtype behavior action eventname")
_PROPENSITY_NAMES = ["propensity", "propensity_score", "pscore"]


@dataclass(frozen=True)
class GivenColumns:
    """The names that the user gave. `NO_COLUMN` turns off the search for an optional one."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    feedback: str | None = None
    session: str | None = None
    propensity: str | None = None
    context: tuple[str, ...] = ()


def find_roles(table: Table, given: GivenColumns) -> tuple[Columns, list[str]]:
    """The columns, and a note for each choice that a name did not settle."""
    given, notes = (given, []) if table.has_header else _by_position(table, given)
    named = {
        role: find_column(table.names, role, [], given=name, flag=f"--{role}-column")
        for role, name in _named(given, table).items()
    }
    free = [name for name in table.names if name not in named.values()]

    def find(role: str, usual: UsualNames) -> str | None:
        if getattr(given, role) is not None:
            return named.get(role)
        return find_column(free, role, usual, flag=f"--{role}-column", required=False)

    user = find("user", [*USER_NAMES, _ending_in(_PEOPLE, free)])
    item = find("item", [*ITEM_NAMES, _ending_in(_THINGS, free)])
    if user is None or item is None:
        raise _missing(table, "item" if user else "user")
    time = find("time", TIME_NAMES)
    if time is None:
        time = _only_time(table, [name for name in free if name not in (user, item)])
        notes.append(f"Column {quoted(time)} was taken for the time because it alone holds times.")
    if len({user, item, time}) < 3:
        raise InputError(
            "The user, item and time need three different columns, "
            f"not {listed([user, item, time])}."
        )
    context = (
        find_column(table.names, "context", [], given=name, flag="--context-column")
        for name in given.context
    )
    columns = Columns(
        user,
        item,
        time,
        feedback=find("feedback", FEEDBACK_NAMES + _EVENT_KIND_NAMES),
        session=named.get("session"),
        propensity=find("propensity", _PROPENSITY_NAMES),
        context=tuple(dict.fromkeys(context)),
        date=_date_beside(table, time),
    )
    return columns, notes


def _named(given: GivenColumns, table: Table) -> dict[str, str]:
    """The roles for which the user named a column."""
    unnamed = [None, *(word for word in (NO_COLUMN, "") if word not in table.names)]
    return {
        role: name
        for role, name in vars(given).items()
        if role != "context" and name not in unnamed
    }


def _ending_in(nouns: str, names: list[str]) -> list[str]:
    """Names such as hashed_user_id and clickedItemId."""
    ending = re.compile(
        rf"(?:[\W_]|(?<=[a-z])(?=[A-Z]))(?i:(?:{nouns.replace(' ', '|')})[\W_]?id)$"
    )
    return list(filter(ending.search, names))


def _by_position(table: Table, given: GivenColumns) -> tuple[GivenColumns, list[str]]:
    """With no header: the time is the column of times, and the rest are user, item, feedback."""
    taken: dict[str, Any] = {
        role: find_column(table.names, role, [], given=name, flag=f"--{role}-column")
        for role, name in _named(given, table).items()
    }
    free = [name for name in table.names if name not in taken.values() and table.head[name].count()]
    if "time" not in taken:
        taken["time"] = _only_time(table, free)
        free.remove(taken["time"])
    wanted = [role for role in ("user", "item") if role not in taken]
    if len(free) < len(wanted) or (wanted and len(free) > len(wanted) + 1):
        raise _missing(table, wanted[-1])
    if wanted and given.feedback is None and table.names.index(taken["time"]) >= 2:
        wanted.append("feedback")
    guessed: dict[str, Any] = dict(zip(wanted, free, strict=False))
    note = ", ".join(f"{name} is the {role}" for role, name in guessed.items())
    notes = [
        f"There is no header, so by position {note}. Flags such as --item-column 1 change that."
    ]
    return replace(given, **taken, **guessed), notes if guessed else []


def _only_time(table: Table, names: list[str]) -> str:
    found = [name for name in names if looks_like_times(table.head[name])]
    if len(found) > 1:
        raise InputError(
            f"The time column is ambiguous: it could be {listed(found)}. "
            f"Name it with {option('--time-column')}."
        )
    if not found:
        raise _missing(table, "time")
    return found[0]


def _date_beside(table: Table, time: str) -> str | None:
    """The column of dates, if the time column holds only the time of day."""
    if table.schema[time] not in (pl.String, pl.Time):
        return None
    clocks = table.head[time].drop_nulls().cast(pl.String)
    # A workbook stores a time of day as a time on the last day of 1899.
    if clocks.str.contains(r"^\s*(1899-12-3. )?\d\d?:\d\d").sum() <= len(clocks) / 2:
        return None
    date = find_column(table.names, "date", _DATE_NAMES, required=False)
    if date is None:
        raise InputError(
            f"Column {quoted(time)} has times of day, such as {quoted(clocks[0])}, and no dates. "
            f"Add a column called 'date', or name another with {option('--time-column')}."
        )
    return date


def _missing(table: Table, role: str) -> InputError:
    flag = option(f"--{role}-column")
    if not table.has_header:
        first = [cell or "" for row in table.head.head(1).rows() for cell in row]
        return InputError(
            f"{table.label} has no header, and its first row ({listed(first)}) does not show "
            f"which column is the {role}. A log needs a user, an item and a time: add a header, "
            f"or give column numbers, counted from 1, with flags such as {flag}."
        )
    return InputError(
        f"Found no {role} column in {table.label}, which has {listed(table.names)}. "
        f"A log needs a user, an item and a time in each row. Name the {role} column with {flag}."
    )
