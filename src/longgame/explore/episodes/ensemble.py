"""Ensemble RLSVI with prior networks (Osband et al. 2019; Osband, Aslanides and Cassirer 2018).

Member k's values are Q_k = f_k + prior_sd · p_k, where f_k is trained and p_k is random and fixed.
Each member sees the data with its own noise or bootstrap weights. One is drawn for each episode,
and followed greedily.

Three departures make it cheap. A member is trained only when drawn, catching up on what it missed.
Its targets are those of `backup`, which look many steps ahead. And batches favour large errors.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space

from longgame.core.errors import DivergenceError, InputError
from longgame.explore import checks
from longgame.explore.episodes.agent import Agent
from longgame.explore.episodes.backup import graph_of, tree_backup
from longgame.explore.episodes.buffer import Buffer, fingerprint, is_sparse, pack, unpack
from longgame.explore.episodes.perceptron import Layers, new_layers, outputs
from longgame.explore.episodes.spaces import vector_reader

BATCH_SIZE = 128
STEPS_A_ROUND = 32
TRANSITIONS_A_ROUND = 256
MOST_ROUNDS = 16
# So that a pair tried every episode does not crowd out one tried once.
MOST_WEIGHT_OF_A_PAIR = 3
MOST_PARAMETERS = 100_000_000
LARGEST_INPUT = 1e12  # its square must fit in single precision


class EnsembleRLSVI(Agent):
    """Deep exploration with neural networks, for observations that are vectors of order one.

    `prior_sd` is the spread of the members' first guesses, and should be near the size of the best
    return. `randomise` is "bootstrap", or "gaussian" to add noise of `noise_sd` to the rewards.
    It keeps the latest `buffer_size` distinct transitions. A `horizon` cuts episodes short.
    """

    def __init__(
        self,
        observation_size: int,
        n_actions: int,
        *,
        members: int = 20,
        hidden: int = 32,
        prior_sd: float = 1.0,
        randomise: str = "bootstrap",
        noise_sd: float = 0.1,
        discount: float = 0.99,
        learning_rate: float = 0.003,
        buffer_size: int = 20_000,
        horizon: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(n_actions, horizon, seed)
        self.observation_size = checks.whole("observation_size", observation_size)
        sizes = (self.observation_size, checks.whole("hidden", hidden), self.n_actions)
        n_weights = checks.whole("members", members) * hidden * sum(sizes)
        checks.whole("The number of weights in the ensemble", n_weights, high=MOST_PARAMETERS)
        self._prior_sd = checks.number("prior_sd", prior_sd, low=0)
        self._bootstrap = (
            checks.one_of("randomise", randomise, "gaussian", "bootstrap") != "gaussian"
        )
        self._noise_sd = checks.number("noise_sd", noise_sd, low=0)
        self._discount = checks.number("discount", discount, 0, 1)
        self._learning_rate = checks.positive("learning_rate", learning_rate)
        self._buffer = Buffer(checks.whole("buffer_size", buffer_size))
        self._priors = [new_layers(self._rng, sizes, is_prior=True) for _ in range(members)]
        self._members = [_untrained(new_layers(self._rng, sizes, False)) for _ in range(members)]
        self._transitions_missed = np.zeros(members, np.int64)
        self._acting = [0]

    def _plan(self) -> None:
        everyone = list(range(len(self._members)))
        self._acting = [int(self._rng.integers(len(everyone)))] if self._exploring else everyone
        for member in self._acting:
            if self._transitions_missed[member]:
                self._catch_up(member)

    def _values(self, observation: Any, step: int) -> np.ndarray:
        vector = self._vector(observation)
        places = np.flatnonzero(vector)
        total = np.zeros(self.n_actions)
        for member in self._acting:
            for layers, scale in [
                (self._members[member][0], 1),
                (self._priors[member], self._prior_sd),
            ]:
                total += scale * outputs(layers, vector[places] @ layers[0][places])
        return total / len(self._acting)

    def _learn(
        self, observation: Any, action: int, reward: float, following: Any, step: int
    ) -> None:
        ended = following is None
        vector = self._vector(observation)
        places, values = pack(np.array([vector, vector if ended else self._vector(following)]))
        states = [fingerprint(p[v != 0], v[v != 0]) for p, v in zip(places, values, strict=True)]
        if self._bootstrap:
            weights = self._rng.standard_exponential(len(self._members))
            totals = weights * reward
        else:
            weights = np.ones(len(self._members))
            totals = self._rng.normal(reward, self._noise_sd, len(weights))
        key = fingerprint((*states, action, ended))
        if (row := self._buffer.find(key)) is None:
            cells = {"places": places, "values": values, "states": states, "action": action}
            self._buffer.add(key, **cells, continues=not ended, weights=weights, totals=totals)
        else:
            self._buffer.increase(row, weights=weights, totals=totals)
        self._transitions_missed += 1

    def _reader(self, space: Space) -> Callable[[Any], Any]:
        return vector_reader(space, self.observation_size)

    def _catch_up(self, member: int) -> None:
        """Rounds of computing every target afresh, then fitting the member's network to them."""
        from longgame.explore.episodes import training

        buffer = self._buffer
        _, first, states = np.unique(buffer["states"], return_index=True, return_inverse=True)
        places, values = (buffer[n].reshape(states.size, -1)[first] for n in ("places", "values"))
        inputs = unpack(places, values, self.observation_size)
        sparse = is_sparse(places, self.observation_size)
        graph = graph_of(
            states[:, 0] * self.n_actions + buffer["action"],
            states[:, 1],
            self._discount * buffer["continues"],
            buffer["weights"][:, member],
            buffer["totals"][:, member],
        )
        prior = self._prior_sd * outputs(self._priors[member], inputs @ self._priors[member][0])
        state = training.Member(*self._members[member])
        rounds = math.ceil(self._transitions_missed[member] / TRANSITIONS_A_ROUND)
        for _ in range(min(rounds, MOST_ROUNDS)):
            estimates = (prior + outputs(state.layers, inputs @ state.layers[0])).astype(np.float64)
            targets = tree_backup(estimates, graph)
            rows, weights = self._draw_batches(targets - estimates.ravel()[graph.pairs], graph.mass)
            seen, actions = np.divmod(graph.pairs[rows], self.n_actions)
            packed: tuple[Any, Any] = (
                (places[seen], values[seen]) if sparse else (None, inputs[seen])
            )
            batches = training.Batches(
                *packed, actions, targets[rows] - prior[seen, actions], weights
            )
            state = training.fit(state, batches, self._learning_rate)
            if not all(np.isfinite(part).all() for part in state.layers + state.second_moments):
                raise DivergenceError(
                    "Training overflowed, and the networks are as they were before it. Scale "
                    "rewards and observations nearer to one, or lower learning_rate."
                )
        self._members[member] = tuple(state)
        self._transitions_missed[member] = 0

    def _draw_batches(self, errors: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs drawn in proportion to their errors, and weights that undo half of that bias."""
        priority = np.abs(errors) + np.abs(errors).mean() + 1e-12
        chances = np.minimum(mass, MOST_WEIGHT_OF_A_PAIR) * priority
        drawn = self._rng.multinomial(STEPS_A_ROUND * BATCH_SIZE, chances / chances.sum())
        rows = self._rng.permutation(np.repeat(np.arange(len(errors)), drawn))
        rows = rows.reshape(STEPS_A_ROUND, BATCH_SIZE)
        weights = priority[rows] ** -0.5
        return rows, weights / weights.mean()

    def _vector(self, observation: Any) -> np.ndarray:
        vector = checks.array("The observation", observation).ravel()
        if len(vector) != self.observation_size:
            raise InputError(
                f"The observation has {len(vector)} numbers, not {self.observation_size}."
            )
        if np.abs(vector).max() > LARGEST_INPUT:
            raise InputError(
                f"The observation goes beyond ±{LARGEST_INPUT:g}. Scale it nearer to one."
            )
        return vector.astype(np.float32)


def _untrained(layers: Layers) -> tuple[Any, ...]:
    zeros = [np.zeros_like(layer) for layer in layers]
    return layers, zeros, zeros, np.zeros((), np.int32)
