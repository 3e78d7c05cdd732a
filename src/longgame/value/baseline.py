"""V(s): what the state predicts of each outcome, whatever is shown.

Taking it from the outcome removes most of the noise, and the part of any confounding that the
state accounts for. It is a ridge regression on the controls and on random ReLU features of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from longgame.data.timeline import Timeline
from longgame.state.feature_context import FeatureContext, chunks
from longgame.value.features import ValueFeatures
from longgame.value.outcomes import Observed, OutcomeRule

_DECAYS = 0.0, 0.5, 0.85
_FIRST_SESSIONS, _IMPUTATIONS = 16, 5
_RANDOM_FEATURES, _RIDGE, _OUTLIER = 64, 100.0, 6.0


def history_controls(
    rule: OutcomeRule,
    timeline: Timeline,
    rows: np.ndarray,
    parts: Mapping[str, np.ndarray],
    metrics: Mapping[str, np.ndarray],
) -> np.ndarray:
    """The user's earlier outcomes, how long they have been a user, and the session so far."""
    sessions, session = timeline.sessions, timeline.session_of(rows)
    owner = timeline.user[sessions.first]
    start = np.searchsorted(owner, owner)
    number = np.arange(len(owner)) - start
    columns = [np.log1p(number), np.minimum(number, 100)]
    for kind, values in parts.items():
        excess = values - rule.usual[kind]
        total = earlier_sum(excess, start, 1.0)
        columns += [earlier_sum(excess, start, decay) for decay in _DECAYS]
        columns += [total / (number + 1), total / (number + 4), total]
    table = np.column_stack(columns).astype("f4")[session]

    first, (tie, after) = sessions.first[session], (each[rows] for each in timeline.ties)
    current = [np.log(after - tie), np.log1p(tie - first)]
    for values in rule.by_event(timeline, metrics).values():
        so_far = np.append(0, values.cumsum())
        current.append(so_far[tie] - so_far[first])
    tenure = number[session, None] == np.arange(_FIRST_SESSIONS)
    return np.column_stack([table, *current, tenure]).astype("f4")


def exposure_controls(log: FeatureContext, rows: np.ndarray, features: ValueFeatures) -> np.ndarray:
    """All that the user has had so far, by what the items are, since their effects may add up."""
    timeline = log.timeline
    own = np.flatnonzero(np.isin(timeline.user, timeline.user[rows], kind="table"))
    start = np.searchsorted(timeline.user[own], timeline.user[rows])
    stop, items = np.searchsorted(own, timeline.ties[0][rows]), features.known(timeline.item[own])
    uptake = features.uptake(log.encoder.pooled.liking(timeline.feedback[own]))
    columns = []
    for column in features.described[:, features.nature].T:
        so_far = np.append(0, (column[items] * uptake).cumsum(dtype="f8"))
        columns.append((so_far[stop] - so_far[start]).astype("f4"))
    return np.column_stack(columns)


def earlier_sum(values: np.ndarray, start: np.ndarray, decay: float) -> np.ndarray:
    """For each entry, the fading sum of those before it, back to its `start`."""
    running = lfilter([0, 1], [1, -decay], values)
    return running - decay ** (np.arange(len(values)) - start) * running[start]


@dataclass(frozen=True, eq=False)
class Baseline:
    centre: np.ndarray
    unit: np.ndarray
    hidden: np.ndarray  # from the leading controls and a constant to the random features
    coefficients: np.ndarray  # (features, outcomes)

    @classmethod
    def cross_fitted(
        cls, controls: np.ndarray, leading: int, observed: Observed, fold: np.ndarray
    ) -> tuple["Baseline", np.ndarray]:
        """The fit to all rows, and each row's residuals under the fit to the other folds."""
        random = np.random.default_rng(0)
        hidden = random.normal(size=(leading + 1, _RANDOM_FEATURES)).astype("f4")
        hidden *= random.random(hidden.shape) < 4 / leading  # few inputs each, so that kinks show
        hidden[-1] = random.normal(size=_RANDOM_FEATURES)
        blank = cls(controls.mean(0), np.maximum(controls.std(0), 1e-3), hidden / 2, np.empty(0))
        members = [np.flatnonzero(fold == number) for number in range(int(fold.max()) + 1)]
        tables = [blank._features(controls[rows]) for rows in members]
        seen = [observed.select(rows) for rows in members]
        grams = np.array([_product(table, table) for table in tables])
        ridge = np.diag(np.append(np.full(grams.shape[1] - 1, _RIDGE), 1e-3))
        whole = np.zeros((len(ridge), observed.sums.shape[1]), np.float32)
        whole[-1] = observed.sums.sum(axis=0) / np.maximum(observed.known.sum(axis=0), 1)
        for _ in range(_IMPUTATIONS):  # what is not in yet is filled in by the fit so far
            targets = (
                own.sums + (1 - own.known) * (x @ whole)
                for own, x in zip(seen, tables, strict=True)
            )
            moments = np.array(list(map(_product, tables, targets)))
            whole = np.linalg.solve(grams.sum(0) + ridge, moments.sum(0)).astype("f4")

        residuals = np.empty_like(observed.sums)
        for rows, table, own, gram, moment in zip(
            members, tables, seen, grams, moments, strict=True
        ):
            others = np.linalg.solve(grams.sum(0) - gram + ridge, moments.sum(0) - moment)
            residuals[rows] = (own.sums - own.known * (table @ others.astype("f4"))) * own.trust
        return replace(blank, coefficients=whole), residuals

    def residuals(self, controls: np.ndarray, observed: Observed) -> np.ndarray:
        """What is not in yet is taken to go as expected."""
        parts = [self._features(controls[at]) @ self.coefficients for at in chunks(len(controls))]
        return (observed.sums - observed.known * np.vstack(parts)) * observed.trust

    def _features(self, controls: np.ndarray) -> np.ndarray:
        standard = ((controls - self.centre) / self.unit).clip(-_OUTLIER, _OUTLIER)
        kinks = np.maximum(
            standard[:, : len(self.hidden) - 1] @ self.hidden[:-1] + self.hidden[-1], 0
        )
        return np.hstack([standard, kinks, np.ones((len(controls), 1), "f4")], dtype="f4")


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """leftᵀ right, added up in double precision."""
    return np.sum([left[part].T @ right[part] for part in chunks(len(left))], axis=0, dtype="f8")
