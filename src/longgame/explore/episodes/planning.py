"""Value iteration for a known MDP: Q_h(s,a) = r_h(s,a) + Σ_s′ P_h(s′|s,a) max_a′ Q_h+1(s′,a′)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks

LARGEST_TABLE = 200_000_000


@dataclass(frozen=True)
class Plan:
    """`action_values[step, state, action]` is the best expected return from that step on."""

    action_values: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.action_values.max(axis=-1)

    @property
    def policy(self) -> np.ndarray:
        return self.action_values.argmax(axis=-1)


def value_iteration(
    transitions: ArrayLike, rewards: ArrayLike, horizon: int, *, discount: float = 1.0
) -> Plan:
    """Solve a known MDP. Make a terminal state lead to itself and pay nothing.

    Args:
        transitions: Probabilities by state, action and next state.
        rewards: Rewards by state and action. Either array may have a first axis of length
            `horizon`, to vary by step.
        horizon: The number of steps.
        discount: What a reward one step later is worth.

    Returns:
        A plan, with `action_values` by step, state and action, and `values` and `policy` by step
        and state.
    """
    discount = checks.number("discount", discount, 0, 1)
    return Plan(backward_pass(*checked_mdp(transitions, rewards, horizon), horizon, discount))


def checked_mdp(
    transitions: ArrayLike, rewards: ArrayLike, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """Both arrays, each with a first axis of length 1 or `horizon`."""
    chances = checks.probabilities("The probabilities in transitions", transitions)
    payments = checks.array("rewards", rewards)
    horizon = checks.whole("horizon", horizon)
    pair = chances.shape[-3:-1]
    if len(pair) < 2 or chances.shape not in [(*pair, pair[0]), (horizon, *pair, pair[0])]:
        raise InputError(
            "transitions must have shape (states, actions, states), or that after the horizon of "
            f"{horizon}, not {chances.shape}."
        )
    if payments.shape not in [pair, (horizon, *pair)] or not payments.size:
        raise InputError(
            f"rewards must have shape {pair} or {horizon, *pair}, not {payments.shape}."
        )
    check_table_size("horizon × states × actions", horizon * pair[0] * pair[1])
    return chances.reshape(-1, *pair, pair[0]), payments.reshape(-1, *pair)


def check_table_size(description: str, size: int) -> None:
    if size > LARGEST_TABLE:
        raise InputError(
            f"{description} is {size:,}, and the limit is {LARGEST_TABLE:,}. "
            "For a problem this large use LinearRLSVI or EnsembleRLSVI."
        )


def backward_pass(
    transitions: np.ndarray, rewards: np.ndarray, horizon: int, discount: float = 1.0
) -> np.ndarray:
    """Probability missing from a row of `transitions` is that of the episode ending."""
    n_states, n_actions = rewards.shape[1:]
    action_values = np.empty((horizon, n_states, n_actions))
    values = np.zeros(n_states)
    for step in reversed(range(horizon)):
        future = transitions[step % len(transitions)].reshape(-1, n_states) @ values
        action_values[step] = rewards[step % len(rewards)] + discount * future.reshape(n_states, -1)
        values = action_values[step].max(axis=1)
    return action_values
