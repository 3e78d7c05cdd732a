"""True gains in worlds whose truth is known, with Longgame run as a user would run it.

python benchmarks/worlds.py --quick                                  # small logs, in minutes
python benchmarks/worlds.py --worlds feed-item --columns served "strength 0" --keep runs
python benchmarks/worlds.py --seeds report                           # recorded; hours

A gain is a share of the way from the logging policy to an informed rule, ± a standard error.
"""

import argparse
import contextlib
import shutil
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import recorded
from platformdirs import user_cache_path
from worlds_tasks import SEEDS, WORLDS, YARDSTICKS, Task

import longgame as lg
from longgame.experiments.playing import model_policy
from longgame.state.relevance import fit_relevance
from longgame.worlds.play import ranker_candidates
from longgame.worlds.truth import Estimate, choices, true_effects

BASELINES = ["td3+bc", "iql", "bcq", "rebrac"]
ONE_FIT = ["served", "strength 0"]
COLUMNS = [*YARDSTICKS, *ONE_FIT, "gamma 0", "baseline"]
HEADINGS = [
    "world", "seed", *YARDSTICKS, *ONE_FIT, "served − strength 0", "best of ten",
    "effects covered", "verdict",    "gamma 0", "baseline",
]  # fmt: skip
QUICK_WORLDS, QUICK_STEPS = ["graded", "taste", "none", "kale"], 300
CHOOSERS = 500
RERANKED = 60  # of the logging ranker's candidates, where the log is of lists


def share(totals, baseline, logging, informed):
    """The gain over `baseline`, as a share of the informed rule's gain over the logging policy."""
    gain, whole = totals - baseline, informed - logging
    if whole.mean() <= 0:
        return None
    ratio = gain.mean() / whole.mean()
    return Estimate(ratio, Estimate.of(gain - ratio * whole).error / whole.mean())


def percent(estimate):
    if estimate is None:
        return "nothing to gain"
    return f"{round(100 * estimate.mean)}% ± {100 * estimate.error:.0f}"


def fit(task, keep, **settings):
    """A model fitted from the task's files, or the one that an earlier run left in `keep`."""
    files, out = task.files(), None
    if keep:
        folder = Path(keep) / f"{task.label}-{task.folder.parent.name}"
        shutil.copytree(files["log"].parent, folder, dirs_exist_ok=True)
        out = folder / "-".join(["run", *(f"{name}={value}" for name, value in settings.items())])
        if (out / "report.json").exists():
            return lg.load(out)
    path = files.pop("log")
    columns = pl.read_csv(path, n_rows=0).columns
    roles = {f"{role}_column": role for role in ("request", "position", "score") if role in columns}
    if "revenue" in columns:
        roles["metric_columns"] = ["revenue"]
    reward = {"reward": "feedback"} if task.is_outside else {}
    return lg.fit(lg.read_log(path, **roles), **files, **reward, **settings, out=out)


def best_of_ten(task, model):
    """The share of the best choice's gain that `values` takes, among ten candidates."""
    asked, ids = choices(task.world, n_users=CHOOSERS), task.world.item_ids
    later = asked.new_events.partition_by("user", as_dict=True)
    values = [
        model.values(user, ids.gather(items), new_events=later.get((user,)), at=int(now))["value"]
        for user, items, now in zip(asked.users, asked.candidates, asked.request.now, strict=True)
    ]
    found = asked.share(np.array(values))
    return "nothing to gain" if np.isnan(found) else f"{found:.0%}"


def coverage(task, model):
    """The shares of items and of genres whose true effect lies in the interval of `effects`."""
    shares = []
    for by in ("item", "genre"):
        try:
            truth = true_effects(task.world, by=by).select(by, true="effect")
        except lg.InputError:  # in this world an item has no one effect
            return None
        found = model.effects(None if by == "item" else by).join(truth, by)
        shares.append(found.select(pl.col("true").is_between("low", "high").mean()).item())
    return "{:.0%}; {:.0%}".format(*shares)


def verdict(report):
    is_fragile = report["verdict"] == "better" and report["step"]["confounding"]["is_fragile"]
    return report["verdict"] + ", fragile" * is_fragile


