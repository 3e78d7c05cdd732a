"""The conditional VAE that reconstructs the logged behaviour: encoder C(s, a), decoder D(s, c)."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from longgame.offline.algorithm import Loss
from longgame.offline.catalogue import Sample
from longgame.offline.data import Batch, Shape, Space, States
from longgame.offline.networks import MLP, gaussian_sample, memories

_LARGEST_LATENT = 16
_DRAWS = 4093  # a prime
_MEMORY_GAIN = 4.0  # memories have length under 1, and logits need a range of several units


class CVAE(eqx.Module):
    """Decodes to an action, or with `likelihood` to a query whose softmax covers the catalogue.

    Without `stochastic` there is no latent, and it is plain regression.
    """

    encoder: MLP | None
    decoder: MLP
    shape: Shape = eqx.field(static=True)
    latent: int = eqx.field(static=True)
    likelihood: bool = eqx.field(static=True)

    def __init__(
        self,
        shape: Shape,
        hidden: Sequence[int],
        random: np.random.Generator,
        *,
        stochastic: bool = True,
        likelihood: bool = False,
    ) -> None:
        self.shape, self.likelihood = shape, likelihood
        self.latent = min(shape.action, _LARGEST_LATENT) if stochastic else 0
        sizes = [shape.state + shape.action, hidden[0], 2 * self.latent]
        self.encoder = MLP(sizes, random) if stochastic else None
        outputs = query_outputs(shape) if likelihood else shape.action
        self.decoder = MLP([shape.state + self.latent, *hidden, outputs], random, last_scale=0.1)

    def decode(self, state: States, latent: jax.Array) -> jax.Array:
        output = self.decoder(state, latent)
        if not self.likelihood:
            return output
        # An untrained decoder follows popularity alone.
        kinds = self.shape.popularities
        start = np.r_[np.zeros(self.shape.action), np.full(kinds, 1 / kinds), 0]
        return to_query(self.shape, output, state) + start

    def prior(self, rows: int, key: jax.Array) -> jax.Array:
        return jax.random.normal(key, (rows, self.latent))

    def fixed_latents(self, count: int) -> np.ndarray:
        """An even spread of `count` latents. Fixed, so that acting is a function of the state."""
        strata = np.tile(np.arange(count)[:, None], self.latent)
        shuffled = np.random.default_rng(0).permuted(strata, axis=0)
        return ndtri((shuffled + 0.5) / count).astype(np.float32)

    def random_latents(self, state: States, count: int) -> jax.Array:
        """`count` draws from N(0, I) for each state, which seeds them, so that acting repeats.

        The draws come from a table, so that ONNX gives the same ones. The state is rounded, so
        that its last bits, which differ between machines, do not change them.
        """
        random = np.random.default_rng(0)
        table = random.standard_normal((_DRAWS + count, self.latent), np.float32)
        mixer = random.integers(1, _DRAWS, state.shape[-1], np.int32)
        seed = jnp.abs((jnp.round(16 * state).astype(jnp.int32) * mixer).sum(-1, keepdims=True))
        first = seed - _DRAWS * jax.lax.div(seed, np.int32(_DRAWS))  # jax2onnx fails on %
        return jnp.asarray(table)[first + np.arange(count, dtype=np.int32)]

    def loss(
        self, batch: Batch, space: Space, kl_weight: float, sample: Sample | None, key: jax.Array
    ) -> Loss:
        action = space.vector(batch.action)
        latent, kl = jnp.zeros((len(action), 0)), jnp.zeros(())
        if self.encoder is not None:
            latent, kl = gaussian_sample(self.encoder(batch.state, action), key)
        decoded = self.decode(batch.state, latent)
        if sample is None:
            error = ((decoded - action) ** 2).sum(-1).mean()
        else:
            error = -sample.log_likelihood(decoded, batch, space).mean()
        return error + kl_weight * kl.mean(), {"reconstruction": error, "latent_kl": kl.mean()}


def query_outputs(shape: Shape) -> int:
    return shape.key + len(shape.memories)


def to_query(shape: Shape, output: jax.Array, state: States) -> jax.Array:
    """Part of a network's output is the query; the rest says how much of each memory to add."""
    direction = output[..., : shape.action]
    for index, memory in enumerate(memories(shape, state)):
        direction = direction + _MEMORY_GAIN * output[..., shape.key + index, None] * memory
    return jnp.concatenate([direction, output[..., shape.action : shape.key]], -1)
