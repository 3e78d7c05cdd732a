"""Judging any policy on `Transitions`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax
from scipy.stats import norm

from longgame.core.errors import InputError
from longgame.core.transitions import Transitions, finite_array, step_discounts
from longgame.evaluation.steps import Steps
from longgame.evaluation.verdict import Evaluation, judge
from longgame.offline.arrays import Scaler
from longgame.offline.held_out import Episodes
from longgame.offline.policy import Policy, train

_RANDOM_FEATURES = 192
_MEMORY = 0.7
_DRAWS = 16  # stand in for a distribution over more items than this
_BEHAVIOUR: dict[str, Any] = {
    "steps": 2000,
    "hidden": 64,
    "actor_learning_rate": 3e-3,
    "actor_weight_decay": 0.05,
}
_SCORES_AT_ONCE = 4_000_000


def evaluate_transitions(policy: Any, data: Transitions, gamma: float | None = None) -> Evaluation:
    if gamma is None:
        gamma = (policy.settings["gamma"] if isinstance(policy, Policy) else 0) or 0.9
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must be between 0 and 1, not {gamma!r}.")
    act = getattr(policy, "act", policy)
    if not callable(act):
        raise InputError("The policy must be a function from states to actions, or have .act.")
    evaluation = judge(steps_of(act, data, gamma)).evaluation
    notes = list(evaluation.notes)
    if data.item_vectors is None:
        notes.append("Importance weights take the policy to be as noisy as the logged one.")
    if data.user is None:
        notes.append("No users were given, so each episode counts as a user.")
    source = "estimated" if data.propensity is None else "logged"
    return replace(evaluation, propensities=source, notes=tuple(notes))


def steps_of(act: Callable, data: Transitions, gamma: float) -> Steps:
    order, user, start, continues = Episodes.of(data)
    state, next_state, action = data.state[order], data.next_state[order], data.action[order]
    discount = step_discounts(data, gamma)[order].astype(np.float64)
    loose = np.flatnonzero(~continues & (discount > 0))  # their next action is not in the log

    actions = (_Vectors if data.item_vectors is None else _Items)(data, len(loose) > 0)
    taken = actions.features(state, action)
    chosen, likelihood = actions.under(act, state, action)
    next_taken, next_chosen = np.roll(taken, -1, axis=0), np.roll(chosen, -1, axis=0)
    if len(loose):
        next_taken[loose] = actions.under(actions.logged, next_state[loose], action[loose])[0]
        next_chosen[loose] = actions.under(act, next_state[loose], action[loose])[0]
    if data.propensity is None:
        propensity = actions.under(actions.logged_mean, state, action, features=False)[1]
    else:
        propensity = data.propensity[order]
    return Steps(
        user=user,
        outcomes=data.reward[order, None].astype(np.float64),
        discount=discount,
        start=start,
        continues=continues,
        memory=np.full(len(data), _MEMORY),
        is_decision=np.ones(len(data), bool),
        ratio=likelihood / np.maximum(propensity.astype(np.float64), 1e-300),
        taken=taken,
        chosen=chosen,
        next_taken=next_taken,
        next_chosen=next_chosen,
    )


class _Basis:
    """A constant, the scaled state and action, and random ReLU features of both."""

    def __init__(self, states: np.ndarray, actions: np.ndarray) -> None:
        self._states, self._actions = Scaler.of(states), Scaler.of(actions)
        random = np.random.default_rng(0)
        sizes = states.shape[1], actions.shape[1]
        blocks = [random.normal(0, (2 * n) ** -0.5, (n, _RANDOM_FEATURES)) for n in sizes]
        self._weights = np.vstack(blocks).astype(np.float32)
        self._bias = random.normal(0, 0.5, _RANDOM_FEATURES).astype(np.float32)

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        both = np.hstack([self._states.scale(states), self._actions.scale(actions)])
        hidden = np.maximum(both @ self._weights + self._bias, 0)
        return np.hstack([np.ones((len(both), 1)), both, hidden], dtype=np.float32)


class _Vectors:
    """The logged policy is taken to be a Gaussian around a regression, and so is the one judged."""

    def __init__(self, data: Transitions, _: bool) -> None:
        logged = data.action.reshape(len(data), -1)
        self._basis = _Basis(data.state, logged)
        self.logged_mean = train(data, "imitation", **_BEHAVIOUR).act
        errors = logged - self.logged_mean(data.state).reshape(logged.shape)
        self._spread = np.maximum(errors.std(axis=0), 1e-6)

    def logged(self, states: np.ndarray) -> np.ndarray:
        mean = self.logged_mean(states).reshape(len(states), -1)
        return mean + self._spread * np.random.default_rng(0).normal(size=mean.shape)

    def features(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._basis(states, actions.reshape(len(states), -1))

    def under(
        self, act: Callable, states: np.ndarray, logged: np.ndarray, features: bool = True
    ) -> tuple[Any, np.ndarray]:
        """The features of what `act` does, and its density at the logged actions."""
        actions = finite_array("The policy's actions", act(states))
        if actions.size != logged.size or len(actions) != len(states):
            raise InputError(f"The policy gave shape {actions.shape}; the log has {logged.shape}.")
        gap = logged.reshape(len(states), -1) - actions.reshape(len(states), -1)
        density = np.exp(norm.logpdf(gap.astype(np.float64), scale=self._spread).sum(axis=1))
        return features and self.features(states, actions), density


class _Items:
    def __init__(self, data: Transitions, has_loose_ends: bool) -> None:
        assert data.item_vectors is not None
        self._vectors, self._basis = data.item_vectors, _Basis(data.state, data.item_vectors)
        if has_loose_ends or data.propensity is None:
            self._behaviour = train(data, "imitation", **_BEHAVIOUR)

    def logged(self, states: np.ndarray) -> np.ndarray:
        return softmax(self._behaviour._scores(self._behaviour._states.scale(states)), axis=1)

    logged_mean = logged

    def features(self, states: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self._basis(states, self._vectors[items])

    def under(
        self, act: Callable, states: np.ndarray, logged: np.ndarray, features: bool = True
    ) -> tuple[Any, np.ndarray]:
        """The expected features of what `act` does, and its chance of the logged items."""
        size, expected, likelihoods = max(_SCORES_AT_ONCE // len(self._vectors), 1), [], []
        for rows in (slice(start, start + size) for start in range(0, len(states), size)):
            chances = item_chances(act(states[rows]), len(states[rows]), len(self._vectors))
            likelihoods.append(chances[np.arange(len(chances)), logged[rows]])
            if features:
                expected.append(self._expected(states[rows], chances))
        return features and np.vstack(expected), np.concatenate(likelihoods)

    def _expected(self, states: np.ndarray, chances: np.ndarray) -> np.ndarray:
        if (chances.max(axis=1) == 1).all():
            return self.features(states, chances.argmax(axis=1))
        if chances.shape[1] <= _DRAWS:
            items, weights = (
                np.broadcast_to(np.arange(chances.shape[1]), chances.shape).T,
                chances.T,
            )
        else:
            spots = (np.arange(_DRAWS) + np.random.default_rng(0).random((len(states), 1))) / _DRAWS
            total = chances.cumsum(axis=1)
            items = np.array([(total[:, :-1] < spot[:, None]).sum(axis=1) for spot in spots.T])
            weights = np.full(items.shape, 1 / _DRAWS, np.float32)
        parts = zip(items, weights, strict=True)
        return np.asarray(
            sum(weight[:, None] * self.features(states, item) for item, weight in parts)
        )


def item_chances(answer: Any, rows: int, n_items: int) -> np.ndarray:
    """A policy's answer, either an item index or a probability of each item for each row."""
    array = finite_array("The policy's answer", answer)
    if (
        array.shape == (rows,)
        and ((array == array.round()) & (array >= 0) & (array < n_items)).all()
    ):
        return (array[:, None] == np.arange(n_items)).astype(np.float32)
    if array.shape != (rows, n_items):
        raise InputError(
            f"The policy must give an item index below {n_items}, or {n_items} probabilities, for "
            f"each of {rows} rows. Its answer has shape {array.shape}, "
            f"up to {array.max(initial=0):g}."
        )
    if (array < 0).any() or not np.allclose(array.sum(axis=1), 1, atol=1e-3):
        raise InputError("The policy's probabilities must be at least 0, and sum to 1 in each row.")
    return array
