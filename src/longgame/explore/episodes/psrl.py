"""Posterior sampling for reinforcement learning (Osband, Russo and Van Roy 2013).

Draw one MDP from the posterior, solve it, and follow its plan for a whole episode.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.weights import HypothesisWeights, log
from longgame.explore.episodes.agent import Agent
from longgame.explore.episodes.planning import backward_pass, check_table_size, checked_mdp
from longgame.explore.episodes.spaces import state_reader
from longgame.explore.saving import Part

Mdps = Iterable[tuple[ArrayLike, ArrayLike]]


class PSRL(Agent):
    """By default, the prior is Dirichlet over next states and normal over mean rewards.

    With `hypotheses`, a list of (transitions, rewards) as for `value_iteration`, it is the finite
    `prior` over those, and rewards must match exactly unless `noise_sd` is given.

    `resample="step"` draws again before every action. It is the control that shows why not to.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        horizon: int,
        *,
        hypotheses: Mdps | None = None,
        prior: ArrayLike | None = None,
        prior_mean: float = 0.0,
        prior_sd: float = 1.0,
        noise_sd: float | None = None,
        resample: str = "episode",
        seed: int | None = None,
    ) -> None:
        super().__init__(n_actions, checks.whole("horizon", horizon), seed)
        self.n_states = checks.whole("n_states", n_states)
        self._resample = checks.one_of("resample", resample, "episode", "step")
        shape = (horizon, self.n_states, self.n_actions)
        noise = None if noise_sd is None else checks.positive("noise_sd", noise_sd)
        self._posterior: FiniteMdps | DirichletMdps
        if hypotheses is not None:
            self._posterior = FiniteMdps(shape, hypotheses, prior, noise)
        elif prior is not None:
            raise InputError("prior gives the chances of hypotheses, and there are none.")
        else:
            self._posterior = DirichletMdps(shape, prior_mean, prior_sd, noise or 0.5)
        self._action_values = np.empty(0)

    def _plan(self) -> None:
        self._action_values = self._posterior.plan(self._rng if self._exploring else None)

    def act(self, observation: Any) -> int:
        action = super().act(observation)
        self._planned = self._resample == "episode"
        return action

    def _values(self, observation: Any, step: int) -> np.ndarray:
        return self._action_values[step, self._state(observation)].copy()

    def _learn(
        self, observation: Any, action: int, reward: float, following: Any, step: int
    ) -> None:
        next_state = None if following is None else self._state(following)
        self._posterior.update(step, self._state(observation), action, reward, next_state)

    def _reader(self, space: Space) -> Callable[[Any], Any]:
        return state_reader(space, self.n_states)

    def _state(self, observation: Any) -> int:
        return checks.whole("The state", observation, 0, self.n_states - 1)


class DirichletMdps(Part):
    """Each pair's next state, or termination, has a Dirichlet prior worth one observation."""

    def __init__(
        self, shape: tuple[int, int, int], prior_mean: float, prior_sd: float, noise_sd: float
    ) -> None:
        self._horizon, n_states, n_actions = shape
        size = n_states * n_actions * max(n_states + 1, self._horizon)
        check_table_size("states × actions × the larger of states and horizon", size)
        self._concentrations = np.full((n_states, n_actions, n_states + 1), 1 / (n_states + 1))
        prior_visits = (noise_sd / checks.positive("prior_sd", prior_sd)) ** 2
        self._visits = np.full((n_states, n_actions), prior_visits)
        self._totals = self._visits * checks.number("prior_mean", prior_mean)
        self._noise_sd = noise_sd

    def plan(self, rng: np.random.Generator | None) -> np.ndarray:
        """The action values of a draw or, without a generator, of the mean MDP."""
        weights, rewards = self._concentrations, self._totals / self._visits
        if rng is not None:
            weights = rng.standard_gamma(weights)
            rewards = rng.normal(rewards, self._noise_sd / np.sqrt(self._visits))
        transitions = weights[..., :-1] / weights.sum(axis=-1, keepdims=True)
        return backward_pass(transitions[None], rewards[None], self._horizon)

    def update(self, step: int, state: int, action: int, reward: float, after: int | None) -> None:
        self._concentrations[state, action, -1 if after is None else after] += 1
        self._visits[state, action] += 1
        self._totals[state, action] += reward


class FiniteMdps(Part):
    """Finitely many MDPs, each solved once."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        hypotheses: Mdps,
        prior: ArrayLike | None,
        noise_sd: float | None,
    ) -> None:
        self._mdps = [checked_mdp(*hypothesis, shape[0]) for hypothesis in hypotheses]
        if {rewards.shape[1:] for _, rewards in self._mdps} != {shape[1:]}:
            raise InputError(
                f"hypotheses must be MDPs of {shape[1]} states and {shape[2]} actions."
            )
        self._plans = np.array([_impatient_plan(*mdp, shape[0]) for mdp in self._mdps])
        self._weights = HypothesisWeights(len(self._mdps), prior)
        self._noise_sd = noise_sd

    def plan(self, rng: np.random.Generator | None) -> np.ndarray:
        """The action values of a draw or, without a generator, of the likeliest MDP."""
        weights = self._weights
        return self._plans[weights.posterior().argmax() if rng is None else weights.draw(rng)]

    def update(self, step: int, state: int, action: int, reward: float, after: int | None) -> None:
        chances, errors = np.empty((2, len(self._mdps)))
        for i, (transitions, rewards) in enumerate(self._mdps):
            moves, payments = transitions[step % len(transitions)], rewards[step % len(rewards)]
            errors[i] = reward - payments[state, action]
            if after is not None:
                chances[i] = moves[state, action, after]
            elif step == self._plans.shape[1] - 1:
                chances[i] = 1  # at the horizon, an episode may end in any state
            else:
                absorbing = (moves.diagonal(axis1=0, axis2=2) == 1).all(axis=0)
                chances[i] = moves[state, action, absorbing].sum()
        if self._noise_sd is None:
            evidence = log(chances * (np.abs(errors) <= 1e-6 * max(1, abs(reward))))
        else:
            evidence = log(chances) - (errors / self._noise_sd) ** 2 / 2
        if not self._weights.weigh(evidence):
            ending = "the end of the episode" if after is None else f"state {after}"
            raise InputError(
                f"No remaining hypothesis allows action {action} in state {state} to pay "
                f"{reward:g} and lead to {ending}. If rewards are noisy, give noise_sd."
            )


def _impatient_plan(transitions: np.ndarray, rewards: np.ndarray, horizon: int) -> np.ndarray:
    """Action values in which ties go to the action that pays soonest, given time enough.

    So a drawn MDP is pursued even when its reward is out of this episode's reach.
    """
    values = backward_pass(transitions, rewards, horizon)
    eventual = backward_pass(transitions[-1:], rewards[-1:], rewards.shape[1], discount=0.9)[0]
    best = values == values.max(axis=-1, keepdims=True)
    preference = np.where(best, eventual, -np.inf)
    passed_over = best & (preference < preference.max(axis=-1, keepdims=True))
    return np.where(passed_over, np.nextafter(values, -np.inf), values)
