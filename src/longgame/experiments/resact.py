"""The ResAct paper's kind of experiment, in the simulator, where the truth can be seen.

Each seed is another catalogue, log and fit. A policy's true gain is the change in discounted reward
when it takes over users at the start of a session. Its estimate comes from a second log.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longgame.core.cluster import spread
from longgame.core.stages import counted
from longgame.data.read import read_log
from longgame.experiments.compare import contenders
from longgame.experiments.figures import Figure, guide
from longgame.experiments.simulated import as_recommender, true_value, waiting_users
from longgame.explore import plots
from longgame.model.evaluate import judge_log
from longgame.model.fitted import Fitted
from longgame.model.settings import FitSettings
from longgame.offline.algorithms import METHODS
from longgame.ranking.candidates import PAGE
from longgame.ranking.scorer import ValueScorer
from longgame.worlds.engagement import World
from longgame.worlds.rollout import click_chaser, simulate

ABLATIONS: dict[str, dict[str, Any]] = {
    "without the VAE": {"vae": False},
    "without the residual": {"residual": False},
    "with the decoder's policy gradient": {"decoder_gradient": 0.1},
    "without expressiveness": {"expressiveness": 0.0},
    "without conciseness": {"conciseness": 0.0},
    "without item effects": {"item_effects": False},
}
_PAPER = "the paper preset"
_SHOWN = 3  # a single item a request leaves too little overlap for an estimate
_GAMMA = 0.9


class Size(NamedTuple):
    seeds: int
    logged_users: int
    true_users: int
    steps: int
    rewards: tuple[str, ...]
    methods: tuple[str, ...]
    ablations: tuple[str, ...]
    candidates: tuple[int, ...]


FULL = Size(
    5,
    1500,
    700,
    1000,
    ("both", "return", "length"),
    (*METHODS,),
    (*ABLATIONS, _PAPER),
    (1, 2, 5, 10, 25),
)
QUICK = Size(2, 800, 300, 250, ("both",), ("resact", "myopic", "imitation"), (), (1, 10))


class Gain(NamedTuple):
    """In per cent of the logging policy's value. NaN where there is none."""

    reward: str
    label: str
    true: float
    estimated: float = np.nan


def reproduce(out: Path, *, quick: bool, seed: int, ray: str | None = None) -> list[Figure]:
    size = QUICK if quick else FULL
    runs = list(product(range(seed * size.seeds, (seed + 1) * size.seeds), size.rewards))
    found = counted("Seeds and rewards", spread(ray, one_run, runs, size), len(runs))
    return summarise([gain for run in found for gain in run], out)


def one_run(run: tuple[int, str], size: Size) -> list[Gain]:
    seed, reward = run
    shared = {"steps": size.steps, "seed": seed, "departure": PAGE, "reward": reward}
    entries = {name: FitSettings.of(name, None, shared) for name in size.methods}
    for label in size.ablations if reward == "both" else ():
        if label == _PAPER:  # its batches are 16 times as large
            entries[label] = FitSettings.of("resact", "paper", shared | {"steps": size.steps // 4})
        else:
            entries[label] = FitSettings.of("resact", None, shared | ABLATIONS[label])
    return list(gains(entries, size, seed, sweep=reward == "both"))


def gains(
    entries: Mapping[str, FitSettings], size: Size, seed: int, sweep: bool = False
) -> Iterator[Gain]:
    """All entries are judged by the first one's reward."""
    world, reward = World(seed=seed), str(next(iter(entries.values())).log.reward)
    log = read_log(simulate(world, click_chaser, size.logged_users, seed).frame())
    later = simulate(world, click_chaser, size.logged_users, seed + 1)
    second = read_log(later.frame(user_prefix="v"))
    results = list(contenders(log, entries))
    rule = results[0].ground.prepared.rule
    waiting = waiting_users(world, click_chaser, rule, size.true_users, seed)
    logged = true_value(copy.deepcopy(waiting), click_chaser, rule, _GAMMA).mean()

    def true_gain(fitted: Fitted, shown: int) -> float:
        policy = as_recommender(fitted, world, np.full(shown, 1 / shown))
        return 100 * (true_value(copy.deepcopy(waiting), policy, rule, _GAMMA).mean() / logged - 1)

    for label, fitted, *_ in results:
        if fitted is None:
            yield Gain(reward, label, np.nan)
            continue
        lift = judge_log(replace(fitted, rule=rule), second, _SHOWN).evaluation.lift
        yield Gain(
            reward, label, true_gain(fitted, _SHOWN), 100 * lift.estimate if lift else np.nan
        )
        if sweep and label == "resact":
            yield Gain(reward, "without selection", true_gain(_best_of(fitted, 1, PAGE), _SHOWN))
            for count in size.candidates:
                first = true_gain(_best_of(fitted, count, 1), 1)
                yield Gain(reward, f"first place, n = {count}", first)


def _best_of(fitted: Fitted, count: int, places: int) -> Fitted:
    """The same networks, selecting among `count` items to fill the first `places`."""
    scorer = fitted.scorer
    assert isinstance(scorer, ValueScorer) and scorer.policy is not None
    settings = scorer.policy.algorithm.settings.model_copy(update={"candidates": count})
    policy = replace(scorer.policy, algorithm=replace(scorer.policy.algorithm, settings=settings))
    return replace(fitted, scorer=replace(scorer, policy=policy, departure=places))


def summarise(found: list[Gain], out: Path) -> list[Figure]:
    runs = defaultdict(list)
    for gain in found:
        runs[gain.reward, gain.label].append((gain.true, gain.estimated))
    figures = {
        key: _figure(f"{key[0]}: {key[1]}, true gain %", np.array(runs[key])) for key in runs
    }
    groups = {
        f"Reward: {reward}": [key for key in figures if key[0] == reward and key[1] in METHODS]
        for reward in dict.fromkeys(gain.reward for gain in found)
    }
    groups["ResAct's parts"] = [key for key in figures if key[1] not in METHODS]
    with plots.panels(out / "resact.png", len(groups)) as panels:
        for axes, (title, keys) in zip(panels, groups.items(), strict=True):
            means = [figures[key].measured for key in keys]
            errors = [figures[key].standard_error or 0 for key in keys]
            axes.barh([label for _, label in keys], means, xerr=errors)
            axes.set(title=title, xlabel="true gain over the log, %")
            axes.invert_yaxis()
    return [figures[key] for keys in groups.values() for key in keys]


def _figure(name: str, runs: np.ndarray) -> Figure:
    true, estimated = (column[np.isfinite(column)] for column in runs.T)
    notes = [f"{len(runs) - len(true)} diverged, counted as no gain"] * (len(true) < len(runs))
    if len(estimated):
        error = f" ± {plots.standard_error(estimated):.0f}" if len(estimated) > 1 else ""
        notes.append(f"estimated {estimated.mean():.0f}{error} in {len(estimated)} runs")
    return guide(name, np.nan_to_num(runs[:, 0]), "; ".join(notes))
