"""The check at the end of `train`: on episodes kept back, what a policy gains and how far it goes.

The gain a step is the mean of Q(s, π(s)) − Q(s, a) over logged steps, where Q is the logging
policy's. That is the true gain to first order (Kakade and Langford 2002): it ignores that the
policy reaches other states. The critics would flatter a policy that was trained to please them, so
their last layer is fitted again, to the returns of steps that they never saw. What they had only
memorised then counts for nothing.

No estimate can vouch for actions that the log never tried, so the distance decides first, and
so does where the policy leads (`dynamics.py`).

A shorter step moves toward the log's usual action. Where several policies made the log, that is an
average which none of them played, so choosing among their own actions is tried first.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import stdtrit

from longgame.offline.algorithm import Algorithm, Nets
from longgame.offline.cvae import CVAE
from longgame.offline.data import Batch, Space
from longgame.offline.dynamics import Act, Dynamics, Outlook, Regression, sample
from longgame.offline.held_out import HeldOut
from longgame.offline.networks import Critic
from longgame.offline.trained import Trained

MOST_OUTSIDE = 0.25
# The log's own deviations are random and cancel. A policy's repeat, so they should be no larger.
_FURTHEST = 1.0
_PERSISTENT = 0.5  # the correlation of successive deviations, above which they are no mere noise
_COVERED = 0.99  # the share of logged actions that count as covered
_MEMORY = 0.7  # λ of the returns
_JUDGED_STATES = 2048
_STEPS_A_FEATURE, _FEATURES = 20, 128
_RIDGE = 1.0  # in steps; the features are standardised
_SAMPLES = 20
_PATIENT = 0.9  # a lower gamma asks for a short view, so a loss in the long run is no fault


@dataclass(frozen=True)
class Check:
    """What `train` found on the episodes that it kept back.

    Attributes:
        step: The share of ResAct's learnt residual that the policy uses, from 0 to 1.
        gain: The estimated reward a step, less the logging policy's.
        low: The lower end of the gain's 95% interval.
        high: Its upper end.
        distance: How far the actions are from the log's usual ones. The log's own are at 1.
        outside: The share of states where the action is stranger than 99% of logged ones.
            If more of the modelled episodes than that leave the logged states, their share.
        held_out: The number of steps that were kept back.
    """

    step: float
    gain: float
    low: float
    high: float
    distance: float
    outside: float
    held_out: int

    @property
    def warning(self) -> str | None:
        """Why the policy should not be trusted, if there is a reason."""
        if self.outside > MOST_OUTSIDE:
            return (
                f"The policy has left what the log covers: from {self.outside:.0%} of the states "
                "kept back, it takes actions or reaches states that the log hardly has. Its "
                "estimated gain cannot be trusted. Use a method or settings that stay nearer to "
                "the log, or log more varied actions."
            )
        if self.high < 0:
            return (
                f"The policy looks worse than the log on the episodes kept back, by "
                f"{-self.gain:.3g} a step ({-self.high:.3g} to {-self.low:.3g}). Train for "
                "longer, or on more data."
            )
        return None


def checked(
    trained: Trained,
    choose: Callable[[Trained, np.ndarray], np.ndarray],
    training: Batch,
    steps: Batch,
    held: HeldOut,
    may_shorten: bool,
) -> tuple[Trained, Check]:
    """The policy at the step with the best lower bound, among those that the log covers.

    Args:
        trained: The policy at its full step. It must have a critic.
        choose: Gives a policy's actions at some states, as scaled vectors.
        training: The steps that it was trained on, in random order.
        steps: The steps that were kept back.
        held: Their groups and order.
        may_shorten: Whether to try shorter steps than the full one.
    """
    training, vectors = sample(training), np.asarray(trained.space.vectors)
    if len(vectors):
        training, steps = (each._replace(action=vectors[each.action]) for each in (training, steps))
    next_actions, is_last = np.roll(steps.action, -1, axis=0), ~held.continues
    next_actions[is_last] = choose(trained, steps.next_state[is_last])
    values = _RefittedValues(trained, steps, held, next_actions)
    rows = np.random.default_rng(0).permutation(len(steps.state))[:_JUDGED_STATES]
    states, behaviour = steps.state[rows], _logged_behaviour(trained, training)
    coverage = _Coverage(behaviour(states), steps.action[rows], trained.space)
    is_start = np.append(True, ~held.continues[:-1])
    dynamics = Dynamics(training, steps, is_start, lambda states: behaviour(states)[:, 0])

    def at(step: float, nets: Nets) -> tuple[Trained, Check]:
        policy = replace(trained, nets=nets)
        actions = choose(policy, states)
        gain, reach = (trained.value_scale.unit * each for each in values.gain(rows, actions))
        distances = coverage.of(actions)
        return policy, Check(step, gain, gain - reach, gain + reach, *distances, len(held.rows))

    shorter = trained.algorithm.shorter_steps(trained.nets) if may_shorten else {}
    found = [at(step, nets) for step, nets in ({1.0: trained.nets} | shorter).items()]
    # Half way down the interval is about one standard error.
    found.sort(key=lambda each: each[1].gain + each[1].low, reverse=True)
    alone = trained.algorithm.selection_alone(trained.nets) if may_shorten else None
    chooser = None
    if alone and _persistence(steps.action - behaviour(steps.state)[:, 0], held) > _PERSISTENT:
        chooser, check = at(0.0, alone)
        found.sort(key=lambda each: each[1].step < 1)
        found.insert(1, (chooser, check))

    is_patient, refused = trained.algorithm.settings.gamma >= _PATIENT, []
    for policy, check in found:
        is_usual = not check.step and policy is not chooser
        outlook = Outlook() if is_usual else dynamics.outlook(partial(choose, policy))
        check = replace(check, outside=max(check.outside, outlook.strays))
        is_near = check.distance <= _FURTHEST or policy is chooser
        if is_near and check.outside <= MOST_OUTSIDE and not (outlook.loses and is_patient):
            return policy, check
        refused.append((policy, check))
    return min(refused, key=lambda each: each[1].outside)


def _persistence(deviations: np.ndarray, held: HeldOut) -> float:
    """The correlation of a logged action's deviation from the usual with the next one's."""
    rows = np.flatnonzero(held.continues)
    now, then = deviations[rows], deviations[rows + 1]
    return float((now * then).sum() / max(np.linalg.norm(now) * np.linalg.norm(then), 1e-12))


class _RefittedValues:
    """A ridge regression of λ-returns on the critics' values and last hidden layers."""

    def __init__(
        self, trained: Trained, steps: Batch, held: HeldOut, next_actions: np.ndarray
    ) -> None:
        self._trained, self._states, self._group = trained, steps.state, held.group
        value, hidden = trained.apply(_critics, steps.state, steps.action)
        next_value = trained.apply(_critics, steps.next_state, next_actions)[0]
        error = (steps.reward + steps.discount * next_value - value).astype(np.float64)
        carry = _MEMORY * steps.discount * held.continues
        for row in reversed(range(len(error) - 1)):
            error[row] += carry[row] * error[row + 1]

        self._width = min(len(value) // _STEPS_A_FEATURE, _FEATURES)
        raw = self._raw(value, hidden)
        self._centre, self._unit = raw.mean(0), raw.std(0) + 1e-6
        self._taken = (raw - self._centre) / self._unit
        self._system = self._taken.T @ self._taken + _RIDGE * np.eye(raw.shape[1])
        returns = value + error - (value + error).mean()
        self._weights = np.linalg.solve(self._system, self._taken.T @ returns)
        self._errors = returns - self._taken @ self._weights

    def _raw(self, value: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        return np.column_stack([value, hidden[:, : self._width]]).astype(np.float64)

    def gain(self, rows: np.ndarray, actions: np.ndarray) -> tuple[float, float]:
        """The mean gain of `actions` at those rows, and half the width of its 95% interval."""
        raw = self._raw(*self._trained.apply(_critics, self._states[rows], actions))
        change = (raw - self._centre) / self._unit - self._taken[rows]
        gains = change @ self._weights
        # Each group moves the estimate through the regression, and through its own states.
        leverage = self._taken @ np.linalg.solve(self._system, change.mean(0))
        moves = leverage * self._errors
        moves[rows] += (gains - gains.mean()) / len(rows)
        shares = np.bincount(self._group, moves)
        error = np.sqrt(len(shares)) * shares.std(ddof=1)
        return float(gains.mean()), float(stdtrit(len(shares) - 1, 0.975) * error)


class _Coverage:
    """Distances from samples of the logged behaviour, of which the first is its usual action."""

    def __init__(self, samples: np.ndarray, logged: np.ndarray, space: Space) -> None:
        self._samples = samples
        spread = np.sqrt(((logged - samples[:, 0]) ** 2).mean(0))
        self._unit = spread + 1e-3 * np.asarray(space.high - space.low) + 1e-6
        own = self._squares(logged)
        self._usual = max(own[:, 0].mean(), 1e-12)
        self._edge = np.quantile(own.min(1), _COVERED)

    def _squares(self, actions: np.ndarray) -> np.ndarray:
        return (((actions[:, None] - self._samples) / self._unit) ** 2).mean(-1)

    def of(self, actions: np.ndarray) -> tuple[float, float]:
        """Their distance, and the share of them that the log does not cover."""
        squares = self._squares(actions)
        distance = np.sqrt(squares[:, 0].mean() / self._usual)
        return float(distance), float((squares.min(1) > self._edge + 1e-4).mean())


def _logged_behaviour(trained: Trained, training: Batch) -> Act:
    """Samples for each state from the method's own VAE, or else one from a regression."""
    if any(not cvae.likelihood for cvae in _parts(trained.nets.actor, CVAE)):
        return partial(trained.apply, _samples)
    regression = Regression(training.state, training.action)
    return lambda states: regression(states)[:, None]


def _parts(tree: Any, kind: type) -> list[Any]:
    leaves = jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, kind))
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


def _critics(
    _: Algorithm, nets: Nets, __: Space, states: jax.Array, actions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The critics' mean value, and their last hidden layers' units, taken in turn."""
    critics = _parts(nets.critic, Critic)
    value = jnp.stack([critic(states, actions) for critic in critics]).mean(0)
    hidden = jnp.stack([critic.features(states, actions) for critic in critics], -1)
    return value, hidden.reshape(len(states), -1)[:, :_FEATURES]


def _samples(_: Algorithm, nets: Nets, space: Space, states: jax.Array) -> jax.Array:
    (cvae,) = _parts(nets.actor, CVAE)
    latents = np.vstack([cvae.fixed_latents(1), cvae.fixed_latents(_SAMPLES)])
    return space.clip(cvae.decode(states[:, None], latents))
