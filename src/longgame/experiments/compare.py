"""Several methods on one log. Half of the held-out users rank them; the others judge the winner."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from longgame.core.cluster import spread
from longgame.core.errors import DivergenceError, InputError
from longgame.core.stages import logger
from longgame.data.event_log import EventLog
from longgame.evaluation.verdict import Evaluation
from longgame.model.fitted import Fitted
from longgame.model.fitting.findings import assembled
from longgame.model.fitting.learn import Groundwork, lay_groundwork, scorer_of
from longgame.model.fitting.prepare import SideTables
from longgame.model.fitting.resource_checks import require_room_to_fit
from longgame.model.settings import FitSettings
from longgame.model.verdict.served_list import judge_period
from longgame.ranking.candidates import PAGE
from longgame.ranking.scorer import ValueScorer

_EFFORT = 0.25


class Contender(NamedTuple):
    label: str
    fitted: Fitted | None  # trained on the even folds of users; None if training diverged
    ground: Groundwork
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
    """Train each entry. Those that read the log alike share its states and values."""
    shared: dict[str, Groundwork] = {}
    grounds = {}
    for label, each in entries.items():
        if (key := repr((each.log, each.training.seed))) not in shared:
            shared[key] = lay_groundwork(log, each, SideTables(), ray=ray)
        grounds[label] = shared[key]
    results = spread(ray, _trained_or_why_not, entries, entries, grounds)
    for (label, settings), scorer in zip(entries.items(), results, strict=True):
        logger.info("Trained %s", label)
        ground = grounds[label]
        if isinstance(scorer, str):
            yield Contender(label, None, ground, scorer)
        else:
            yield Contender(
                label, assembled(log, ground.tables, ground.prepared, scorer, settings), ground
            )


def _trained_or_why_not(
    label: str, entries: Mapping[str, FitSettings], grounds: Mapping[str, Groundwork]
) -> ValueScorer | str:
    try:
        return scorer_of(grounds[label], entries[label])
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

    def judged(entry: Contender, fold: int) -> Evaluation:
        assert entry.fitted is not None
        period = entry.ground.period(fold)
        period = period if period.is_judged.any() else entry.ground.period(1, 3)
        return judge_period(entry.fitted, period, gamma=gamma, effort=_EFFORT).evaluation

    gamma = max(each.training.gamma for each in checked)
    entries = list(contenders(log, {each.algorithm: each for each in checked}, ray))
    found = {entry.label: judged(entry, 1) for entry in entries if entry.fitted}
    order = sorted(found, key=lambda name: -_estimate(found[name]))
    failures = {entry.label: entry.failure for entry in entries if entry.failure}
    ranking = {name: found[name] for name in order}
    if not order or found[order[0]].difference is None:
        return Standings(ranking, failures, None, None)
    winner = next(entry for entry in entries if entry.label == order[0])
    return Standings(ranking, failures, winner.label, judged(winner, 3))


def _estimate(evaluation: Evaluation) -> float:
    return -np.inf if evaluation.difference is None else evaluation.difference.estimate
