"""The bridge when a day or a half slows many edges at once (Russo et al. 2018)."""

from pathlib import Path

from longgame.experiments.bridge import STAGES, Contender, contest
from longgame.experiments.figures import Figure
from longgame.experiments.runs import Runs
from longgame.explore import Router, bridge_graph

CONTENDERS = [
    Contender("Thompson, joint belief", {"groups": "half"}, 120, (261.7, 8.1), is_test=True),
    Contender("Thompson, assuming independence", {}, 200, (453.6, 3.6), is_test=True),
    Contender("greedy", {"rule": "greedy"}, 80, (1249, 47)),
]


def reproduce(
    out: Path, *, quick: bool, seed: int, ray: str | None = None, stages: int = STAGES
) -> list[Figure]:
    world = Router(bridge_graph(stages), groups="half").belief
    return contest(out / "bridge-correlated.png", stages, world, CONTENDERS, quick, Runs(seed, ray))
