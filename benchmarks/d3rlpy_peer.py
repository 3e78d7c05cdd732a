"""d3rlpy's side of the comparisons. Run it with the Python of `benchmarks/.peers`.

d3rlpy_peer.py cell …               one cell of offline_rl.py, with our data, steps and networks
d3rlpy_peer.py step METHOD          seconds a step, timed once for each line on standard input
d3rlpy_peer.py race …               one run of race.py
"""

import json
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


def trained(method, columns, truncated, steps, seed=0, **settings):
    d3rlpy.seed(seed)
    policy = learner(
        method,
        128,
        gamma=0.9,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(),
        **settings,
    )
    data = d3rlpy.dataset.MDPDataset(*(each.astype("f4") for each in columns), timeouts=truncated)
    policy.fit(data, n_steps=steps, n_steps_per_epoch=steps, **QUIET)
    return policy.predict


def cell(path, description):
    from offline_tasks import TASKS, true_returns

    task, method, settings, steps, seed, first_seed = json.loads(description)
    log = np.load(path)
    columns = [log[name] for name in ("state", "action", "reward", "terminated")]
    act = trained(method, columns, log["truncated"] & ~log["terminated"], steps, seed, **settings)
    print(json.dumps(true_returns(TASKS[task], act, first_seed).round(1).tolist()))


def race(log, steps, rate, users, first_seed):
    rates = {"actor_learning_rate": float(rate), "critic_learning_rate": float(rate)}
    log = np.load(log)
    columns = log["state"], log["query"], log["reward"], 0 * log["reward"]
    act = trained("td3+bc", columns, log["truncated"], int(steps), **rates)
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
    {"cell": cell, "step": step, "race": race}[sys.argv[1]](*sys.argv[2:])
