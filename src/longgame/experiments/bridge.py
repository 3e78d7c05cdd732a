"""Online shortest paths on the binomial bridge (Russo et al. 2018).

The references come from the implementations in benchmarks/explore_references.py.
"""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longgame.experiments.figures import Figure, guide, matching
from longgame.experiments.runs import Runs, new_seed
from longgame.explore import Router, bridge_graph, plots
from longgame.explore.beliefs.edges import EdgeBelief
from longgame.explore.routes.simulation import Commute, commute

STAGES = 20  # the size at which the references were measured
JOURNEYS = 500
QUICK_SHARE = 10


class Contender(NamedTuple):
    """Only Thompson sampling's references are tests: the rest depend on how ties are broken."""

    name: str
    settings: dict[str, Any]
    runs: int
    regret: tuple[float, float]
    is_test: bool = False


CONTENDERS = [
    Contender("Thompson sampling", {}, 400, (392.8, 2.9), is_test=True),
    Contender("greedy", {"rule": "greedy"}, 80, (1297, 46)),
    Contender("ε-greedy, ε = 0.01", {"rule": "greedy", "epsilon": 0.01}, 50, (1194, 42)),
    Contender("ε-greedy, ε = 0.05", {"rule": "greedy", "epsilon": 0.05}, 50, (967.1, 26)),
    Contender("ε-greedy, ε = 0.1", {"rule": "greedy", "epsilon": 0.1}, 50, (1046, 20)),
]


def reproduce(
    out: Path, *, quick: bool, seed: int, ray: str | None = None, stages: int = STAGES
) -> list[Figure]:
    world = Router(bridge_graph(stages)).belief
    return contest(out / "bridge.png", stages, world, CONTENDERS, quick, Runs(seed, ray))


def contest(
    plot: Path, stages: int, world: EdgeBelief, contenders: list[Contender], quick: bool, runs: Runs
) -> list[Figure]:
    graph = bridge_graph(stages)

    def one_commuter(settings: dict[str, Any], rng: np.random.Generator) -> Commute:
        router = Router(graph, seed=new_seed(rng), **settings)
        return commute(router, world, world.sample(rng), (0, len(graph) - 1), JOURNEYS, rng)

    figures = []
    with plots.panels(plot, 2) as (total, relative):
        for name, settings, count, reference, is_test in contenders:
            count = count // QUICK_SHARE if quick else count
            commutes = runs.of(partial(one_commuter, settings), count)
            regret = np.array([run.regret for run in commutes])
            best_time = np.mean([run.best_time for run in commutes])
            ratios = 1 + regret / (best_time * np.arange(1, JOURNEYS + 1))
            plots.draw_runs(total, regret, name)
            plots.draw_runs(relative, ratios, name)
            if stages != STAGES:
                figures.append(guide(f"{name}: regret", regret[:, -1]))
            elif not is_test:
                figures.append(
                    guide(f"{name}: regret", regret[:, -1], "{} ± {}".format(*reference))
                )
            else:
                time_ratio = 1 + reference[0] / (best_time * JOURNEYS)
                figures += [
                    matching(f"{name}: regret", regret[:, -1], *reference),
                    guide(f"{name}: time travelled ÷ optimal", ratios[:, -1], f"{time_ratio:.3f}"),
                ]
        total.set(title=f"The binomial bridge, {stages} stages", xlabel="journeys", ylabel="regret")
        relative.set(xlabel="journeys", ylabel="time travelled so far ÷ optimal", ylim=(1, 2.2))
    return figures
