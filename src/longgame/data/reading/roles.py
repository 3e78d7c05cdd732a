"""Which column of a log is the user, the item, the time and so on, by name and by contents."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import Columns
from longgame.data.reading import usual_names as usual
from longgame.data.reading.contents import Contents, share_filled, share_of_feedback
from longgame.data.reading.feedback import share_of_words
from longgame.data.reading.headerless import by_position, missing_column, only_time
from longgame.data.reading.options import GivenColumns
from longgame.io.column_names import UsualNames, find_column, matching
from longgame.io.messages import listed, option, quoted
from longgame.io.table import Table

METRIC_PREFIX = "metrics."

_DUMP_COLUMNS = ["user", "item", "time", "feedback", "propensity"]
_DUMP_TIME = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{6}\+0000|(\.\d+)?\+00:00)$"
_FEATURE = re.compile(r"(?i)feature|affinity|context|embedding|^(column_\d+|unnamed: \d+|index)$")
_MOST_LEVELS, _FEWEST_ROWS = 12, 500


def is_dump(table: Table) -> bool:
    """Whether `longgame dump` wrote it, so that every cell of an id column is an id."""
    others = table.names[len(_DUMP_COLUMNS) :]
    if table.names[: len(_DUMP_COLUMNS)] != _DUMP_COLUMNS or not all(
        name.startswith(METRIC_PREFIX) for name in others
    ):
        return False
    if table.schema["time"] == pl.String:
        return table.head["time"].str.contains(_DUMP_TIME).all()
    return table.schema["time"] == pl.Datetime("us", "UTC")


def find_roles(contents: Contents, given: GivenColumns) -> tuple[Columns, list[str]]:
    """The columns, and a note for each choice that a name did not settle."""
    table = contents.table
    if given.may_be_elsewhere:
        given = _only_those_here(table, given)
    given, notes = (given, []) if table.has_header else by_position(contents, given)
    named = {
        role: find_column(table.names, role, [], given=name, flag=f"--{role}-column")
        for role, name in given.named(table.names).items()
    }
    context = _all_named(table, "context", given.context)
    metrics = _all_named(table, "metric", given.metrics)
    metrics += [name for name in table.names if name.startswith(METRIC_PREFIX)]
    free = [n for n in table.names if n not in named.values() and not n.startswith(METRIC_PREFIX)]

    def find(
        role: str, names: UsualNames, share: Callable[[pl.Series], float] = share_filled
    ) -> str | None:
        if getattr(given, role) is not None:
            return named.get(role)
        found = _choose(contents, role, _candidates(free, names), share, notes)
        if found:
            free.remove(found)
        return found

    def first(role: str, names: Sequence[str]) -> str | None:
        """These are only guesses, which the whole log must bear out."""
        if getattr(given, role) is not None:
            return named.get(role)
        return next((n for n in matching(free, names) if not table.schema[n].is_nested()), None)

    user = find("user", [*usual.USER_NAMES, usual.ending_in(usual.PEOPLE, free)])
    item = find("item", [*usual.ITEM_NAMES, usual.ending_in(usual.THINGS, free)])
    if item is None:
        raise missing_column(table, "item" if user or given.user else "user")
    time = find("time", usual.TIME_NAMES)
    if time is None:
        if not (user or given.user):
            raise missing_column(table, "user")
        time = only_time(table, free)
        free.remove(time)
        notes.append(f"Column {quoted(time)} was taken for the time because it alone holds times.")
    if len({user, item, time}) < 3:
        raise InputError(
            "The user, item and time need three different columns, "
            f"not {listed(filter(None, [user, item, time]))}."
        )

    wordy = [name for name in free if share_of_words(table.head[name].drop_nulls()) > 0.5]
    columns = Columns(
        user,
        item,
        time,
        feedback=find("feedback", _feedback_names(free, wordy, given), share_of_feedback),
        session=named.get("session"),
        propensity=find("propensity", usual.PROPENSITY_NAMES),
        context=tuple(dict.fromkeys(context)),
        date=_date_beside(table, time),
        request=first("request", usual.REQUEST_NAMES),
        position=first("position", usual.POSITION_NAMES),
        score=first("score", usual.SCORE_NAMES),
        metrics=tuple(dict.fromkeys(metrics)),
    )
    used = {*vars(columns).values(), *columns.context, *columns.metrics}
    unused = [name for name in free if name not in used]
    if not (user or given.user or _is_one_step(contents, columns, unused)):
        raise missing_column(table, "user")
    if not (columns.feedback or given.feedback or given.may_be_elsewhere):
        notes += _about_missing_feedback(table, unused)
    return columns, notes


def _feedback_names(free: list[str], wordy: list[str], given: GivenColumns) -> list[str]:
    """A score or a weight may be a ranker's, however full its column, so others come first."""
    names = [*usual.FEEDBACK_NAMES, *wordy]
    sure = [name for name in names if name not in ("score", "weight")]
    is_ranked = matching(free, [*usual.REQUEST_NAMES, *usual.POSITION_NAMES])
    outranking = sure if is_ranked else names[: names.index("score")]
    if given.says_impressions() or given.may_be_elsewhere or matching(free, outranking):
        return sure
    return [*names[: names.index("score") + 1], *sure] if matching(free, sure) else names


