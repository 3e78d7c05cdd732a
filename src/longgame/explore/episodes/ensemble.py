"""Ensemble RLSVI with prior networks (Osband et al. 2019; Osband, Aslanides and Cassirer 2018).

Member k's values are Q_k = f_k + prior_sd · p_k, where f_k is trained and p_k is random and fixed.
Each member sees the data with its own noise or bootstrap weights. One is drawn for each episode,
and followed greedily.

Three departures make it cheap. A member is trained only when drawn, catching up on what it missed.
Its targets are those of `backup`, which look many steps ahead, with the gaps between actions
widened (advantage learning). And batches favour large errors.

A fourth makes it exact where it can be. In a state that it has seen before, to the last digit, the
agent acts on `memory`'s solution of the transitions seen, and asks the network only about the rest.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from gymnasium import Env, Space

from longgame.core.errors import DivergenceError, InputError
from longgame.explore import checks
from longgame.explore.episodes.agent import Agent, Mask
from longgame.explore.episodes.backup import graph_of, tree_backup
from longgame.explore.episodes.buffer import Buffer, fingerprint
from longgame.explore.episodes.memory import States, solve, states_of
from longgame.explore.episodes.perceptron import Layers, new_layers, outputs
from longgame.explore.episodes.scales import ObservationScale, RewardScale
from longgame.explore.episodes.spaces import vector_reader, vector_size
from longgame.explore.keyed_random import new_key

BATCH_SIZE = 128
STEPS_A_ROUND = 32
TRANSITIONS_A_ROUND = 256
MOST_ROUNDS = 16
# So that a pair tried every episode does not crowd out one tried once.
MOST_WEIGHT_OF_A_PAIR = 3
MOST_PARAMETERS = 100_000_000
LARGEST_INPUT = 1e12  # its square must fit in single precision
PRIOR_SD = 0.1  # as a share of the size of a return
# A target is lowered by this share of its action's gap to the best. Where one step changes little,
# the true gaps are smaller than a network's errors.
GAP_WIDENING = 0.8
# Memory takes over once this share of the steps have repeated an earlier one.
SHARE_OF_REPEATS = 0.5


class EnsembleRLSVI(Agent):
    """Deep exploration with neural networks, for observations that are vectors in any units.

    Args:
        observation_size: How many numbers an observation holds.
        n_actions: Actions are numbered from 0 to one less than this.
        members: The number of networks.
        hidden: The width of each of a network's two hidden layers.
        prior_sd: The spread of the members' first guesses about 0, which should be near the size of
            the best return. By default the rewards' scale and offset are learnt.
        randomise: "bootstrap" weights each member's data at random, and "gaussian" adds noise to
            its rewards.
        noise_sd: That noise's sd. By default it is a tenth of the rewards' range.
        discount: What a reward one step later is worth.
        learning_rate: Adam's step size.
        buffer_size: How many of the latest distinct transitions are kept.
        horizon: If given, episodes are cut short after this many steps.
        seed: Makes the draws repeatable.
    """

    _format_1: ClassVar = {
        "_inputs": None,
        "_rewards": None,
        "_learns_units": False,
        "_units": (0.0, 0.0, 1.0),
        "_memory": None,
        "_key": None,
    }

    def __init__(
        self,
        observation_size: int,
        n_actions: int,
        *,
        members: int = 20,
        hidden: int = 32,
        prior_sd: float | None = None,
        randomise: str = "bootstrap",
        noise_sd: float | None = None,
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
        self._learns_units, self._warns = prior_sd is None, prior_sd is not None
        self._prior_sd = PRIOR_SD if prior_sd is None else checks.number("prior_sd", prior_sd, 0)
        self._bootstrap = (
            checks.one_of("randomise", randomise, "gaussian", "bootstrap") != "gaussian"
        )
        self._noise_sd = None if noise_sd is None else checks.number("noise_sd", noise_sd, low=0)
        self._discount = checks.number("discount", discount, 0, 1)
        self._learning_rate = checks.positive("learning_rate", learning_rate)
        self._buffer = Buffer(checks.whole("buffer_size", buffer_size))
        self._priors = [new_layers(self._rng, sizes, is_prior=True) for _ in range(members)]
        self._members = [_untrained(new_layers(self._rng, sizes, False)) for _ in range(members)]
        self._transitions_missed = np.zeros(members, np.int64)
        self._acting = [0]
        self._inputs: ObservationScale | None = ObservationScale(self.observation_size)
        self._rewards: RewardScale | None = RewardScale()
        # The usual reward, what an early ending forgoes of it, and what 1 from a network is worth.
        self._units = (0.0, 0.0, 1.0)
        self._memory: tuple[np.ndarray, np.ndarray] | None = None  # states' keys, and values
        self._key: int | None = None

    @classmethod
    def _sizes(cls, env: Env, settings: dict[str, Any]) -> dict[str, Any]:
        return {"observation_size": vector_size(env.observation_space)}

    def _plan(self) -> None:
        everyone = list(range(len(self._members)))
        self._acting = [int(self._rng.integers(len(everyone)))] if self._exploring else everyone
        self._key = new_key(self._rng) if self._exploring and self._corrects else None
        self._memory = None
        if not len(self._buffer):
            return
        states, recurring = self._take_stock(), self._states_recur()
        for member in self._acting:
            rounds = math.ceil(self._transitions_missed[member] / TRANSITIONS_A_ROUND)
            if recurring:  # the network then matters little, so it is trained seldom
                rounds = min(4 * self._transitions_missed[member] // len(self._buffer), 2)
            if rounds:
                self._catch_up(member, states, min(rounds, MOST_ROUNDS))
        if recurring:
            self._recall(states)

    def _correct(self, step: int) -> None:
        if self._states_recur():
            self._recall(self._take_stock())

    def _states_recur(self) -> bool:
        steps = self._buffer["count"].sum() if self._corrects else 0
        return len(self._buffer) <= (1 - SHARE_OF_REPEATS) * steps

    def _take_stock(self) -> States:
        """The states seen, after bringing the units of rewards and observations up to date."""
        buffer, scale = self._buffer, self._rewards
        if scale is not None and self._learns_units:
            usual = for_ever = 0.0
            if self._discount < 1:
                usual = (scale.first or 0.0) + float(np.median(buffer["total"] / buffer["count"]))
                for_ever = usual / (1 - self._discount)
            forgone = for_ever * scale.ends_early
            self._units = (usual, forgone, max(self._span(scale), abs(forgone)))
        return states_of(buffer, self.observation_size, self._inputs)

    def _span(self, scale: RewardScale) -> float:
        """The size of a discounted return, which runs on past episodes that were cut short."""
        reach = 1 / max(1 - self._discount, 1e-9)
        runs_on = scale.shortest is None and self._discount < 1
        stretch = max(reach / scale.longest, 1) if runs_on else 1
        return min(stretch * scale.span, reach * scale.unit)

    def _centred(self, totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sums of rewards less the usual one, which an early ending forgoes for ever."""
        usual, for_ever, _ = self._units
        first = 0.0 if self._rewards is None else self._rewards.first or 0.0
        forgone = self._discount * for_ever * ~self._buffer["continues"]
        return totals + weights * (first - usual - forgone)

    def _recall(self, states: States) -> None:
        assert self._rewards is not None
        buffer, unit = self._buffer, self._units[2]
        estimates = unit * self._estimates(lambda weights: states.inputs @ weights)
        rewards = self._centred(buffer["total"], buffer["count"])
        span = self._span(self._rewards)
        table = solve(
            buffer, states, estimates, rewards, self._discount, span, self._noise_sd, self._key
        )
        self._memory = (states.keys, table)

    def _estimates(self, project: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The acting members' mean. `project` multiplies the inputs by a first layer's weights."""
        total: Any = np.zeros(self.n_actions)
        for member in self._acting:
            trained, prior = self._members[member][0], self._priors[member]
            total = total + outputs(trained, project(trained[0]))
            total = total + self._prior_sd * outputs(prior, project(prior[0]))
        return total / len(self._acting)

    def _values(self, observation: Any, step: int, mask: Mask) -> np.ndarray:
        usual, granted, _ = self._units
        if usual and not granted and self._rewards is not None:
            left = self._rewards.steps_left(step, math.inf)
            granted = usual * (1 - self._discount**left) / (1 - self._discount)
        return granted + self._values_above_usual(observation, mask)

    def _values_above_usual(self, observation: Any, mask: Mask) -> np.ndarray:
        places, values = self._nonzeros(observation)
        if self._memory is not None:
            (keys, table), key = self._memory, fingerprint(places, values)
            row = min(int(keys.searchsorted(key)), len(keys) - 1)
            if keys[row] == key and -np.inf not in (
                table[row] if mask is None else table[row, mask]
            ):
                return table[row]
        if self._inputs is not None:
            if not self._inputs.factor.any():
                return np.zeros(self.n_actions)  # with no units yet, every action is as good
            places, values = self._inputs.apply(places, values)
        return self._units[2] * self._estimates(lambda weights: values @ weights[places])

    def _learn(
        self, observation: Any, action: int, reward: float, following: Any, mask: Mask, step: int
    ) -> int:
        ended, members = following is None, len(self._members)
        here = self._nonzeros(observation)
        there = here if ended else self._nonzeros(following)
        self._check_reward(reward, 0, self._prior_sd)
        if self._rewards is not None:
            self._rewards.add(reward, step, ended)
            reward -= self._rewards.first or 0.0
        weights = self._rng.standard_exponential(members) if self._bootstrap else np.ones(members)
        sums: dict[str, Any] = {"weights": weights, "totals": weights * reward}
        if not self._bootstrap and self._noise_sd is None:
            sums["noise"] = self._rng.standard_normal(members)  # scaled when the range is known
        elif not self._bootstrap:
            sums["totals"] = self._rng.normal(reward, self._noise_sd or 0.0, members)
        states = [fingerprint(*here), fingerprint(*there)]
        pair, key = states[0] ^ action, fingerprint((*states, action, ended))
        cells: dict[str, Any] = {"states": states, "action": action, "continues": not ended}
        if self._corrects:
            sums |= {"count": 1.0, "total": reward, "squares": reward**2}
            cells["blocked"] = np.zeros(self.n_actions, bool) if mask is None else ~mask
        if (row := self._buffer.find(key)) is None:
            self._buffer.add(key, **_side_by_side(here, there), **cells, **sums)
        else:
            self._buffer.increase(row, **sums)
        if row is None or self._memory is None:
            self._transitions_missed += 1
        return pair

    def _pair(self, observation: Any, action: int, step: int) -> int:
        return fingerprint(*self._nonzeros(observation)) ^ action

    def _visits(self, pair: int) -> float:
        buffer = self._buffer
        return buffer["count"][buffer["states"][:, 0] ^ buffer["action"] == pair].sum()

    def _reader(self, space: Space) -> Callable[[Any], Any]:
        return vector_reader(space, self.observation_size)

    def _catch_up(self, member: int, states: States, rounds: int) -> None:
        """Rounds of computing every target afresh, then fitting the member's network to them."""
        from longgame.explore.episodes import training

        buffer, inputs = self._buffer, states.inputs
        mass = buffer["weights"][:, member]
        totals = self._centred(buffer["totals"][:, member], mass)
        if self._rewards is not None and self._noise_sd is None and not self._bootstrap:
            totals += 0.1 * self._rewards.unit * buffer["noise"][:, member]
        graph = graph_of(
            states.of_rows[:, 0] * self.n_actions + buffer["action"],
            states.of_rows[:, 1],
            self._discount * buffer["continues"],
            mass,
            totals / self._units[2],
        )
        prior = self._prior_sd * outputs(self._priors[member], inputs @ self._priors[member][0])
        state = training.Member(*self._members[member])
        for done in range(rounds):
            estimates = (prior + outputs(state.layers, inputs @ state.layers[0])).astype(np.float64)
            tried = estimates.ravel()[graph.pairs]
            if states.blocked is not None:
                estimates[states.blocked] = estimates.min()
            targets = tree_backup(estimates, graph)
            if self._corrects:
                best = estimates.max(axis=1)[graph.pairs // self.n_actions]
                targets -= GAP_WIDENING * (best - tried).clip(0)
            rows, weights = self._draw_batches(targets - tried, graph.mass)
            seen, actions = np.divmod(graph.pairs[rows], self.n_actions)
            packed: tuple[Any, Any] = (
                (states.places[seen], states.values[seen])
                if states.sparse
                else (None, inputs[seen])
            )
            batches = training.Batches(
                *packed, actions, targets[rows] - prior[seen, actions], weights
            )
            # Actions often differ by less than Adam's jitter, so the steps shrink towards the end.
            slowing = (1 - done / rounds) ** 1.5 if self._corrects else 1
            state = training.fit(state, batches, self._learning_rate * slowing)
            if not all(np.isfinite(part).all() for part in state.layers + state.second_moments):
                raise DivergenceError(
                    "Training overflowed, and the networks are as they were before it. Leave "
                    "prior_sd out, so that the rewards' scale is learnt, or lower learning_rate."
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

    def _nonzeros(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """The places and values of an observation's non-zero numbers."""
        is_numeric = isinstance(observation, np.ndarray) and observation.dtype.kind in "biuf"
        vector = (
            observation if is_numeric else checks.array("The observation", observation)
        ).ravel()
        if len(vector) != self.observation_size:
            raise InputError(
                f"The observation has {len(vector)} numbers, not {self.observation_size}."
            )
        [places] = (vector != 0).nonzero()
        values = vector[places]
        if not (np.abs(values) <= LARGEST_INPUT).all():
            checks.array("The observation", observation)
            raise InputError(
                f"The observation goes beyond ±{LARGEST_INPUT:g}. Scale it nearer to one."
            )
        return places.astype(np.int32), values.astype(np.float32)


def _side_by_side(*vectors: tuple[np.ndarray, np.ndarray]) -> dict[str, np.ndarray]:
    shape = (len(vectors), max(1, *(len(places) for places, _ in vectors)))
    packed = {"places": np.zeros(shape, np.int32), "values": np.zeros(shape, np.float32)}
    for row, (places, values) in enumerate(vectors):
        packed["places"][row, : len(places)], packed["values"][row, : len(places)] = places, values
    return packed


def _untrained(layers: Layers) -> tuple[Any, ...]:
    zeros = [np.zeros_like(layer) for layer in layers]
    return layers, zeros, zeros, np.zeros((), np.int32)
