"""Why a draw must be held for a whole episode (Russo et al. 2018)."""

from functools import partial
from pathlib import Path

import numpy as np

from longgame.experiments.figures import Figure, at_most, matching
from longgame.experiments.runs import Runs, new_seed
from longgame.explore import PSRL, plots, run
from longgame.explore.episodes.loop import Episodes
from longgame.worlds.chain import ChainEnv


def until_reward(size: int, resample: str, rng: np.random.Generator) -> Episodes:
    env = ChainEnv(size, seed=new_seed(rng))
    agent = PSRL(
        2 * size + 1, 2, size, hypotheses=env.hypotheses(), resample=resample, seed=new_seed(rng)
    )
    return run(agent, env, 100 * 2**size, until=lambda paid: paid > 0)


def reproduce(out: Path, *, quick: bool, seed: int, ray: str | None = None) -> list[Figure]:
    runs = Runs(seed, ray)
    sizes, count = ([2, 4, 6], 30) if quick else ([2, 4, 6, 8, 10], 80)
    figures = []
    with plots.panels(out / "chain.png", 1) as (axes,):
        for resample in ("episode", "step"):
            played = [runs.of(partial(until_reward, size, resample), count) for size in sizes]
            steps = np.array([[one.lengths.sum() for one in row] for row in played]).T
            label = f"a draw every {resample}"
            plots.draw_band(
                axes, sizes, steps.mean(0), plots.standard_error(steps), label, marker="o"
            )
            if resample == "episode":
                figures += [
                    matching(f"{label}: steps to the reward ÷ N", (steps / sizes).ravel(), 1.5),
                    at_most(f"{label}: the most steps ÷ N", (steps / sizes).max(), 2),
                ]
                continue
            for size, row in zip(sizes, played, strict=True):
                episodes = np.array([one.terminated.argmax() + 1 for one in row])
                name = f"{label}, N = {size}: episodes to reach an end"
                mean = 2 ** (size - 1)  # of a geometric distribution
                figures.append(matching(name, episodes, mean, sd=(mean * (mean - 1)) ** 0.5))
        axes.set(title="Posterior sampling on the chain", xlabel="N", xticks=sizes)
        axes.set(ylabel="steps to the first reward", yscale="log")
    return figures
