"""What is worth knowing about a log that was read without an error."""

from collections.abc import Iterator

import polars as pl

from longgame.data.event_log import EventLog
from longgame.data.reading.contents import PLACEHOLDERS
from longgame.io.ids import ROUNDED
from longgame.io.messages import option, quoted
from longgame.io.times import DAY, UNIX, YEAR


def remarks(log: EventLog) -> Iterator[str]:
    yield from _about_times(log)
    if log.columns.feedback_values:
        pairs = ", ".join(
            f"{quoted(word)} as {value:g}" for word, value in log.columns.feedback_values
        )
        yield f"Feedback words count {pairs}. --feedback-value WORD=NUMBER changes one."
    for role, ids in (("user", log.user_ids), ("item", log.item_ids)):
        for rounded in ids.filter(ids.str.contains(ROUNDED)).head(2):
            yield (
                f"The {role} id {quoted(rounded)} looks rounded by a spreadsheet, so it may stand "
                f"for several {role}s."
            )
        for position in ids.str.to_lowercase().is_in(PLACEHOLDERS).arg_true():
            count = (log.events[role] == position).sum()
            yield (
                f"{quoted(ids[position])} is taken for one {role}, with {count:,} events. "
                f"If it means that the {role} is unknown, leave those cells empty."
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
        yield (
            f"Read as Unix times, these start in 1970 and span {(last - first) / YEAR:.0f} "
            "years. If they count from a start "
            f"of the log's own, give their unit with {option('--time-unit')}."
        )
