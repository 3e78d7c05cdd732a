"""Imitation of the logged behaviour, by regression or by a conditional VAE. It has no critic.

Vectors are reconstructed by squared error, and items by a likelihood over the catalogue.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from longgame.offline.algorithm import Algorithm, Loss, Nets, Proposal, TrainSettings
from longgame.offline.catalogue import Sample
from longgame.offline.cvae import CVAE
from longgame.offline.data import Actions, Batch, Space, States


class ImitationSettings(TrainSettings):
    vae: bool = False
    kl_weight: float = Field(1.0, ge=0)


@dataclass(frozen=True)
class Imitation(Algorithm[ImitationSettings]):
    Settings = ImitationSettings

    def init(self, random: np.random.Generator) -> Nets:
        hidden, vae = self.settings.hidden, self.settings.vae
        return Nets(
            CVAE(self.shape, hidden, random, stochastic=vae, likelihood=self.shape.has_items)
        )

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        sample_key, latent_key = jax.random.split(key)
        sample = Sample.draw(space, sample_key) if self.shape.has_items else None
        return nets.actor.loss(batch, space, self.settings.kl_weight, sample, latent_key)

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        return space.clip(self._typical(nets, state))

    def propose(self, nets: Nets, state: States, space: Space) -> Proposal:
        query = self._typical(nets, state)
        return Proposal(query, jnp.zeros_like(query))

    @property
    def reconstructs_items(self) -> bool:
        return self.shape.has_items

    def _typical(self, nets: Nets, state: States) -> jax.Array:
        return nets.actor.decode(state, nets.actor.fixed_latents(1))
