"""The value model: its features and posterior, and what it says of items."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from longgame.state.feature_context import chunks
from longgame.value.baseline import Baseline
from longgame.value.choices import CONTRAST, Choices
from longgame.value.features import Pairs, ValueFeatures
from longgame.value.outcomes import OutcomeRule
from longgame.value.posterior import Belief, Posterior
from longgame.value.regression import Evidence

_PROFILE_SHRINKAGE = 20  # events


@dataclass(frozen=True, eq=False)
class ValueModel:
    """Values are in the reward's units, against a typical logged choice."""

    features: ValueFeatures
    rule: OutcomeRule
    baseline: Baseline
    evidence: Evidence
    posterior: Posterior
    weights: np.ndarray  # of each outcome in the value
    typical: np.ndarray  # the mean φ of the logged events
    profiles: np.ndarray  # by slot: the mean of φ's state-dependent part where the item was shown
    events: np.ndarray  # by item
    attention: np.ndarray  # by position

    @cached_property
    def belief(self) -> Belief:
        return self.posterior.belief(self.weights)

    def values(self, pairs: Pairs, weights: np.ndarray | None = None) -> np.ndarray:
        """By the posterior mean, or by other `weights`, shaped as for `ValueFeatures.values`."""
        weights = self.belief.mean if weights is None else weights
        return self.features.values(pairs, weights) - (weights @ self.typical)[..., None]

    def sds(self, pairs: Pairs) -> np.ndarray:
        return self.belief.sd(self.features, pairs, self.typical)

    def parts(self, pairs: Pairs) -> dict[str, np.ndarray]:
        """The values, split by the group of φ that they come from."""
        groups = {"item": slice(self.features.shared, None), **self.features.groups}
        del groups["level"]
        parts = {}
        for name, columns in groups.items():
            weights = np.zeros_like(self.belief.mean)
            weights[columns] = self.belief.mean[columns]
            parts[name] = self.values(pairs, weights)
        return parts

    @cached_property
    def item_values(self) -> np.ndarray:
        """Each item's mean value over the states in which it is shown."""
        return self.effects(self.belief._replace(errors=self.belief.errors[:, :0]))[0].astype("f4")

    def effects(
        self, belief: Belief, shares: sparse.csr_array | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means and sds, for each item or for each row of `shares`, a mixture of items."""
        features, count = self.features, len(self.features.slot) - 1
        shares = sparse.eye_array(count, format="csr") if shares is None else shares
        weights = np.column_stack([belief.mean, belief.errors])
        static, shared = features.described.shape[1], features.shared
        by_slot = weights[shared:].copy()
        by_slot[: len(self.profiles)] += self.profiles @ weights[static:shared]
        centre = self.typical[:static] @ weights[:static] + self.typical[shared:] @ weights[shared:]
        slot = features.slot[:count]
        slotted = np.flatnonzero(slot >= 0)
        means, sds = [], []
        for part in chunks(shares.shape[0]):
            some = shares[part]
            values = (some @ features.described[:count]) @ weights[:static] - centre
            values += some[:, slotted] @ by_slot[slot[slotted]]
            unseen = some.power(2) @ (slot < 0) * belief.unseen_sd**2
            means.append(values[:, 0])
            sds.append(np.sqrt((values[:, 1:] ** 2).sum(axis=1) + unseen))
        return np.concatenate(means), np.concatenate(sds)

    def with_new_items(self, vectors: np.ndarray) -> "ValueModel":
        """The model with more items, which start from what their `vectors` say."""
        old = self.features
        rows = np.column_stack([vectors[:, :-1], np.full(len(vectors), old.described[-1, -1])])
        features = replace(
            old,
            described=np.vstack([old.described[:-1], rows, old.described[-1:]], dtype="f4"),
            slot=np.pad(old.slot, (0, len(vectors)), constant_values=-1),
        )
        return replace(self, features=features, events=np.pad(self.events, (0, len(vectors))))


def typical_and_profiles(
    features: ValueFeatures, choices: Choices
) -> tuple[np.ndarray, np.ndarray]:
    """The two summaries of the logged events that a `ValueModel` keeps."""
    static, slots = features.described.shape[1], features.size - features.shared
    typical, profiles = np.zeros(features.shared), np.zeros((slots + 1, features.shared - static))
    slot = features.slot[features.known(choices.pairs.items[:, 0])] % (slots + 1)
    for part in chunks(len(slot)):
        pairs, count = choices.pairs.select(part), len(slot[part])
        typical += features.mixed(pairs, (CONTRAST > 0).astype("f4")).sum(axis=0)
        marks = sparse.csr_array(
            (np.ones(count), (slot[part], np.arange(count))), (slots + 1, count)
        )
        profiles += marks @ features.mixed(pairs, CONTRAST)[:, static:]
    counts = np.bincount(slot, minlength=slots + 1)[:slots]
    profiles = profiles[:slots] / (counts + _PROFILE_SHRINKAGE)[:, None]
    return (np.append(typical, counts) / len(slot)).astype("f4"), profiles.astype("f4")
