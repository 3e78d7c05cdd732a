"""ReBRAC (Tarasov et al. 2023): TD3+BC with LayerNorm, and a penalty in the target as well.

    critics   y = r + γ (min(Q₁′, Q₂′)(s′, a′) − β₂ ‖a′ − â′‖²),  a′ = π′(s′) + clipped noise
    actor     maximise min(Q₁, Q₂)(s, π(s)) / mean |Q| − β₁ ‖π(s) − a‖²

Departure: transitions do not hold the next logged action â′, so a regression on the state, trained
alongside, stands in for it. That changes the penalty by a term that the policy does not affect.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from pydantic import Field

from longgame.offline.algorithm import Algorithm, Loss, Nets, td_loss
from longgame.offline.algorithms.td3 import TD3Settings, smoothed_next_action, td3_nets
from longgame.offline.algorithms.td3_bc import relative_value
from longgame.offline.data import Actions, Batch, Space, States
from longgame.offline.networks import MLP


class ReBRACSettings(TD3Settings):
    layer_norm: bool = True
    actor_penalty: float = Field(0.01, ge=0)
    critic_penalty: float = Field(0.01, ge=0)


class Actor(NamedTuple):
    policy: MLP
    logged: MLP


@dataclass(frozen=True)
class ReBRAC(Algorithm[ReBRACSettings]):
    Settings = ReBRACSettings

    def init(self, random: np.random.Generator) -> Nets:
        policy, critic = td3_nets(self.settings, self.shape, random)
        logged = MLP([self.shape.state, self.settings.hidden[0], self.shape.action], random)
        return Nets(Actor(policy, logged), critic)

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        action = smoothed_next_action(self.settings, Nets(targets.actor.policy), batch, space, key)
        distance = _distance(action, nets.actor.logged(batch.next_state), space)
        next_value = targets.critic(batch.next_state, action).min(0)
        values = nets.critic(batch.state, space.vector(batch.action))
        return td_loss(values, next_value - self.settings.critic_penalty * distance, batch)

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        action, logged = self.act(nets, batch.state, space), space.vector(batch.action)
        value = relative_value(nets.critic(batch.state, action).min(0), space)
        loss = self.settings.actor_penalty * _distance(action, logged, space).mean() - value
        error = _distance(nets.actor.logged(batch.state), logged, space).mean()
        return loss + error, {"actor_loss": loss, "reconstruction": error}

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        return space.squash(nets.actor.policy(state))


def _distance(one: Actions, other: Actions, space: Space) -> jax.Array:
    return (((one - other) / space.half_range) ** 2).sum(-1)
