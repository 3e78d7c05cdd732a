"""A TD3+BC step against d3rlpy's, taking turns in one run.

Both have 256×256 networks, batch 256, 64 state and 16 action dimensions, single precision, twin
critics, an actor update every second step, and all of the machine's cores.
"""

import subprocess
import time
from pathlib import Path

import numpy as np

import longgame as lg

HERE = Path(__file__).parent
ROUNDS = 5


def our_step(data):
    """Seconds a step, and seconds before the first chunk of steps ended."""
    marks, start = [], time.perf_counter()
    lg.train(
        data, "td3+bc", hidden=256, steps=1250, callback=lambda _: marks.append(time.perf_counter())
    )
    return (marks[-1] - marks[0]) / 1000, marks[0] - start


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
    command = [HERE / ".peers/bin/python", HERE / "d3rlpy_peer.py", "step"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def their_step():
            print(file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        their_step()
        print(f"our first chunk, with compilation: {our_step(data)[1]:.1f} s")
        times = np.array([(their_step(), our_step(data)[0]) for _ in range(ROUNDS)])
    ratios = times[:, 0] / times[:, 1]
    print("d3rlpy {:.2f} ms, Longgame {:.2f} ms a step".format(*1000 * np.median(times, axis=0)))
    print(f"ratio {np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})")


if __name__ == "__main__":
    main()
