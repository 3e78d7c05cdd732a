"""Seconds and peak memory of the everyday commands, and hit rates on the public logs.

python benchmarks/commands.py [DATA]     # the folder of public data sets
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import spread

LOGS = "movielens-small/ratings.csv", "movietweetings/ratings.dat", "online-retail"


def longgame(*arguments):
    """Standard output, seconds and peak GiB."""
    command, start = [Path(sys.executable).with_name("longgame"), *arguments], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"longgame {arguments[0]} failed")
    return output, time.perf_counter() - start, usage.ru_maxrss / 2**20


def main():
    data = Path(sys.argv[1] if sys.argv[1:] else "../shared/data").resolve()
    print(f"--help: {spread([longgame('--help')[1] for _ in range(9)])} s")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("demo: {:.0f} s, {:.2f} GiB".format(*longgame("demo", "--out", "demo")[1:]))
        longgame("demo", "--out", "other", "--seed", "1", "--steps", "1")
        fit = longgame("fit", "demo/longgame-demo-log.csv", "--out", "run")[1]
        evaluate = longgame("evaluate", "run", "other/longgame-demo-log.csv")[1]
        print(f"on its log: fit {fit:.0f} s, evaluate {evaluate:.0f} s")
        for name in LOGS if data.is_dir() else ():
            output, seconds, peak = longgame("fit", data / name, "--out", "run", "--json")
            report = json.loads(output)
            print(f"{name}: {seconds:.0f} s, {peak:.2f} GiB, {report['verdict']}")
            print(f"  hit rates: {report['hit_rate']}")


if __name__ == "__main__":
    main()
