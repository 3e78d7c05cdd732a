"""The model as traffic has left it: its values, their draws, and how much they weigh in a list."""

from dataclasses import dataclass, replace

import numpy as np

from longgame.live.catalogue import LiveCatalogue
from longgame.live.draws import MEMBERS
from longgame.live.learning.learnt import Learnt, with_slots
from longgame.model.fitted import Fitted
from longgame.ranking.candidates import Query, Scorer
from longgame.ranking.pipeline import rank_together
from longgame.ranking.scorer import ValueScorer
from longgame.value.features import Pairs
from longgame.value.model import ValueModel
from longgame.value.posterior import Posterior

REACH = 0.7  # the spread, in logits of relevance, that drawn values have at least
_MOST_GROWTH = 2.5  # of that spread, by what traffic has shown
_PROBE_USERS, _PROBE_ITEMS = 32, 30
_HALF_TRUST = 2_000  # matured events
_LEAST_UNSEEN_SD = 0.5  # in logits


@dataclass(frozen=True, eq=False)
class LivePosterior:
    """`scorer` has the posterior's mean, and the strength that exploring uses.

    `errors` has a row of 0 for the mean, and then each draw's weights less the mean's. Where that
    strength is above the model's own, `caution` takes back the part of the mean that `fit` would
    not act on, until traffic has borne it out.
    """

    learnt: Learnt
    scorer: Scorer
    errors: np.ndarray
    caution: np.ndarray
    unseen_sd: float

    @classmethod
    def of(cls, catalogue: LiveCatalogue, learnt: Learnt, probe: Pairs | None) -> "LivePosterior":
        catalogue.meet(learnt.slots)
        fitted, scorer = catalogue.fitted, catalogue.fitted.scorer
        if probe is None or scorer.value is None or not isinstance(scorer, ValueScorer):
            return cls(learnt, scorer, np.zeros((1 + MEMBERS, 0)), np.zeros(0), 0.0)
        own, value = scorer.value.belief, scorer.value
        if learnt.weights is None:
            errors = np.sqrt(own.errors.shape[1]) * own.errors.T[np.arange(MEMBERS)]
        else:
            errors = learnt.weights[1:] - learnt.weights[0]
            value = _revised(value, catalogue.find(learnt.slots), learnt, errors)

        strength = scorer.strength
        # A strength that the user chose, or that their floors limit, stands.
        if not (strength and (fitted.settings.get("strength") or fitted.settings.get("floors"))):
            logged = np.pad(own.mean, (0, errors.shape[1] - len(own.mean)))
            before, now = (
                _spread(value, probe, each + errors[::4]) for each in (logged, value.belief.mean)
            )
            spread = max(before, now / _MOST_GROWTH)
            strength = max(strength, REACH / spread) if spread > 1e-9 else strength
        doubt = _HALF_TRUST / (_HALF_TRUST + learnt.matured)
        unproven = doubt * (1 - scorer.strength / strength) if strength else 0
        caution = np.pad(unproven * own.mean, (0, errors.shape[1] - len(own.mean)))
        unseen_sd = value.belief.unseen_sd
        if strength and learnt.weights is None:
            unseen_sd = max(unseen_sd, _LEAST_UNSEEN_SD / strength)
        errors = np.vstack([0 * errors[:1], errors], dtype="f4")
        scorer = replace(scorer, value=value, strength=strength)
        return cls(learnt, scorer, errors, caution.astype("f4"), unseen_sd)


def probe_of(fitted: Fitted) -> Pairs | None:
    """The most relevant items of a few users: those among which values have to tell."""
    if fitted.scorer.value is None:
        return None
    users = np.unique(np.linspace(0, len(fitted.histories.user_ids) - 1, _PROBE_USERS).astype(int))
    ranked = rank_together(
        fitted.scorer, fitted.next_visits(users), Query(_PROBE_ITEMS, strength=0.0)
    )
    assert ranked.candidates.pairs is not None
    return ranked.candidates.pairs.at(
        np.where(ranked.columns < 0, ranked.columns[:, :1], ranked.columns)
    )


def _spread(value: ValueModel, probe: Pairs, weights: np.ndarray) -> float:
    """Of values among a user's items, over the rows of `weights`."""
    return float(np.sqrt(np.var([value.values(probe, each) for each in weights], axis=2).mean()))


def _revised(
    value: ValueModel, slots: np.ndarray, learnt: Learnt, errors: np.ndarray
) -> ValueModel:
    """With one outcome, which is the weighted sum of the model's."""
    assert learnt.weights is not None
    scaled = errors.T[None] / np.float32(np.sqrt(len(errors)))
    return replace(
        value,
        features=with_slots(value.features, slots),
        posterior=Posterior(learnt.weights[:1], scaled, np.array([learnt.unseen_sd**2])),
        weights=np.ones(1),
        typical=np.pad(value.typical, (0, len(slots))),
    )
