"""The whole story in a known world: write a log, fit on the file, run the policies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from longgame.data.read import read_log
from longgame.experiments.playing import model_policy
from longgame.io.write import write_table
from longgame.model.fit import read_tables
from longgame.model.fitting.learn import judged_model, lay_groundwork, scorer_of
from longgame.model.model import Model
from longgame.model.run_folder import DEMO_LOG, claimed
from longgame.model.settings import FitSettings
from longgame.offline.loop import Callback
from longgame.worlds.family import draw_world
from longgame.worlds.feed import FeedUsers
from longgame.worlds.play import History
from longgame.worlds.truth import engagement

DEMO_ITEMS = "longgame-demo-items.csv"
LOGGING, IMITATION, MYOPIC, RESACT = "logging policy", "imitation", "ResAct, γ = 0", "ResAct"
_FRESH_USERS = 300


@dataclass(frozen=True)
class Engagement:
    """What a policy really achieved, as means over users."""

    clicks: float
    clicks_error: float
    sessions: float
    sessions_error: float
    session_length: float
    click_rate: float
    churned: float

    @classmethod
    def of(cls, played: History) -> "Engagement":
        clicks, visits, events = (
            engagement(played, "click"),
            engagement(played),
            played.count.mean(),
        )
        assert isinstance(played.population, FeedUsers)
        rates = float(events / visits.mean), float(clicks.mean / events)
        return cls(*clicks, *visits, *rates, float(played.population.gone.mean()))


class Demo(NamedTuple):
    model: Model
    truth: dict[str, Engagement]


def run_demo(
    out: Path,
    seed: int,
    *,
    users: int | None = None,
    announce: Callable[[str], None] = lambda _: None,
    callback: Callback | None = None,
    **settings: Any,
) -> Demo:
    """The world is the seed's own draw from the family in which every item has a graded worth."""
    world = draw_world("graded", seed)
    world = replace(world, n_users=users or world.n_users)
    checked = FitSettings.of("resact", None, {"seed": seed, **settings})
    with claimed(out) as folder:
        assert folder is not None
        write_table(world.log(), folder / DEMO_LOG)
        write_table(world.items(), folder / DEMO_ITEMS)
        log = read_log(folder / DEMO_LOG)
        announce(f"A recommender that chases clicks left {len(log):,} events in {out / DEMO_LOG}.")
        tables = read_tables(log, folder / DEMO_ITEMS, None, None)
        ground = lay_groundwork(log, checked, tables, folder=folder, callback=callback)
        half = scorer_of(ground, checked, folder, callback)
        model = Model(judged_model(ground, half, checked))
        model._write(folder)
    announce("Choosing a step for the short-sighted control, from the same states and values.")
    short_sighted = FitSettings.of("myopic", None, {"seed": seed, **settings})
    myopic = Model(judged_model(ground, replace(half, policy=None), short_sighted))

    announce("Running each policy among new users.")
    policies = {
        LOGGING: world.logging_policy,
        IMITATION: model_policy(model, world.item_ids, strength=0),
        MYOPIC: model_policy(myopic, world.item_ids),
        RESACT: model_policy(model, world.item_ids),
    }
    fresh = min(_FRESH_USERS, world.n_users)
    return Demo(
        model, {name: Engagement.of(world.play(each, fresh)) for name, each in policies.items()}
    )
