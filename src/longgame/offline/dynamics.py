"""Where a policy's small changes add up to, in a model of the next state.

Each action may be near the log's, and be better by the critics, while a hundred of them in a row
tip a robot over. Where the log shows the next state to be predictable, playing the policy in a
regression finds that out. Where it is mostly chance, as with people's clicks, nothing is played.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from longgame.offline.data import Batch

Act = Callable[[np.ndarray], np.ndarray]

_ROWS, _ROWS_A_FEATURE, _FEATURES = 20_000, 20, 256
_STARTS, _HORIZON = 32, 100
_MARGIN = 0.25  # of each dimension's logged range, on each side
# The shares of a step's change that a model may leave unexplained, and still be believed about
# where the states go, and about the rewards there.
_ROUGH, _EXACT = 0.25, 0.02


class Regression:
    """Ridge regression on scaled inputs and on random ReLU features of them."""

    def __init__(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        random, size = np.random.default_rng(0), inputs.shape[1]
        width = min(len(inputs) // _ROWS_A_FEATURE, _FEATURES)
        self._centre, self._unit = inputs.mean(0), inputs.std(0) + 1e-6
        self._mixer = random.normal(0, size**-0.5, (size, width))
        self._bias = random.normal(0, 1, width)
        known = self._features(inputs)
        self._weights = np.linalg.solve(known.T @ known + np.eye(known.shape[1]), known.T @ outputs)

    def _features(self, inputs: np.ndarray) -> np.ndarray:
        scaled = (inputs - self._centre) / self._unit
        hidden = (scaled @ self._mixer + self._bias).clip(0)
        return np.hstack([np.ones((len(inputs), 1)), scaled, hidden])

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self._features(inputs) @ self._weights


def sample(steps: Batch) -> Batch:
    """Enough rows for a regression, from steps that are in random order."""
    return Batch(*(column[:_ROWS] for column in steps))


class Outlook(NamedTuple):
    """A policy's episodes in the model, against those of the log's usual action."""

    strays: float = 0.0  # the further share of them that leave the logged states
    loses: bool = False  # whether they earn less


class Dynamics:
    def __init__(self, training: Batch, kept: Batch, is_start: np.ndarray, usual: Act) -> None:
        """Fitted on `training`, and tested on `kept`, whose episodes' starts it plays from."""

        def pairs(steps: Batch) -> tuple[np.ndarray, np.ndarray]:
            change = steps.next_state - steps.state
            return np.hstack([steps.state, steps.action]), np.c_[change, steps.reward]

        self._model, (inputs, outputs) = Regression(*pairs(training)), pairs(kept)
        errors = ((self._model(inputs) - outputs)[:, :-1] ** 2).mean(0)
        varies = np.minimum(outputs[:, :-1].var(0), kept.next_state.var(0))
        shares = errors[varies > 1e-9] / varies[varies > 1e-9]
        self.unexplained = float(shares.mean()) if len(shares) else 1.0

        low, high = np.quantile(training.next_state, [0.001, 0.999], axis=0)
        margin = _MARGIN * (high - low) + 0.1
        self._low, self._high = low - margin, high + margin
        rows = np.random.default_rng(0).permutation(len(is_start))
        self._starts = kept.state[rows[np.argsort(~is_start[rows], kind="stable")[:_STARTS]]]
        ends = training.discount == 0
        self._horizon = int(min(_HORIZON, 1 / max(ends.mean(), 1e-9)))
        # The model knows of no endings, so reaching a goal sooner would look like straying.
        has_goal = ends.any() and training.reward[ends].mean() > 0
        is_useful = self.unexplained < _ROUGH and self._horizon > 1 and not has_goal
        self._usual = self._play(usual) if is_useful else None

    def outlook(self, act: Act) -> Outlook:
        # A model in which the log's own behaviour strays is not to be believed.
        if self._usual is None or self._usual[0].mean() < 0.5:
            return Outlook()
        (inside, reward), (usually_inside, usual_reward) = self._play(act), self._usual
        loses = self.unexplained < _EXACT and reward.mean() < usual_reward.mean()
        return Outlook(max(float(usually_inside.mean() - inside.mean()), 0.0), bool(loses))

    def _play(self, act: Act) -> tuple[np.ndarray, np.ndarray]:
        """Whether each episode stayed among the logged states, and its undiscounted reward."""
        states, inside, total = self._starts, np.ones(len(self._starts), bool), 0.0
        for _ in range(self._horizon):
            outputs = self._model(np.hstack([states, act(states)]))
            moved, total = states + outputs[:, :-1], total + outputs[:, -1]
            inside &= ((self._low <= moved) & (moved <= self._high)).all(1)
            states = moved.clip(self._low, self._high).astype(np.float32)
        return inside, np.asarray(total)
