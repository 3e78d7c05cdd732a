"""How often does `experiment` raise a false alarm, when it is read after every batch?

    python benchmarks/live_holdout.py [--runs 100]

Both arms get the same policy in the simulator. Users keep joining and keep coming back, and the
result is read every third day. The last rows give one arm a better policy, to show the power.
"""

import argparse

import numpy as np
import polars as pl

from longgame.live.experiment.analysis import compare_arms
from longgame.worlds.engagement import World
from longgame.worlds.rollout import START, click_chaser, simulate, uniform


def verdicts(frames, shares, seed, every=3):
    """`frames` are the same users' logs under each arm; each is put in one at random."""
    random = np.random.default_rng(seed)
    users = frames[0]["user"].unique().sort()
    is_held = random.random(len(users)) < shares
    held = pl.col("user").is_in(users.filter(is_held).implode())
    events = pl.concat([frames[0].filter(~held), frames[1].filter(held)])
    events = events.select("user", "item", position="time", time=pl.col("time") * 1_000_000)
    decisions = events.group_by("user").agg(pl.min("position") - 1)
    arm = pl.when(held).then(pl.lit("holdout")).otherwise(pl.lit("longgame"))
    decisions = decisions.with_columns(arm=arm, holdout=shares)
    for day in range(every, 61, every):
        so_far = pl.col("position") < START + day * 86_400
        result = compare_arms(decisions.filter(so_far), events.filter(so_far), 30)
        yield result.lopsided or any(each.verdict != "cannot tell" for each in result.metrics)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs, world = parser.parse_args().runs, World(n_items=40)
    for label, policy, share, count in (
        ("no difference", click_chaser, 0.5, runs // 2),
        ("no difference", click_chaser, 0.1, runs // 2),
        ("random items against the log's policy", uniform, 0.5, 10),
    ):
        alarms = 0
        for seed in range(count):
            frames = [
                simulate(world, each, 500, seed).frame() for each in {click_chaser: 0, policy: 0}
            ]
            alarms += any(verdicts([frames[-1], frames[0]], share, seed))
        print(f"{label}, holdout {share}: an alarm in {alarms} of {count} runs", flush=True)


if __name__ == "__main__":
    main()
