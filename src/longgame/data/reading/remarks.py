"""What is worth knowing about a log that was read without an error."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import polars as pl

from longgame.data.event_log import EventLog
from longgame.data.reading.contents import PLACEHOLDERS
from longgame.io.ids import ROUNDED
from longgame.io.messages import option, quoted
from longgame.io.times import DAY, UNIX, YEAR


class Note(str):
    """A note that the shards of a log can share: its counts add up, and its `rest` may differ."""

    parts: tuple[str, int | None, str, str]

    def __new__(
        cls, before: str, count: int | None = None, after: str = "", rest: str = ""
    ) -> Self:
        note = super().__new__(cls, f"{before}{'' if count is None else f'{count:,}'}{after}{rest}")
        note.parts = before, count, after, rest
        return note

    def __getnewargs__(self) -> Any:
        return self.parts


def as_note(text: str) -> Note:
    return text if isinstance(text, Note) else Note(text)


def merged_notes(shards: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Each note once, with its total count and the fullest of its endings."""
    alike: dict[tuple[str, str], list[Note]] = {}
    for notes in shards:
        for note in map(as_note, notes):
            alike.setdefault((note.parts[0], note.parts[2]), []).append(note)
    merged = []
    for (before, after), group in alike.items():
        counts = [count for note in group if (count := note.parts[1]) is not None]
        rest = max((note.parts[3] for note in group), key=len)
        merged.append(str(Note(before, sum(counts) if counts else None, after, rest)))
    return tuple(merged)


def remarks(log: EventLog) -> Iterator[str]:
    yield from _about_times(log)
    if log.columns.feedback_values:
        pairs = ", ".join(
            f"{quoted(word)} as {value:g}" for word, value in log.columns.feedback_values
        )
        yield Note(
            "Feedback words count ", rest=f"{pairs}. --feedback-value WORD=NUMBER changes one."
        )
    for role, ids in (("user", log.user_ids), ("item", log.item_ids)):
        for rounded in ids.filter(ids.str.contains(ROUNDED)).head(2):
            rest = f" looks rounded by a spreadsheet, so it may stand for several {role}s."
            yield Note(f"The {role} id ", rest=quoted(rounded) + rest)
        for position in ids.str.to_lowercase().is_in(PLACEHOLDERS).arg_true():
            yield Note(
                f"{quoted(ids[position])} is taken for one {role}, with ",
                int((log.events[role] == position).sum()),
                f" events. If it means that the {role} is unknown, leave those cells empty.",
            )


def _about_times(log: EventLog) -> Iterator[str]:
    time = pl.col("time")
    first, last, dates_only = log.events.select(
        first=time.min(), last=time.max(), dates_only=((time - time.first()) % DAY == 0).all()
    ).row(0)
    splits_days = not log.columns.session and log.session_gap_minutes < 24 * 60
    if dates_only and (first % DAY == 0 or last > first) and splits_days:
        yield (
            "The log has dates and no time of day, so all of a user's events on one day are one "
            "session, their order within it is unknown, and return times are whole days."
        )
    if log.columns.user is None:
        return
    if log.columns.time_unit == "s" and last < 15 * YEAR:
        yield (
            "The times are too small to be dates, and are read as seconds from a start of the "
            f"log's own. If they count something else, give {option('--time-unit')}."
        )
    elif (
        log.columns.time_unit == UNIX
        and first < YEAR
        and log.events.select((time < 15 * YEAR).mean()).item() > 0.05
    ):
        yield Note(
            "Read as Unix times, these start in 1970 and span ",
            rest=f"{(last - first) / YEAR:.0f} years. If they count from a start of the log's own, "
            f"give their unit with {option('--time-unit')}.",
        )
