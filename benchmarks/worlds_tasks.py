"""The worlds of the `worlds` benchmark, their files, and the policies that need no fit."""

import hashlib
import shutil
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl
import worlds_outside
from worlds_outside import InterestEvolution, Outside, Sardine, Satisfaction

from longgame.worlds import family, feed, play
from longgame.worlds.family import FEEDS, KINDS, draw_world

# Choose settings on the first set alone. The second is only for figures that are published.
SEEDS = {"develop": range(0, 24), "report": range(1_000, 1_024)}

_FAMILY = {
    **{kind: {"kind": kind} for kind in KINDS + FEEDS},
    **{f"{kind}-faint": {"kind": kind, "faint": True} for kind in KINDS if kind != "none"},
    "deterministic": {"kind": "graded", "logging": "deterministic"},
    "lists": {"kind": "graded", "faint": True, "list_length": 3},
    "revenue": {"kind": "graded", "faint": True, "revenue": True},
    "new-items": {"kind": "graded", "faint": True, "new_items": True},
    "streak": {"kind": "none", "streak": 3},
}
_OUTSIDE = {
    "sardine": Sardine,
    "interest": InterestEvolution,
    "interest-lists": partial(InterestEvolution, list_length=3),
    "kale": partial(Satisfaction, kale=True),
    "chocolate": partial(Satisfaction, kale=False),
}
WORLDS = [*_FAMILY, *_OUTSIDE]
YARDSTICKS = ["logging", "informed", "random", "item means"]
_FEWEST_EVENTS = 30  # for an item's mean to count
_SESSION_GAP = 1_800


class Task:
    """One world at one seed. What needs no fit is worked out once, and kept in `cache`."""

    def __init__(self, name, seed, cache, *, small=False, users=None):
        self.name, self.seed, self.small = name, seed, small
        self.is_outside = name in _OUTSIDE
        self.metric = "feedback" if self.is_outside else "visits"
        self.users = users or (
            100 if small or name == "sardine" else 200 if self.is_outside else 500
        )
        # A change to a simulator must not be judged against the figures of the old one.
        modules = [play, worlds_outside] if self.is_outside else [play, feed, family]
        sources = [Path(path).read_bytes() for path in [__file__, *(m.__file__ for m in modules)]]
        version = hashlib.sha256(b"".join(sources)).hexdigest()[:8]
        self.label = f"{name}-{seed}{'-small' * small}"
        self.folder = Path(cache) / version / self.label

    @cached_property
    def world(self):
        if self.is_outside:
            return _OUTSIDE[self.name](self.seed, **({"n_users": 200} if self.small else {}))
        events = 20_000 if self.small else None
        return draw_world(seed=self.seed, events=events, **_FAMILY[self.name])

    @property
    def list_length(self):
        return self.world.list_length if self.is_outside else len(self.world.attention)

    def files(self):
        """The log and its side tables as CSV files, by the names of `fit`'s arguments."""
        folder = self.folder / "files"
        if not folder.exists():
            world, scratch = self.world, folder.with_suffix(".part")
            logged = world.logged()
            tables = (
                world.tables(logged) if isinstance(world, Outside) else {"items": world.items()}
            )
            scratch.mkdir(parents=True, exist_ok=True)
            for name, table in (tables | {"log": logged.frame()}).items():
                table.write_csv(scratch / f"{name}.csv")
            shutil.move(scratch, folder)
        return {path.stem: path for path in folder.glob("*.csv")}

    def totals(self, policy):
        """Each fresh user's engagement. Every policy meets the same users."""
        return self.world.play(policy, self.users).total(self.metric)

    def yardstick(self, name):
        """The `totals` of one of `YARDSTICKS`."""
        path = self.folder / f"{name}-{self.users}.npy"
        if not path.exists():
            totals = self.totals(self._policy(name))
            self.folder.mkdir(parents=True, exist_ok=True)
            np.save(scratch := path.with_suffix(".part.npy"), totals)
            scratch.replace(path)
        return np.load(path)

    def _policy(self, name):
        world = self.world
        if name != "item means":
            return {"logging": world.logging_policy, "informed": world.informed}.get(
                name, play.at_random
            )
        means = item_means(pl.read_csv(self.files()["log"]))
        scores = world.item_ids.replace_strict(means, default=-1e6, return_dtype=pl.Float64)
        scores = scores.to_numpy()

        def policy(request):
            # As for the informed rule, a feed shows no item twice in a session.
            is_barred = np.zeros((len(request.users), 1), bool)
            if not self.is_outside:
                is_barred = request.population.in_session[request.users]
            return request.best(np.where(is_barred, -np.inf, scores))

        return policy


def item_means(log):
    """Each item's mean feedback if that is the reward, or else how soon its viewers came back."""
    if "feedback" not in log:
        gap = pl.col("time").shift(-1).over("user") - pl.col("time")
        to_return = pl.when(gap > _SESSION_GAP).then(-gap.log())
        log = log.sort("user", "time").with_columns(feedback=to_return)
        log = log.with_columns(pl.col("feedback").backward_fill().over("user"))
    means = log.drop_nulls("feedback").group_by("item").agg(pl.col("feedback").mean(), pl.len())
    return dict(means.filter(pl.col("len") >= _FEWEST_EVENTS).drop("len").iter_rows())
