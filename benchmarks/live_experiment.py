"""Can `experiment` and `plan` be trusted?

    python benchmarks/live_experiment.py [alarms] [plan] [cuped] [cookie-cats] [--run RUN]

The last two read ../shared/data. RUN is fitted if it is missing.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from live_servers import small_run
from live_trials import START, simulate
from recorded import record
from scipy.stats import norm

import longgame as lg
from longgame.live import plan
from longgame.live.clock import DAY, reached
from longgame.live.experiment.analysis import events_of, judge
from longgame.live.experiment.intervals import ALPHA, always_valid_width
from longgame.live.experiment.metrics import USUAL
from longgame.live.experiment.past import Pasts
from longgame.live.experiment.planning import as_experiment
from longgame.live.experiment.trial import trial_of
from longgame.live.experiment.window import Window
from longgame.live.settings import Declaration

NAME, RETURNS = "live_experiment", USUAL[0]
FIRST_SEED = 10_000  # the tests and the development used those below


def alarms(options):
    rows, days, declared = [], 15, Declaration(metric="returns_per_user")
    for shares, asked, lift, runs in (
        ((0.5, 0.1, 0.3), Declaration(), 0, options.runs),
        ((0.1, 0.5, 0.2), declared, 0, options.runs),
        ((0.5, 0.1, 0.3), declared, 0.3, options.runs // 10),
    ):
        found = np.zeros(3, int)
        for seed in range(runs):
            tables, definition = simulate(2_000, days, FIRST_SEED + seed, shares, lift)
            pasts = Pasts(trial := trial_of(tables, definition, 30))
            looks = [
                judge(Window(trial, until=START + day * DAY), definition, pasts, asked)
                for day in range(1, days + 1)
            ]
            fixed = [look.fixed_verdict != "cannot tell" for look in looks]
            found += any(look.verdict != "cannot tell" for look in looks), fixed[-1], any(fixed)
        readings = "always valid, read daily", "fixed horizon, read once", "the same, read daily"
        rows.append(
            {
                "true lift": f"{lift:.0%}",
                "holdout": " → ".join(f"{share:.0%}" for share in shares),
                "main metric": asked.metric or "none",
            }
            | {name: f"{count} of {runs}" for name, count in zip(readings, found, strict=True)}
        )
    record(NAME, "alarms", rows)


def planning(options):
    """Power is simulated at 0.7 and 1.4 times the plan, and 80% is found between by probits."""
    rows, days, lift, population = [], 14, 0.2, 20_000
    log = simulate(population, days, FIRST_SEED - 1)[0].events.with_columns(item=pl.lit("a"))
    log = lg.read_log(log.select("user", "item", pl.col("time").cast(pl.Datetime("us"))))
    planned = plan(log, lift, days=days)
    for reading, need in (("at any time", planned), ("once", planned.fixed_horizon)):
        sizes, powers = [], []
        for scale in (0.7, 1.4):
            count, entered, found = round(scale * need.users * population / need.users_in_log), 0, 0
            for seed in range(options.runs):
                trial = trial_of(*simulate(count, days, FIRST_SEED + seed, lift=lift), 30)
                pasts, entered = Pasts(trial), entered + trial.users.height
                for day in [days] if reading == "once" else range(days, 0, -1):
                    window = Window(trial, until=START + day * DAY)
                    each = window.compare(RETURNS, pasts)[0]
                    width = always_valid_width(window.observations, ALPHA)
                    if each.error and each.difference > each.error * (
                        norm.isf(ALPHA / 2) if reading == "once" else width
                    ):
                        found += 1
                        break
            sizes.append(entered / options.runs)
            powers.append(found / options.runs)
        needed = np.interp(norm.ppf(0.8), norm.ppf(powers), np.sqrt(sizes)) ** 2
        rows.append(
            {
                "read": reading,
                "planned users": f"{need.users:,}",
                "simulated power": ", ".join(
                    f"{power:.0%} at {size:,.0f}" for power, size in zip(powers, sizes, strict=True)
                ),
                "users for 80%": f"{needed:,.0f}",
                "plan's error": f"{need.users / needed - 1:+.0%}",
            }
        )
    record(NAME, "plan", rows)


def cuped(options):
    """The saving is measured by the spread of the differences over random splits."""
    rows, random = [], np.random.default_rng(FIRST_SEED)
    for name, days in (
        ("movielens-small/ratings.csv", 2_000),
        ("movietweetings/ratings.dat", 56),
        ("online-retail", 56),
    ):
        events = events_of(lg.read_log(options.data / name))
        end = reached(events)
        trial = trial_of(*as_experiment(events, end - days * DAY, 0), 30)
        pasts, found = Pasts(trial), []
        for _ in range(2 * options.runs):
            users = trial.users.with_columns(is_held=random.random(trial.users.height) < 0.5)
            window = Window(replace(trial, users=users), until=end)
            each = window.compare(RETURNS, pasts)[0]
            found.append((each.longgame - each.holdout, *each[2:]))
        plain, adjusted, error, plain_error = np.array(found).T
        rows.append(
            {
                "log": name.split("/")[0],
                "last days": f"{days:,}",
                "users": f"{trial.users.height:,}",
                "users saved": f"{1 - np.mean(adjusted**2) / np.mean(plain**2):.0%}",
                "as reported": f"{1 - np.mean((error / plain_error) ** 2):.0%}",
                "false alarms at one look": f"{np.mean(abs(adjusted) > 1.96 * error):.1%}",
            }
        )
    record(NAME, "cuped", rows)


def cookie_cats(options):
    """Players go through `Live`, each under an id that the hash puts in the arm that they had."""
    from longgame.live import Live
    from longgame.live.assignment import is_held_out

    players, start = pl.read_csv(options.data / "cookie-cats/cookie_cats.csv.gz"), 1_900_000_000
    with tempfile.TemporaryDirectory() as folder:
        store = f"sqlite:///{folder}/store.db"
        with Live(
            small_run(options.run), store, exploration=0, holdout=0.5, metric="day_7_retention"
        ) as live:
            for some in players.iter_slices(3_000):
                requests, events = [], []
                for id, version, rounds, day_1, day_7 in some.iter_rows():
                    names = (f"{id}-{n}" for n in range(99))
                    user = next(
                        x for x in names if is_held_out(x, 0.5, 0) == (version == "gate_30")
                    )
                    requests.append({"id": user, "user": user, "k": 1, "time": start})
                    events += [
                        {"id": f"{user}/{day}", "user": user, "item": "gate"}
                        | {
                            "time": start + 86_400 * day,
                            "metrics": None if day else {"rounds": rounds},
                        }
                        for day in (0, *[1] * day_1, *[7] * day_7)
                    ]
                live.rank_many(requests)
                live.add_events(events)
        flags = ["--fixed-horizon", "--until", start + 14 * 86_400, "--retention", 1, "--json"]
        command = [sys.executable, "-m", "longgame", "experiment", store, *map(str, flags)]
        result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(result["verdict"], result["users"], result["warnings"])
    rows = [
        {
            "metric": each["metric"],
            "gate at 40": f"{each['longgame']:.4g}",
            "gate at 30": f"{each['holdout']:.4g}",
            "interval": f"{each['fixed_low']:+.3g} to {each['fixed_high']:+.3g}",
            "users capped": each["capped_users"],
            "verdict": each["fixed_verdict"],
        }
        for each in result["metrics"]
        if each["metric"] in ("day_7_retention", "day_1_retention", "rounds")
    ]
    record(NAME, "cookie-cats", rows)


if __name__ == "__main__":
    parts = {"alarms": alarms, "plan": planning, "cuped": cuped, "cookie-cats": cookie_cats}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--run", default="run")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    chosen = parser.parse_args()
    for part in chosen.parts:
        parts[part](chosen)
