"""What a fit takes from the shards that it did not train on: values, gains and histories."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from longgame.core.cluster import spread
from longgame.core.mapped import blocks
from longgame.core.stages import counted, logger
from longgame.data.event_log import EventLog
from longgame.data.shards import ShardedLog
from longgame.data.shards.merge import merged
from longgame.data.shards.shard import Shard
from longgame.data.timeline import Timeline
from longgame.evaluation.tilt import Elsewhere, Tilt
from longgame.model.effects import effects_summary
from longgame.model.fitted import Fitted
from longgame.model.fitting.prepare import in_context
from longgame.state.feature_context import chunks, some_users
from longgame.value.baseline import Baseline
from longgame.value.choices import FOLDS, Choices, ChoiceSource, evidence_of, gather
from longgame.value.model import ValueModel
from longgame.value.regression import Evidence

_EVENTS_AT_ONCE, _USERS_AT_ONCE = 100_000, 100_000


class Job(NamedTuple):
    """What every shard's task needs. `source` and `like` have the sample's form and no events."""

    source: ChoiceSource
    like: EventLog
    item_ids: pl.Series
    baseline: Baseline
    end: int
    most: int  # events from each shard


_Task = tuple[int, Shard, pl.DataFrame | None]


class _Part(NamedTuple):
    """Some whole users of a shard, whom the networks and the baseline have not seen."""

    choices: Choices
    residuals: np.ndarray
    fold: np.ndarray


class OtherShards(NamedTuple):
    """`users` is the user table, if there is one."""

    log: ShardedLog
    users: pl.DataFrame | None

    def job(
        self, source: ChoiceSource, baseline: Baseline, item_ids: pl.Series, end: int, most: int
    ) -> Job:
        sample, none = self.log.sample, np.empty(0, np.int64)
        blank = replace(source.log.select(none), user_features=source.log.user_features[none])
        like = replace(
            sample,
            events=sample.events.clear(),
            user_ids=sample.user_ids.clear(),
            item_ids=sample.item_ids.clear(),
            context=None if sample.context is None else sample.context.clear(),
            metrics=None if sample.metrics is None else sample.metrics.clear(),
        )
        return Job(source._replace(log=blank, fold=None), like, item_ids, baseline, end, most)

    def add_evidence(self, shares: list[Evidence], job: Job) -> tuple[list[Evidence], np.ndarray]:
        """Each fold's evidence with that of the shards, and how many events each item had there."""
        events = np.zeros(len(job.item_ids), np.int64)
        for found, counts in self._each("Adding up the shards", _evidence, job):
            shares = list(map(Evidence.plus, shares, found)) if found else shares
            events += counts
        return shares, events

    def judged(self, job: Job, models: Sequence[ValueModel], strengths: np.ndarray) -> Elsewhere:
        """The step on the shards' users. Each fold has a model that has not learnt from it."""
        means = np.array([model.belief.mean for model in models])
        found = self._each("Judging on the shards", _gains, (job, means, strengths))
        return reduce(Elsewhere.plus, found)

    def _each(self, doing: str, work: Callable[[_Task, Any], Any], shared: Any) -> Iterator[Any]:
        tasks = ((at, each, self._described(each)) for at, each in enumerate(self.log.others))
        return counted(doing, spread(self.log.ray, work, tasks, shared), len(self.log.others))

    def completed(self, fitted: Fitted) -> Fitted:
        """The model of the sample, with every user's history and the whole log's summary."""
        if not self.log.others:
            return fitted
        logger.info("Keeping every user's history")
        user_ids = pl.concat([fitted.histories.user_ids, self.log.user_ids]).unique().sort()
        timeline = merged(self.log.shards, user_ids, fitted.scorer.catalogue.ids)
        features = [
            fitted.encoder.user.encode_ids(self.users, user_ids[part])
            for part in chunks(len(user_ids), _USERS_AT_ONCE)
        ]
        end = max(int(block.max()) for block in blocks(timeline.time))
        histories = replace(
            fitted.histories,
            user_ids=user_ids,
            user_features=np.vstack(features),
            timeline=timeline,
            end=end,
        )
        summary, sample = self.log.summary, self.log.sample
        note = (
            f"The log is in {len(self.log.shards):,} shards. The networks were trained on a random "
            f"{len(sample.user_ids):,} users with {len(sample):,} rows. Values, the verdict and "
            "histories come from every shard."
        )
        report = {**fitted.report, "log": replace(summary, notes=(*summary.notes, note)).to_dict()}
        fitted = replace(fitted, histories=histories, split=fitted.split._replace(end=end))
        if report["effects"]:
            report["effects"] = report["effects"] | effects_summary(fitted)
        return replace(fitted, report=report)

    def _described(self, shard: Shard) -> pl.DataFrame | None:
        return None if self.users is None else self.users.join(shard.users(), "id", "semi")


