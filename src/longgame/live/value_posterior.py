"""The posterior that exploration draws from: RLSVI (Osband et al. 2019) on the critic's features.

    Q(s, i) = Q_frozen(s, i) + κ · now(s, i) + later(s, i) − markdown(i)
    now     = a_i + θ_i · taste(s)      feedback and /reward, beyond what the log led one to expect
    later   = w · φ(s, i) + b_i         the rest of the multi-step return

φ is the critic's last layer, which barely tells new items apart; hence the terms for each item.
Feedback is many times less noisy than returns and needs no waiting, so it has its own regression,
and κ is what the log showed it to be worth, or a floor: among good candidates, feedback is a surer
guide than the critic's small differences.

Two kinds of item are marked down. What is shown and passed over would otherwise never produce
evidence, and so be explored for ever. And if the log's better-liked items did harm later, a new one
that is well liked is suspected of the same until its returns are in. A draw settles each suspicion
one way or the other, so that a harmless item gets its trial.

A user who tries one unfamiliar item under a held draw tries others too, and they share a return.
So `later` is fitted with one more regressor, the share of such items among the rest, which is 0
when predicting. Without it every new item is blamed for its company, and exploring stops early.

The warm start centres `later` on the frozen critic, with the precision that the log's events give.
Departure from RLSVI: targets bootstrap from the frozen critic plus one fitted level, not from the
sampled function, so that evidence can be kept as sums; multi-step returns carry the depth.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from longgame.data.timeline import Timeline
from longgame.live.catalogue import LiveCatalogue
from longgame.live.clickbait_prior import Lure
from longgame.live.critic import values_and_features
from longgame.live.draws import NO_DRAW, noise
from longgame.live.regression import ItemRegression
from longgame.ranking.candidates import PAGE
from longgame.state.feature_context import some_rows
from longgame.state.pooled import Requests

_WARM_EVENTS = 50_000
_PROBES = 32
_TASTE_DIMS = 10
_RIDGE = 100.0
_LARGEST_REWARD = 8.0  # in sds of feedback
_SHARED_NAME = 2**32  # no item's
# Prior sds, in sds of feedback.
_TASTE_SD, _DRIFT_SD, _LEAST_LIKING_SD = 0.1, 0.15, 0.25
# Prior sds and floors, in sds of returns. The shared weights are held tightly because many events
# share one return, so their evidence is far weaker than its count.
_HEAD_SD, _GROUP_SD, _LEAST_ITEM_SD, _LEAST_WORTH = 0.002, 0.003, 0.02, 0.15
_FLAT_SD = 10.0
_EXPECTED_TAKES = 3.0  # the evidence at which neglect gets half of its say


class Pairs(NamedTuple):
    """Events as the head sees them: one item and state each."""

    item: np.ndarray
    frozen: np.ndarray
    critic: np.ndarray
    taste: np.ndarray

    def select(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(column[rows] for column in self))


class Head:
    def __init__(self, shelf: LiveCatalogue) -> None:
        self.shelf, fitted = shelf, shelf.fitted
        policy, log = fitted.ranker.policy, fitted.histories.timeline
        self._unit = unit = policy.value_scale.unit
        self._feedback_unit = float(fitted.encoders.state.feedback_scale[1])
        self._pays_feedback = fitted.rule.name == "feedback"
        least = self._feedback_unit if self._pays_feedback else _LEAST_WORTH * unit
        self.worth = max(float(policy.space.response_value) * unit, least)

        rated = np.isfinite(log.feedback) & fitted.encoders.state.has_feedback
        liking = fitted.encoders.state.liking(log.feedback) * rated
        sums, counts = (np.bincount(log.item, column, len(shelf)) for column in (liking, rated))
        self._usual = np.append(sums / (counts + 10), 0)  # the last stands for any new item
        rows = some_rows(np.arange(len(log)), _WARM_EVENTS)
        self._liking_sd = max(float(self._usual[log.item[rows]].std()), _LEAST_LIKING_SD)
        effects, usual = fitted.ranker.catalogue.effect[log.item[rows]], self._usual[log.item[rows]]
        self._lure = Lure.of(effects - self.worth * usual, usual)
        self._item_sd = max(self._lure.spread, _LEAST_ITEM_SD * unit)
        self._unsampled = shelf.logged - np.bincount(log.item[rows], minlength=len(shelf))

        states = self.states(log, rows, fitted.histories.user_features)
        self._new_level = self._lead_over_new(rows[:: -(-len(rows) // _PROBES)])
        self._taste_centre, self._taste_axes = _principal_axes(self._memory(states))
        pairs = self.pairs(states, log.item[rows])
        surprise, rated = (liking[rows] - self._usual[pairs.item]), rated[rows]
        controls = _with_ones(pairs.critic[rated]).astype(np.float64)
        gram = controls.T @ controls + _RIDGE * np.eye(controls.shape[1])
        self._expected = np.linalg.solve(gram, controls.T @ surprise[rated])

        company, groups = _FLAT_SD, [_FLAT_SD, _GROUP_SD, _GROUP_SD]
        shared_sd = unit * np.array([*[_HEAD_SD] * pairs.critic.shape[1], company, *groups])
        self._later = ItemRegression(shared_sd, 1, unit, columns=2)
        self._now = ItemRegression(np.array([_DRIFT_SD]), 2 + pairs.taste.shape[1], 1.0)
        self._uptake = np.zeros((0, 3))  # times first in a list, taken from there, and evidence
        self._return_sums = np.array([policy.value_scale.offset, 0, 1.0])  # target, discount, rows
        self.grow()
        self._warm_start(pairs, rated, self.surprise(pairs, log.feedback[rows]))

    def grow(self) -> None:
        """Give the shelf's latest items their priors."""
        fresh = slice(len(self._now), len(self.shelf))
        if logged := len(counts := self.shelf.logged[fresh]):
            sd = np.full(logged, self._item_sd)
            beyond_sample = self._unsampled if fresh.start == 0 else 0
            self._later.add_items((sd**-2 + beyond_sample / self._unit**2)[:, None] ** -0.5)
            own_sd = np.full((logged, 2 + self._taste_axes.shape[1]), _TASTE_SD)
            own_sd[:, 0] = self._liking_sd
            own_sd[:, 1] = np.hypot(_DRIFT_SD, (self._liking_sd**-2 + counts) ** -0.5)
            self._now.add_items(own_sd)
            self._uptake = np.pad(self._uptake, [(0, logged), (0, 0)])
            self.solve()

    def states(self, timeline: Timeline, rows: np.ndarray, user_features: np.ndarray) -> np.ndarray:
        requests, features = Requests.before(timeline, rows), user_features[timeline.user[rows]]
        return self.shelf.fitted.situations(timeline, requests, features).states

    def pairs(self, states: np.ndarray, item: np.ndarray) -> Pairs:
        frozen, critic = self._critic(states, item[:, None])
        return Pairs(item, frozen[:, 0], critic[:, 0], self._taste(states))

    def surprise(self, pairs: Pairs, feedback: np.ndarray) -> np.ndarray:
        """Standardised feedback less what was expected, and 0 where there is none."""
        liking = self.shelf.fitted.encoders.state.liking(feedback)
        usual = self._usual[np.minimum(pairs.item, self.shelf.modelled)]
        expected = usual + _with_ones(pairs.critic) @ self._expected
        return (liking - expected) * np.isfinite(feedback)

    def paid(self, reward: np.ndarray) -> np.ndarray:
        return np.nan_to_num(reward / self._feedback_unit).clip(-_LARGEST_REWARD, _LARGEST_REWARD)

    def observe_now(
        self, item: np.ndarray, taste: np.ndarray | None, weight: np.ndarray, y: np.ndarray
    ) -> None:
        """Weights and targets are changes, as in `ItemRegression.observe`."""
        taste = np.zeros((len(item), self._taste_axes.shape[1])) if taste is None else taste
        self._now.observe(np.ones((len(item), 1)), _own(taste, True), item, weight, y[:, None])
        np.add.at(self._uptake[:, 2], item, weight)

    def later_target(
        self, pairs: Pairs, returned: np.ndarray, feedback: np.ndarray, reward: np.ndarray
    ) -> np.ndarray:
        """A return, less what the frozen critic and `now` account for."""
        now = self.surprise(pairs, feedback) + self._pays_feedback * self.paid(reward)
        return returned - pairs.frozen - self.worth * now

    def observe_later(
        self, pairs: Pairs, sign: int, target: np.ndarray, discount: np.ndarray, company: np.ndarray
    ) -> None:
        """A sign of −1 takes back what 1 added."""
        x, y = self._shared(pairs.critic, pairs.item), sign * np.column_stack([target, discount])
        x[:, pairs.critic.shape[1]] = company
        self._later.observe(x, np.ones((len(x), 1)), pairs.item, np.full(len(x), sign), y)
        self._return_sums += *y.sum(axis=0), sign * len(x)

    def observe_uptake(self, item: np.ndarray, taken: np.ndarray, weight: int) -> None:
        np.add.at(self._uptake[:, 0], item, weight)
        np.add.at(self._uptake[:, 1], item, weight * taken)

    @property
    def matured(self) -> int:
        return round(self._return_sums[2]) - 1

    def solve(self) -> None:
        target, discount, rows = self._return_sums
        self._later.solve(np.array([1, target / (rows - discount)]))
        self._now.solve(np.ones(1))
        shown, taken, evidence = self._uptake.T
        expected = shown * taken.sum() / max(shown.sum(), 1)
        uptake = (taken + _EXPECTED_TAKES) / (expected + _EXPECTED_TAKES)
        self._neglect = -self._item_sd * np.log(np.minimum(uptake, 1))
        tried = np.flatnonzero(self.shelf.is_unfamiliar[: len(uptake)] & (evidence > 0))
        usual = self._usual[np.minimum(tried, self.shelf.modelled)]
        liking, sd = usual + self._now.item_means(tried)[:, 1], self._now.item_sds(tried)[:, 1]
        later, later_sd = self._later.item_means(tried)[:, 0], self._later.item_sds(tried)[:, 0]
        chance = self._lure.chance(
            liking, sd, later / later_sd**2, later_sd**-2 - self._item_sd**-2
        )
        self._suspicion = np.zeros(len(uptake))
        self._suspicion[tried] = chance * self._doubt(tried)

    def values(
        self, states: np.ndarray, items: np.ndarray, draws: np.ndarray, proposed: int
    ) -> np.ndarray:
        """Each request's values of its row of items. The first `proposed` are the policy's own."""
        frozen, critic = self._critic(states, items)
        frozen[:, proposed:] -= self._wishfulness(frozen, items[:, proposed:], proposed)
        x, own = self._shared(critic, items), _own(self._taste(states), True)
        own_noise = noise(draws, self.shelf.names[items], 2 + own.shape[1])
        shared_noise = noise(draws, np.full((len(draws), 1), _SHARED_NAME), 1 + x.shape[-1])[:, 0]
        ones = np.ones((*items.shape, 1))
        now = self._now.predict(ones, own, items, shared_noise[:, :1], own_noise[..., 2:])
        later = self._later.predict(x, ones[:, 0], items, shared_noise[:, 1:], own_noise[..., :1])
        chance = self._suspicion[items]
        is_lure = np.where(draws[:, None] == NO_DRAW, chance, ndtr(own_noise[..., 1]) < chance)
        return frozen + self.worth * now + later - self._neglect[items] - self._lure.cost * is_lure

    def prospects(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Without asking the critic: each item's value, its sd, and whether it has been tried."""
        later = self._later.item_means(items)[:, 0] + self._groups(items) @ self._later.mean[-3:]
        now = self.worth * self._now.item_means(items)[:, 1]
        sds = self._later.item_sds(items)[:, 0], self.worth * self._now.item_sds(items)[:, 1]
        markdown = self._neglect[items] + self._lure.cost * self._suspicion[items]
        known = self.shelf.fitted.ranker.catalogue.effect[items] - markdown
        known += self._new_level * (self.shelf.logged[items] == 0)
        return known + now + later, np.hypot(*sds), self._uptake[items, 2] > 0

    def suits(self, states: np.ndarray, items: np.ndarray) -> np.ndarray:
        """What taste adds to `prospects`: one row a state."""
        return self.worth * self._taste(states) @ self._now.item_means(items)[:, 2:].T

    def _warm_start(self, pairs: Pairs, rated: np.ndarray, surprise: np.ndarray) -> None:
        count, x = len(rated), np.pad(pairs.critic, [(0, 0), (0, 4)])
        ones, zeros = np.ones((count, 1)), np.zeros((count, 2))
        self._later.observe(x, ones, pairs.item, ones[:, 0], zeros)
        own = _own(pairs.taste, False)
        self._now.observe(zeros[:, :1], own, pairs.item, rated * 1.0, (rated * surprise)[:, None])
        self.solve()

    def _critic(self, states: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The critic can only guess at a new item, so it starts level with the policy's pick."""
        values, features = values_and_features(self.shelf.fitted.ranker, states, items)
        return values + self._new_level * (self.shelf.logged[items] == 0), features

    def _wishfulness(self, frozen: np.ndarray, outsiders: np.ndarray, proposed: int) -> np.ndarray:
        """The critic overrates some items far from the log, so until tried they are capped."""
        own, is_new = frozen[:, :proposed], self.shelf.logged[outsiders] == 0
        middling = own.mean(axis=1, keepdims=True) - self._item_sd
        cap = np.where(is_new, own.max(axis=1, keepdims=True), middling)
        return np.maximum(frozen[:, proposed:] - cap, 0) * self._doubt(outsiders)

    def _doubt(self, items: np.ndarray) -> np.ndarray:
        """The share of an unfamiliar item's prior variance that its returns have left."""
        return (self._later.item_sds(items)[..., 0] / self._item_sd) ** 2

    def _lead_over_new(self, rows: np.ndarray) -> float:
        """How far the critic puts the policy's best candidate above an item it knows nothing of."""
        fitted, log = self.shelf.fitted, self.shelf.fitted.histories.timeline
        features = fitted.histories.user_features[log.user[rows]]
        situations = fitted.situations(log, Requests.before(log, rows), features)
        known = fitted.ranker.catalogue.select(np.arange(self.shelf.modelled))
        ranker = replace(fitted.ranker, catalogue=known, departure=PAGE)
        best = ranker.rank(situations, 1, among=np.arange(len(known))).items
        ranker = replace(ranker, catalogue=known.with_new([""]))
        pick, blank = (
            values_and_features(ranker, situations.states, items)[0]
            for items in (best, np.full_like(best, len(known)))
        )
        return float((pick - blank).mean())

    def _shared(self, critic: np.ndarray, items: np.ndarray) -> np.ndarray:
        no_company = np.zeros((*items.shape, 1), np.float32)
        return np.concatenate([critic, no_company, self._groups(items)], axis=-1)

    def _groups(self, items: np.ndarray) -> np.ndarray:
        """Any live event, a new item, a rare one: what one teaches carries to its like."""
        is_new = self.shelf.logged[items] == 0
        is_rare = self.shelf.is_unfamiliar[items] & ~is_new
        return np.stack([np.ones_like(is_new), is_new, is_rare], axis=-1).astype(np.float32)

    def _memory(self, states: np.ndarray) -> np.ndarray:
        """The items of earlier sessions and of this one, weighed by feedback where there is any."""
        encoder = self.shelf.fitted.encoders.state
        starts = encoder.memories[encoder.has_feedback], encoder.memories[-1]
        return np.add(*(states[:, start : start + encoder.item_dims] for start in starts))

    def _taste(self, states: np.ndarray) -> np.ndarray:
        return ((self._memory(states) - self._taste_centre) @ self._taste_axes).clip(-4, 4)


def _own(taste: np.ndarray, is_live: bool) -> np.ndarray:
    """The log and live traffic each get their own level for an item, and share its taste."""
    return np.hstack([np.broadcast_to([not is_live, is_live], (len(taste), 2)), taste])


def _with_ones(features: np.ndarray) -> np.ndarray:
    return np.pad(features, [(0, 0), (0, 1)], constant_values=1)


def _principal_axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and a projection to the leading directions with unit variance in each."""
    variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(points, rowvar=False)))
    scaled = axes[:, -_TASTE_DIMS:] / np.sqrt(np.maximum(variance[-_TASTE_DIMS:], 1e-4))
    return points.mean(axis=0), scaled.astype(np.float32)
