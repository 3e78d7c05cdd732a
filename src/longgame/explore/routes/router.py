"""Online shortest paths: the one loop, with a belief over edges and Dijkstra as its optimiser."""

import hashlib
from collections.abc import Hashable, Iterable
from typing import Any

import networkx as nx
import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.bandit import Choice, first_and_its_share, kept_per_update
from longgame.explore.beliefs.correlated_edges import CorrelatedEdges
from longgame.explore.beliefs.edges import BadTimeError, EdgeBelief, IndependentEdges
from longgame.explore.keyed_random import new_key
from longgame.explore.routes import attributes
from longgame.explore.routes.edge_tables import read_trips
from longgame.explore.routes.files import read_graph
from longgame.explore.routes.network import Edge, Network
from longgame.explore.saving import Learner
from longgame.io.sources import Source

# Small enough to decide only between routes that tie.
_TIE_BREAKING_SD = 1e-11


class Router(Learner):
    """Proposes routes, and learns each edge's mean time from the journeys made.

    Args:
        graph: A NetworkX graph, or whatever `read_graph` opens. Routes never pass through a node
            whose `through` attribute is false.
        prior_mean: The time expected of an edge: a number or an edge attribute. The default is
            `time`, or the likeliest other.
        prior_sd: The doubt about that time, as an sd of logarithms: a number or an attribute.
        noise_sd: How much a time changes from journey to journey, as an sd of logarithms.
        correlated: Whether the edges of one journey share part of their noise.
        groups: An edge attribute, or a dictionary from name to edges, whose edges share a further
            part. It implies `correlated`.
        day_share: The share of the noise variance that is common to a journey.
        group_share: The share that is common to a group.
        rule: "thompson" or "greedy".
        epsilon: The share of routes that are instead the best for a draw from the prior.
        half_life: If given, evidence loses half its weight over this many journeys.
        seed: Makes the routes repeatable.
    """

    def __init__(
        self,
        graph: nx.Graph | Source,
        prior_mean: str | float | None = None,
        prior_sd: str | float = 1.0,
        noise_sd: float = 1.0,
        *,
        correlated: bool = False,
        groups: attributes.Groups | None = None,
        day_share: float = 1 / 3,
        group_share: float = 1 / 3,
        rule: str = "thompson",
        epsilon: float = 0.0,
        half_life: float | None = None,
        seed: int | None = None,
    ) -> None:
        roads = graph if isinstance(graph, nx.Graph) else read_graph(graph)
        self._network = Network(roads)
        if prior_mean is None:
            prior_mean = attributes.attribute_name(roads, "prior_mean", None)
        means = attributes.edge_numbers(roads, "prior_mean", prior_mean)
        sds = attributes.edge_numbers(roads, "prior_sd", prior_sd)
        self.belief: EdgeBelief
        if correlated or groups is not None:
            labels = (
                None if groups is None else attributes.edge_groups(roads, self._network, groups)
            )
            self.belief = CorrelatedEdges(
                means,
                prior_sd=sds,
                noise_sd=noise_sd,
                groups=labels,
                day_share=day_share,
                group_share=group_share,
            )
        else:
            self.belief = IndependentEdges(means, prior_sd=sds, noise_sd=noise_sd)
        self._rule = checks.one_of("rule", rule, "thompson", "greedy")
        self._epsilon = checks.number("epsilon", epsilon, 0, 1)
        self._keep = kept_per_update(half_life)
        self._rng = checks.generator(seed)
        self._tie_key = new_key(self._rng)
        self._trips_learnt: list[str] = []
        # What the command line can set, so that it can tell when a saved router was set otherwise.
        self._settings: dict[str, Any] = {
            "prior_mean": prior_mean,
            "prior_sd": prior_sd,
            "noise_sd": noise_sd,
            "correlated": isinstance(self.belief, CorrelatedEdges),
            "groups": groups if isinstance(groups, str) else None,
            "half_life": half_life,
        }

    @property
    def edges(self) -> list[Edge]:
        """The graph's edges, in the order in which the belief numbers them."""
        return list(self._network.edges)

    def choose(self, source: Hashable, target: Hashable, avoid: Iterable[Edge] = ()) -> list[Edge]:
        """Choose the next route to try.

        Args:
            source: The node to start at.
            target: The node to end at.
            avoid: Edges that are closed.

        Returns:
            The route's edges, in order.
        """
        if self._epsilon and self._rng.random() < self._epsilon:
            location, sd = self.belief._prior_location, self.belief._prior_sd
        elif self._rule == "greedy":
            return self.best(source, target, avoid)
        else:
            location, sd = self.belief._partial_draw(self._rng)
        return self._quickest(source, target, avoid, location, sd, new_key(self._rng))

    def choose_with_probability(
        self, source: Hashable, target: Hashable, avoid: Iterable[Edge] = (), *, draws: int = 200
    ) -> Choice:
        """Choose the next route, as one picked at random from several draws.

        Args:
            source: The node to start at.
            target: The node to end at.
            avoid: Edges that are closed.
            draws: The number of those draws.

        Returns:
            The route and its share of the draws, which is the chance that it had given them.
        """
        closed, draws = list(avoid), checks.whole("draws", draws)
        return first_and_its_share([self.choose(source, target, closed) for _ in range(draws)])

    def best(self, source: Hashable, target: Hashable, avoid: Iterable[Edge] = ()) -> list[Edge]:
        """Find the route with the least expected time, with no exploring.

        Args:
            source: The node to start at.
            target: The node to end at.
            avoid: Edges that are closed.

        Returns:
            The route's edges, in order.
        """
        location, sd = self.belief.log_moments()
        jitter = np.full(len(sd), _TIE_BREAKING_SD)
        return self._quickest(source, target, avoid, location + sd**2 / 2, jitter, self._tie_key)

    def update(self, edges: Iterable[Edge], times: ArrayLike) -> None:
        """Learn from one journey, whether or not it was proposed.

        Args:
            edges: The edges travelled.
            times: The time that each took.
        """
        self._learn(*self._checked(edges, times))

    def update_batch(self, routes: Iterable[Iterable[Edge]], times: Iterable[ArrayLike]) -> None:
        """Learn from many journeys: all of them or, if one is refused, none.

        Args:
            routes: The edges of each journey.
            times: Their times.
        """
        routes, times = list(routes), list(times)
        if len(routes) != len(times):
            raise InputError(f"There are {len(routes)} routes but {len(times)} lists of times.")
        for journey in list(map(self._checked, routes, times)):
            self._learn(*journey)

    def learn_trips(
        self, source: Source, *, encoding: str = "utf-8", decimal_mark: str | None = None
    ) -> int:
        """Learn from a table of trips. A named trip that was learnt before is passed over.

        Args:
            source: A table of from, to and time, and perhaps key and trip.
            encoding: The encoding of text files.
            decimal_mark: "." or ",", if a file leaves it unclear.

        Returns:
            The number of trips learnt.
        """
        new, known = [], set(self._trips_learnt)
        for name, edges, times in read_trips(source, encoding, decimal_mark):
            numbers, seen = self._checked(edges, times)
            order = np.lexsort((seen, numbers))
            numbers, seen = numbers[order], seen[order]
            content = f"{name}\n".encode() + numbers.tobytes() + seen.tobytes()
            digest = hashlib.sha256(content).hexdigest()[:24]
            if digest not in known:
                new.append((numbers, seen, [] if name is None else [digest]))
        for numbers, seen, digests in new:
            self._learn(numbers, seen)
            self._trips_learnt += digests
        return len(new)

    def expected_time(self, edges: Iterable[Edge]) -> float:
        """The time that a route is expected to take.

        Args:
            edges: The route's edges.

        Returns:
            The sum of their expected times.
        """
        return float(self.belief.mean(self._network.edge_numbers(edges)).sum())

    def to_frame(self, edges: Iterable[Edge] | None = None) -> pl.DataFrame:
        """What is believed of each edge.

        Args:
            edges: The edges wanted. By default, all.

        Returns:
            A row an edge: its names as text, its expected time, a 95% interval, and its visits.
        """
        wanted = self._network.edges if edges is None else list(edges)
        numbers = self._network.edge_numbers(wanted)
        location, sd = self.belief.log_moments(numbers)
        names = ["from", "to", "key"][: min(map(len, wanted), default=2)]
        ends = [
            pl.Series(name, [str(e[i]) for e in wanted], pl.String) for i, name in enumerate(names)
        ]
        return pl.DataFrame(ends).with_columns(
            expected_time=np.exp(location + sd**2 / 2),
            low=np.exp(location - 1.96 * sd),
            high=np.exp(location + 1.96 * sd),
            visits=self.belief._visits[numbers],
        )

    def _quickest(
        self,
        source: Hashable,
        target: Hashable,
        avoid: Iterable[Edge],
        location: np.ndarray,
        sd: np.ndarray,
        key: int,
    ) -> list[Edge]:
        if closed := list(avoid):
            location = location.copy()
            location[self._network.edge_numbers(closed)] = np.inf
        return self._network.quickest(source, target, location, sd, key)

    def _checked(self, edges: Iterable[Edge], times: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        numbers = self._network.edge_numbers(edges)
        try:
            return numbers, self.belief._checked_times(numbers, times)
        except BadTimeError as error:
            edge = self._network.edges[numbers[error.position]]
            raise BadTimeError(error.position, edge, error.time) from None

    def _learn(self, numbers: np.ndarray, times: np.ndarray) -> None:
        self.belief._take_journey(numbers, times)
        if self._keep < 1:
            self.belief.fade(self._keep)
