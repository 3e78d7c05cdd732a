"""Posterior sampling for reinforcement learning (Osband, Russo and Van Roy 2013).

Draw one MDP from the posterior, solve it, and follow its plan for a whole episode.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from gymnasium import Env, Space
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.weights import HypothesisWeights, log
from longgame.explore.episodes.agent import Agent, Mask
from longgame.explore.episodes.drawn_mdps import DrawnMdps
from longgame.explore.episodes.planning import backward_pass, checked_mdp
from longgame.explore.episodes.spaces import state_reader, tabular_sizes
from longgame.explore.saving import Part

Mdps = Iterable[tuple[ArrayLike, ArrayLike]]


class PSRL(Agent):
    """Posterior sampling: each episode follows the best plan for one MDP drawn from the belief.

    By default, the prior is Dirichlet over next states and normal over mean rewards.

    Args:
        n_states: States are numbered from 0 to one less than this.
        n_actions: Actions are numbered likewise.
        horizon: The most steps in an episode.
        hypotheses: If given, the only MDPs possible: (transitions, rewards) as for
            `value_iteration`. Rewards must then match exactly, unless `noise_sd` is given.
        prior: The probability of each hypothesis. By default they are equal.
        prior_mean: An untried action's mean reward. By default it is the median of those tried; if
            you give `prior_sd`, the default is 0.
        prior_sd: The doubt about that mean. By default it is learnt.
        noise_sd: The spread of a reward about its mean. By default it is learnt for each pair.
        resample: "episode", or "step" to draw before every action, which shows why not to.
        seed: Makes the draws repeatable.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        horizon: int,
        *,
        hypotheses: Mdps | None = None,
        prior: ArrayLike | None = None,
        prior_mean: float | None = None,
        prior_sd: float | None = None,
        noise_sd: float | None = None,
        resample: str = "episode",
        seed: int | None = None,
    ) -> None:
        super().__init__(n_actions, checks.whole("horizon", horizon), seed)
        self.n_states = checks.whole("n_states", n_states)
        self._resample = checks.one_of("resample", resample, "episode", "step")
        shape = (horizon, self.n_states, self.n_actions)
        noise = None if noise_sd is None else checks.positive("noise_sd", noise_sd)
        self._posterior: Any
        if hypotheses is not None:
            self._posterior = FiniteMdps(shape, hypotheses, prior, noise)
        elif prior is not None:
            raise InputError("prior gives the chances of hypotheses, and there are none.")
        else:
            self._posterior = DrawnMdps(shape, prior_mean, prior_sd, noise)
        self._corrects = hypotheses is None
        self._warns = self._corrects and prior_sd is not None
        self._action_values = np.empty(0)

    @classmethod
    def _sizes(cls, env: Env, settings: dict[str, Any]) -> dict[str, Any]:
        return tabular_sizes(env, settings)

    def _plan(self) -> None:
        self._action_values = self._posterior.plan(self._rng if self._exploring else None)

    def _correct(self, step: int) -> None:
        self._action_values = self._posterior.replan(step)

    def _pick(self, values: np.ndarray) -> int:
        self._planned = self._resample == "episode"
        return super()._pick(values)

    def _values(self, observation: Any, step: int, mask: Mask) -> np.ndarray:
        state = self._state(observation)
        if self._corrects:
            self._posterior.note_mask(state, mask)
            allowed = slice(None) if mask is None else mask
            if self._action_values[step, state, allowed].min() == -np.inf:
                self._correct(step)  # the plan had ruled out an action that is allowed after all
        return self._action_values[step, state].copy()

    def _learn(
        self, observation: Any, action: int, reward: float, following: Any, mask: Mask, step: int
    ) -> int:
        state, posterior = self._state(observation), self._posterior
        next_state = None if following is None else self._state(following)
        if self._warns:
            sd = np.hypot(posterior.prior_sd, posterior.noise_sd or 0)
            self._check_reward(reward, posterior.prior_mean, sd)
        posterior.update(step, state, action, reward, next_state)
        if self._corrects and mask is not None:
            posterior.note_mask(next_state, mask)
        return action * self.n_states + state

    def _pair(self, observation: Any, action: int, step: int) -> int:
        return action * self.n_states + self._state(observation)

    def _visits(self, pair: int) -> float:
        return self._posterior.visits[pair]

    def _reader(self, space: Space) -> Callable[[Any], Any]:
        return state_reader(space, self.n_states)

    def _state(self, observation: Any) -> int:
        return checks.whole("The state", observation, 0, self.n_states - 1)


class DirichletMdps(Part):
    """The posterior in files of format 1: a full table, with a prior worth one observation."""

    _horizon: int
    _concentrations: np.ndarray
    _visits: np.ndarray
    _totals: np.ndarray
    _noise_sd: float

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
