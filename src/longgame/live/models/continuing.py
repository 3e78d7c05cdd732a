"""The quick kind of refit: the present model, with a little more traffic added to it.

The histories, the trend and the neighbours take in the new events, the sequence model makes a pass
over them, and the value model adds their sums to its own. The actor and critic, the step and the
verdict stay those of the last whole fit.
"""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from longgame.core.mapped import release
from longgame.data.shards.merge import interleaved
from longgame.data.timeline import Timeline
from longgame.live.catalogue import LiveCatalogue
from longgame.live.learning.learnt import with_slots
from longgame.live.learning.observing import in_context, observe, settled, wanting_slots
from longgame.live.store import Store
from longgame.live.traffic import Activity, Row, activity_of
from longgame.model.effects import effects_summary
from longgame.model.fitted import Fitted
from longgame.model.fitting.findings import examples
from longgame.ranking.scorer import ValueScorer
from longgame.state.feature_context import some_users
from longgame.state.histories import Histories
from longgame.state.popularity import popularity_at
from longgame.state.relevance.continuation import recounted, trained_further
from longgame.value.choices import evidence_of
from longgame.value.model import ValueModel
from longgame.value.posterior import Posterior
from longgame.value.rewards import RewardFunction

_NOTE = (
    "Traffic was added to this model after its last whole fit. The verdict, the hit rates and the "
    "log's summary are that fit's."
)


def continued(
    store: Store,
    parent: Fitted,
    traffic: Sequence[Row],
    function: RewardFunction | None,
    steps: int,
) -> Fitted:
    """`traffic` is all that the store has of some users."""
    catalogue, added = LiveCatalogue(parent), store.items_after(0)
    catalogue.change(added)
    catalogue.meet(sorted({row.item for row in traffic}))
    fitted, users = catalogue.fitted, sorted({row.user for row in traffic})
    erased = store.erased_users(parent.histories.user_ids.to_list())
    activity = activity_of(fitted, users, traffic, erased, whole=True)
    log, scorer = in_context(fitted, activity, traffic), fitted.scorer
    assert isinstance(scorer, ValueScorer)
    histories = _spliced(parent.histories, users, log.timeline, log.user_features, erased)

    timeline, count = histories.timeline, len(scorer.catalogue)
    # A fit counts the trend and the neighbours in one shard of a large log, and so does this.
    if (shards := -(-len(timeline) // parent.settings.get("shard_events", len(timeline)))) > 1:
        timeline = histories.of_users(np.arange(0, len(histories.user_ids), shards))
    seen = log.timeline, log.user_features, log.context, ~activity.is_modelled
    counts, seed = np.bincount(timeline.item, minlength=count), parent.settings["seed"]
    relevance = trained_further(scorer.relevance, *seen, counts, steps=steps, seed=seed)
    relevance = recounted(relevance, timeline, parent.split.validation)
    popularity = popularity_at(timeline, count, np.array([histories.end + 1]), len(timeline))[0]
    scorer = replace(
        scorer,
        encoder=replace(scorer.encoder, relevance=relevance),
        catalogue=replace(scorer.catalogue, popularity=popularity),
    )
    if scorer.value is not None:
        fitted = replace(fitted, scorer=scorer)
        scorer = replace(scorer, value=_values(fitted, activity, traffic, histories.end, function))

    titles = {id: json.loads(text or "{}").get("title") for id, _, text in added}
    titles = {id: str(title) for id, title in titles.items() if title} | dict(parent.titles)
    split = parent.split._replace(end=histories.end)
    fitted = replace(parent, scorer=scorer, histories=histories, split=split, titles=titles)
    report = {**parent.report, "examples": examples(fitted)}
    report["notes"] = list(dict.fromkeys([_NOTE, *report["notes"]]))
    if report.get("effects"):
        report["effects"] = report["effects"] | effects_summary(fitted)
    return replace(fitted, report=report)


def _spliced(
    old: Histories, users: Sequence[str], pasts: Timeline, features: np.ndarray, erased: set[str]
) -> Histories:
    """With other `pasts` for some sorted `users`, and none for those who were deleted."""
    named = pl.Series(old.user_ids.name, users, pl.String)
    stays = ~old.user_ids.is_in([*users, *erased]).to_numpy()
    ids = pl.concat([old.user_ids.filter(stays), named]).sort()
    theirs, ours = (
        ids.search_sorted(each).to_numpy().astype("i4") for each in (old.user_ids, named)
    )
    described = np.zeros((len(ids), features.shape[1]), old.user_features.dtype)
    described[theirs[stays]], described[ours] = old.user_features[stays], features

    sizes = np.bincount(ours[pasts.user], minlength=len(ids))
    sizes[theirs[stays]] = np.diff(old.bounds)[stays]
    own_bounds = np.searchsorted(pasts.user, np.arange(len(users) + 1))
    sources = (
        partial(_of_users, old.timeline, old.bounds, theirs, stays),
        partial(_of_users, pasts, own_bounds, ours, np.ones(len(users), bool)),
    )
    with tempfile.TemporaryDirectory() as folder:  # the mapped arrays outlive their files
        timeline = interleaved(sources, sizes, Path(folder))
    end = int(pasts.time.max(initial=old.end))
    return replace(old, user_ids=ids, user_features=described, timeline=timeline, end=end)


def _of_users(
    timeline: Timeline,
    bounds: np.ndarray,
    codes: np.ndarray,
    stays: np.ndarray,
    first: int,
    stop: int,
) -> dict[str, np.ndarray]:
    """The events of the users who stay, and whose new `codes` are from `first` up to `stop`."""
    part = timeline.select(slice(*bounds[np.searchsorted(codes, [first, stop])]))
    kept = stays[part.user]
    columns = {name: getattr(part, name)[kept] for name in ("item", "time", "session", "feedback")}
    columns["user"] = codes[part.user[kept]]
    for name in columns:
        release(getattr(timeline, name))
    return columns


def _values(
    fitted: Fitted,
    activity: Activity,
    traffic: Sequence[Row],
    end: int,
    function: RewardFunction | None,
) -> ValueModel:
    """With the sessions that are settled at `end`, and were not in its sums before."""
    value, timeline, catalogue = fitted.scorer.value, activity.timeline, fitted.scorer.catalogue
    assert value is not None
    was_in = activity.is_modelled & settled(fitted, timeline, fitted.histories.end)
    rows = np.flatnonzero((activity.source >= 0) & settled(fitted, timeline, end) & ~was_in)
    if not len(rows := rows[some_users(timeline.user[rows], fitted.settings["value_events"])]):
        return value
    slots = wanting_slots(fitted, catalogue.ids.gather(timeline.item[rows]))
    features = with_slots(value.features, catalogue.find(slots))
    seen = observe(fitted, features, activity, traffic, rows, end, function)
    evidence = value.evidence.plus(evidence_of(features, seen.choices, seen.residuals))
    return replace(
        value,
        features=features,
        evidence=replace(evidence, gram=evidence.gram.astype("f4")),
        posterior=Posterior.of(evidence, features.prior_groups),
        typical=np.pad(value.typical, (0, len(slots))),
        events=value.events + np.bincount(timeline.item[rows], minlength=len(catalogue)),
    )