def _evidence(task: _Task, job: Job) -> tuple[list[Evidence], np.ndarray]:
    totals: list[Evidence] = []
    events, features = np.zeros(len(job.item_ids), np.int64), job.source.features
    for choices, residuals, fold in _parts(task, job):
        members = (fold == each for each in range(FOLDS))
        found = [evidence_of(features, choices.select(at), residuals[at]) for at in members]
        totals = list(map(Evidence.plus, totals, found)) if totals else found
        events += np.bincount(choices.pairs.items[:, 0], minlength=len(events))
    return totals, events


def _gains(task: _Task, shared: tuple[Job, np.ndarray, np.ndarray]) -> Elsewhere:
    (job, means, strengths), total = shared, Elsewhere()
    for choices, residuals, fold in _parts(task, job):
        values = np.zeros(choices.pairs.items.shape, np.float32)
        for number, mean in enumerate(means):
            rows = np.flatnonzero(fold == number)
            for part in chunks(len(rows)):
                values[rows[part]] = job.source.features.values(
                    choices.pairs.select(rows[part]), mean
                )
        tilt = Tilt.of(choices, values, residuals, strengths)
        total = total.plus(Elsewhere(tilt, len(np.unique(choices.user)), len(values)))
    return total


def _parts(task: _Task, job: Job) -> Iterator[_Part]:
    """The same every time, so that a fold is judged on the very choices that it was left out of."""
    (number, shard, described), source = task, job.source
    events, encoder = shard.log(job.like.session_gap_minutes, job.like), source.log.encoder
    codes = events.item_ids.replace_strict(job.item_ids, range(len(job.item_ids))).to_numpy()
    timeline = Timeline.of(events).with_items(codes)
    features = encoder.user.encode_ids(described, events.user_ids)
    whole = in_context(events, timeline, encoder, features, slice(None))
    outcomes = source.rule.reward.outcomes(timeline, job.end, source.function, whole.metrics)
    usable = np.flatnonzero(np.repeat(outcomes.uncensored, timeline.sessions.rows))
    chosen = usable[some_users(timeline.user[usable], job.most)]
    fold = np.random.default_rng(number).integers(FOLDS, size=len(events.user_ids))

    user = timeline.user[chosen]
    cuts = np.unique(np.searchsorted(user, user[::_EVENTS_AT_ONCE]))
    for rows in np.split(chosen, cuts[1:]) if len(chosen) else ():
        is_own = np.isin(timeline.user, timeline.user[rows], kind="table")
        own = np.flatnonzero(is_own)
        part = source._replace(log=whole.select(own), fold=fold, seed=source.seed + number + 1)
        uncensored = outcomes.uncensored[is_own[timeline.sessions.first]]
        choices, _ = gather(part, np.searchsorted(own, rows), uncensored, job.end)
        residuals = job.baseline.residuals(choices.controls, choices.observed)
        yield _Part(choices, residuals, fold[choices.user])