def measure(task, columns, *, keep=None, baselines=BASELINES, **settings):
    """One row of the table."""
    logging, informed = task.yardstick("logging"), task.yardstick("informed")

    learnt = []

    def relevance_once(*arguments, **named):
        """It is the same for every method, and most of a fit's time."""
        learnt.extend([] if learnt else [fit_relevance(*arguments, **named)])
        return learnt[0]

    @cache
    def model(**changes):
        with mock.patch("longgame.model.fitting.learn.fit_relevance", relevance_once):
            return fit(task, keep, **settings, **changes)

    @cache
    def played(strength=None, **changes):
        k = task.list_length
        scores = ranker_candidates(RERANKED) if k > 1 else None
        items = task.world.item_ids
        return task.totals(
            model_policy(model(**changes), items, strength=strength, k=k, scores=scores)
        )

    def gain(totals, baseline=logging):
        return percent(share(totals, baseline, logging, informed))

    row = {"world": task.name, "seed": task.seed}
    row |= {"logging": f"{logging.mean():.1f}", "informed": f"{informed.mean():.1f}"}
    row |= {name: gain(task.yardstick(name)) for name in YARDSTICKS[2:] if name in columns}
    if "served" in columns:
        row |= {"served": gain(played()), "verdict": verdict(model().report)}
        if not task.is_outside:
            row["best of ten"] = best_of_ten(task, model())
            if effects := coverage(task, model()):
                row["effects covered"] = effects
    if "strength 0" in columns:
        row["strength 0"] = gain(played(strength=0))
    if set(ONE_FIT) <= set(columns):
        row["served − strength 0"] = gain(played(), played(strength=0))
    if "gamma 0" in columns:
        row["gamma 0"] = gain(played(gamma=0))
    if "baseline" in columns:
        row["baseline"] = "all diverged"
        returns = {}
        for name in baselines:
            try:
                returns[name] = played(algorithm=name)
            except lg.DivergenceError as error:
                print(f"{task.label}, {name}: {error}")
        if returns:
            best = max(returns, key=lambda name: returns[name].mean())
            row["baseline"] = f"{gain(returns[best])} ({best})"
    return row


def merged(rows, row):
    """`rows` with the cells of `row` put in, and in a fixed order."""
    by_key = {(each["world"], each["seed"]): each for each in rows}
    key = row["world"], row["seed"]
    by_key[key] = by_key.get(key, {}) | row
    keys = sorted(by_key, key=lambda key: (WORLDS.index(key[0]), key[1]))
    used = [name for name in HEADINGS if any(name in each for each in by_key.values())]
    return [{name: by_key[key].get(name, "") for name in used} for key in keys]


def positive(text):
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--worlds", nargs="+", choices=WORLDS, metavar="WORLD", help=", ".join(WORLDS))
    add("--columns", nargs="+", choices=COLUMNS, metavar="COLUMN", help=", ".join(COLUMNS))
    add("--seeds", choices=list(SEEDS), default="develop")
    add("--count", type=positive, default=1, help="how many seeds of the set, at most 24")
    add("--baselines", nargs="+", choices=BASELINES, default=BASELINES)
    add("--quick", action="store_true", help="a few small worlds, and one short fit for each")
    add("--steps", type=positive, help="in place of fit's default")
    add("--users", type=positive, help="how many fresh users judge a policy")
    add("--keep", metavar="FOLDER", help="keep logs and fitted runs here, and use those there")
    add("--cache", default=user_cache_path("longgame") / "worlds", help="for what needs no fit")
    args = parser.parse_args(arguments)

    names = args.worlds or (QUICK_WORLDS if args.quick else WORLDS)
    columns = args.columns or (YARDSTICKS + ONE_FIT if args.quick else COLUMNS)
    steps = args.steps or (QUICK_STEPS if args.quick else None)
    settings = {"steps": steps} if steps else {}
    is_recorded = args.seeds == "report" and not (steps or args.users)
    rows = []
    for seed in SEEDS[args.seeds][: args.count]:
        for name in names:
            task = Task(name, seed, args.cache, small=args.quick, users=args.users)
            row = measure(task, columns, keep=args.keep, baselines=args.baselines, **settings)
            rows = merged(rows, row)
            print(", ".join(f"{heading}: {cell}" for heading, cell in row.items()), flush=True)
            if is_recorded:
                table = "outside" if task.is_outside else "family"
                with contextlib.redirect_stdout(None):
                    recorded.record(
                        "worlds", table, merged(recorded.read("worlds").get(table, []), row)
                    )
    print(f"\n{recorded.markdown(rows)}")
    return rows


if __name__ == "__main__":
    main()
