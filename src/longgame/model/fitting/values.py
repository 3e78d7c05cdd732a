"""Fitting the value model, and again without each fold of users, so that they can judge it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from longgame.evaluation.tilt import Elsewhere, cross_fitting_inflation
from longgame.evaluation.verdict import FEWEST_USERS
from longgame.model.fitting.other_shards import Job, OtherShards
from longgame.model.fitting.prepare import Prepared
from longgame.model.settings import FitSettings
from longgame.state.feature_context import FeatureContext, chunks, some_rows, some_users
from longgame.value.baseline import Baseline
from longgame.value.choices import FOLDS, Choices, ChoiceSource, evidence_of, gather
from longgame.value.features import MOST_OWN_WEIGHTS, ValueFeatures
from longgame.value.model import ValueModel, typical_and_profiles
from longgame.value.outcomes import STAYING, OutcomeRule
from longgame.value.posterior import Posterior
from longgame.value.regression import Evidence
from longgame.value.rewards import HOUR

_FEWEST_EVENTS = 500
_SESSIONS_A_LOOKAHEAD = 2


@dataclass(frozen=True, eq=False)
class ValueFit:
    """`residuals` and `fold` go row for row with `choices`."""

    model: ValueModel
    choices: Choices
    residuals: np.ndarray
    fold: np.ndarray
    without_fold: list[Posterior]
    of_half: list[Posterior]  # from the even folds, and from the odd
    shards: tuple[OtherShards, Job] | None = None  # those beyond `choices`, in a large log

    def weighing(self, kinds: Mapping[str, float], gamma: float) -> "ValueFit":
        weights = self.model.rule.weights(kinds, gamma)
        return replace(self, model=replace(self.model, weights=weights))

    def half(self, number: int) -> ValueModel:
        return replace(self.model, posterior=self.of_half[number])

    def cross_fitted(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The choices' values by other users' evidence, those of the shown items whatever the
        state, and the factor by which such values make an estimate's variance larger."""
        pairs = self.choices.pairs
        values, plain = np.zeros(pairs.items.shape, "f4"), np.zeros(len(self.fold))
        models = self._without_fold()
        for number, model in enumerate(models):
            rows = np.flatnonzero(self.fold == number)
            plain[rows] = model.item_values[pairs.items[rows, 0]]
            for part in chunks(len(rows)):
                values[rows[part]] = model.values(pairs.select(rows[part]))
        means = np.array([model.belief.mean for model in models], np.float64)
        return values, plain, cross_fitting_inflation(means, self.model.evidence.gram)

    def elsewhere(self, strengths: np.ndarray) -> Elsewhere:
        """The gain of a step on the other shards' users. It takes a pass over them."""
        if self.shards is None:
            return Elsewhere()
        others, job = self.shards
        return others.judged(job, self._without_fold(), strengths)

    def _without_fold(self) -> list[ValueModel]:
        return [replace(self.model, posterior=each) for each in self.without_fold]


def fit_values(
    prepared: Prepared,
    log: FeatureContext,
    attention: np.ndarray,
    settings: FitSettings,
    ray: str | None,
    others: OtherShards | None = None,
) -> ValueFit | str:
    """The fit, or what the log lacks for one."""
    timeline, uncensored = log.timeline, prepared.outcomes.uncensored
    rows = np.flatnonzero(np.repeat(uncensored, timeline.sessions.rows))
    rows = rows[some_users(timeline.user[rows], settings.log.value_events)]
    users = len(np.unique(timeline.user[rows]))
    if users < FEWEST_USERS or len(rows) < _FEWEST_EVENTS:
        days = prepared.rule.churn_horizon / (24 * HOUR)
        return (
            f"only {len(rows):,} events of {users:,} users are followed by the {days:.3g} days "
            f"that it takes to see who returns, and values need at least {_FEWEST_EVENTS} events "
            f"of {FEWEST_USERS} users"
        )

    vectors = prepared.catalogue.vectors
    events = np.bincount(timeline.item[rows], minlength=len(vectors))
    features = ValueFeatures.of(
        vectors,
        prepared.embedding_dims,
        events,
        log.before(some_rows(rows, 5000), vectors),
        log.encoder.pooled.feedback_scale,
        MOST_OWN_WEIGHTS if settings.log.item_effects else 0,
    )
    features = replace(features, uses_feedback=getattr(settings.training, "response_model", True))
    sessions = max(_SESSIONS_A_LOOKAHEAD * settings.log.lookahead, 1)
    if not prepared.rule.churn_horizon:
        sessions = 1
    rule = OutcomeRule.of(
        prepared.rule, timeline, prepared.watched_until, sessions, prepared.function, log.metrics
    )
    seed = settings.training.seed
    source = ChoiceSource(
        log, vectors, features, rule, attention, prepared.function, prepared.fold, seed
    )
    choices, leading = gather(source, rows, uncensored, prepared.watched_until, ray)
    fold = prepared.fold[choices.user]
    baseline, residuals = Baseline.cross_fitted(choices.controls, leading, choices.observed, fold)
    if prepared.launch:
        known = choices.observed.known * choices.observed.trust
        residuals = prepared.launch.levelled(residuals, known, timeline.time[rows])
    choices = choices._replace(controls=choices.controls[:, :0].copy())

    shares = [
        evidence_of(features, choices.select(fold == number), residuals[fold == number])
        for number in range(FOLDS)
    ]
    shards = None
    if others is not None and others.log.others:
        limits = prepared.split.end, settings.log.value_events
        shards = others, others.job(source, baseline, prepared.catalogue.ids, *limits)
        shares, more = others.add_evidence(shares, shards[1])
        events = events + more
    whole, groups = reduce(Evidence.plus, shares), features.prior_groups
    kinds = {STAYING, *prepared.rule.weights, *(settings.log.floors or ())}
    counted = [number for number, outcome in enumerate(rule.outcomes) if outcome.kind in kinds]
    model = ValueModel(
        features,
        rule,
        baseline,
        Evidence(whole.gram.astype("f4"), whole.moments, whole.scatter),
        Posterior.of(whole, groups),
        rule.weights(prepared.rule.weights, settings.training.gamma),
        *typical_and_profiles(features, choices),
        events,
        attention,
    )
    rests = (whole.plus(share, -1) for share in shares)
    halves = (reduce(Evidence.plus, shares[first::2]) for first in (0, 1))
    without_fold, of_half = (
        [Posterior.of(e, groups, counted, 0) for e in each] for each in (rests, halves)
    )
    return ValueFit(model, choices, residuals, fold, without_fold, of_half, shards)
