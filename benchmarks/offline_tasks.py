"""Outside simulators for `train`: each task is an environment and a policy that logs it.

They are SARDINE's (NAVER, MIT) and Gymnasium's. This file does not import Longgame, so that the
peers' environment can use it too. Run it to search again for the MuJoCo tasks' logging policies.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from sardine.wrappers import IdealState, TopK

GAITS = Path(__file__).with_name("offline_gaits.json")
TOPICS, COPIES = 10, 8


class TimeLimit(gymnasium.Wrapper):
    """SARDINE reports its time limit as a termination, though the user has not left."""

    def step(self, action):
        state, reward, ended, _, info = self.env.step(action)
        return state, reward, False, ended, info


class NoisyTastes(gymnasium.ObservationWrapper):
    """A long slow state: several copies of the tastes, each with noise that is fixed for a user."""

    def reset(self, *, seed=None, options=None):
        self.noise = np.random.default_rng([1, seed]).normal(0, 0.2, TOPICS * COPIES)
        return super().reset(seed=seed, options=options)

    def observation(self, state):
        return np.r_[np.tile(state[:TOPICS], COPIES) + self.noise, state[TOPICS:]].astype("f4")


def sardine(name):
    world = gymnasium.make(f"sardine/{name}-v0", disable_env_checker=True)
    return TopK(TimeLimit(IdealState(world)), min_action=0, max_action=1)


def control(name):
    return gymnasium.make(name, disable_env_checker=True)


def tastes(states):
    return states[:, :TOPICS]


def mean_tastes(states):
    return states[:, : TOPICS * COPIES].reshape(len(states), COPIES, TOPICS).mean(1)


def swing_up(states):
    """Pumps energy at half of the allowed torque, and balances near the top."""
    cos, sin, speed = states.T
    pump = (-0.2 * (speed**2 / 2 + 15 * (cos - 1)) * speed).clip(-1, 1)
    return np.where(cos > 0.9, -8 * sin - 1.5 * speed, pump).clip(-2, 2)[:, None]


def swing_up_or_brake(states):
    """Every other episode is played by a policy that does the opposite."""
    return swing_up(states) * np.where(np.arange(len(states)) % 2, -1, 1)[:, None]


def gait(name):
    return (
        partial(_linear, np.array(json.loads(GAITS.read_text())[name])) if GAITS.exists() else None
    )


def _linear(weights, states):
    positions = states.shape[1] // 2  # the rest are speeds, which are about five times as large
    inputs = states[:, :positions], states[:, positions:] / 5, np.ones((len(states), 1))
    return np.tanh(np.hstack(inputs) @ weights)


class Task(NamedTuple):
    make: Callable
    usual: Callable  # the logging policy before its noise
    noise: float
    logged: int  # episodes
    judged: int
    develop: bool = False  # whether settings may be chosen on it
    slow_dims: int | None = None
    items: bool = False  # the log holds the item that was shown, and not the query


_single = partial(sardine, "SingleItem-BoredInf")
_pendulum = partial(control, "Pendulum-v1")
TASKS = {
    "SingleItem-BoredInf": Task(_single, tastes, 0.2, 1000, 200, develop=True),
    "SlateTopK-Bored": Task(partial(sardine, "SlateTopK-Bored"), tastes, 0.2, 1000, 200, True),
    "Pendulum-narrow": Task(_pendulum, swing_up, 0.2, 250, 32, develop=True),
    "Hopper-wide": Task(partial(control, "Hopper-v5"), gait("Hopper-v5"), 0.3, 50, 8, True),
    "SlateTopK-Uncertain-narrow": Task(
        partial(sardine, "SlateTopK-Uncertain"), tastes, 0.05, 400, 64
    ),
    "SlateTopK-BoredInf-wide": Task(partial(sardine, "SlateTopK-BoredInf"), tastes, 0.4, 400, 64),
    "SingleItem-slow-state": Task(
        lambda: NoisyTastes(_single()), mean_tastes, 0.2, 400, 64, True, slow_dims=TOPICS * COPIES
    ),
    "Pendulum-two-policies": Task(_pendulum, swing_up_or_brake, 0.2, 250, 32, develop=True),
    "HalfCheetah-narrow": Task(
        partial(control, "HalfCheetah-v5"), gait("HalfCheetah-v5"), 0.1, 50, 8
    ),
    "SingleItem-item-ids": Task(_single, tastes, 0.2, 1000, 200, items=True),
}


def logging_policy(task, seed):
    random = np.random.default_rng(seed)

    def act(states):
        usual = task.usual(states)
        return usual + task.noise * random.normal(size=usual.shape)

    return act


def random_policy(task, seed):
    random, space = np.random.default_rng(seed), task.make().action_space
    return lambda states: random.uniform(space.low, space.high, (len(states), *space.shape))


def play(envs, act, first_seed, most_steps=1000):
    """One episode in each environment, side by side. `act` gives vectors, or SARDINE's items."""
    states = np.array([env.reset(seed=first_seed + at)[0] for at, env in enumerate(envs)], "f4")
    space, playing, episodes = envs[0].action_space, range(len(envs)), [[] for _ in envs]
    for _ in range(most_steps):
        actions = np.asarray(act(states))
        if actions.ndim > 1:
            actions = actions.clip(space.low, space.high).astype("f4")
        for at in playing:
            env, action = envs[at], actions[at]
            after, reward, *ends, info = (
                env.step(action) if action.ndim else env.env.step(action[None])
            )
            item = info.get("slate", [0])[0]
            episodes[at].append((states[at].copy(), action, item, reward, after, *ends))
            states[at] = after
        if not (playing := [at for at in playing if not any(episodes[at][-1][-2:])]):
            break
    return episodes


def returns(episodes):
    return np.array([sum(step[3] for step in episode) for episode in episodes], float)


def make_log(task, seed=0):
    """The columns of `Transitions`."""
    envs, act = [task.make() for _ in range(50)], logging_policy(task, seed)
    firsts = range(seed * task.logged, (seed + 1) * task.logged, len(envs))
    steps = [step for first in firsts for episode in play(envs, act, first) for step in episode]
    names = "state", "action", "item", "reward", "next_state", "terminated", "truncated"
    log = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
    items = log.pop("item")
    if task.items:
        log |= {"action": items, "item_vectors": envs[0].unwrapped.item_embedd}
    return log


def true_returns(task, act, first_seed=1_000_000):
    """The returns of fresh episodes, which start alike for every policy."""
    return returns(play([task.make() for _ in range(task.judged)], act, first_seed))


def search_gait(name, steps, rounds):
    """A mediocre linear policy, by a brief random search (Mania, Guy and Recht 2018)."""
    env, random = control(name), np.random.default_rng(0)
    weights = np.zeros((env.observation_space.shape[0] + 1, *env.action_space.shape))
    for seed in range(rounds):
        moves = 0.2 * random.normal(size=(8, *weights.shape))
        tried = [partial(_linear, weights + sign * move) for move in moves for sign in (1, -1)]
        scores = np.reshape([returns(play([env], act, seed, steps)) for act in tried], (-1, 2))
        best = np.argsort(scores.max(1))[-4:]
        weights += np.tensordot(scores[best] @ [1, -1], moves[best], 1) / 6 / scores[best].std()
    return weights.round(3).tolist()


if __name__ == "__main__":
    searches = {"Hopper-v5": (300, 20), "HalfCheetah-v5": (100, 30)}
    found = {name: search_gait(name, *effort) for name, effort in searches.items()}
    GAITS.write_text(json.dumps(found) + "\n")
