"""How far ResAct's residual may go, from how well its two critics agree.

Critics that learn from the same steps memorise the same noise, and so agree where both are wrong.
Here each learns from its own half of the steps. What they then share is signal, and what they
differ by is noise. With A_k = Q_k(s, a) − Q_k(s, ã) at the logged actions:

    noise = Var((A₁ − A₂) / 2)        signal = Var((A₁ + A₂) / 2) − noise

The residual maximises its agreed gain, less a price on its size:

    (mean G_k − |G₁ − G₂| / 4) / sd(A)  −  penalty × (floor + noise / signal) × size

where G_k = Q_k(s, ã + Δ) − Q_k(s, ã). Critics that overfit drift apart, so training on raises the
price. Size is counted in the log's own variation at a state, so a narrow log allows a short step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longgame.offline.data import Actions, Space, Values

_LEAST_PRICE = 0.07  # even critics that agree know little about actions far from the log
_HIGHEST_NOISE = 20.0  # as a multiple of the signal
_DOUBT = 0.5  # standard errors taken off the gain


class Certainty(NamedTuple):
    spread: jax.Array  # of the value, between the actions that the log takes at one state
    price: jax.Array
    agreement: jax.Array  # the correlation of the critics' advantages


def measure(advantages: jax.Array) -> Certainty:
    """From each critic's advantage of the logged action over a reconstructed one."""
    first, second = jax.lax.stop_gradient(advantages)
    total, noise = ((first + second) / 2).var(), ((first - second) / 2).var() + 1e-12
    price = _LEAST_PRICE + noise / jnp.maximum(total - noise, noise / _HIGHEST_NOISE)
    return Certainty(jnp.sqrt(total), price, (total - noise) / (total + noise))


def agreed_gain(gains: jax.Array) -> Values:
    """A lower bound on the gain at each state, from each critic's."""
    return gains.mean(0) - _DOUBT * jnp.abs(gains[0] - gains[1]) / 2


def size(change: Actions, logged_change: Actions, space: Space) -> jax.Array:
    """The residual's mean square, in units of how far logged actions are from reconstructed ones.

    The gain of a step of one such unit grows as the root of the dimensions, so this does too.
    """
    unit = jnp.sqrt((logged_change**2).mean(0)) + 1e-3 * space.half_range
    return np.sqrt(len(unit)) * ((change / unit) ** 2).mean()
