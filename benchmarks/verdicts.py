"""How often `fit`, at its defaults, is right about its step, over many drawn worlds.

python benchmarks/verdicts.py none --count 10         # items change nothing
python benchmarks/verdicts.py confounded --count 24   # a hidden mood, and no gain to be had
python benchmarks/verdicts.py floor --count 10        # revenue conflicts with return
python benchmarks/verdicts.py positions --count 3     # lists with planted position bias
python benchmarks/verdicts.py demo --count 5

Each run is kept in results/verdicts.json as it ends, and those already there are not run again.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import recorded
from worlds import verdict
from worlds_tasks import SEEDS

import longgame as lg
from longgame.experiments.demo import IMITATION, LOGGING, MYOPIC, RESACT, run_demo
from longgame.experiments.playing import model_policy
from longgame.worlds.family import draw_world
from longgame.worlds.play import ranker_candidates
from longgame.worlds.truth import gain, true_effects

EVENTS, FLOOR, FRESH_USERS = 40_000, 0.99, 300
FLOOR_MODES = {"re-ranking": ranker_candidates(20), "with no candidates": None}
SPENT = {"floor": 10}  # reporting seeds that were looked at while the method was still changed


def no_gain(kind, seed):
    world = draw_world(kind, seed, events=EVENTS)
    report = lg.fit(world.log(), items=world.items()).report
    return {"verdict": verdict(report), "strength": report["step"]["strength"]}


def floor(_, seed):
    world = draw_world("graded", seed, events=EVENTS, revenue=True)
    log = lg.read_log(world.log(), metric_columns=["revenue"])
    model = lg.fit(log, items=world.items(), reward="return", floors={"revenue": FLOOR})
    found = {"strength": model.report["step"]["strength"]}
    for mode, scores in FLOOR_MODES.items():
        found[mode] = {"revenue": 0.0, "visits": 0.0}
        if found["strength"]:  # otherwise the two lists are one
            served, plain = (
                world.play(
                    model_policy(model, world.item_ids, strength=strength, scores=scores),
                    FRESH_USERS,
                )
                for strength in (None, 0)
            )
            for name in found[mode]:
                found[mode][name] = gain(served, plain, name).mean / plain.total(name).mean()
    return found


def positions(_, seed):
    world = draw_world("graded", seed, events=EVENTS, list_length=3)
    log = world.log()
    roles = {f"{role}_column": role for role in ("request", "position", "score")}
    model = lg.fit(lg.read_log(log, **roles), items=world.items())
    pairs = list(zip(model.report["positions"], world.attention, strict=True))[1:]
    items = model.effects().join(true_effects(world).select("item", true="effect"), "item")
    items = items.join(log.group_by("item").agg(pl.mean("position")), "item")
    items = items.filter(pl.col("events") >= 100).sort("position")
    top = items.head(items.height // 4)
    return {
        "covered": sum(found["low"] <= true <= found["high"] for found, true in pairs),
        "worst": max(abs(found["attention"] / true - 1) for found, true in pairs),
        "excess": (top["effect"] - top["true"]).mean() / items["true"].std(),
    }


def demo(_, seed):
    with tempfile.TemporaryDirectory() as folder:
        model, truth = run_demo(Path(folder, "demo"), seed)
    return {"verdict": verdict(model.report)} | {name: e.sessions for name, e in truth.items()}


def summary(kind, runs):
    def count(test):
        return f"{sum(map(test, runs))} of {len(runs)}"

    def mean(name, over=None):
        return np.mean([run[name] / run[over] - 1 if over else run[name] for run in runs])

    if kind == "none":
        return {
            "no effects: the strength is 0": count(lambda run: not run["strength"]),
            'no effects: a false "better"': count(lambda run: run["verdict"].startswith("better")),
        }
    if kind == "confounded":
        return {
            'a hidden cause: a false "better" with no warning': count(
                lambda r: r["verdict"] == "better"
            ),
            'a hidden cause: a false "better", called fragile': count(
                lambda r: "fragile" in r["verdict"]
            ),
        }
    if kind == "floor":
        stepped = [run for run in runs if run["strength"]]
        rows = {"a floor of 99% on revenue: a step is taken": f"{len(stepped)} of {len(runs)}"}
        for mode in FLOOR_MODES:
            rows[f"{mode}: the floor holds"] = count(lambda r, m=mode: r[m]["revenue"] >= FLOOR - 1)
            rows[f"{mode}: a step's median change in visits; revenue"] = "; ".join(
                f"{np.median([run[mode][name] for run in stepped] or 0):+.0%}"
                for name in ("visits", "revenue")
            )
        return rows
    if kind == "positions":
        covered = sum(run["covered"] for run in runs)
        return {
            "position bias: inside its interval": f"{covered} of {2 * len(runs)}",
            "position bias: the worst error": f"{max(run['worst'] for run in runs):.1%}",
            "items mostly on top: overvalued by, in sds of effects": f"{mean('excess'):+.2f}",
        }
    gains = "; ".join(f"{mean(name, LOGGING):+.0%}" for name in (RESACT, MYOPIC, IMITATION))
    return {
        'the demo: "better", and right': count(
            lambda run: run["verdict"].startswith("better") and run[RESACT] > run[LOGGING]
        ),
        "the demo: mean gain in visits; with γ = 0; at strength 0": gains,
    }


KINDS = {
    "none": no_gain,
    "confounded": no_gain,
    "floor": floor,
    "positions": positions,
    "demo": demo,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--seeds", choices=list(SEEDS), default="report")
    args = parser.parse_args()
    runs = recorded.read("verdicts").get(args.kind, []) if args.seeds == "report" else []
    for seed in SEEDS[args.seeds][SPENT.get(args.kind, 0) :][len(runs) : args.count]:
        runs.append({"seed": seed, **KINDS[args.kind](args.kind, seed)})
        print(runs[-1], flush=True)
        if args.seeds == "report":
            with contextlib.redirect_stdout(None):
                recorded.record("verdicts", args.kind, runs)
                tables = recorded.read("verdicts")
                found = [summary(kind, tables[kind]) for kind in KINDS if kind in tables]
                rows = [{"check": name, "result": each[name]} for each in found for name in each]
                recorded.record("verdicts", "summary", rows)
    print(summary(args.kind, runs))


if __name__ == "__main__":
    main()
