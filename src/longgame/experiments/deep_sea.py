"""How learning time grows with the deep sea's size (Osband et al. 2019).

Learning time is the first episode at which the average regret so far is at most 0.5.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longgame import explore
from longgame.experiments.figures import Figure, at_least, at_most, guide
from longgame.experiments.runs import Runs, new_seed
from longgame.explore import plots
from longgame.explore.episodes.agent import Agent
from longgame.worlds.deep_sea import COST_OF_DESCENT, DeepSeaEnv

MOST_EPISODES = 200_000
FEATURES_A_ROW = 10

MakeAgent = Callable[[DeepSeaEnv, int], Agent]


def tabular(kind: Callable[..., Agent], **settings: float) -> MakeAgent:
    return lambda env, seed: kind(env.size**2, 2, env.size, seed=seed, **settings)


def linear(env: DeepSeaEnv, seed: int, noise_sd: float = 0.1) -> Agent:
    """Each row has an orthonormal basis of a random subspace that contains its optimal values."""
    rng = np.random.default_rng(seed)
    spans = rng.standard_normal((env.size, 2 * env.size, FEATURES_A_ROW))
    spans[:, :, 0] = env.optimal_values().reshape(env.size, -1)
    table = np.linalg.qr(spans).Q.reshape(env.size**2, 2, FEATURES_A_ROW)
    return explore.LinearRLSVI(
        lambda state, action: table[state, action],
        FEATURES_A_ROW,
        2,
        env.size,
        prior_sd=10,
        noise_sd=noise_sd,
        stationary=False,
        seed=new_seed(rng),
    )


def ensemble(env: DeepSeaEnv, seed: int) -> Agent:
    return explore.EnsembleRLSVI(env.size**2, 2, seed=seed)


class Series(NamedTuple):
    name: str
    make: MakeAgent
    sizes: list[int]
    runs: int
    growth: str | None = None


def series(quick: bool) -> list[Series]:
    rlsvi = tabular(explore.TabularRLSVI, prior_sd=10, noise_sd=0.1)
    boltzmann = tabular(explore.TabularLSVI, temperature=0.1)
    epsilon_greedy = tabular(explore.TabularLSVI, epsilon=0.2)
    if quick:
        return [
            Series("tabular RLSVI", rlsvi, [5, 10, 15, 20], 5, "polynomial"),
            Series("Boltzmann LSVI", boltzmann, [1, 3, 5, 7, 9], 12, "exponential"),
            Series("linear RLSVI", linear, [10], 3),
        ]
    return [
        Series("tabular RLSVI", rlsvi, [5, 10, 20, 30, 50], 6, "polynomial"),
        Series("Boltzmann LSVI", boltzmann, [1, 3, 5, 7, 9, 11], 16, "exponential"),
        Series("ε-greedy LSVI", epsilon_greedy, [1, 2, 3, 4, 5], 12, "exponential"),
        Series("linear RLSVI", linear, [10, 20, 50], 8),
        Series("linear RLSVI, noise_sd 0.03", partial(linear, noise_sd=0.03), [10, 20, 50], 8),
        Series("ensemble RLSVI", ensemble, [10, 20], 3),
        Series("PSRL", tabular(explore.PSRL), [8, 10], 3),
    ]


# Those that are not the paper's come from benchmarks/explore_references.py.
GUIDES = {
    ("tabular RLSVI", 10): "78.7 ± 8.3",
    ("tabular RLSVI", 20): "281.8 ± 3.4",
    ("tabular RLSVI", 30): "675.8 ± 3",
    ("tabular RLSVI", 50): "2467 ± 3.7",
    ("linear RLSVI", 50): "280 (paper)",
    ("linear RLSVI, noise_sd 0.03", 50): "280 (paper)",
    ("ensemble RLSVI", 20): "4,600 (paper)",
    ("PSRL", 10): "5,300 (paper)",
}


def learning_time(make: MakeAgent, size: int, rng: np.random.Generator) -> int:
    env, excess = DeepSeaEnv(size, seed=new_seed(rng)), 0.0

    def learnt(paid: float) -> bool:
        nonlocal excess
        excess += (1 - COST_OF_DESCENT) - paid - 0.5
        return excess <= 0

    return len(explore.run(make(env, new_seed(rng)), env, MOST_EPISODES, until=learnt).returns)


def growth(one: Series, means: np.ndarray) -> list[Figure]:
    """Fit log time to log N, and to N. The law that leaves the smaller error describes it."""
    sizes, logs = np.array(one.sizes), np.log(means)
    (degree, _), (power_error,), *_ = np.polyfit(np.log(sizes), logs, 1, full=True)
    (rate, _), (exponential_error,), *_ = np.polyfit(sizes, logs, 1, full=True)
    odds = np.sqrt(power_error / exponential_error)
    comparison = f"{one.name}: error of fitting N^d ÷ error of fitting b^N"
    if one.growth == "polynomial":
        return [at_most(f"{one.name}: d in N^d", degree, 5), at_most(comparison, odds, 1)]
    return [at_least(f"{one.name}: b in b^N", np.exp(rate), 1.5), at_least(comparison, odds, 1)]


def treasure_at_defaults(rng: np.random.Generator) -> float:
    env = DeepSeaEnv(30, seed=new_seed(rng))
    agent = explore.TabularRLSVI(30 * 30, 2, 30, seed=new_seed(rng))
    return float(np.mean(explore.run(agent, env, 2000).returns > 0.5))


def reproduce(out: Path, *, quick: bool, seed: int, ray: str | None = None) -> list[Figure]:
    runs = Runs(seed, ray)
    shares = np.array(runs.of(treasure_at_defaults, 1 if quick else 5))
    figures = [
        at_least("tabular RLSVI's defaults, N = 30: treasure in 2,000 episodes", shares, 0.5)
    ]
    with plots.panels(out / "deep-sea.png", 2) as panels:
        for one in series(quick):
            times = np.array(
                [runs.of(partial(learning_time, one.make, size), one.runs) for size in one.sizes]
            ).T
            means = times.mean(axis=0)
            for axes in panels:
                errors = plots.standard_error(times)
                plots.draw_band(axes, one.sizes, means, errors, one.name, marker="o")
            for size, episodes in zip(one.sizes, times.T, strict=True):
                reference = GUIDES.get((one.name, size), "")
                if reference or size == one.sizes[-1]:
                    figures.append(guide(f"{one.name}, N = {size}: episodes", episodes, reference))
            figures += growth(one, means) if one.growth else []
        for axes, scale, law in zip(panels, ("linear", "log"), ("b^N", "N^d"), strict=True):
            axes.set(title=f"Deep sea: a straight line is {law}", xlabel="N", xscale=scale)
            axes.set(ylabel="episodes to learn", yscale="log", ylim=(1, None))
        panels[0].legend(frameon=False, fontsize="small", loc="upper right", ncols=2)
        panels[1].get_legend().remove()
    return figures
