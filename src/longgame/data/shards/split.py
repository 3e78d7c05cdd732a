"""From a source to its shards. Work that an interrupted run finished is not done again."""

import copy
import hashlib
import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from longgame.core import scratch
from longgame.core.cluster import own_versions, seen_everywhere, spread
from longgame.core.resource_checks import require_disk, require_memory
from longgame.core.stages import counted, logger
from longgame.data.read import Opened, empty_log, finished, open_log, read_whole, rows_of
from longgame.data.reading.cells import (
    Selection,
    bytes_to_read,
    rough_rows,
    selections,
    stacked,
)
from longgame.data.reading.options import Buckets, ReadOptions
from longgame.data.reading.remarks import as_note
from longgame.data.shards.scatter import Spill, Task, in_groups, scatter
from longgame.data.shards.shard import Facts, Shard
from longgame.data.shards.sharded_log import ShardedLog
from longgame.io.locations import DELTA_LOG, locate
from longgame.io.sources import FRAME, Source, names_files
from longgame.io.table import Table

_BUCKETS_A_SHARD, _BITS = 4, (6, 16)  # buckets are put together once their sizes are known


@contextmanager
def in_shards(
    source: Source,
    options: ReadOptions,
    size: int,
    folder: Path | None = None,
    ray: str | None = None,
    disk_a_row: int = 0,
) -> Iterator[ShardedLog]:
    """A log in shards, whose files last as long as the block.

    Args:
        source: Files or frames, as `read_log` takes them.
        options: How to read them.
        size: The rows in a shard. A log of no more is one shard, and stays in memory.
        folder: Where the files go, so that an interrupted run continues. Else a temporary one.
        ray: The address of a cluster whose workers read the files and make the shards.
        disk_a_row: The bytes that the whole job needs there for each row.
    """
    opened = open_log(source, options)
    found = [list(map(_measured, selections(parts, options))) for parts in opened.logs]
    every = [each for log in found for each in log]
    if (rows := rough_rows(every, options)) <= size:
        if folder is not None:
            scratch.remove(folder)
        yield ShardedLog.of(read_whole(opened, options, ray))
        return
    tables = [each.table for each in every]
    with scratch.scratch(folder and folder.absolute(), _identity(tables, options, size)) as place:
        kept = sum(file.stat().st_size for file in place.iterdir())
        require_disk(rows * disk_a_row - kept, place, f"This log of about {rows:,} rows")
        if ray and not seen_everywhere(ray, [place / scratch.IDENTITY]):
            logger.warning(_NOT_SHARED, place, "the shards are made and read here")
            ray = None
        bits = int(np.clip(math.ceil(math.log2(_BUCKETS_A_SHARD * rows / size)), *_BITS))
        spills = _scattered(opened, found, place, size, bits, ray)
        plan = _plan(np.sum([spill.counts() for spill in spills], axis=0), size, bits)
        if not plan:
            raise empty_log(opened, options)
        shards = _parsed(opened, options, spills, plan, place, ray)
        yield ShardedLog.joining(shards, opened, options, size, ray)


_NOT_SHARED = "Some of the Ray cluster's nodes cannot see %s, so %s. Use a disk that they share."


def _measured(selection: Selection) -> Selection:
    """A frame has no estimate of its height, and a lazy one may be vast."""
    table = selection.table
    height = table.rough_height or table.collect(lambda rows: rows.select(pl.len())).item()
    return selection._replace(table=replace(table, rough_height=height))


def _identity(tables: list[Table], options: ReadOptions, size: int) -> str:
    """Shards are used again only with the same files, options and code."""
    files = [table.label for table in tables]
    for source in (options.clicks, options.decisions):
        if source is not None and names_files(source):
            files += [each.name for each in locate(source, options.storage_options)]
        elif source is not None:
            files.append(FRAME)
    plain = replace(options, storage_options=None, clicks=None, decisions=None, settled={})
    heights = [table.rough_height for table in tables]
    facts = own_versions(), plain, size, heights, list(map(_stamp, files))
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _stamp(label: str) -> object:
    """What changes when a file does. An object in a bucket is known by its name and height."""
    if "://" in label:
        return label
    path = Path(label).absolute()
    # A Delta table changes with its log, and a member of an archive with the archive.
    for each in (path / DELTA_LOG, path, *(parent for parent in path.parents if parent.is_file())):
        if label != FRAME and each.exists():
            return str(path), each.stat().st_size, each.stat().st_mtime_ns
    return uuid.uuid4()


