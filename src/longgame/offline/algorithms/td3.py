"""TD3 (Fujimoto, van Hoof and Meger 2018), used offline as it is.

    critics   y = r + γ min(Q₁′, Q₂′)(s′, π′(s′) + clipped noise)
    actor     maximise Q₁(s, π(s)), every second step

Nothing holds the actor near the data, which is what this baseline shows.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from longgame.offline.algorithm import Algorithm, Loss, Nets, TrainSettings, td_loss
from longgame.offline.data import Actions, Batch, Shape, Space, States
from longgame.offline.networks import MLP, Twins


class TD3Settings(TrainSettings):
    actor_every: int = Field(2, ge=1, le=10)
    target_noise: float = Field(0.2, ge=0)  # this and the next are shares of half the range
    target_noise_clip: float = Field(0.5, ge=0)


def td3_nets(settings: TrainSettings, shape: Shape, random: np.random.Generator) -> Nets:
    actor = MLP([shape.state, *settings.hidden, shape.action], random)
    return Nets(actor, Twins.new(shape, settings.hidden, settings.layer_norm, random))


def smoothed_next_action(
    settings: TD3Settings, targets: Nets, batch: Batch, space: Space, key: jax.Array
) -> Actions:
    action = space.squash(targets.actor(batch.next_state))
    noise = settings.target_noise * jax.random.normal(key, action.shape)
    noise = jnp.clip(noise, -settings.target_noise_clip, settings.target_noise_clip)
    return space.clip(action + space.half_range * noise)


def td3_critic_loss(
    settings: TD3Settings, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
) -> Loss:
    next_action = smoothed_next_action(settings, targets, batch, space, key)
    next_value = targets.critic(batch.next_state, next_action).min(0)
    return td_loss(nets.critic(batch.state, space.vector(batch.action)), next_value, batch)


@dataclass(frozen=True)
class TD3(Algorithm[TD3Settings]):
    Settings = TD3Settings

    def init(self, random: np.random.Generator) -> Nets:
        return td3_nets(self.settings, self.shape, random)

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        return td3_critic_loss(self.settings, nets, targets, batch, space, key)

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        loss = -nets.critic.first(batch.state, self.act(nets, batch.state, space)).mean()
        return loss, {"actor_loss": loss}

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        return space.squash(nets.actor(state))
