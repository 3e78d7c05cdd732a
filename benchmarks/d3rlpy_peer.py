"""d3rlpy's side of the comparisons. Run it with the Python of `benchmarks/.peers`.

d3rlpy_peer.py sardine METHOD       the true return, with the same data, steps and networks as ours
d3rlpy_peer.py step METHOD          seconds a step, timed once for each line on standard input
d3rlpy_peer.py race …               one run of race.py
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
METHODS = {
    "td3+bc": (d3rlpy.algos.TD3PlusBCConfig, ("actor", "critic")),
    "iql": (d3rlpy.algos.IQLConfig, ("actor", "critic", "value")),
}


def learner(method, width, **settings):
    config, roles = METHODS[method]
    networks = {f"{role}_encoder_factory": VectorEncoderFactory([width, width]) for role in roles}
    return config(**networks, **settings).create()


def trained_on_sardine(method, log, steps, **settings):
    columns = log["state"], log["query"], log["reward"].astype("f4"), 0 * log["reward"]
    d3rlpy.seed(0)
    policy = learner(
        method,
        128,
        gamma=0.9,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(),
        **settings,
    )
    data = d3rlpy.dataset.MDPDataset(*columns, timeouts=log["truncated"])
    policy.fit(data, n_steps=steps, n_steps_per_epoch=steps, **QUIET)
    return policy.predict


def sardine(method):
    import sardine_task

    found = sardine_task.true_return(trained_on_sardine(method, sardine_task.make_log(), 16_000))
    print("d3rlpy {}: {:.1f} ± {:.1f}".format(method, *found))


def race(log, steps, rate, users, first_seed):
    rates = {"actor_learning_rate": float(rate), "critic_learning_rate": float(rate)}
    act = trained_on_sardine("td3+bc", np.load(log), int(steps), **rates)
    print("trained", flush=True)
    import sardine_task

    print(sardine_task.true_return(act, int(users), int(first_seed))[0])


def step(method, steps=300):
    random, rows = np.random.default_rng(0), 50_000
    columns = random.normal(size=(rows, 64)), random.uniform(-1, 1, (rows, 16)), random.random(rows)
    data = d3rlpy.dataset.MDPDataset(
        *(c.astype("f4") for c in columns), np.arange(rows) % 100 == 99
    )
    policy = learner(method, 256)
    for _ in sys.stdin:
        start = time.perf_counter()
        policy.fit(data, n_steps=steps, n_steps_per_epoch=steps, **QUIET)
        print((time.perf_counter() - start) / steps, flush=True)


if __name__ == "__main__":
    {"sardine": sardine, "step": step, "race": race}[sys.argv[1]](*sys.argv[2:])