def _scattered(
    opened: Opened, found: list[list[Selection]], place: Path, size: int, bits: int, ray: str | None
) -> list[Spill]:
    tasks = [
        Task(Spill(place / f"{log}-{number}.cells", log), group, opened.logs[log][0].is_dump)
        for log, own in enumerate(found)
        for number, group in enumerate(in_groups(own, size))
    ]
    if not (left := [task for task in tasks if not task.spill.index_path.exists()]):
        logger.info("Continuing from the shards in %s", place)
        return [task.spill for task in tasks]
    tables = [each.table for task in left for each in task.selections]
    rows = sum(table.rough_height for table in tables)
    logger.info("Splitting about %s rows by user, in %s", f"{rows:,}", place)
    if any(table.label == FRAME for table in tables):
        ray = None  # it would have to be copied to the cluster
    if ray and not seen_everywhere(ray, [Path(table.label) for table in tables]):
        logger.warning(_NOT_SHARED, "the log's files", "they are read here")
        ray = None
    list(counted("Splitting", spread(ray, scatter, left, bits), len(left)))
    return [task.spill for task in tasks]


def _plan(counts: np.ndarray, size: int, bits: int) -> dict[Buckets, int]:
    """Runs of buckets with up to `size` rows, and those rows. The one with most users is first."""
    plan, first, total = {}, 0, 0
    for bucket, count in enumerate(counts.tolist()):
        if total and count and total + count > size:
            plan[Buckets(first, bucket, bits)], first, total = total, bucket, 0
        total += count
    if total:
        plan[Buckets(first, len(counts), bits)] = total
    return dict(sorted(plan.items(), key=lambda each: each[0].first - each[0].stop))


def _parsed(
    opened: Opened,
    options: ReadOptions,
    spills: list[Spill],
    plan: dict[Buckets, int],
    place: Path,
    ray: str | None,
) -> list[Shard]:
    shards = {buckets: Shard(place / f"shard-{buckets.first}") for buckets in plan}
    first, *others = shards.items()
    left = [(buckets, shard) for buckets, shard in others if not shard.is_written]
    if left or not first[1].is_written:
        largest = max(plan.values())
        require_memory(
            bytes_to_read(largest, opened.logs[0][0].columns),
            f"A shard of {largest:,} rows",
            "Lower shard_events. If one user has most of those rows, leave that user out.",
        )
        logger.info("Putting %d shards in order", len(plan))
        light = opened._replace(logs=[[replace(log[0], tables=[])] for log in opened.logs])
        (settled,) = spread(ray, _parse, [first], light, options, spills, True)
        rest = spread(ray, _parse, left, light, replace(options, settled=settled), spills, False)
        list(counted("Ordering", rest, len(left)))
    for spill in spills:
        spill.path.unlink(missing_ok=True)
    return list(shards.values())


def _parse(
    task: tuple[Buckets, Shard],
    opened: Opened,
    options: ReadOptions,
    spills: list[Spill],
    is_first: bool,
) -> dict[object, object]:
    """Write one shard. The first gives what its cells settled."""
    buckets, shard = task
    options = replace(options, shard=buckets, settled=copy.deepcopy(options.settled))

    def cells(log: int) -> dict[str, pl.Series]:
        frames = [frame for each in spills if each.log == log for frame in each.frames(buckets)]
        return stacked(frames, opened.logs[log][0]) if frames else {}

    rows = rows_of(opened, map(cells, range(len(opened.logs))), options)
    if rows.frame.is_empty():
        shard.note(Facts(rows.count, rows.dropped, list(map(as_note, rows.notes)), None))
    else:
        shard.write(finished(rows, options))
    return options.settled if is_first else {}
