"""One shard on disk: some users' events, in order and in sessions, and what is known of them."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.atomic import replacing
from longgame.core.errors import StorageError
from longgame.data.event_log import EventLog
from longgame.data.reading.cells import CONTEXT, METRIC
from longgame.data.reading.remarks import Note, as_note
from longgame.data.reading.rows import as_one_frame
from longgame.data.summary import LogSummary, summarise

_ROW_GROUP = 32_768  # a merge reads thin slices


class Facts(NamedTuple):
    """`summary` is None if none of the rows that were read could be used."""

    rows: int
    dropped: Mapping[str, int]
    notes: list[Note]
    summary: LogSummary | None

    @property
    def size(self) -> int:
        return self.summary.events + self.summary.passed_over if self.summary else 0


@dataclass(frozen=True)
class Shard:
    """Its files are `stem` with a suffix. That of the facts is written last."""

    stem: Path

    @property
    def is_written(self) -> bool:
        return self._file("facts").exists()

    def write(self, log: EventLog) -> None:
        sizes = log.events["user"].rle().struct.field("len").cast(pl.Int64)
        tables = {
            "events": as_one_frame(log),
            "users": pl.DataFrame({"id": log.user_ids, "events": sizes}),
            "items": log.item_ids.to_frame("id"),
        }
        for name, table in tables.items():
            packed = io.BytesIO()
            table.write_parquet(packed, compression="lz4", row_group_size=_ROW_GROUP)
            with replacing(self._file(name)) as file:
                file.write_bytes(packed.getbuffer())
        self.note(Facts(log.rows, log.dropped, list(map(as_note, log.notes)), summarise(log)))

    def note(self, facts: Facts) -> None:
        meta = facts._asdict() | {
            "notes": [note.parts for note in facts.notes],
            "summary": facts.summary and facts.summary.to_dict(),
        }
        write_archive(self._file("facts"), Archive("shard", 1, meta, {}))

    def facts(self) -> Facts:
        meta = read_archive(self._file("facts"), "shard", 1).meta
        summary = meta["summary"] and LogSummary.from_dict(meta["summary"])
        return Facts(meta["rows"], meta["dropped"], [Note(*n) for n in meta["notes"]], summary)

    def users(self) -> pl.DataFrame:
        """Each one's `id` and number of `events`, in the events' order."""
        return self._read("users")

    def items(self) -> pl.Series:
        return self._read("items")["id"]

    def events(self, columns: list[str], start: int, stop: int) -> pl.DataFrame:
        """Some rows, with those of the columns that there are."""
        with reading(file := self._file("events")):
            rows = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            wanted = pl.selectors.by_name(columns, require_all=False)
            return rows.slice(start, stop - start).select(wanted).collect()

    def log(self, gap_minutes: float, like: EventLog | None = None) -> EventLog:
        """With `like`, it has that log's columns. Any that this shard lacked are empty."""
        frame, facts = self._read("events"), self.facts()
        assert facts.summary is not None
        columns = facts.summary.columns
        if like is not None:
            columns, blank = like.columns, as_one_frame(like).clear()
            frame = pl.concat([blank, frame], how="diagonal_relaxed")
            frame = frame.select(blank.columns)
            frame = frame.with_columns(pl.col("^passed_over$").fill_null(False))

        def table(prefix: str, names: tuple[str, ...]) -> pl.DataFrame | None:
            return pl.DataFrame({name: frame[prefix + name] for name in names}) if names else None

        return EventLog(
            frame.select(name for name in frame.columns if not name.startswith((CONTEXT, METRIC))),
            self.users()["id"].alias("user"),
            self.items().alias("item"),
            columns,
            facts.rows,
            gap_minutes,
            table(CONTEXT, columns.context),
            facts.dropped,
            metrics=table(METRIC, columns.metrics),
        )

    def _read(self, name: str) -> pl.DataFrame:
        with reading(file := self._file(name)):
            return pl.read_parquet(file, glob=False, hive_partitioning=False).rechunk()

    def _file(self, name: str) -> Path:
        return self.stem.with_suffix(f".{name}")


@contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise StorageError(
            f"Cannot read the scratch file {file}: {cause}. Run the fit again, which makes it anew."
        ) from error
