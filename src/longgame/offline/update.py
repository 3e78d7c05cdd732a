"""The compiled part of training: many gradient steps as one program."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from longgame.offline.algorithm import Algorithm, Metrics, Nets
from longgame.offline.data import Batch, Space
from longgame.offline.devices import kept_whole, split_by_row

_ADAM = optax.scale_by_adam()
# Under JAX 0.10, Eigen multiplies these small matrices faster than the default, YNNPACK.
_COMPILER_OPTIONS = (
    {"xla_cpu_experimental_ynn_fusion_type": ""} if jax.__version_info__[:2] == (0, 10) else {}
)


class Learner(NamedTuple):
    nets: Nets
    targets: Nets
    moments: Nets  # Adam's, for each network


class Schedule(NamedTuple):
    """Passed as arrays, so that another seed or length of run needs no new compilation."""

    seed: np.uint32
    rounds: np.int32
    rows: np.int32  # the pool is padded beyond them


def new_learner(algorithm: Algorithm) -> Learner:
    nets = algorithm.init(np.random.default_rng(algorithm.settings.seed))
    shapes = jax.eval_shape(lambda: Nets(*map(_ADAM.init, nets)))
    zeros = jax.tree.map(lambda leaf: jax.device_put(np.zeros(leaf.shape, leaf.dtype)), shapes)
    return Learner(nets, nets, zeros)


@partial(jax.jit, static_argnums=0, compiler_options=_COMPILER_OPTIONS)
def run_rounds(
    algorithm: Algorithm,
    learner: Learner,
    pool: Batch,
    space: Space,
    schedule: Schedule,
    first: jax.Array,
    last: jax.Array,
) -> tuple[Learner, Metrics]:
    """Rounds `first` to `last`, and their mean metrics.

    A round is `actor_every` critic steps and one actor step. Its randomness depends on the seed
    and its number alone, so a run gives the same result however it is cut up.
    """
    one_round = partial(_round, algorithm, pool, space, schedule)

    def advance(number: jax.Array, carry: tuple[Learner, Metrics]) -> tuple[Learner, Metrics]:
        learner, metrics = one_round(carry[0], number)
        return learner, jax.tree.map(jnp.add, carry[1], metrics)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(one_round, learner, first)[1])
    learner, totals = jax.lax.fori_loop(first, last, advance, (learner, zeros))
    return kept_whole(learner), jax.tree.map(lambda total: total / (last - first), totals)


def _round(
    algorithm: Algorithm,
    pool: Batch,
    space: Space,
    schedule: Schedule,
    learner: Learner,
    number: jax.Array,
) -> tuple[Learner, Metrics]:
    settings, (nets, targets, moments) = algorithm.settings, learner
    key = jax.random.fold_in(jax.random.key(schedule.seed, impl="unsafe_rbg"), number)
    keys = jax.random.split(key, 2 + settings.actor_every)
    row_key, actor_key, critic_keys = keys[0], keys[1], keys[2:]
    draws = jax.random.randint(row_key, (len(critic_keys), settings.batch_size), 0, schedule.rows)
    if algorithm.splits_data:
        quarter = 4 * np.arange(settings.batch_size) // settings.batch_size
        draws = jnp.minimum(draws - draws % 4 + quarter, schedule.rows - 1)
    floor = settings.final_learning_rate
    pace = floor + (1 - floor) * (1 + jnp.cos(jnp.pi * number / schedule.rounds)) / 2
    actor, critic = nets
    actor_moments, critic_moments = moments

    def batch(rows: jax.Array) -> Batch:
        rows = split_by_row(rows)
        return jax.tree.map(lambda column: column.at[rows].get(mode="promise_in_bounds"), pool)

    def critic_step(carry: tuple[Any, Any], steps: Batch, key: jax.Array) -> Any:
        critic, moments = carry
        gradient, metrics = jax.grad(
            lambda own: algorithm.critic_loss(Nets(actor, own), targets, steps, space, key),
            has_aux=True,
        )(critic)
        rate, decay = pace * settings.critic_learning_rate, settings.critic_weight_decay
        return _descend(critic, gradient, moments, rate, decay), metrics

    def repeated(carry: tuple[Any, Any], drawn: tuple[jax.Array, jax.Array]) -> Any:
        after, metrics = critic_step(carry[1], batch(drawn[0]), drawn[1])
        return (carry[1][0], after), metrics

    # The actor's step and the critic's last one start from the same weights and batch. With one
    # step of each, the compiler then runs once any pass that they share. With more, a loop over all
    # of the critic's steps is compiled once.
    steps, before, metrics = batch(draws[-1]), critic, {}
    if critic is not None and settings.actor_every > 1:
        start = critic, (critic, critic_moments)
        (before, (critic, critic_moments)), each = jax.lax.scan(
            repeated, start, (draws, critic_keys)
        )
        metrics = {name: values[-1] for name, values in each.items()}
    elif critic is not None:
        (critic, critic_moments), metrics = critic_step(
            (critic, critic_moments), steps, critic_keys[0]
        )
    gradient, actor_metrics = jax.grad(
        lambda actor: algorithm.actor_loss(Nets(actor, before), steps, space, actor_key),
        has_aux=True,
    )(actor)
    rate, decay = pace * settings.actor_learning_rate, settings.actor_weight_decay
    actor, actor_moments = _descend(actor, gradient, actor_moments, rate, decay)

    nets = Nets(actor, critic)
    targets = optax.incremental_update(nets, targets, settings.tau * settings.actor_every)
    return Learner(nets, targets, Nets(actor_moments, critic_moments)), metrics | actor_metrics


def _descend(
    network: Any, gradient: Any, moments: Any, rate: jax.Array, decay: float
) -> tuple[Any, Any]:
    """AdamW, with decay on the matrices alone."""
    direction, moments = _ADAM.update(gradient, moments)

    def step(weight: jax.Array, towards: jax.Array) -> jax.Array:
        return weight - rate * (towards + decay * weight if decay and weight.ndim > 1 else towards)

    return jax.tree.map(step, network, direction), moments
