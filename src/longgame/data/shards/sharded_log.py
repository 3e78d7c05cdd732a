"""A log of which only a sample of the users is in memory."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import polars as pl

from longgame.data.event_log import Columns, EventLog
from longgame.data.read import Opened, empty_log, require_found
from longgame.data.reading.options import ReadOptions
from longgame.data.reading.parsing import nothing_usable
from longgame.data.reading.remarks import merged_notes
from longgame.data.reading.rows import Rows, joined, to_log
from longgame.data.shards.shard import Shard
from longgame.data.summary import LogSummary, combined, summarise


@dataclass(frozen=True, eq=False)
class ShardedLog:
    """Every user's events are in one shard, chosen by a hash, so a shard is a random sample.

    Attributes:
        sample: The events of the first shard, or of as many as make up a full one. Its item ids,
            columns, notes and counts of rows are the whole log's.
        user_ids: All the users' ids, sorted.
        sampled: The shards in `sample`. A log that is one shard has none on disk.
        others: The rest.
        ray: The cluster whose workers can read the shards, if there is one.
    """

    sample: EventLog
    user_ids: pl.Series
    sampled: tuple[Shard, ...] = ()
    others: tuple[Shard, ...] = ()
    ray: str | None = None

    @classmethod
    def of(cls, log: EventLog) -> "ShardedLog":
        return cls(log, log.user_ids)

    @classmethod
    def joining(
        cls, shards: list[Shard], opened: Opened, options: ReadOptions, size: int, ray: str | None
    ) -> "ShardedLog":
        facts = {shard: shard.facts() for shard in shards}
        dropped = dict(sum((Counter(each.dropped) for each in facts.values()), Counter()))
        if not (shards := [shard for shard in shards if facts[shard].size]):
            columns = opened.logs[0][0].columns
            raise nothing_usable(dropped, columns) if dropped else empty_log(opened, options)
        sampled: list[Shard] = []
        others, total = [], 0
        for shard in shards:
            if sampled and total + facts[shard].size > size:
                others.append(shard)
            else:
                sampled.append(shard)
                total += facts[shard].size

        gap = float(options.gap_minutes)
        sample = sampled[0].log(gap)
        if len(sampled) > 1:
            sample = to_log(joined([Rows.of_log(shard.log(gap)) for shard in sampled]), gap, None)
        require_found(options.given, sample.columns.context, sample.columns.metrics)
        item_ids = reduce(
            lambda ids, s: ids.append(s.items()).unique(), shards, sample.item_ids[:0]
        )
        item_ids = item_ids.sort().alias("item")
        codes = item_ids.search_sorted(sample.item_ids).cast(pl.Int32)
        read = [each.summary.columns for each in facts.values() if each.summary]
        sample = replace(
            sample,
            events=sample.events.with_columns(item=codes.gather(sample.events["item"])),
            item_ids=item_ids,
            columns=replace(
                sample.columns,
                feedback_values=tuple(sorted({pair for c in read for pair in c.feedback_values})),
                unknown_words=tuple(sorted({word for c in read for word in c.unknown_words})),
            ),
            rows=sum(each.rows for each in facts.values()),
            dropped=dropped,
            notes=merged_notes(each.notes for each in facts.values()),
        )
        user_ids = pl.concat(shard.users()["id"] for shard in shards).sort().alias("user")
        if not others:
            return cls(sample, user_ids)
        return cls(sample, user_ids, tuple(sampled), tuple(others), ray)

    @property
    def shards(self) -> tuple[Shard, ...]:
        return *self.sampled, *self.others

    @cached_property
    def summary(self) -> LogSummary:
        """Of the whole log, but for the quantiles of the gaps, which are the sample's."""
        if not self.others:
            return summarise(self.sample)
        return combined(summarise(self.sample), [each.facts().summary for each in self.others])  # type: ignore[misc]

    def __len__(self) -> int:
        return len(self.sample) + sum(shard.facts().size for shard in self.others)

    @property
    def item_ids(self) -> pl.Series:
        return self.sample.item_ids

    @property
    def columns(self) -> Columns:
        return self.sample.columns

    @property
    def dropped(self) -> Mapping[str, int]:
        return self.sample.dropped

    @property
    def notes(self) -> tuple[str, ...]:
        return self.sample.notes
