"""How far ResAct's residual may go, from how well its two critics agree.

Critics that learn from the same steps memorise the same noise, and so agree where both are wrong.
Here each leaves out a different quarter of the steps, so what they differ by shows how much noise
they hold, as in a jackknife. With A_k = Q_k(s, a) − Q_k(s, ã) at the steps of those quarters:

    noise = 3 Var((A₁ − A₂) / 2)        signal = Var((A₁ + A₂) / 2) − noise

The residual maximises its agreed gain, less a price on its size:

    (mean G_k − |G₁ − G₂| / 4) / sd(A)  −  penalty × (floor + noise / signal) × size

where G_k = Q_k(s, ã + Δ) − Q_k(s, ã). Critics that overfit drift apart, so training on raises the
price. Size is counted in the log's own variation at a state, so a narrow log allows a short step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longgame.offline.algorithm import Loss, td_loss
from longgame.offline.data import Actions, Batch, Space, Values
from longgame.offline.networks import Twins

# Noise in the shared steps does not show as a difference. The factor would be 5 if all noise came
# from the data, and 1 if it all came from the critics' own random starts.
_NOISE_A_DIFFERENCE = 3.0
_LEAST_PRICE = 0.07  # even critics that agree know little about actions far from the log
_HIGHEST_NOISE = 20.0  # as a multiple of the signal
_DOUBT = 0.5  # standard errors taken off the gain


class Certainty(NamedTuple):
    spread: jax.Array  # of the value, between the actions that the log takes at one state
    price: jax.Array
    agreement: jax.Array  # the correlation of the critics' advantages


def jackknife_loss(critics: Twins, next_value: Values, batch: Batch, space: Space) -> Loss:
    """TD error, for the first critic without the batch's last quarter, and the second its first."""
    left_out = len(batch.state) // 4
    rows = len(batch.state) - left_out
    steps, next_value = jax.tree.map(
        lambda column: jnp.stack([column[:rows], column[left_out:]]), (batch, next_value)
    )
    action = space.vector(steps.action)
    values = critics.first(steps.state[0], action[0]), critics.second(steps.state[1], action[1])
    return td_loss(jnp.stack(values), next_value, steps)


def unshared(batch: Batch) -> Batch:
    """The steps that only one critic learns from, where what it has memorised shows."""
    rows = len(batch.state)
    quarter = max(rows // 4, 1)
    return jax.tree.map(
        lambda column: jnp.concatenate([column[:quarter], column[rows - quarter :]]), batch
    )


def measure(advantages: jax.Array) -> Certainty:
    """From each critic's advantage of the logged action over a reconstructed one."""
    first, second = jax.lax.stop_gradient(advantages)
    total, apart = ((first + second) / 2).var(), ((first - second) / 2).var() + 1e-12
    noise = _NOISE_A_DIFFERENCE * apart
    price = _LEAST_PRICE + noise / jnp.maximum(total - noise, noise / _HIGHEST_NOISE)
    return Certainty(jnp.sqrt(total), price, (total - apart) / (total + apart))


def selection_spread(agreement: float) -> float:
    """Where the critics hold more noise than signal, the best of many samples is the luckiest.

    It is also among the furthest from the usual action, so there the samples are drawn closer in.
    """
    noise_share = _NOISE_A_DIFFERENCE * (1 - agreement) / max(1 + agreement, 1e-6)
    return 0.5 if noise_share > 0.5 else 1.0


def agreed_gain(gains: jax.Array) -> Values:
    """A lower bound on the gain at each state, from each critic's."""
    return gains.mean(0) - _DOUBT * jnp.abs(gains[0] - gains[1]) / 2


def size(change: Actions, logged_change: Actions, space: Space) -> jax.Array:
    """The residual's mean square, in units of how far logged actions are from reconstructed ones.

    The gain of a step of one such unit grows as the root of the dimensions, so this does too.
    """
    unit = jnp.sqrt((logged_change**2).mean(0)) + 1e-3 * space.half_range
    return np.sqrt(len(unit)) * ((change / unit) ** 2).mean()
