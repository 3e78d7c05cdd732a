"""Several methods on one log. Half of the held-out users rank them; the others judge the winner."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from longgame.core.cluster import spread
from longgame.core.errors import DivergenceError, InputError
from longgame.core.stages import logger
from longgame.data.event_log import EventLog
from longgame.evaluation.verdict import Evaluation
from longgame.model.fitted import Fitted
from longgame.model.fitting.learn import ranker_of, train_on, up_to_date
from longgame.model.fitting.prepare import Prepared, SideTables, prepare
from longgame.model.fitting.resource_checks import require_room_to_fit
from longgame.model.fitting.training_data import LogData
from longgame.model.settings import FitSettings, LogSettings
from longgame.model.verdict.logged_period import held_out_period
from longgame.model.verdict.served_list import judge_period
from longgame.offline.algorithm import TrainSettings
from longgame.offline.trained import Trained
from longgame.ranking.ranker import PAGE, Ranker


class Contender(NamedTuple):
    label: str
    fitted: Fitted | None  # None if training diverged
    as_trained: Ranker | None  # with the catalogue of the training period's end
    prepared: Prepared
    failure: str | None = None


@dataclass(frozen=True)
class Standings:
    ranking: Mapping[str, Evaluation]  # best first, on the users who choose
    failures: Mapping[str, str]
    winner: str | None
    verdict: Evaluation | None  # of the winner, on the other users

    def to_dict(self) -> dict[str, Any]:
        return {
            "ranking": [
                {"algorithm": name, **each.to_dict()} for name, each in self.ranking.items()
            ],
            "failures": dict(self.failures),
            "winner": self.winner,
            "verdict": self.verdict and self.verdict.to_dict(),
        }


def contenders(
    log: EventLog, entries: Mapping[str, FitSettings], ray: str | None = None
) -> Iterator[Contender]:
    """Train each entry. Those that read the log alike share its preparation and its behaviour."""

    @cache
    def prepared_for(settings: LogSettings, gamma: float) -> Prepared:
        return prepare(log, settings, gamma, SideTables(), ray=ray)

    @cache
    def behaviour_of(prepared: Prepared, settings: TrainSettings) -> Trained:
        return train_on(LogData(prepared, settings.seed), "imitation", settings)

    logs = {label: prepared_for(each.log, each.training.gamma) for label, each in entries.items()}
    results = spread(ray, _trained_or_why_not, entries, entries, logs)
    for (label, settings), policy in zip(entries.items(), results, strict=True):
        logger.info("Trained %s", label)
        if isinstance(policy, str):
            yield Contender(label, None, None, logs[label], policy)
            continue
        behaviour = policy
        if not policy.algorithm.reconstructs_items:
            behaviour = behaviour_of(logs[label], settings.for_behaviour())
        ranker = ranker_of(policy, behaviour, logs[label], settings)
        fitted = up_to_date(log, logs[label], ranker, settings, SideTables())
        yield Contender(label, fitted, ranker, logs[label])


def _trained_or_why_not(
    label: str, entries: Mapping[str, FitSettings], logs: Mapping[str, Prepared]
) -> Trained | str:
    name, _, settings = entries[label]
    try:
        return train_on(LogData(logs[label], settings.seed), name, settings)
    except DivergenceError as error:
        return str(error)


def compare(
    log: EventLog,
    methods: Sequence[str],
    settings: Mapping[str, Any],
    ray: str | None = None,
) -> Standings:
    """Each method's own first page is judged, so that all have about the same overlap."""
    if {"algorithm", "preset"} & set(settings):
        raise InputError("compare takes its methods from --algorithms, and has no preset.")
    checked = [FitSettings.of(name, None, {**settings, "departure": PAGE}) for name in methods]
    require_room_to_fit(log, checked[0].log, None)
    chooses = np.random.default_rng(0).permutation(len(log.user_ids)) % 2 == 0

    def judged(entry: Contender, half: np.ndarray) -> Evaluation:
        assert entry.fitted is not None and entry.as_trained is not None
        period = held_out_period(log, entry.prepared)
        is_judged = period.is_judged & half[period.scene.timeline.user]
        period = replace(period, is_judged=is_judged if is_judged.any() else period.is_judged)
        fitted = replace(entry.fitted, ranker=entry.as_trained)
        return judge_period(fitted, period, gamma=gamma).evaluation

    gamma = max(each.training.gamma for each in checked)
    entries = list(contenders(log, {each.algorithm: each for each in checked}, ray))
    found = {entry.label: judged(entry, chooses) for entry in entries if entry.fitted}
    order = sorted(found, key=lambda name: -_estimate(found[name]))
    failures = {entry.label: entry.failure for entry in entries if entry.failure}
    ranking = {name: found[name] for name in order}
    if not order or found[order[0]].difference is None:
        return Standings(ranking, failures, None, None)
    winner = next(entry for entry in entries if entry.label == order[0])
    return Standings(ranking, failures, winner.label, judged(winner, ~chooses))


def _estimate(evaluation: Evaluation) -> float:
    return -np.inf if evaluation.difference is None else evaluation.difference.estimate
