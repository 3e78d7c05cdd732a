"""A log's usable rows, typed and not yet in order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from longgame.core.errors import InputError
from longgame.data.event_log import Columns, EventLog
from longgame.data.reading.cells import CONTEXT, METRIC
from longgame.data.reading.remarks import Note, remarks
from longgame.data.sessions import in_sessions, in_sessions_by_user
from longgame.io.ids import drop_unused_ids, encode_ids

_ORDER = "user item time session feedback propensity request position score passed_over"


@dataclass
class Rows:
    """`frame` has the columns of `EventLog.events`, then `context NAME` and `metric NAME`.

    Its `user`, `item` and at first `request` are positions in `ids`. `count` is of rows read.
    """

    frame: pl.DataFrame
    ids: dict[str, pl.Series]
    columns: Columns
    count: int
    dropped: Mapping[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_log(cls, log: EventLog) -> "Rows":
        frame = as_one_frame(log).drop([] if log.columns.session else ["session"])
        ids = {"user": log.user_ids, "item": log.item_ids}
        return cls(frame, ids, log.columns, log.rows, log.dropped, list(log.notes))

    @classmethod
    def of_ids(cls, frame: pl.DataFrame, columns: Columns) -> "Rows":
        """From a frame that has users and items as text."""
        coded = {role: encode_ids(frame[role], literal=True) for role in ("user", "item")}
        frame = frame.with_columns(**{role: codes for role, (codes, _) in coded.items()})
        return cls(frame, {role: ids for role, (_, ids) in coded.items()}, columns, frame.height)

    def coded(self, role: str, ids: pl.Series) -> pl.Series:
        """The codes that these rows have for some ids; -1 for an id that they do not have."""
        known = self.ids[role]
        codes = pl.int_range(len(known), dtype=pl.Int32, eager=True)
        found = ids.replace_strict(known, codes, default=-1, return_dtype=pl.Int32)
        return found.set(ids.is_null(), None)

    def extras(self, prefix: str) -> list[str]:
        """The names of the context or metric columns."""
        return [n.removeprefix(prefix) for n in self.frame.columns if n.startswith(prefix)]

    def forget_unused_ids(self) -> None:
        for role in self.ids.keys() & {"user", "item"}:
            codes, self.ids[role] = drop_unused_ids(self.frame[role], self.ids[role])
            self.frame = self.frame.with_columns(codes.alias(role))


def as_one_frame(log: EventLog) -> pl.DataFrame:
    """The events, then `context NAME` and `metric NAME`."""
    return log.events.with_columns(
        column.alias(prefix + column.name)
        for prefix, table in ((CONTEXT, log.context), (METRIC, log.metrics))
        if table is not None
        for column in table
    )


def joined(parts: Sequence[Rows]) -> Rows:
    """Several logs as one, under the column names of the first. Their requests stay apart."""
    if len(parts) == 1:
        return parts[0]
    ids = {
        role: pl.concat(part.ids[role] for part in parts).unique().sort()
        for role in ("user", "item")
    }
    whole = Rows(pl.DataFrame(), ids, parts[0].columns, sum(part.count for part in parts))
    frames = [
        part.frame.with_columns(
            pl.col("^(request|session)$").cast(pl.Int64) * len(parts) + number,
            **{role: whole.coded(role, part.ids[role]).gather(part.frame[role]) for role in ids},
        )
        for number, part in enumerate(parts)
    ]
    frame = pl.concat(frames, how="diagonal_relaxed")
    whole.frame = frame.with_columns(pl.col("^passed_over$").fill_null(False))
    for role in ("feedback", "session", "propensity", "request", "position", "score"):
        name = next(filter(None, (getattr(part.columns, role) for part in parts)), None)
        whole.columns = replace(whole.columns, **{role: name})  # type: ignore[arg-type]
    whole.dropped = dict(sum((Counter(part.dropped) for part in parts), Counter()))
    whole.notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    return whole


def to_log(rows: Rows, gap_minutes: float, ray: str | None) -> EventLog:
    """Put the rows in order and in sessions. This empties `rows`, to spare memory."""
    context, metrics = rows.extras(CONTEXT), rows.extras(METRIC)
    frame, rows.frame = rows.frame, pl.DataFrame()
    if frame.is_empty():
        raise InputError("The log has no usable rows. Check the export and its filters.")
    if ray is None:
        frame, merged = in_sessions(frame, gap_minutes)
    else:
        frame, merged = in_sessions_by_user(frame, gap_minutes, ray)
    if merged:
        what = " sessions overlap another of their user's, and were merged into it."
        rows.notes.append(Note("", merged, what))
    if "request" in frame:
        request = pl.col("request")
        first_row = pl.when(request.is_not_null()).then(pl.col("row").min().over(request))
        numbered = first_row.rank("dense").cast(pl.Int32) - 1
        frame = frame.with_row_index("row").with_columns(request=numbered)

    def table(prefix: str, names: list[str]) -> pl.DataFrame | None:
        return pl.DataFrame({name: frame[prefix + name] for name in names}) if names else None

    log = EventLog(
        frame.select(name for name in _ORDER.split() if name in frame).rechunk(),
        rows.ids["user"].alias("user"),
        rows.ids["item"].alias("item"),
        replace(rows.columns, context=tuple(context), metrics=tuple(metrics)),
        rows.count,
        float(gap_minutes),
        table(CONTEXT, context),
        rows.dropped,
        metrics=table(METRIC, metrics),
    )
    return replace(log, notes=tuple(dict.fromkeys([*rows.notes, *remarks(log)])))
