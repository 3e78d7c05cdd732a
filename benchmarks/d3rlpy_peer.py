"""d3rlpy's side of the comparisons. Run it with the Python of `benchmarks/.peers`.

d3rlpy_peer.py sardine      TD3+BC and IQL, with the same data, steps and networks as ours
d3rlpy_peer.py step         seconds a TD3+BC step, timed once for each line on standard input
"""

import logging
import sys
import time

import d3rlpy
import numpy as np
import structlog
from d3rlpy.models import VectorEncoderFactory

structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
QUIET = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}


def networks(width, *roles):
    return {f"{role}_encoder_factory": VectorEncoderFactory([width, width]) for role in roles}


def sardine():
    import sardine_task

    log = sardine_task.make_log()
    columns = log["state"], log["query"], log["reward"].astype("f4"), 0 * log["reward"]
    data = d3rlpy.dataset.MDPDataset(*columns, timeouts=log["truncated"])
    for name, config, roles in [
        ("td3+bc", d3rlpy.algos.TD3PlusBCConfig, ("actor", "critic")),
        ("iql", d3rlpy.algos.IQLConfig, ("actor", "critic", "value")),
    ]:
        d3rlpy.seed(0)
        learner = config(
            gamma=0.9,
            observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
            action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(),
            **networks(128, *roles),
        ).create()
        learner.fit(data, n_steps=16_000, n_steps_per_epoch=16_000, **QUIET)
        print("d3rlpy {}: {:.1f} ± {:.1f}".format(name, *sardine_task.true_return(learner.predict)))


def step(steps=500):
    random, rows = np.random.default_rng(0), 50_000
    columns = random.normal(size=(rows, 64)), random.uniform(-1, 1, (rows, 16)), random.random(rows)
    data = d3rlpy.dataset.MDPDataset(
        *(c.astype("f4") for c in columns), np.arange(rows) % 100 == 99
    )
    learner = d3rlpy.algos.TD3PlusBCConfig(**networks(256, "actor", "critic")).create()
    for _ in sys.stdin:
        start = time.perf_counter()
        learner.fit(data, n_steps=steps, n_steps_per_epoch=steps, **QUIET)
        print((time.perf_counter() - start) / steps, flush=True)


if __name__ == "__main__":
    {"sardine": sardine, "step": step}[sys.argv[1]]()
