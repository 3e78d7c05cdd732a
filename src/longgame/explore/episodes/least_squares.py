"""What LSVI and RLSVI share: the data, the prior, and the fit once an episode.

Where the prior is learnt, a value is `offset` for each step left, plus what the family fits. So
the fit sees rewards less the offset, and an episode that terminates early forgoes the offsets left.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from longgame.explore import checks
from longgame.explore.episodes.agent import Agent, Mask
from longgame.explore.episodes.buffer import Buffer, fingerprint
from longgame.explore.episodes.families import Features, Regression, Table
from longgame.explore.episodes.scales import RewardScale

BUFFER_SIZE = 50_000
LEAST_NOISE_SD = 0.1  # as a share of the rewards' range
# A prior this many times the size of a return makes an untried action worth a costly journey.
PRIOR_SPANS = 10
# Beside the offset a step costs nothing. If a draw were worth as much at the last step as at the
# first, the agent would put off trying it, and learn one thing an episode.
HASTE = 0.5


class LeastSquaresAgent(Agent):
    """Keeps counts and sums for each distinct transition, and refits once an episode."""

    horizon: int
    _separate_rewards = False
    _format_1: ClassVar = {
        "_learnt": (),
        "_scale": None,
        "_origin": 0.0,
        "_offset": 0.0,
        "_prior_draw": None,
    }

    def _set_up(
        self,
        family: Table | Features,
        prior: tuple[float | None, float | None],
        noise_sd: float | None,
        stationary: bool,
        buffer_size: int | None,
    ) -> None:
        self._family = family
        mean, sd = prior
        given = {"offset": sd if mean is None else mean, "prior_sd": sd, "noise_sd": noise_sd}
        self._learnt = tuple(name for name, value in given.items() if value is None)
        self._prior_mean = checks.number("prior_mean", 0 if mean is None else mean)
        self._prior_sd: Any = checks.positive("prior_sd", 1 if sd is None else sd)
        self._noise_sd = checks.positive("noise_sd", 1 if noise_sd is None else noise_sd)
        self._warns = sd is not None
        self._stages = 1 if stationary else self.horizon
        size = None if buffer_size is None else checks.whole("buffer_size", buffer_size)
        self._buffer = Buffer(size)
        self._scale = RewardScale() if self._learnt else None
        # Sums are of rewards less `origin`, which keeps their precision under a large shift.
        self._origin = self._offset = 0.0
        self._prior_draw: np.ndarray | None = None
        self._thetas = np.empty(0)

    def _plan(self) -> None:
        self._prior_draw = None
        self._rescale()
        if self._exploring:
            self._draw()
        self._thetas = self._fit(self._drawn_regression())

    def _correct(self, step: int) -> None:
        self._rescale()
        self._thetas = self._fit(self._drawn_regression(), step)

    @abstractmethod
    def _draw(self) -> None:
        """Draw whatever is held for an episode."""

    def _draw_prior(self) -> None:
        self._prior_draw = self._rng.standard_normal((self._stages, self._family.size))

    def _rescale(self) -> None:
        if (scale := self._scale) is None:
            return
        if "offset" in self._learnt:
            self._offset = self._usual_reward(scale)
        if "prior_sd" in self._learnt:
            wide = max(PRIOR_SPANS * scale.span, self.horizon * scale.unit)
            self._prior_sd = wide / self._family.magnitudes()
        if "noise_sd" in self._learnt:
            self._noise_sd = LEAST_NOISE_SD * scale.unit

    def _usual_reward(self, scale: RewardScale) -> float:
        """Zero if that is plausible, since a user's features need not be able to undo an offset."""
        return min(max(0.0, scale.low), scale.high)

    @property
    def _forgone(self) -> float:
        """What terminating costs for each step that was left."""
        return self._offset if self._scale is not None and self._scale.ends_early else 0.0

    def _plain_regression(self) -> Regression:
        prior = np.full((self._stages, self._family.size), self._prior_mean)
        ridge = (self._noise_sd / self._prior_sd) ** 2
        if not len(self._buffer):
            return Regression(np.empty(0), np.empty(0), prior, ridge)
        counts = self._buffer["count"]
        totals = self._buffer["total"] - counts * (self._offset - self._origin)
        return Regression(counts, totals, prior, ridge, self._forgone)

    def _drawn_regression(self) -> Regression:
        plain = self._plain_regression()
        if self._prior_draw is None:
            return plain
        haste = HASTE if "offset" in self._learnt else 0.0
        return plain._replace(prior=plain.prior + self._prior_sd * self._prior_draw, haste=haste)

    def _fit(self, regression: Regression, first_step: int = 0) -> np.ndarray:
        if not len(self._buffer):
            return np.resize(regression.prior, (self.horizon, self._family.size))
        return self._family.fit(self._buffer, regression, self.horizon, first_step)

    def _values(self, observation: Any, step: int, mask: Mask) -> np.ndarray:
        self._family.note_mask(observation, mask)
        values = self._family.values(self._thetas[step], observation)
        if -np.inf in (values if mask is None else values[mask]).tolist():
            self._correct(step)  # the plan had ruled out an action that is allowed after all
            values = self._family.values(self._thetas[step], observation)
        if self._scale is None or not self._offset:
            return values
        return values + self._offset * self._scale.steps_left(step, self.horizon)

    def _learn(
        self, observation: Any, action: int, reward: float, following: Any, mask: Mask, step: int
    ) -> int:
        features, outcome, cells, size = self._family.describe(observation, action, following, mask)
        if self._warns:
            self._check_reward(reward, 0, size * (abs(self._prior_mean) + self._prior_sd))
        if mask is not None:
            self._family.note_mask(following, mask)
        if self._scale is not None:
            if self._scale.first is None and "offset" in self._learnt:
                self._origin = reward
            self._scale.add(reward, step, following is None)
        stage, reward = step % self._stages, reward - self._origin
        pair = fingerprint((stage, features))
        key = fingerprint((stage, features, outcome, reward if self._separate_rewards else 0))
        sums = {"count": 1.0, "total": reward, "squares": reward**2}
        if (row := self._buffer.find(key)) is None:
            ending = {"ended": following is None} if "offset" in self._learnt else {}
            self._buffer.add(key, stage=stage, pair=pair, **sums, **cells(), **ending)
        else:
            self._buffer.increase(row, **sums)
        return pair

    def _pair(self, observation: Any, action: int, step: int) -> int:
        return fingerprint((step % self._stages, self._family.key(observation, action)))

    def _visits(self, pair: int) -> float:
        return self._buffer["count"][self._buffer["pair"] == pair].sum()

    def _reader(self, space: Space) -> Callable[[Any], Any]:
        return self._family.reader(space)
