"""TD3+BC (Fujimoto and Gu 2021): TD3's critics, and an actor that is also pulled to the log.

    actor   maximise α Q₁(s, π(s)) / mean |Q₁| − mean (π(s) − a)²

Distances are measured with each action dimension scaled to −1…1, as in the paper's tasks.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from longgame.offline.algorithm import Algorithm, Loss, Nets
from longgame.offline.algorithms.td3 import TD3Settings, td3_critic_loss, td3_nets
from longgame.offline.data import Actions, Batch, Space, States, Values


class TD3BCSettings(TD3Settings):
    alpha: float = Field(2.5, ge=0)


def relative_value(value: Values, space: Space) -> jax.Array:
    """mean Q / mean |Q|, with Q counted from its true zero."""
    size = jax.lax.stop_gradient(jnp.abs(value + space.value_offset).mean())
    return value.mean() / (size + 1e-6)


@dataclass(frozen=True)
class TD3BC(Algorithm[TD3BCSettings]):
    Settings = TD3BCSettings

    def init(self, random: np.random.Generator) -> Nets:
        return td3_nets(self.settings, self.shape, random)

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        return td3_critic_loss(self.settings, nets, targets, batch, space, key)

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        action = self.act(nets, batch.state, space)
        distance = (((action - space.vector(batch.action)) / space.half_range) ** 2).mean()
        value = relative_value(nets.critic.first(batch.state, action), space)
        loss = distance - self.settings.alpha * value
        return loss, {"actor_loss": loss, "reconstruction": distance}

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        return space.squash(nets.actor(state))
