"""PSRL's default posterior, which draws a whole MDP without a table of states by states.

Each state and action has a Dirichlet prior over what follows, uniform over the states and the end
of the episode. A draw from it puts nearly all the weight that is not on outcomes seen on a few
others (Sethuraman's stick-breaking), so only those are drawn. The prior's strength is learnt: it
is near zero where actions keep doing the same thing.

Each mean reward has a normal posterior, whose prior and noise are learnt unless they were given.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from longgame.explore import checks
from longgame.explore.episodes.buffer import Buffer
from longgame.explore.episodes.families import fit_table, share_unseen, with_mask
from longgame.explore.episodes.planning import check_table_size
from longgame.explore.episodes.scales import RewardScale, pair_variances
from longgame.explore.saving import Part

UNSEEN_OUTCOMES = 3
MOST_CONCENTRATION = 1.0


class Draw(NamedTuple):
    """An episode's random numbers. The first five have a row for each state and action."""

    unseen: np.ndarray  # outcomes drawn from the prior
    shares: np.ndarray  # of the prior's weight, among those
    weight: np.ndarray  # the prior's weight
    rewards: np.ndarray  # standard normals
    tried: np.ndarray  # before the episode
    gains: np.ndarray  # for each transition seen, its drawn weight less its count


class DrawnMdps(Part):
    def __init__(
        self,
        shape: tuple[int, int, int],
        prior_mean: float | None,
        prior_sd: float | None,
        noise_sd: float | None,
    ) -> None:
        self._horizon, self._n_states, n_actions = shape
        self._size = self._n_states * n_actions
        check_table_size("states × actions × horizon", self._size * max(self._horizon, 32))
        self.prior_sd = None if prior_sd is None else checks.positive("prior_sd", prior_sd)
        if prior_mean is None and prior_sd is not None:
            prior_mean = 0.0
        self.prior_mean = None if prior_mean is None else checks.number("prior_mean", prior_mean)
        self.noise_sd = noise_sd
        self._buffer, self._scale = Buffer(None), RewardScale()
        self.visits = np.zeros(self._size)  # by action · n_states + state
        self._blocked: np.ndarray | None = None
        self._draw: tuple[np.ndarray, ...] | None = None

    def plan(self, rng: np.random.Generator | None) -> np.ndarray:
        """The action values of a draw or, without a generator, of the likeliest MDP."""
        self._draw = None
        if rng is not None:
            strength, shape = self._concentration(), (self._size, UNSEEN_OUTCOMES)
            left = (rng.random(shape) ** (1 / strength)).cumprod(axis=1)
            left[:, -1] = 0
            counts = self._column("count")
            normals = rng.standard_normal(self._size)
            if self.prior_sd is None and len(counts):
                # An unseen state may pay any amount, so the prior's width has a heavy tail.
                unseen = share_unseen(self._buffer, self._n_states)
                normals[self.visits == 0] *= 1 + 3 * unseen / (1e-2 + rng.random()) ** 2
            self._draw = (
                rng.integers(self._n_states + 1, size=shape),
                -np.diff(left, prepend=1),
                rng.standard_gamma(strength, self._size),
                normals,
                self.visits > 0,
                rng.standard_gamma(counts) - counts,
            )
        return self.replan(0)

    def replan(self, step: int) -> np.ndarray:
        """The action values of the same draw, given all that has been seen since."""
        places, afters = (self._column(name).astype(np.int64) for name in ("place", "after"))
        weights, (usual, rewards, sds) = self._column("count"), self._reward_posterior()
        if self._draw is None:
            # An untried action is taken to stay where it is.
            untried = np.flatnonzero(self.visits == 0)
            more = (untried, untried % self._n_states, np.ones(len(untried)))
        else:
            draw = Draw(*self._draw)
            weights = weights + np.append(draw.gains, np.zeros(len(weights) - len(draw.gains)))
            # The heavy tail was the prior's, and does not outlast a first try.
            normals = np.where(draw.tried | (self.visits == 0), draw.rewards, 0)
            rewards = rewards + sds * normals
            shares = draw.shares * np.where(self.visits > 0, draw.weight, 1)[:, None]
            pair, outcome = np.nonzero(shares > 1e-9)
            more = (pair, draw.unseen[pair, outcome], shares[pair, outcome])
        places, afters = np.append(places, more[0]), np.append(afters, more[1])
        weights = np.append(weights, more[2])
        prior = np.zeros((1, self._size))
        if self._blocked is not None:
            prior[0, self._blocked.ravel()] = -np.inf
        rows = (places, afters, weights, weights * rewards[places], np.array([0, len(places)]))
        forgone = usual * self._scale.ends_early
        values = fit_table(*rows, prior, 1e-300, forgone, 0.0, self._horizon, step, self._n_states)
        left = [self._scale.steps_left(t, self._horizon) for t in range(self._horizon)]
        values += usual * np.array(left)[:, None]
        return values.reshape(self._horizon, -1, self._n_states).swapaxes(1, 2)

    def update(self, step: int, state: int, action: int, reward: float, after: int | None) -> None:
        self._scale.add(reward, step, after is None)
        reward -= self._scale.first or 0.0
        place, after = action * self._n_states + state, self._n_states if after is None else after
        key = place * (self._n_states + 1) + after
        sums = {"count": 1.0, "total": reward, "squares": reward**2}
        if (row := self._buffer.find(key)) is None:
            self._buffer.add(key, place=place, after=after, **sums)
        else:
            self._buffer.increase(row, **sums)
        self.visits[place] += 1

    def note_mask(self, state: int, mask: np.ndarray | None) -> None:
        self._blocked = with_mask(self._blocked, self._n_states, state, mask)

    def _concentration(self) -> float:
        """After n visits, a weak prior of strength α expects α(1 + … + 1/(n−1)) more outcomes."""
        visits = self.visits[self.visits > 0]
        surplus, chances = len(self._buffer) - len(visits), (digamma(visits) - digamma(1)).sum()
        benefit = 4 / max(len(visits), 1)  # of the doubt, while few pairs have been tried
        return min((surplus + benefit) / (1 + chances), MOST_CONCENTRATION)

    def _reward_posterior(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The prior's mean, and each pair's posterior mean above that, and sd."""
        prior_sd, origin = self.prior_sd or self._scale.span, self._scale.first or 0.0
        means, sds = np.zeros(self._size), np.full(self._size, prior_sd)
        if not len(self._buffer):
            return self.prior_mean or 0.0, means, sds
        tried, pairs = np.unique(self._buffer["place"], return_inverse=True)
        count, total, squares = (self._buffer[name] for name in ("count", "total", "squares"))
        visits = self.visits[tried]
        seen = np.bincount(pairs, total) / visits
        median = float(np.median(seen))
        usual = median if self.prior_mean is None else self.prior_mean - origin
        if self.noise_sd is None:
            noise = pair_variances(pairs, count, total, squares, 0.0, self._scale.span)
        else:
            noise = np.full(len(tried), self.noise_sd**2)
        weight = visits + noise / prior_sd**2
        means[tried], sds[tried] = (seen - usual) * visits / weight, np.sqrt(noise / weight)
        return origin + usual, means, sds

    def _column(self, name: str) -> np.ndarray:
        return self._buffer[name] if len(self._buffer) else np.empty(0)
