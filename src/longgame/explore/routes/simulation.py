"""Trying a router in worlds drawn from its own belief, to see what exploring is worth."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from longgame.explore import checks, plots
from longgame.explore.beliefs.edges import EdgeBelief
from longgame.explore.keyed_random import new_key
from longgame.explore.routes.network import Network
from longgame.explore.routes.router import Router

MOST_JOURNEYS = 10_000_000


class Commute(NamedTuple):
    """One router's journeys in one world. Times are true means, so they hold no luck."""

    regret: np.ndarray
    best_time: float
    best_edges: np.ndarray
    visits: np.ndarray


def commute(
    router: Router,
    world: EdgeBelief,
    truth: np.ndarray,
    ends: tuple[Hashable, Hashable],
    journeys: int,
    rng: np.random.Generator,
) -> Commute:
    """Let `router` learn where the mean times are `truth`, and the noise is as in `world`."""
    network = router._network
    with np.errstate(divide="ignore"):
        best = network.quickest(*ends, np.log(truth), np.zeros(len(truth)), 0)
    best_edges = network.edge_numbers(best)
    taken, visits = np.empty(journeys), np.zeros(len(truth))
    for journey in range(journeys):
        route = router.choose(*ends)
        edges = network.edge_numbers(route)
        router.update(route, truth[edges] * np.exp(world._journey_noise(edges, rng)))
        taken[journey] = truth[edges].sum()
        visits[edges] += 1
    best_time = float(truth[best_edges].sum())
    return Commute((taken - best_time).cumsum(), best_time, best_edges, visits)


@dataclass(frozen=True)
class RouteSimulation:
    """`regret[rule][run, journey]` is the time lost so far against always taking the best route."""

    regret: dict[str, np.ndarray]
    _network: Network
    _ends: tuple[Hashable, Hashable]
    _first: Commute

    def to_frame(self) -> pl.DataFrame:
        """The mean regret after each journey, and its standard error."""
        return pl.concat(
            pl.DataFrame({"rule": rule, "journey": np.arange(1, runs.shape[1] + 1)}).with_columns(
                regret=runs.mean(axis=0), standard_error=plots.standard_error(runs)
            )
            for rule, runs in self.regret.items()
        )

    def plot(self, path: str | Path) -> None:
        """Draw the regret and, if nodes have positions, a map of Thompson sampling's first run."""
        segments = self._network.coordinates[self._network.arc_ends[: len(self._first.visits)]]
        has_map = bool(np.isfinite(segments[self._first.visits > 0]).all(axis=(1, 2)).any())
        with plots.panels(path, 1 + has_map) as axes:
            for rule, runs in self.regret.items():
                plots.draw_runs(axes[0], runs, rule)
            title = f"From {self._ends[0]} to {self._ends[1]}: mean of {len(runs)} runs ± 2 s.e."
            axes[0].set_title(title, parse_math=False)
            axes[0].set(xlabel="journeys", ylabel="time lost against the best route")
            if has_map:
                self._draw_map(axes[1], segments)

    def _draw_map(self, axes: Any, segments: np.ndarray) -> None:
        from matplotlib.collections import LineCollection

        visits = self._first.visits
        tried = segments[visits > 0]
        widths = 0.8 + 4 * visits[visits > 0] / visits.max()
        for lines, width, colour, label in [
            (segments, 0.5, "0.8", None),
            (tried, widths, "C0", "tried (wider is more often)"),
            (segments[self._first.best_edges], 1, "C3", "truly best"),
        ]:
            axes.add_collection(LineCollection(list(lines), lw=width, color=colour, label=label))
        ends = [self._network.node_number(end) for end in self._ends]
        axes.scatter(*self._network.coordinates[ends].T, color="black", zorder=3)
        low, high = np.nanmin(tried, axis=(0, 1)), np.nanmax(tried, axis=(0, 1))
        margin = 0.15 * (high - low).max() or 1
        axes.set(xlim=(low[0] - margin, high[0] + margin), ylim=(low[1] - margin, high[1] + margin))
        axes.set(title="Where Thompson sampling went in one run", aspect="equal")
        axes.set_axis_off()
        axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2)


def simulate_routes(
    router: Router,
    source: Hashable,
    target: Hashable,
    journeys: int,
    *,
    runs: int = 20,
    seed: int | None = None,
) -> RouteSimulation:
    """Compare Thompson sampling with greedy, in worlds drawn from a router's belief.

    Args:
        router: Both rules start from its belief, which is not changed.
        source: The node to start at.
        target: The node to end at.
        journeys: The number of journeys in each world.
        runs: The number of worlds.
        seed: Makes the simulation repeatable.

    Returns:
        The `regret` by rule, run and journey, with `to_frame()` and `plot(path)`.
    """
    runs = checks.whole("runs", runs, 2, MOST_JOURNEYS)
    journeys = checks.whole("The number of journeys", journeys, 1, MOST_JOURNEYS // runs)
    rng = checks.generator(seed)
    results: dict[str, list[Commute]] = {"thompson": [], "greedy": []}
    for _ in range(runs):
        truth = router.belief.sample(rng)
        for rule, commutes in results.items():
            trial = copy.copy(router)
            trial.belief = copy.deepcopy(router.belief)
            trial._rule, trial._epsilon, trial._rng, trial._tie_key = rule, 0.0, rng, new_key(rng)
            commutes.append(commute(trial, router.belief, truth, (source, target), journeys, rng))
    regret = {rule: np.array([run.regret for run in done]) for rule, done in results.items()}
    return RouteSimulation(regret, router._network, (source, target), results["thompson"][0])
