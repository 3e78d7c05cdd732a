"""Implicit Q-learning (Kostrikov, Nair and Levine 2022). It never values an unlogged action.

    V        the upper expectile of min(Q₁′, Q₂′)(s, a) over the logged actions
    critics  y = r + γ V(s′)
    actor    regression on the logged action, weighted by exp(β (Q − V)), capped

Departures: the actor is a Gaussian's mean alone, since only that is used; and advantages come from
the current Q and not its target, in units of the reward's spread, so that β suits any reward.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from longgame.offline.algorithm import Algorithm, Loss, Nets, TrainSettings, settled_mean, td_loss
from longgame.offline.algorithms.td3 import td3_nets
from longgame.offline.data import Actions, Batch, Space, States
from longgame.offline.networks import MLP, Twins


class IQLSettings(TrainSettings):
    expectile: float = Field(0.7, gt=0, lt=1)
    beta: float = Field(3.0, ge=0)
    max_weight: float = Field(100.0, gt=0)


class Critics(NamedTuple):
    q: Twins
    v: MLP


@dataclass(frozen=True)
class IQL(Algorithm[IQLSettings]):
    Settings = IQLSettings

    def init(self, random: np.random.Generator) -> Nets:
        actor, twins = td3_nets(self.settings, self.shape, random)
        value = MLP([self.shape.state, *self.settings.hidden, 1], random, last_scale=0.1)
        return Nets(actor, Critics(twins, value))

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        action, expectile = space.vector(batch.action), self.settings.expectile
        excess = targets.critic.q(batch.state, action).min(0) - nets.critic.v(batch.state)[:, 0]
        v_loss = settled_mean(jnp.where(excess > 0, expectile, 1 - expectile) * excess**2, batch)
        next_value = nets.critic.v(batch.next_state)[:, 0]
        q_loss, metrics = td_loss(nets.critic.q(batch.state, action), next_value, batch)
        return q_loss + v_loss, metrics

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        logged = space.vector(batch.action)
        advantage = nets.critic.q(batch.state, logged).min(0) - nets.critic.v(batch.state)[:, 0]
        weight = jnp.minimum(jnp.exp(self.settings.beta * advantage), self.settings.max_weight)
        error = (((self.act(nets, batch.state, space) - logged) / space.half_range) ** 2).mean(-1)
        loss = (weight * error).mean()
        return loss, {"actor_loss": loss, "reconstruction": error.mean()}

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        return space.squash(nets.actor(state))
