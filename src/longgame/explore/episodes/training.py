"""Fitting one network to given targets: a run of Adam steps, compiled as one JAX program."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from longgame.explore.episodes.perceptron import Layers, outputs


class Batches(NamedTuple):
    """Each has shape (steps, batch, ...). Inputs are packed, or dense if `places` is None."""

    places: Any
    values: Any
    actions: Any
    targets: Any
    weights: Any


class Member(NamedTuple):
    """A network and Adam's state."""

    layers: Layers
    first_moments: Layers
    second_moments: Layers
    steps: Any


def fit(member: Member, batches: Batches, learning_rate: float) -> Member:
    return jax.tree.map(np.asarray, _fit(member, batches, learning_rate))


@jax.jit
def _fit(member: Member, batches: Batches, learning_rate: float) -> Member:
    def step(member: Member, batch: Batches) -> tuple[Member, None]:
        gradients = jax.grad(_loss)(member.layers, batch)
        state = optax.ScaleByAdamState(member.steps, member.first_moments, member.second_moments)
        directions, state = optax.scale_by_adam().update(gradients, state)
        layers = jax.tree.map(lambda x, d: x - learning_rate * d, member.layers, directions)
        return Member(layers, state.mu, state.nu, state.count), None

    return jax.lax.scan(step, member, batches)[0]


def _loss(layers: Layers, batch: Batches) -> jax.Array:
    if batch.places is None:
        projected = batch.values @ layers[0]
    else:
        projected = (layers[0][batch.places] * batch.values[..., None]).sum(axis=1)
    values = outputs(layers, projected)
    chosen = (values * jax.nn.one_hot(batch.actions, values.shape[1])).sum(axis=1)
    return jnp.mean(batch.weights * (chosen - batch.targets) ** 2)
