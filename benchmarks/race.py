"""Time from starting Python to a policy whose true return on SARDINE is 58.

Both sides train TD3+BC with the same networks and batches, at learning rates from the same list,
on a saved log. Each first finds, on other users, its fewest steps that reach 58. Those runs are
then timed in turn. Imports and compilation count; measuring the return does not. d3rlpy
makes no check on held-out episodes, so Longgame's is turned off.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import PEER, spread
from recorded import record

GOAL, ROUNDS = 58, 3
STEPS, RATES = range(1750, 8000, 250), (1e-3, 3e-3)  # close, so that neither side overshoots
TUNING_USERS, JUDGED_USERS = (500, 50_000), (500, 100_000)
SIDES = {"d3rlpy": (*PEER, "race"), "Longgame": (sys.executable, __file__)}


def ours(log, steps, rate, users, first_seed):
    import longgame as lg

    columns = np.load(log)
    data = lg.Transitions(
        action=columns["query"],
        terminated=0 * columns["reward"],
        **{name: columns[name] for name in ("state", "reward", "next_state", "truncated")},
    )
    rates = {"actor_learning_rate": float(rate), "critic_learning_rate": float(rate)}
    policy = lg.train(data, "td3+bc", steps=int(steps), held_out=0, **rates)
    print("trained", flush=True)
    import sardine_task

    print(sardine_task.true_return(policy.act, int(users), int(first_seed))[0])


def run(side, *arguments, cache=None):
    """Seconds until it has trained, and the return."""
    command, start = [*SIDES[side], *map(str, arguments)], time.perf_counter()
    env = os.environ | ({"JAX_COMPILATION_CACHE_DIR": cache} if cache else {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        process.stdout.readline()
        return time.perf_counter() - start, float(process.stdout.readline())


def fewest_steps(side, log):
    for steps in STEPS:
        best, rate = max((run(side, log, steps, rate, *TUNING_USERS)[1], rate) for rate in RATES)
        print(f"{side}, {steps} steps: {best:.1f}", flush=True)
        if best >= GOAL:
            return steps, rate
    sys.exit(f"{side} did not reach {GOAL}")


def main():
    import sardine_task

    with tempfile.TemporaryDirectory() as folder:
        np.savez(log := Path(folder, "log.npz"), **sardine_task.make_log())
        plans = {side: (side, log, *fewest_steps(side, log), *JUDGED_USERS) for side in SIDES}
        results = [
            [
                run(*plans["d3rlpy"]),
                run(*plans["Longgame"], cache=f"{folder}/{number}"),
                run(*plans["Longgame"], cache=f"{folder}/{number}"),
            ]
            for number in range(ROUNDS)
        ]
    seconds, returns = np.array(results).T
    names = "d3rlpy", "Longgame, first run", "Longgame, compiled before"
    steps = [plans[side][2] for side in ("d3rlpy", "Longgame", "Longgame")]
    rows = [
        {
            "side": name,
            "steps": f"{count:,}",
            "return": f"{reached[0]:.1f}",
            "seconds": spread(taken),
            "ratio": spread(seconds[0] / taken),
        }
        for name, count, taken, reached in zip(names, steps, seconds, returns, strict=True)
    ]
    record("speed", "race", rows)


if __name__ == "__main__":
    ours(*sys.argv[1:]) if sys.argv[1:] else main()
