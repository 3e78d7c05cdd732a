"""How often the verdict is right, over pairs of log and policy whose true difference is known.

    python benchmarks/verdict_calibration.py [--seed 0] [--logs 4] [--events 150000]

Each world has one fitted model, which gives the states and the reward. Its own policy and eleven
others are judged on fresh logs, alternately with logged and with estimated propensities. The truth
is found by stopping simulated users at the start of a session and letting each policy take over.
"""

import argparse
import copy
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import softmax
from scipy.stats import spearmanr

import longgame as lg
from longgame.experiments.simulated import as_recommender, true_value, waiting_users
from longgame.worlds.engagement import World
from longgame.worlds.rollout import click_chaser, item_ids, simulate, uniform

PLAIN = {"bait_share": 0.5, "bait_pull": 0.8, "taste": 0, "boredom": 0, "click_joy": 0}


def mood_reader(record, users):
    """Shows more bait to users in a good mood, which the log does not record."""
    tilt = np.exp(0.8 * record.users.mood[users, None] * record.users.items.bait)
    chance = click_chaser(record, users) * tilt
    return chance / chance.sum(axis=1, keepdims=True)


WORLDS = {
    "feed": (World(), click_chaser),
    "planted": (World(**PLAIN, harm_now=0.6, harm_later=0), uniform),
    "delayed": (World(**PLAIN, harm_now=0, harm_later=0.08), uniform),
    "inert": (World(**PLAIN, harm_now=0, harm_later=0), uniform),
    "confounded": (World(**PLAIN, harm_now=0.1, harm_later=0, mood=0.5), mood_reader),
}


def item_policies(world):
    """Fixed leanings towards or away from bait, alone and mixed with an unrelated taste."""
    items, random = world.items(), np.random.default_rng(world.seed)
    logits = {f"bait {tilt:+}": tilt * items.bait for tilt in (-4, -2, -1, 0.8, 1.5, 3)}
    for tilt in (-3, -1.2, 0, 1, 2.5):
        logits[f"bait {tilt:+}, quirk"] = tilt * items.bait + random.normal(size=world.n_items)
    return {name: softmax(values) for name, values in logits.items()}


def pairs(name, seed, logs, events):
    world, logging = WORLDS[name]
    world = replace(world, seed=seed)
    n_users = round(events / simulate(world, logging, 300, seed).count.mean())
    model = lg.fit(simulate(world, logging, n_users, seed).frame(), seed=seed)
    fitted = model._fitted
    shown = fitted.ranker.departure or 10
    fixed = item_policies(world)
    recommenders = {"fitted": as_recommender(fitted, world, np.full(shown, 1 / shown))}
    for label, chance in fixed.items():
        recommenders[label] = lambda _, users, chance=chance: np.tile(chance, (len(users), 1))

    waiting = waiting_users(world, logging, fitted.rule, 6000, seed + 1)
    logged = true_value(copy.deepcopy(waiting), logging, fitted.rule, 0.9).mean()
    truths = {
        label: true_value(copy.deepcopy(waiting), each, fitted.rule, 0.9).mean() - logged
        for label, each in recommenders.items()
    }
    if name == "inert":
        truths = dict.fromkeys(truths, 0.0)  # by construction, so free of the simulation's noise
    order = item_ids(world).search_sorted(fitted.ranker.catalogue.ids).to_numpy()
    for number in range(logs):
        record = simulate(world, logging, n_users, seed + 2 + number)
        log = lg.read_log(record.frame(propensities=number % 2 == 0, user_prefix="v"))
        for label, truth in truths.items():

            def own(requests, _, label=label):
                return np.tile(fixed[label][order], (len(requests), 1))

            found = lg.evaluate(model, log, policy=None if label == "fitted" else own)
            lift = found.difference and found.difference.scaled(1 / logged)
            robust = (
                found.estimates and found.estimates["doubly_robust"].difference.estimate / logged
            )
            yield {
                "world": name,
                "policy": label,
                "propensities": found.propensities,
                "truth": truth / logged,
                "verdict": found.verdict,
                "estimate": lift and lift.estimate,
                "low": lift and lift.low,
                "high": lift and lift.high,
                "doubly_robust": robust or None,
            }


def summary(table):
    truth, verdict = pl.col("truth"), pl.col("verdict")
    held = truth.is_between(pl.col("low"), pl.col("high"))
    return table.select(
        pairs=pl.len(),
        no_better=(truth <= 0).sum(),
        wrongly_better=(verdict == "better").filter(truth <= 0).sum(),
        much_better=(truth >= 0.2).sum(),
        called_better=(verdict == "better").filter(truth >= 0.2).sum(),
        intervals=held.count(),
        hold_truth=held.sum(),
    ).with_columns(
        rank_correlation=spearmanr(table.drop_nulls().select("truth", "estimate")).statistic
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=int, default=4)
    parser.add_argument("--events", type=int, default=150_000)
    parser.add_argument("--worlds", nargs="+", default=list(WORLDS), choices=WORLDS)
    parser.add_argument("--out", help="a CSV file for the pairs")
    args = parser.parse_args()
    table = pl.DataFrame(
        [row for name in args.worlds for row in pairs(name, args.seed, args.logs, args.events)]
    )
    if args.out:
        table.write_csv(args.out)
    groups = {"all but confounded": table.filter(pl.col("world") != "confounded")}
    groups |= {name: table.filter(world=name) for name in args.worlds}
    rows = [
        summary(part).insert_column(0, pl.lit(name).alias("world"))
        for name, part in groups.items()
        if part.height
    ]
    with pl.Config(tbl_cols=-1, tbl_width_chars=160, float_precision=2):
        print(pl.concat(rows))


if __name__ == "__main__":
    main()
