"""A likelihood over the catalogue, made affordable by scoring a sample of it."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longgame.offline.data import Batch, Queries, Space

NEGATIVES = 256


def item_keys(vectors: jax.Array, popularity: jax.Array) -> jax.Array:
    """What a query multiplies: the item's vector, its popularity, and minus half its square."""
    return jnp.concatenate([vectors, popularity, -0.5 * (vectors**2).sum(-1, keepdims=True)], -1)


class Sample(NamedTuple):
    """Items that stand in for the catalogue, for one batch (Bengio and Senécal 2008).

    Each counts for 1 / its expected number of draws. A small catalogue stands for itself.
    """

    items: jax.Array
    log_weight: jax.Array
    complete: bool

    @classmethod
    def draw(cls, space: Space, key: jax.Array) -> "Sample":
        n_items = len(space.vectors)
        if n_items <= NEGATIVES:
            return cls(jnp.arange(n_items), jnp.zeros(n_items), True)
        spots = (jnp.arange(NEGATIVES) + jax.random.uniform(key, (NEGATIVES,))) / NEGATIVES
        items = jnp.minimum(jnp.searchsorted(space.frequency, spots), n_items - 1)
        chance = space.frequency[items] - jnp.where(items > 0, space.frequency[items - 1], 0)
        return cls(items, -jnp.log(NEGATIVES * jnp.maximum(chance, 1e-9)), False)

    def scores(self, query: Queries, period: jax.Array, space: Space) -> jax.Array:
        """query · key, for each step and each sampled item, with the step's own popularity."""
        vectors, popularity = space.vectors[self.items], space.popularity[:, self.items]
        periods, _, kinds = popularity.shape
        # One product serves all periods: a step's popularity weights go in its own period's slot.
        size = vectors.shape[-1]
        slots = jax.nn.one_hot(period, periods)[:, :, None] * query[:, None, size:-1]
        wide = jnp.concatenate([query[:, :size], slots.reshape(len(query), -1), query[:, -1:]], -1)
        by_item = popularity.transpose(1, 0, 2).reshape(len(vectors), periods * kinds)
        return wide @ item_keys(vectors, by_item).T

    def log_likelihood(self, query: Queries, batch: Batch, space: Space) -> jax.Array:
        """Log probability of each logged item under softmax(query · key)."""
        keys = item_keys(space.vectors[batch.action], space.popularity[batch.period, batch.action])
        own = (query * keys).sum(-1)
        others = self.scores(query, batch.period, space) + self.log_weight
        if batch.barred.shape[1]:
            is_barred = reduce(
                jnp.logical_or, (each[:, None] == self.items for each in batch.barred.T)
            )
            others = jnp.where(is_barred & (self.items != batch.action[:, None]), -1e9, others)
        if self.complete:
            return own - jax.nn.logsumexp(others, -1)
        others = jnp.where(self.items == batch.action[:, None], -1e9, others)
        return own - jnp.logaddexp(own, jax.nn.logsumexp(others, -1))


def draw_columns(logits: jax.Array, count: int, key: jax.Array) -> jax.Array:
    """`count` stratified draws from each row's softmax."""
    size = logits.shape[-1]
    # On a CPU this product is several times quicker than cumsum.
    total = jax.nn.softmax(jax.lax.stop_gradient(logits)) @ np.triu(np.ones((size, size), "f4"))
    spots = (jnp.arange(count) + jax.random.uniform(key, (len(logits), count))) / count
    return jnp.minimum((total[:, None] < spots[..., None]).sum(-1), size - 1)
