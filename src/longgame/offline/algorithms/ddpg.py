"""DDPG (Lillicrap et al. 2016), used offline as it is.

critic   y = r + γ Q′(s′, π′(s′))
actor    maximise Q(s, π(s))
"""

from dataclasses import dataclass

import jax
import numpy as np

from longgame.offline.algorithm import Algorithm, Loss, Nets, TrainSettings, td_loss
from longgame.offline.data import Actions, Batch, Space, States
from longgame.offline.networks import MLP, Critic


@dataclass(frozen=True)
class DDPG(Algorithm[TrainSettings]):
    Settings = TrainSettings

    def init(self, random: np.random.Generator) -> Nets:
        shape, hidden = self.shape, self.settings.hidden
        actor = MLP([shape.state, *hidden, shape.action], random)
        return Nets(actor, Critic(shape, hidden, self.settings.layer_norm, random))

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        next_value = targets.critic(batch.next_state, self.act(targets, batch.next_state, space))
        return td_loss(nets.critic(batch.state, space.vector(batch.action)), next_value, batch)

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        loss = -nets.critic(batch.state, self.act(nets, batch.state, space)).mean()
        return loss, {"actor_loss": loss}

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        return space.squash(nets.actor(state))
