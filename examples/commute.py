"""Learning a commute: python examples/commute.py [MAP [FROM TO]]

MAP is an OSMnx GraphML file, a TNTP network or an edge table. Without one, it uses a street grid.
"""

import sys

import networkx as nx
import numpy as np

from longgame import explore

PRIOR_SD, NOISE_SD = 0.5, 0.2
traffic = np.random.default_rng(1)

if len(sys.argv) > 1:
    streets = explore.read_graph(sys.argv[1])
else:
    streets = nx.grid_2d_graph(8, 8).to_directed()
    nx.set_edge_attributes(streets, 60, "time")
if len(sys.argv) > 3:
    home, work = sys.argv[2:4]
else:
    home = next(iter(streets))
    *_, work = nx.single_source_shortest_path_length(streets, home)  # the most junctions away

router = explore.Router(streets, prior_sd=PRIOR_SD, noise_sd=NOISE_SD, seed=0)

# In life the times come from a watch. Here, each street has a hidden mean drawn from the prior.
true_mean = dict(zip(router.edges, router.belief.sample(traffic), strict=True))
by_the_map = router.best(home, work)

for _ in range(200):
    route = router.choose(home, work)
    luck = traffic.lognormal(-(NOISE_SD**2) / 2, NOISE_SD, len(route))
    router.update(route, [true_mean[edge] for edge in route] * luck)

before, after = (sum(map(true_mean.get, route)) for route in (by_the_map, router.best(home, work)))
print(f"The map's route takes {before:.1f}, and the route learnt in 200 days {after:.1f}.")
print(f"Percent saved: {100 * (1 - after / before):.0f}")
