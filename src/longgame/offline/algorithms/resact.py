"""ResAct for vector actions (Xue et al., ICLR 2023).

    reconstruct   ã = D(s, c), trained by ‖ã − a‖² + KL(C(s, a) ‖ N(0, I))
    correct       π(s, c) = ã + Δ(s, ã), trained by the deterministic policy gradient
    select        the π(s, c) with the highest Q₁, among n latents c ~ N(0, I)
    critics       y = r + γ min(Q₁′, Q₂′)(s′, π′(s′))

Departures, each of which `PAPER` undoes:
- Actions are standardised and the KL term is weighed down, or the n samples come out the same.
- Δ follows the critics' certainty (`certainty.py`). Otherwise it runs to where they are wrong, they
  learn from their own value of it, and the error grows as long as training lasts. Δ is also
  bounded, and the critics have LayerNorm and weight decay.
- Q is divided by its spread between actions, so that the weights suit any reward.
- The policy gradient reaches the decoder with a weight.
- Selection is by the critics' mean, among fixed latents.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from pydantic import Field

from longgame.offline import certainty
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
    target_step: float = Field(1.0, ge=0, le=1)  # the share of Δ that the critics' target takes
    target_noise: float = Field(0.0, ge=0)  # in standard deviations of the actions
    selection: Literal["mean", "paper"] = "mean"
    latent_spread: float = Field(1.0, ge=0)
    twin_critics: bool = True
    certainty: bool = True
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
    "target_step": 1.0,
    "target_noise": 0.0,
    "selection": "paper",
    "latent_spread": 1.0,
    "certainty": False,
    "catalogue_likelihood": False,
    "kl_weight": 1.0,
    "residual_bound": None,
    "residual_penalty": 0.0,
    "normalise_values": False,
    "decoder_gradient": 1.0,
    "conciseness": 0.5,
}
FOR_VECTORS = {
    "critic_learning_rate": 2e-3,
    "critic_weight_decay": 0.3,
    "actor_learning_rate": 5e-3,  # any slower, and a short run copies a sharp controller badly
    "target_candidates": 1,
    "residual_penalty": 0.6,
}
# How ResAct behaved in files that were saved before these settings existed.
FORMAT_1 = {"selection": "mean", "latent_spread": 1.0, "certainty": False}
_KL_WEIGHT = 0.5


class Actor(NamedTuple):
    cvae: CVAE
    residual: Residual | None
    response: Critic | None = None  # predicts immediate feedback; see `resact_items.py`
    step: Any = None  # for vectors, the share of the learnt change to use; 1 while training


@dataclass(frozen=True)
class ResAct(Algorithm[ResActSettings]):
    Settings = ResActSettings

    def init(self, random: np.random.Generator) -> Nets:
        settings, shape = self.settings, self.shape
        cvae = CVAE(shape, settings.hidden, random, stochastic=settings.vae)
        residual = Residual(shape, settings.hidden, shape.action, shape.action, random)
        critic = Twins.new(shape, settings.hidden, settings.layer_norm, random)
        step = jax.device_put(np.float32(1))
        return Nets(Actor(cvae, residual if settings.residual else None, None, step), critic)

    @property
    def splits_data(self) -> bool:
        return self.settings.certainty and self.settings.twin_critics

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        settings, actor = self.settings, targets.actor
        shape = len(batch.state), settings.target_candidates, actor.cvae.latent
        latents = jax.random.normal(key, shape)
        next_state = batch.next_state[:, None]
        if not settings.target_step:
            actor = actor._replace(residual=None)
        action = self._policy(actor, next_state, latents, settings.target_step, space)
        if settings.target_noise:
            noise = jax.random.normal(jax.random.fold_in(key, 1), action.shape)
            action = self._allowed(action + settings.target_noise * noise, space)
        next_value = cautious(settings, targets.critic(next_state, action)).max(-1)
        if self.splits_data:
            return certainty.jackknife_loss(nets.critic, next_value, batch, space)
        return td_loss(nets.critic(batch.state, space.vector(batch.action)), next_value, batch)

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        settings, cvae, residual = self.settings, nets.actor.cvae, nets.actor.residual
        vae_key, latent_key, code_key = jax.random.split(key, 3)
        kl_weight = _KL_WEIGHT if settings.kl_weight is None else settings.kl_weight
        loss, metrics = cvae.loss(batch, space, kl_weight, None, vae_key)
        few = cvae.decode(batch.state[:8, None], cvae.fixed_latents(8))
        metrics["sample_spread"] = few.std(axis=1).mean()

        if self.splits_data:
            batch = certainty.unshared(batch)
        decoded = cvae.decode(batch.state, cvae.prior(len(batch.state), latent_key))
        change = jnp.zeros_like(decoded)
        if residual is not None:
            raw, surprise, kl = residual.sampled(batch, decoded, space, code_key)
            change = self._bounded(raw)
            loss += regularisers(settings, surprise, kl, metrics)
            metrics["residual_size"] = jnp.sqrt((change**2).mean())
        action = self._allowed(scale_gradient(decoded, settings.decoder_gradient) + change, space)
        logged = space.vector(batch.action)

        if self.splits_data:
            start = self._allowed(stop_gradient(decoded), space)
            at_start = nets.critic(batch.state, start)
            known = certainty.measure(nets.critic(batch.state, logged) - at_start)
            gain = certainty.agreed_gain(nets.critic(batch.state, action) - at_start)
            unit, size = known.spread, known.price * certainty.size(change, logged - start, space)
            metrics["critic_agreement"] = known.agreement
        else:
            gain = nets.critic.first(batch.state, action)
            unit = stop_gradient(gain - nets.critic.first(batch.state, logged)).std()
            size = (change**2).mean()
        if settings.normalise_values:
            gain /= unit + 1e-6
        return loss + settings.residual_penalty * size - gain.mean(), metrics

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        settings, cvae = self.settings, nets.actor.cvae
        count = settings.candidates if settings.vae else 1
        is_random = settings.selection == "paper" and settings.vae
        latents = cvae.random_latents(state, count) if is_random else cvae.fixed_latents(count)
        state, step = state[:, None], nets.actor.step
        actions = self._policy(
            nets.actor, state, step * settings.latent_spread * latents, step, space
        )
        return best_of(actions, self.value(nets, state, actions, space))

    def value(self, nets: Nets, state: States, action: Actions, space: Space) -> Values:
        return consensus(self.settings, nets.critic(state, action))

    def shorter_steps(self, nets: Nets) -> dict[float, Nets]:
        """The step scales the latents and the residual, so at 0 the policy is the log's usual."""
        steps = () if self.shape.has_items else (0.5, 0.25, 0.0)
        actors = {
            step: nets.actor._replace(step=jax.device_put(np.float32(step))) for step in steps
        }
        return {step: nets._replace(actor=actor) for step, actor in actors.items()}

    def selection_alone(self, nets: Nets) -> Nets | None:
        if self.shape.has_items or not self.settings.vae:
            return None
        silent = jax.tree.map(jnp.zeros_like, nets.actor.residual)
        return nets._replace(actor=nets.actor._replace(residual=silent))

    def _policy(
        self, actor: Actor, state: States, latents: jax.Array, step: Any, space: Space
    ) -> Actions:
        action = actor.cvae.decode(state, latents)
        if actor.residual is not None:
            action += step * self._bounded(actor.residual(state, action))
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
    uses_both = settings.twin_critics and settings.selection == "mean"
    return twin_values.mean(0) if uses_both else twin_values[0]


def regularisers(
    settings: ResActSettings, surprise: jax.Array, kl: jax.Array, metrics: Metrics
) -> jax.Array:
    metrics.update(expressiveness=surprise, conciseness=kl)
    return settings.expressiveness * surprise + settings.conciseness * kl
