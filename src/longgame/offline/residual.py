"""ResAct's residual: Δ = f_a([f_h(s_h), f_l(s_l)], ã), and the two regularisers of f_h."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.nn import relu

from longgame.offline.algorithm import settled_mean
from longgame.offline.data import REWARD_CLASSES, Batch, Shape, Space, States
from longgame.offline.networks import MLP, Linear, gaussian_sample

_SLOW_CODE = 16


class Residual(eqx.Module):
    slow_encoder: MLP
    fast_encoder: Linear
    head: MLP
    reward_head: Linear
    shape: Shape = eqx.field(static=True)

    def __init__(
        self,
        shape: Shape,
        hidden: Sequence[int],
        inputs: int,
        outputs: int,
        random: np.random.Generator,
    ) -> None:
        width = hidden[-1]
        self.slow_encoder = MLP([len(shape.slow), (width + 1) // 2, 2 * _SLOW_CODE], random)
        self.fast_encoder = Linear(len(shape.fast), width, random)
        self.head = MLP([_SLOW_CODE + width + inputs, width, outputs], random, last_scale=0.01)
        self.reward_head = Linear(_SLOW_CODE, REWARD_CLASSES, random)
        self.shape = shape

    def __call__(self, state: States, reconstructed: jax.Array) -> jax.Array:
        """Δ when acting, from the mean of z_h."""
        return self._change(self._slow(state)[..., :_SLOW_CODE], state, reconstructed)

    def sampled(
        self, batch: Batch, reconstructed: jax.Array, space: Space, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Δ from a draw of z_h, with the expressiveness and conciseness losses."""
        code, kl = gaussian_sample(self._slow(batch.state), key)
        reward_class = (batch.reward[:, None] > space.reward_edges).sum(-1)
        surprise = optax.softmax_cross_entropy_with_integer_labels(
            self.reward_head(code), reward_class
        )
        change = self._change(code, batch.state, reconstructed)
        return change, settled_mean(surprise, batch), kl.mean()

    def _slow(self, state: States) -> jax.Array:
        return self.slow_encoder(_columns(state, self.shape.slow))

    def _change(self, code: jax.Array, state: States, reconstructed: jax.Array) -> jax.Array:
        fast = relu(self.fast_encoder(_columns(state, self.shape.fast)))
        return self.head(code, fast, jax.lax.stop_gradient(reconstructed))


def _columns(state: States, positions: tuple[int, ...]) -> jax.Array:
    """As slices, which are quicker than a gather and export to ONNX."""
    runs = np.split(np.array(positions), np.flatnonzero(np.diff(positions) > 1) + 1)
    return jnp.concatenate([state[..., int(run[0]) : int(run[-1]) + 1] for run in runs], -1)
