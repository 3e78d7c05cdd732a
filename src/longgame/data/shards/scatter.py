"""The one pass over a log's files: their cells, still unparsed, go to disk by bucket of users.

A spill is a file of compressed Arrow streams, one for each batch and bucket. Its index is written
last, so a spill that has one is whole.
"""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.atomic import replacing
from longgame.data.reading.cells import Selection, narrowed
from longgame.data.reading.options import Buckets, bucket_of
from longgame.data.shards.shard import reading
from longgame.io.ids import to_ids
from longgame.io.table import unreadable_file

BATCH_ROWS = 1_000_000


class Spill(NamedTuple):
    """`log` is the number of the log whose cells it has."""

    path: Path
    log: int

    @property
    def index_path(self) -> Path:
        return self.path.with_suffix(".index")

    def counts(self) -> np.ndarray:
        """Rows by bucket."""
        return read_archive(self.index_path, "index", 1).arrays["counts"]

    def frames(self, buckets: Buckets) -> Iterator[pl.DataFrame]:
        """Each user's rows come in the source's order."""
        offsets = read_archive(self.index_path, "index", 1).arrays["offsets"]
        with reading(self.path), self.path.open("rb") as file:
            for bounds in offsets[:, buckets.first : buckets.stop + 1]:
                file.seek(bounds[0])
                streams = [file.read(size) for size in np.diff(bounds) if size]
                if streams:
                    yield pl.concat(map(pl.read_ipc_stream, streams), rechunk=True)


class Task(NamedTuple):
    """One large table, or several small ones."""

    spill: Spill
    selections: list[Selection]
    is_dump: bool


def in_groups(selections: list[Selection], rows: int) -> Iterator[list[Selection]]:
    """Large tables alone, and neighbouring small ones together up to about `rows`."""
    group: list[Selection] = []
    total = 0
    for each in selections:
        height = each.table.rough_height
        height = rows if height > BATCH_ROWS else height
        if group and total + height > rows:
            yield group
            group, total = [], 0
        group, total = [*group, each], total + max(height, 1)
    yield group


def scatter(task: Task, bits: int) -> None:
    (table, cells), *others = task.selections
    if others:
        whole = (each.collect(lambda rows: rows.select(**own)) for each, own in task.selections)  # noqa: B023
        _write(task, _in_batches(whole), bits)
    else:
        table.read(lambda rows: _write(task, _streamed(rows.select(**cells), table.label), bits))


def _streamed(rows: pl.LazyFrame, label: str) -> Iterator[pl.DataFrame]:
    try:
        yield from rows.collect_batches(chunk_size=BATCH_ROWS, engine="streaming")
    except OSError as error:  # which would otherwise pass for a failure to write
        raise unreadable_file(label, error) from error


def _in_batches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    rows = 0
    for frame in frames:
        if held and (rows >= BATCH_ROWS or frame.schema != held[0].schema):
            yield pl.concat(held)
            held, rows = [], 0
        held.append(frame)
        rows += frame.height
    yield pl.concat(held)


def _write(task: Task, batches: Iterable[pl.DataFrame], bits: int) -> None:
    counts, offsets = np.zeros(2**bits, np.int64), []
    with replacing(task.spill.path) as scratch, scratch.open("wb") as file:
        for batch in map(narrowed, batches):
            buckets = _buckets(batch, task.is_dump, bits)
            sizes = np.bincount(buckets, minlength=len(counts))
            ordered, ends = batch.rechunk()[np.argsort(buckets, kind="stable")], [file.tell()]
            for start, size in zip(sizes.cumsum() - sizes, sizes, strict=True):
                stream = io.BytesIO()
                if size:
                    ordered.slice(start, size).write_ipc_stream(stream, compression="lz4")
                ends.append(ends[-1] + file.write(stream.getbuffer()))
            counts += sizes
            offsets.append(ends)
    table = np.array(offsets, np.int64).reshape(-1, len(counts) + 1)
    write_archive(
        task.spill.index_path, Archive("index", 1, {}, {"counts": counts, "offsets": table})
    )


def _buckets(batch: pl.DataFrame, is_dump: bool, bits: int) -> np.ndarray:
    """In a log with no users, each request is one. Rows that belong to nobody go to all in turn."""
    buckets = pl.int_range(batch.height, dtype=pl.UInt64, eager=True) % 2**bits
    if role := next((role for role in ("user", "request") if role in batch), None):
        ids = to_ids(batch[role], literal=is_dump)
        buckets = bucket_of(ids, bits).zip_with(ids.is_not_null(), buckets)
    return buckets.to_numpy().astype(np.uint16)
