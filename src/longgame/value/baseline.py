"""V(s): what the state predicts of each outcome, whatever is shown.

Taking it from the outcome removes most of the noise, and the part of any confounding that the
state accounts for. It is a ridge regression on the controls and on random ReLU features of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from longgame.data.timeline import Timeline
from longgame.state.feature_context import FeatureContext, chunks
from longgame.value.features import ValueFeatures
from longgame.value.outcomes import Observed, OutcomeRule

_DECAYS = 0.0, 0.5, 0.85
_FIRST_SESSIONS = 16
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
        usual = observed.sums.sum(axis=0) / np.maximum(observed.known.sum(axis=0), 1)
        targets = observed.sums + (1 - observed.known) * usual

        size, folds = controls.shape[1] + _RANDOM_FEATURES + 1, int(fold.max()) + 1
        grams, moments = np.zeros((folds, size, size)), np.zeros((folds, size, len(usual)))
        members = [np.flatnonzero(fold == number) for number in range(folds)]
        for number, rows in enumerate(members):
            for part in chunks(len(rows)):
                features = blank._features(controls[rows[part]])
                grams[number] += features.T @ features
                moments[number] += features.T @ (targets[rows[part]] - usual)

        def fitted(kept: np.ndarray) -> "Baseline":
            ridge = np.diag(np.append(np.full(size - 1, _RIDGE), 1e-3))
            solution = np.linalg.solve(grams[kept].sum(0) + ridge, moments[kept].sum(0))
            solution[-1] += usual
            return cls(blank.centre, blank.unit, blank.hidden, solution.astype("f4"))

        residuals = np.empty_like(observed.sums)
        for number, rows in enumerate(members):
            own = Observed(observed.sums[rows], observed.known[rows])
            residuals[rows] = fitted(np.arange(folds) != number).residuals(controls[rows], own)
        return fitted(np.ones(folds, bool)), residuals

    def residuals(self, controls: np.ndarray, observed: Observed) -> np.ndarray:
        """What is not in yet is taken to go as expected."""
        parts = [self._features(controls[at]) @ self.coefficients for at in chunks(len(controls))]
        return observed.sums - observed.known * np.vstack(parts)

    def _features(self, controls: np.ndarray) -> np.ndarray:
        standard = ((controls - self.centre) / self.unit).clip(-_OUTLIER, _OUTLIER)
        kinks = np.maximum(
            standard[:, : len(self.hidden) - 1] @ self.hidden[:-1] + self.hidden[-1], 0
        )
        return np.hstack([standard, kinks, np.ones((len(controls), 1), "f4")], dtype="f4")
