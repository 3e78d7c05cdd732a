"""Greedy against Thompson sampling on Bernoulli arms (Russo et al. 2018)."""

from functools import partial
from pathlib import Path

import numpy as np

from longgame.experiments.figures import Figure, at_most, matching
from longgame.experiments.runs import Runs, new_seed
from longgame.explore import BetaBernoulli, Greedy, Thompson, plots

RATES = np.array([0.7, 0.8, 0.9])
# With their standard errors, from benchmarks/explore_references.py.
THOMPSON_REGRET, GREEDY_REGRET = (11.18, 0.1), (75.96, 0.87)


def regret(
    rule: type[Greedy | Thompson], rates: np.ndarray, periods: int, rng: np.random.Generator
) -> np.ndarray:
    bandit = rule(BetaBernoulli(len(rates)), seed=new_seed(rng))
    chances, chosen = rates.tolist(), []
    for luck in rng.random(periods).tolist():
        chosen.append(arm := bandit.choose())
        bandit.update(arm, luck < chances[arm])
    return (rates.max() - rates[chosen]).cumsum()


def bayesian_regret(arms: int, periods: int, rng: np.random.Generator) -> np.ndarray:
    return regret(Thompson, rng.random(arms), periods, rng)


def reproduce(out: Path, *, quick: bool, seed: int, ray: str | None = None) -> list[Figure]:
    runs = Runs(seed, ray)
    greedy_runs, thompson_runs, prior_runs, periods = (
        (40, 200, 15, 2000) if quick else (400, 2000, 60, 10_000)
    )
    with plots.panels(out / "bernoulli.png", 2) as (fixed, bayesian):
        greedy = np.array(runs.of(partial(regret, Greedy, RATES, 1000), greedy_runs))
        thompson = np.array(runs.of(partial(regret, Thompson, RATES, 1000), thompson_runs))
        plots.draw_runs(fixed, thompson, "Thompson sampling")
        plots.draw_runs(fixed, greedy, "greedy")
        fixed.set(title="Arms that pay 0.7, 0.8 and 0.9", xlabel="period", ylabel="regret")
        figures = [
            matching("Thompson regret after 1,000 periods", thompson[:, -1], *THOMPSON_REGRET),
            matching("greedy regret after 1,000 periods", greedy[:, -1], *GREEDY_REGRET),
        ]

        t = np.arange(10, periods + 1)
        for arms in (3, 10, 30):
            regrets = runs.of(partial(bayesian_regret, arms, periods), prior_runs)
            scaled = np.array(regrets)[:, t - 1] / np.sqrt(arms * t * np.log(t))
            mean = scaled.mean(axis=0)
            plots.draw_band(bayesian, t, mean, plots.standard_error(scaled), f"K = {arms}")
            change = scaled[:, -1] - scaled[:, t == periods // 10][:, 0]
            figures += [
                at_most(f"K = {arms}: peak of Bayesian regret ÷ √(KT log T)", mean.max(), 1),
                at_most(f"K = {arms}: its change from T = {periods // 10} to {periods}", change, 0),
            ]
        bayesian.set(title="Thompson sampling, with K arms drawn from the prior", xlabel="period T")
        bayesian.set(ylabel="Bayesian regret ÷ √(KT log T)", xscale="log", ylim=(0, None))
    return figures
