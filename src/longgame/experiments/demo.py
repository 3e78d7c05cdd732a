"""The whole story in a known world: write a log, fit on the file, run the policies."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from longgame.experiments.simulated import as_recommender
from longgame.io.write import write_table
from longgame.model.departure import as_logged
from longgame.model.fit import fit
from longgame.model.model import Model
from longgame.model.run_folder import DEMO_LOG, claimed
from longgame.offline.loop import Callback
from longgame.worlds.engagement import World
from longgame.worlds.rollout import Engagement, click_chaser, engagement, simulate

LOGGED_USERS = 2300  # about 100,000 events
LOGGING, IMITATION, MYOPIC, RESACT = "logging policy", "imitation", "ResAct, γ = 0", "ResAct"


class Demo(NamedTuple):
    model: Model
    truth: dict[str, Engagement]


def run_demo(
    out: Path,
    seed: int,
    *,
    users: int = LOGGED_USERS,
    announce: Callable[[str], None] = lambda _: None,
    callback: Callback | None = None,
    **settings: Any,
) -> Demo:
    world = World(seed=seed)
    with claimed(out):
        log = simulate(world, click_chaser, users, seed).frame()
        write_table(log, out / DEMO_LOG)
    announce(f"A recommender that chases clicks left {log.height:,} events in {out / DEMO_LOG}.")
    announce("Fitting ResAct on that file.")
    model = fit(out / DEMO_LOG, out=out, seed=seed, callback=callback, **settings)
    announce("Fitting the short-sighted control.")
    myopic = fit(out / DEMO_LOG, algorithm="myopic", seed=seed, callback=callback, **settings)

    announce("Running each policy among new users.")
    fitted = model._fitted
    recommenders = {
        LOGGING: click_chaser,
        IMITATION: as_recommender(replace(fitted, ranker=as_logged(fitted.ranker)), world),
        MYOPIC: as_recommender(myopic._fitted, world),
        RESACT: as_recommender(fitted, world),
    }
    fresh = max(users // 3, 2)
    truth = {name: simulate(world, each, fresh, seed + 1) for name, each in recommenders.items()}
    return Demo(model, {name: engagement(record) for name, record in truth.items()})
