"""ResAct for vector actions (Xue et al., ICLR 2023).

    reconstruct   ã = D(s, c), trained by ‖ã − a‖² + KL(C(s, a) ‖ N(0, I))
    correct       π(s, c) = ã + Δ(s, ã), trained by the deterministic policy gradient
    select        the π(s, c) with the highest Q, among n latents
    critics       y = r + γ min(Q₁′, Q₂′)(s′, π′(s′))

Departures, each of which `PAPER` undoes:
- Actions are standardised and the KL term is weighed down, or the n samples come out the same.
- Δ is bounded and penalised, and the critics have LayerNorm, or Δ runs to where they are wrong.
- Q is divided by its spread between actions, so that the weights suit any reward.
- The policy gradient reaches the decoder with a weight.
- The target also selects, so that the critics value the policy that is used.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from pydantic import Field

from longgame.offline.algorithm import Algorithm, Loss, Metrics, Nets, TrainSettings, td_loss
from longgame.offline.cvae import CVAE
from longgame.offline.data import Actions, Batch, Space, States, Values
from longgame.offline.networks import Critic, Twins, best_of
from longgame.offline.residual import Residual


class ResActSettings(TrainSettings):
    layer_norm: bool = True
    critic_learning_rate: float = Field(3e-3, gt=0)
    critic_weight_decay: float = Field(0.05, ge=0)
    actor_every: int = Field(2, ge=1, le=10)
    vae: bool = True
    residual: bool = True
    candidates: int = Field(20, ge=1, le=1000)
    target_candidates: int = Field(4, ge=1, le=100)
    twin_critics: bool = True
    catalogue_likelihood: bool = True
    response_model: bool = True
    kl_weight: float | None = Field(None, ge=0)  # by default, what suits the kind of action
    residual_bound: float | None = Field(2.0, gt=0)
    residual_penalty: float = Field(0.3, ge=0)
    normalise_values: bool = True
    decoder_gradient: float = Field(0.0, ge=0)
    expressiveness: float = Field(0.05, ge=0)
    conciseness: float = Field(0.005, ge=0)


PAPER = {
    "batch_size": 4096,
    "actor_learning_rate": 5e-6,
    "critic_learning_rate": 5e-5,
    "final_learning_rate": 1.0,
    "actor_weight_decay": 0.0,
    "critic_weight_decay": 0.0,
    "actor_every": 1,
    "layer_norm": False,
    "standardise_actions": False,
    "candidates": 20,
    "target_candidates": 1,
    "catalogue_likelihood": False,
    "kl_weight": 1.0,
    "residual_bound": None,
    "residual_penalty": 0.0,
    "normalise_values": False,
    "decoder_gradient": 1.0,
    "conciseness": 0.5,
}
_KL_WEIGHT = 0.5


class Actor(NamedTuple):
    cvae: CVAE
    residual: Residual | None
    response: Critic | None = None  # predicts immediate feedback; see `resact_items.py`


@dataclass(frozen=True)
class ResAct(Algorithm[ResActSettings]):
    Settings = ResActSettings

    def init(self, random: np.random.Generator) -> Nets:
        settings, shape = self.settings, self.shape
        cvae = CVAE(shape, settings.hidden, random, stochastic=settings.vae)
        residual = Residual(shape, settings.hidden, shape.action, shape.action, random)
        critic = Twins.new(shape, settings.hidden, settings.layer_norm, random)
        return Nets(Actor(cvae, residual if settings.residual else None), critic)

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        actor, count = targets.actor, self.settings.target_candidates
        latents = jax.random.normal(key, (len(batch.state), count, actor.cvae.latent))
        next_state = batch.next_state[:, None]
        next_values = targets.critic(next_state, self._policy(actor, next_state, latents, space))
        values = nets.critic(batch.state, space.vector(batch.action))
        return td_loss(values, cautious(self.settings, next_values).max(-1), batch)

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        settings, (cvae, residual, _) = self.settings, nets.actor
        vae_key, latent_key, code_key = jax.random.split(key, 3)
        kl_weight = _KL_WEIGHT if settings.kl_weight is None else settings.kl_weight
        loss, metrics = cvae.loss(batch, space, kl_weight, None, vae_key)

        decoded = cvae.decode(batch.state, cvae.prior(len(batch.state), latent_key))
        action = scale_gradient(decoded, settings.decoder_gradient)
        if residual is not None:
            raw, surprise, kl = residual.sampled(batch, decoded, space, code_key)
            change = self._bounded(raw)
            action, size = action + change, (change**2).mean()
            loss += settings.residual_penalty * size
            loss += regularisers(settings, surprise, kl, metrics)
            metrics["residual_size"] = jnp.sqrt(size)

        value = nets.critic.first(batch.state, self._allowed(action, space))
        if settings.normalise_values:
            logged = nets.critic.first(batch.state, space.vector(batch.action))
            value /= stop_gradient((value - logged).std()) + 1e-6
        few = cvae.decode(batch.state[:8, None], cvae.fixed_latents(8))
        return loss - value.mean(), metrics | {"sample_spread": few.std(axis=1).mean()}

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        count = self.settings.candidates if self.settings.vae else 1
        state = state[:, None]
        actions = self._policy(nets.actor, state, nets.actor.cvae.fixed_latents(count), space)
        return best_of(actions, self.value(nets, state, actions, space))

    def value(self, nets: Nets, state: States, action: Actions, space: Space) -> Values:
        return consensus(self.settings, nets.critic(state, action))

    def _policy(self, actor: Actor, state: States, latents: jax.Array, space: Space) -> Actions:
        action = actor.cvae.decode(state, latents)
        if actor.residual is not None:
            action += self._bounded(actor.residual(state, action))
        return self._allowed(action, space)

    def _bounded(self, change: Actions) -> Actions:
        bound = self.settings.residual_bound
        return change if bound is None else bound * jnp.tanh(change / bound)

    def _allowed(self, action: Actions, space: Space) -> Actions:
        return action if self.settings.residual_bound is None else space.clip(action)


def scale_gradient(x: jax.Array, weight: float) -> jax.Array:
    return stop_gradient(x) + weight * (x - stop_gradient(x)) if weight else stop_gradient(x)


def cautious(settings: ResActSettings, twin_values: jax.Array) -> jax.Array:
    return twin_values.min(0) if settings.twin_critics else twin_values[0]


def consensus(settings: ResActSettings, twin_values: jax.Array) -> jax.Array:
    return twin_values.mean(0) if settings.twin_critics else twin_values[0]


def regularisers(
    settings: ResActSettings, surprise: jax.Array, kl: jax.Array, metrics: Metrics
) -> jax.Array:
    metrics.update(expressiveness=surprise, conciseness=kl)
    return settings.expressiveness * surprise + settings.conciseness * kl
