"""ResAct where an action is an item. The parts are those of `resact.py`; they act on logits.

    reconstruct   β(i | s, c) = softmax(D(s, c) · key_i), trained by its likelihood
    correct       π(i | s, c) = softmax((D(s, c) + Δ) · key_i), to maximise E_π[Q] − α KL(π ‖ β)
    select        the item with the highest Q among π's n most likely

Squared error on item vectors makes a poor recommender, and a critic is only right about real
items. Here it scores nothing else, and Δ learns to lift the items that it prefers anywhere in
the catalogue, including those that n draws from β would miss. The gradient is that of the variance
of α log(π / β) − Q over drawn items (Richter et al. 2020). On draws from π it is the policy
gradient; drawing from β as well keeps it alive where π would collapse to one item.

On a log, returns are too noisy to show who suits what, so Q has three parts:

    Q(s, i) = critic(s, i) + effect_i + κ × response(s, i)

The effects are known before training. `response` predicts the immediate feedback beyond the item's
usual, which is far easier to learn, and κ is what the log shows such feedback to be worth later.
The critic is fitted to the returns alone, so it may count a part of the others again. Fitted to
what they leave, it memorises sessions' returns, and so learns to cancel them.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from longgame.offline.algorithm import Algorithm, Loss, Nets, Proposal, td_loss
from longgame.offline.algorithms.resact import (
    Actor,
    ResActSettings,
    cautious,
    consensus,
    regularisers,
    scale_gradient,
)
from longgame.offline.catalogue import Sample, draw_columns
from longgame.offline.cvae import CVAE, query_outputs, to_query
from longgame.offline.data import Actions, Batch, Queries, Space, States, Values
from longgame.offline.networks import Critic, Twins
from longgame.offline.residual import Residual

_DRAWS = 6  # items that the critic scores at each step of the policy gradient
_LATENTS = 4  # averaged when acting


@dataclass(frozen=True)
class ItemResAct(Algorithm[ResActSettings]):
    Settings = ResActSettings

    def init(self, random: np.random.Generator) -> Nets:
        settings, shape = self.settings, self.shape
        cvae = CVAE(shape, settings.hidden, random, stochastic=settings.vae, likelihood=True)
        residual = Residual(shape, settings.hidden, shape.key, query_outputs(shape), random)
        critic = Twins.new(shape, settings.hidden, settings.layer_norm, random)
        response = Critic(shape, settings.hidden[:1], False, random) if self._responds else None
        return Nets(Actor(cvae, residual if settings.residual else None, response), critic)

    def critic_loss(
        self, nets: Nets, targets: Nets, batch: Batch, space: Space, key: jax.Array
    ) -> Loss:
        sample_key, latent_key, draw_key = jax.random.split(key, 3)
        actor, state = targets.actor, batch.next_state
        query = actor.cvae.decode(state, actor.cvae.prior(len(state), latent_key))
        sample = Sample.draw(space, sample_key)
        logits = sample.scores(query + self._shift(actor, state, query), batch.period, space)
        count = self.settings.target_candidates
        items = sample.items[draw_columns(logits + sample.log_weight, count, draw_key)]
        next_values = targets.critic(state[:, None], space.vectors[items])
        values = nets.critic(batch.state, space.vectors[batch.action])
        return td_loss(values, cautious(self.settings, next_values).max(-1), batch)

    def actor_loss(self, nets: Nets, batch: Batch, space: Space, key: jax.Array) -> Loss:
        settings, (cvae, residual, response, _) = self.settings, nets.actor
        sample_key, vae_key, latent_key, code_key, draw_key = jax.random.split(key, 5)
        sample = Sample.draw(space, sample_key)
        kl_weight = 1.0 if settings.kl_weight is None else settings.kl_weight
        loss, metrics = cvae.loss(batch, space, kl_weight, sample, vae_key)
        if response is not None:
            error = (response(batch.state, space.vectors[batch.action]) - batch.response) ** 2
            loss, metrics["response_error"] = loss + error.mean(), error.mean()
        if residual is None and not settings.decoder_gradient:
            return loss, metrics

        # The policy gradient costs several critic passes a step, so it takes half of the batch.
        batch = jax.tree.map(lambda column: column[: (len(column) + 1) // 2], batch)
        decoded = cvae.decode(batch.state, cvae.prior(len(batch.state), latent_key))
        query = scale_gradient(decoded, settings.decoder_gradient)
        if residual is not None:
            output, surprise, kl = residual.sampled(batch, decoded, space, code_key)
            query += to_query(self.shape, output, batch.state)
            loss += regularisers(settings, surprise, kl, metrics)

        def log_chance(query: Queries) -> jax.Array:
            return jax.nn.log_softmax(sample.scores(query, batch.period, space) + sample.log_weight)

        policy, behaviour = log_chance(query), stop_gradient(log_chance(decoded))
        departure = (jnp.exp(policy) * (policy - behaviour)).sum(-1).mean()
        columns = draw_columns(jnp.logaddexp(policy, behaviour), _DRAWS, draw_key)
        items = sample.items[columns]
        pairs = batch.state[:, None], space.vectors[items]
        values = nets.critic.first(*pairs) + self._response_value(nets.actor, *pairs, space)
        values = stop_gradient(values + space.effect[items])
        advantage = values - values.mean(-1, keepdims=True)
        if settings.normalise_values:
            advantage /= advantage.std() + 1e-6
        lift = jnp.take_along_axis(policy - behaviour, columns, -1)
        lift -= lift.mean(-1, keepdims=True)
        loss += (settings.residual_penalty * lift**2 / 2 - advantage * lift).mean()
        spread = 1 - jnp.exp(2 * policy).sum(-1).mean()  # the chance that two draws differ
        return loss, metrics | {"residual_size": departure, "sample_spread": spread}

    def propose(self, nets: Nets, state: States, space: Space) -> Proposal:
        cvae = nets.actor.cvae
        query = cvae.decode(state[:, None], cvae.fixed_latents(_LATENTS)).mean(1)
        return Proposal(query, self._shift(nets.actor, state, query))

    def act(self, nets: Nets, state: States, space: Space) -> Actions:
        raise NotImplementedError("Items are chosen from `propose` and `value`.")

    def value(self, nets: Nets, state: States, action: Actions, space: Space) -> Values:
        learnt = consensus(self.settings, nets.critic(state, action))
        return learnt + self._response_value(nets.actor, state, action, space)

    @property
    def candidates(self) -> int:
        return self.settings.candidates

    @property
    def reconstructs_items(self) -> bool:
        return not self.settings.decoder_gradient

    @property
    def _responds(self) -> bool:
        return self.shape.has_response and self.settings.response_model

    def _response_value(self, actor: Actor, state: States, action: Actions, space: Space) -> Values:
        if actor.response is None:
            return jnp.zeros(())
        return space.response_value * actor.response(state, action)

    def _shift(self, actor: Actor, state: States, query: Queries) -> Queries:
        if actor.residual is None:
            return jnp.zeros_like(query)
        return to_query(self.shape, actor.residual(state, query), state)
