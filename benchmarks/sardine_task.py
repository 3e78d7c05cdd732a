"""SARDINE's single-item task with boredom (NAVER, MIT): a log from it, and a policy's true return.

It needs only NumPy, Gymnasium and sardine-rec, so that the peers' environment can import it too.
"""

import gymnasium
import numpy as np
from sardine.wrappers import IdealState, TopK

STEPS = 100


def make():
    world = gymnasium.make("sardine/SingleItem-BoredInf-v0", disable_env_checker=True)
    return TopK(IdealState(world), min_action=0, max_action=1)


def item_vectors():
    return make().unwrapped.item_embedd.astype(np.float32)


def make_log(users=1000, seed=0):
    """The logging policy asks for the user's tastes plus noise. The time limit is a truncation."""
    env, random, rows = make(), np.random.default_rng(seed), []
    for user in range(users):
        state, _ = env.reset(seed=user)
        for step in range(STEPS):
            query = np.clip(state[:10] + 0.2 * random.normal(size=10), 0, 1).astype(np.float32)
            after, reward, _, _, info = env.step(query)
            rows.append((state, query, info["slate"][0], reward, after, step == STEPS - 1, user))
            state = after
    names = "state", "query", "item", "reward", "next_state", "truncated", "user"
    return {
        name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)
    }


def true_return(act, users=500, first_seed=100_000):
    """Mean clicks of fresh users, and its standard error. `act` gives queries or item indices."""
    envs = [make() for _ in range(users)]
    states = np.array([env.reset(seed=first_seed + user)[0] for user, env in enumerate(envs)])
    clicks = np.zeros(users)
    for _ in range(STEPS):
        for user, (env, action) in enumerate(zip(envs, np.asarray(act(states)), strict=True)):
            step = env.step(action) if action.ndim else env.env.step(action[None])
            states[user] = step[0]
            clicks[user] += step[1]
    return clicks.mean(), clicks.std(ddof=1) / np.sqrt(users)
