"""TD3+BC and IQL steps against d3rlpy's, taking turns in one run.

Both have 256×256 networks, batch 256, 64 state and 16 action dimensions, single precision, twin
critics, the paper's schedule of actor updates, and all of the machine's cores.
"""

import subprocess
import time

import numpy as np
from measuring import PEER, spread
from recorded import record

import longgame as lg

ROUNDS = 5


def our_step(data, method):
    """Seconds a step, and seconds before the first chunk of steps ended."""
    marks, start = [], time.perf_counter()
    settings = {"hidden": 256, "steps": 1250, "held_out": 0}
    lg.train(data, method, callback=lambda _: marks.append(time.perf_counter()), **settings)
    return (marks[-1] - marks[0]) / 1000, marks[0] - start


def contest(data, method):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*PEER, "step", method], **pipes) as peer:

        def their_step():
            print(file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        their_step()
        step, first_chunk = our_step(data, method)
        times = 1000 * np.array([(their_step(), our_step(data, method)[0]) for _ in range(ROUNDS)])
    theirs, ours = times.T
    return {
        "method": method.upper(),
        "d3rlpy, ms": spread(theirs),
        "Longgame, ms": spread(ours),
        "ratio": spread(theirs / ours),
        "compiling, s": f"{first_chunk - 250 * step:.1f}",
    }


def main():
    random, rows = np.random.default_rng(0), 50_000
    states = random.normal(size=(rows + 1, 64))
    data = lg.Transitions(
        state=states[:-1],
        action=random.uniform(-1, 1, (rows, 16)),
        reward=random.random(rows),
        next_state=states[1:],
        terminated=np.arange(rows) % 100 == 99,
    )
    record("speed", "steps", [contest(data, method) for method in ("td3+bc", "iql")])


if __name__ == "__main__":
    main()
