"""Batch-constrained Q-learning (Fujimoto, Meger and Precup 2019).

    candidates   a_i = D(s, c_i) + ξ(s, D(s, c_i)), with ξ bounded by Φ and c_i clipped to ±0.5
    critics      y = r + γ max_i [λ min(Q₁′, Q₂′) + (1 − λ) max(Q₁′, Q₂′)](s′, a_i)
    acting       the candidate with the highest Q₁

Departure: it shares ResAct's VAE, with the same repair against collapse.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from longgame.offline.algorithm import Algorithm, Loss, Nets, TrainSettings, td_loss
from longgame.offline.cvae import CVAE
from longgame.offline.data import Actions, Batch, Space, States
from longgame.offline.networks import MLP, Twins, best_of


class BCQSettings(TrainSettings):
    actor_every: int = Field(2, ge=1, le=10)
    candidates: int = Field(20, ge=1, le=1000)
    target_candidates: int = Field(4, ge=1, le=100)
    perturbation: float = Field(0.05, ge=0)  # a share of half the range
    caution: float = Field(0.75, ge=0, le=1)
    kl_weight: float = Field(0.05, ge=0)
    latent_clip: float = Field(0.5, gt=0)


class Actor(NamedTuple):
    cvae: CVAE
    perturber: MLP


@dataclass(frozen=True)
class BCQ(Algorithm[BCQSettings]):
    Settings = BCQSettings

    def init(self, random: np.random.Generator) -> Nets:
        shape, hidden = self.shape, self.settings.hidden
        perturber = MLP([shape.state + shape.action, *hidden, shape.action], random)
        critic = Twins.new(shape, hidden, self.settings.layer_norm, random)
        return Nets(Actor(CVAE(shape, hidden, random), perturber), critic)

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        settings, state = self.settings, batch.next_state[:, None]
        actor = Actor(nets.actor.cvae, targets.actor.perturber)
        latents = jax.random.normal(
            key, (len(state), settings.target_candidates, actor.cvae.latent)
        )
        twins = targets.critic(state, self._candidates(actor, state, latents, space))
        mixed = settings.caution * twins.min(0) + (1 - settings.caution) * twins.max(0)
        return td_loss(nets.critic(batch.state, space.vector(batch.action)), mixed.max(-1), batch)

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        vae_key, latent_key = jax.random.split(key)
        cvae = nets.actor.cvae
        loss, metrics = cvae.loss(batch, space, self.settings.kl_weight, None, vae_key)
        latents = cvae.prior(len(batch.state), latent_key)
        action = self._candidates(nets.actor, batch.state, latents, space)
        return loss - nets.critic.first(batch.state, action).mean(), metrics

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        latents = nets.actor.cvae.fixed_latents(self.settings.candidates)
        actions = self._candidates(nets.actor, state[:, None], latents, space)
        return best_of(actions, nets.critic.first(state[:, None], actions))

    def _candidates(self, actor: Actor, state: States, latents: jax.Array, space: Space) -> Actions:
        clip = self.settings.latent_clip
        action = jax.lax.stop_gradient(actor.cvae.decode(state, jnp.clip(latents, -clip, clip)))
        nudge = self.settings.perturbation * jnp.tanh(actor.perturber(state, action))
        return space.clip(action + space.half_range * nudge)
