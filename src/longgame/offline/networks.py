"""The building blocks. Each takes any number of leading batch dimensions."""

from collections.abc import Sequence
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import relu

from longgame.offline.data import Actions, Shape, States, Values


class Linear(eqx.Module):
    """Stored as (inputs, outputs), so that a batch multiplies with no transpose."""

    weight: jax.Array
    bias: jax.Array

    def __init__(
        self, inputs: int, outputs: int, random: np.random.Generator, scale: float = 1.0
    ) -> None:
        # Drawn by NumPy: JAX would compile one small program for every shape.
        bound = scale / np.sqrt(inputs)
        self.weight = jax.device_put(random.uniform(-bound, bound, (inputs, outputs)).astype("f4"))
        self.bias = jax.device_put(np.zeros(outputs, "f4"))

    def __call__(self, x: jax.Array) -> jax.Array:
        return x @ self.weight + self.bias


class MLP(eqx.Module):
    layers: tuple[Linear, ...]

    def __init__(
        self, sizes: Sequence[int], random: np.random.Generator, last_scale: float = 1.0
    ) -> None:
        *inner, last = pairwise(sizes)
        self.layers = (
            *(Linear(*pair, random) for pair in inner),
            Linear(*last, random, last_scale),
        )

    def __call__(self, *parts: jax.Array) -> jax.Array:
        x = joined(self.layers[0], parts)
        for layer in self.layers[1:]:
            x = layer(relu(x))
        return x


def joined(layer: Linear, parts: Sequence[jax.Array]) -> jax.Array:
    """`layer` on the parts laid end to end. A state shared by n candidates is multiplied once."""
    if len({part.shape[:-1] for part in parts}) == 1:
        return layer(jnp.concatenate(parts, -1))
    total, start = layer.bias, 0
    for part in parts:
        total = total + part @ layer.weight[start : start + part.shape[-1]]
        start += part.shape[-1]
    return total


def memories(shape: Shape, state: States) -> list[Actions]:
    return [state[..., start : start + shape.action] for start in shape.memories]


class Critic(eqx.Module):
    """Q(s, a). It is also told how like the action is to each of the state's item memories."""

    layers: tuple[Linear, ...]
    shape: Shape = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def __init__(
        self, shape: Shape, hidden: Sequence[int], layer_norm: bool, random: np.random.Generator
    ) -> None:
        inputs = shape.state + shape.action + len(shape.memories)
        self.layers = MLP([inputs, *hidden, 1], random, last_scale=0.1).layers
        self.shape, self.layer_norm = shape, layer_norm

    def features(self, state: States, action: Actions) -> jax.Array:
        """The last hidden layer."""
        parts = [state, action]
        if self.shape.memories:
            likeness = [(memory * action).sum(-1) for memory in memories(self.shape, state)]
            parts.append(2 * jnp.stack(likeness, -1))
        x = self._activate(joined(self.layers[0], parts))
        for layer in self.layers[1:-1]:
            x = self._activate(layer(x))
        return x

    def _activate(self, x: jax.Array) -> jax.Array:
        return relu(jax.nn.standardize(x, epsilon=1e-5) if self.layer_norm else x)

    def __call__(self, state: States, action: Actions) -> Values:
        return self.layers[-1](self.features(state, action))[..., 0]


class Twins(eqx.Module):
    """Two critics. The lower of their values damps overestimation (Fujimoto et al. 2018)."""

    first: Critic
    second: Critic

    @classmethod
    def new(
        cls, shape: Shape, hidden: Sequence[int], layer_norm: bool, random: np.random.Generator
    ) -> "Twins":
        return cls(*(Critic(shape, hidden, layer_norm, random) for _ in range(2)))

    def __call__(self, state: States, action: Actions) -> jax.Array:
        return jnp.stack([self.first(state, action), self.second(state, action)])


def best_of(candidates: Actions, values: Values) -> Actions:
    """Each row's candidate of the highest value."""
    is_best = values.argmax(-1)[:, None] == np.arange(values.shape[-1], dtype=np.int32)
    return (candidates * is_best[..., None]).sum(1)


def gaussian_sample(parameters: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A draw from N(mean, sd) given [mean, log sd], and that Gaussian's KL from N(0, I)."""
    mean, log_sd = jnp.split(parameters, 2, axis=-1)
    log_sd = jnp.clip(log_sd, -5, 2)
    kl = 0.5 * (mean**2 + jnp.exp(2 * log_sd) - 1 - 2 * log_sd).sum(-1)
    return mean + jnp.exp(log_sd) * jax.random.normal(key, mean.shape), kl