def _only_those_here(table: Table, given: GivenColumns) -> GivenColumns:
    def is_here(name: str | None) -> bool:
        try:
            find_column(table.names, "", [], given=name)
        except InputError:
            return False
        return True

    is_off = "feedback" not in given.named(table.names)
    return replace(
        given,
        feedback=given.feedback if is_off or is_here(given.feedback) else None,
        context=tuple(filter(is_here, given.context)),
        metrics=tuple(filter(is_here, given.metrics)),
    )


def _all_named(table: Table, role: str, names: Sequence[str]) -> list[str]:
    return [
        METRIC_PREFIX + name
        if role == "metric" and f"{METRIC_PREFIX}{name}" in table.names
        else find_column(table.names, role, [], given=name, flag=f"--{role}-column")
        for name in map(str, names)
    ]


def _candidates(names: list[str], usual_names: UsualNames) -> list[list[str]]:
    """The columns that have a usual name, in groups of equally likely ones."""
    groups: list[list[str]] = []
    for group in usual_names:
        rest = [name for name in names if not any(name in earlier for earlier in groups)]
        while found := matching(rest, [group] if isinstance(group, str) else group):
            groups.append(found)  # "user_id" comes before "properties.user_id"
            rest = [name for name in rest if name not in found]
    return groups


def _choose(
    contents: Contents,
    role: str,
    groups: list[list[str]],
    share: Callable[[pl.Series], float],
    notes: list[str],
) -> str | None:
    """The likeliest name, unless that column is mostly unusable where another is not."""
    names = [name for group in groups for name in group]
    if len(names) <= 1:
        return names[0] if names else None
    shares = {column.name: share(column) for column in contents.sample(names)}
    fullest = max(names, key=shares.__getitem__)
    usable = ([n for n in group if shares[n] >= shares[fullest] / 2] for group in groups)
    found = next(filter(None, usable))
    flag = option(f"--{role}-column")
    if len(found) > 1:
        raise InputError(
            f"The {role} column is ambiguous: it could be {listed(found)}. Name it with {flag}."
        )
    chosen = found[0]
    other = names[0] if chosen != names[0] else fullest
    if abs(shares[chosen] - shares[other]) > 0.1:
        notes.append(
            f"Column {quoted(chosen)} was taken for the {role}. It gives one in "
            f"{shares[chosen]:.0%} of rows, and {quoted(other)} in {shares[other]:.0%}. "
            f"{flag} changes that."
        )
    return chosen


def _is_one_step(contents: Contents, columns: Columns, unused: list[str]) -> bool:
    """Logged decisions with their feedback, and no other column that could name a user."""
    if not (columns.feedback and (columns.propensity or columns.position)):
        return False
    for column in contents.sample([name for name in unused if not _FEATURE.search(name)]):
        if column.dtype.is_nested():
            return False
        numbers = column.drop_nulls().cast(pl.String).cast(pl.Float64, strict=False)
        is_measure = (
            not numbers.has_nulls() and (numbers.abs() < 1e3).all() and (numbers % 1 > 0).any()
        )
        is_category = len(column) >= _FEWEST_ROWS and column.n_unique() <= _MOST_LEVELS
        if not (is_measure or is_category):
            return False
    return True


def _about_missing_feedback(table: Table, unused: list[str]) -> list[str]:
    unused = [name for name in unused if not _FEATURE.search(name) and name not in table.partitions]
    unused = [name for name in unused if not re.search(r"(?i:(\b|_)id)$|[a-z]I[dD]$", name)]
    if not unused:
        return []
    return [
        f"No column was taken for feedback. If one of {listed(unused)} says how much the user "
        f"liked the item, name it with {option('--feedback-column')}."
    ]


def _date_beside(table: Table, time: str) -> str | None:
    """The column of dates, if the time column holds only the time of day."""
    if table.schema[time] not in (pl.String, pl.Time):
        return None
    clocks = table.head[time].drop_nulls().cast(pl.String)
    # A workbook stores a time of day as a time on the last day of 1899.
    if clocks.str.contains(r"^\s*(1899-12-3. )?\d\d?:\d\d").sum() <= len(clocks) / 2:
        return None
    date = find_column(table.names, "date", usual.DATE_NAMES, required=False)
    if date is None:
        raise InputError(
            f"Column {quoted(time)} has times of day, such as {quoted(clocks[0])}, and no dates. "
            f"Add a column called 'date', or name another with {option('--time-column')}."
        )
    return date
