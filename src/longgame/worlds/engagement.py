"""A feed whose users have tastes, get bored, come back sooner or later, and sometimes leave.

Some items are bait: they win the click, and so lengthen the session, but cost the user's trust.
A little of that cost delays the very next return. Most of it shows only in later sessions, as
longer absences, shorter visits and churn, so a policy that looks one session ahead takes the bait.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from scipy.special import expit

from longgame.core.errors import InputError

DAY = 86_400.0
_SHORTEST_ABSENCE = 3_600.0


@dataclass(frozen=True)
class World:
    """The rules. Strengths are on the logit or log scale; `seed` fixes the catalogue."""

    n_items: int = 200
    n_topics: int = 8
    days: float = 60.0
    bait_share: float = 0.3
    bait_pull: float = 1.5  # added to the logit of a click
    harm_now: float = 0.2  # on the next absence, for a session of nothing but bait
    harm_later: float = 0.15  # trust lost for each bait item, felt from the next session on
    trust_memory: float = 0.7  # the share of lost trust that outlasts a session
    taste: float = 2.5
    boredom: float = 0.6
    click_joy: float = 0.8  # how far clicks lengthen the session and shorten the absence
    mood: float = 0.0  # spread of a session's hidden mood, which lifts all engagement
    churn: float = 0.01  # chance of leaving after a session, with trust whole
    seed: int = 0

    def items(self) -> "Items":
        random = np.random.default_rng([self.seed, 0xCA7])
        bait = random.permutation(self.n_items) < round(self.bait_share * self.n_items)
        appeal = random.normal(0, 0.3, self.n_items) + self.bait_pull * bait
        return Items(random.integers(self.n_topics, size=self.n_items), appeal, bait)


class Items(NamedTuple):
    topic: np.ndarray
    appeal: np.ndarray
    bait: np.ndarray


class Users:
    """Many independent users, each on a clock of their own, stepped together."""

    def __init__(self, world: World, count: int, random: np.random.Generator) -> None:
        self.world, self.items, self._random = world, world.items(), random
        liking = random.dirichlet(np.full(world.n_topics, 0.4), count)
        self.liking = liking / liking.max(axis=1, keepdims=True)
        self.usual_absence = 1.5 * DAY * random.lognormal(0, 0.3, count)
        self.clock = random.uniform(0, 0.25 * world.days * DAY, count)
        self.mood = random.normal(0, 1, count)
        self.weariness = np.zeros((count, world.n_topics))
        self.distrust = np.zeros(count)
        self.session = np.zeros(count, np.int32)
        self.churned = np.zeros(count, bool)
        self.shown, self.clicked, self.baited = np.zeros((3, count))  # in this session

    @property
    def active(self) -> np.ndarray:
        return np.flatnonzero(~self.churned & (self.clock < self.world.days * DAY))

    def show(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Show one item to each of `users`, move their clocks on, and return their clicks."""
        world, topic = self.world, self.items.topic[items]
        mood = world.mood * self.mood[users]
        interest = world.taste * self.liking[users, topic] + self.items.appeal[items] + mood
        clicks = self._happens(interest - 1.8 - world.boredom * self.weariness[users, topic])
        self.weariness[users] *= 0.75
        self.weariness[users, topic] += 1
        self.shown[users] += 1
        self.clicked[users] += clicks
        self.baited[users] += self.items.bait[items]
        self.clock[users] += self._random.integers(20, 120, len(users))
        stays = self._happens(1.2 + world.click_joy * clicks - 0.4 * self.distrust[users] + mood)
        self._end_sessions(users[~stays])
        return clicks

    def _end_sessions(self, users: np.ndarray) -> None:
        world, distrust = self.world, self.distrust[users]
        delay = (
            distrust
            + world.harm_now * self.baited[users] / self.shown[users]
            - world.click_joy * (self.clicked[users] / self.shown[users] - 0.5)
            - world.mood * self.mood[users]
        )
        absence = self.usual_absence[users] * self._random.lognormal(delay, 0.5)
        self.clock[users] += _SHORTEST_ABSENCE + absence
        self.churned[users] = self._random.random(len(users)) < world.churn * np.exp(distrust)
        lost = world.trust_memory * distrust + world.harm_later * self.baited[users]
        self.distrust[users] = np.minimum(lost, 3.0)
        self.weariness[users] *= 0.3
        self.mood[users] = self._random.normal(0, 1, len(users))
        self.session[users] += 1
        self.shown[users] = self.clicked[users] = self.baited[users] = 0

    def _happens(self, logit: np.ndarray) -> np.ndarray:
        return self._random.random(len(logit)) < expit(logit)


class EngagementEnv(gymnasium.Env):
    """One user an episode. The action is an item and the reward is the click.

    The observation is the user's liking and weariness for each topic, their distrust, and the
    number of items shown in this session. Churn terminates; the end of the calendar truncates.
    """

    def __init__(self, **rules: Any) -> None:
        self.world = World(**rules)
        self.action_space = gymnasium.spaces.Discrete(self.world.n_items)
        size = 2 * self.world.n_topics + 2
        self.observation_space = gymnasium.spaces.Box(0, 1e6, (size,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._user = Users(self.world, 1, self.np_random)
        return self._observe()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise InputError(f"Item {action!r} is not one of 0 to {self.world.n_items - 1}.")
        click = self._user.show(np.array([0]), np.array([action]))[0]
        churned = bool(self._user.churned[0])
        observation, info = self._observe()
        return observation, float(click), churned, not churned and not len(self._user.active), info

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        user = self._user
        parts = [user.liking[0], user.weariness[0], user.distrust, user.shown]
        info = {"time": float(user.clock[0]), "session": int(user.session[0])}
        return np.concatenate(parts).astype(np.float32), info
