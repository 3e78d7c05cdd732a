"""The loop of serving, learning and refitting, in simulated worlds whose truth is known.

    python benchmarks/live_loop.py [PART ...] [--seeds 1000 1001] [--record]

exploring      held draws against the frozen model and ε-greedy, with and without good new items
serials        one item of 8 pays only once a user has had it three visits running
streak         the same for one genre of 12, which must fill most of three sessions
rounds         six rounds of serve, refit and promote
deterministic  the verdict on a deterministic ranker's log, and again after serving

Gains are in visits a user, paired by user, with their standard errors. Seeds below 1000 are for
choosing settings. --record adds to the tables, or replaces the rows of the same worlds.
"""

import argparse
import tempfile
import time
from contextlib import nullcontext

from live_worlds import Serials, Traffic, a_draw_a_request, fitted
from recorded import read, record

import longgame as lg
from longgame.experiments.playing import model_policy
from longgame.live import Live, promote, refit
from longgame.live.models import files
from longgame.worlds.family import draw_world
from longgame.worlds.truth import gain

KINDS = "graded", "taste", "flagged", "fatigue", "habit"
ROUNDS, JUDGES, SERIALS_USERS = 6, 150, 800


def change(history, base, metric="visits"):
    found, usual = gain(history, base, metric), base.total(metric).mean()
    return f"{found.mean / usual:+.1%} ± {found.error / usual:.1%}"


def model_of(options, kind, seed, **more):
    world = draw_world(kind, seed, events=options.events, **more)
    name = "-".join(map(str, [kind, seed, options.events, options.steps, *more]))
    return world, fitted(world, options.steps, options.keep and f"{options.keep}/{name}")


def served(options, world, model, *, epsilon=0.0, held=True, **settings):
    with Live(model, **settings) as live, nullcontext() if held else a_draw_a_request():
        return Traffic(world, live, options.users, world.seed, epsilon).until(world.days)


def exploring(options, seed):
    for kind, more in ((KINDS[seed % len(KINDS)], {"new_items": True}), ("none", {})):
        world, model = model_of(options, kind, seed, **more)
        frozen, held = (served(options, world, model, exploration=share) for share in (0, None))
        row = {"world": f"{kind} {seed}", "held draws": change(held, frozen)}
        row["their clicks"] = change(held, frozen, "click")
        if more:  # it has the same posterior and follows the mean
            greedy = served(options, world, model, exploration=1e-9, epsilon=options.epsilon)
            row |= {"ε-greedy": change(greedy, frozen), "held on ε-greedy": change(held, greedy)}
        yield row


def serials(options, seed):
    world, calendar = Serials(seed), (SERIALS_USERS, 60, "live", 41)
    log = world.play(world.at_random, 200, 40, "u")[0].drop("id")
    model, usual = lg.fit(log, steps=options.steps), world.play(world.at_random, *calendar)[0]
    row = {"world": f"serials {seed}"}
    for name, held in (("held draws", True), ("a draw a request", False)):
        with Live(model) as live, nullcontext() if held else a_draw_a_request():
            events, paid = world.served(live, *calendar)
        row[name] = f"{events.height / usual.height - 1:+.1%}"
        row[f"late visits that pay, {name}"] = f"{paid[-len(paid) // 4 :].mean():.1%}"
    yield row


def streak(options, seed):
    world, model = model_of(options, "none", seed, streak=3)
    frozen, row = served(options, world, model, exploration=0), {"world": f"streak {seed}"}
    for name, held in (("held draws", True), ("a draw a request", False)):
        history = served(options, world, model, held=held)
        on_a_streak = (history.population.streak >= world.streak.sessions).mean()
        row |= {name: change(history, frozen), f"on a streak, {name}": f"{on_a_streak:.0%}"}
    yield row


def rounds(options, seed):
    world, first = model_of(options, KINDS[seed % len(KINDS)], seed, new_items=True)
    with tempfile.TemporaryDirectory() as folder:
        promote(first, store := f"sqlite:///{folder}/store.db")
        with Live(None, store) as live:
            traffic, versions = Traffic(world, live, options.users, seed), []
            for number in range(1, ROUNDS + 1):
                traffic.until(world.days * number / ROUNDS)
                done = refit(store, promote=True, canary=0.5)
                versions.append(live.version)
                print(f"  {done.canary} Failed: {[c for c in done.checks if not c.passed]}")
            last = type(first)(files.fetch(live._store, live.version))
    before, after = (played(world, model) for model in (first, last))
    yield {
        "world": f"{world.kind} {seed}",
        "models served": len(set(versions)),
        "the first on the log": change(before, world.play(world.logging_policy, JUDGES, 7)),
        "the last on the first": change(after, before),
        "their verdicts": ", ".join(model.report["verdict"] for model in (first, last)),
    }


def deterministic(options, seed):
    world = draw_world("graded", seed, events=options.events, logging="deterministic")
    log = world.log().with_columns(probability=1.0)
    columns = {"propensity_column": "probability"} if seed % 2 else {"score_column": "score"}
    log = lg.read_log(log.drop("score" if seed % 2 else "probability"), **columns)
    first = lg.fit(log, items=world.items(), steps=options.steps)
    with tempfile.TemporaryDirectory() as folder:
        with Live(first, store := f"sqlite:///{folder}/store.db") as live:
            Traffic(world, live, options.users, seed).until(world.days)
        second = refit(store, model=first).model
    yield {
        "world": f"graded {seed}",
        "the log has": "probabilities of 1" if seed % 2 else "scores",
        "at first": first.report["verdict"],
        "after serving": second.report["verdict"],
        "the step's true gain": change(played(world, second), played(world, second, strength=0)),
    }
    print(" ", first.report["summary"], "\n ", second.report["summary"])


def played(world, model, **options):
    return world.play(model_policy(model, world.item_ids, **options), JUDGES, 7)


def main():
    parts = {part.__name__: part for part in (exploring, serials, streak, rounds, deterministic)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--events", type=int, default=6_000, help="in each log")
    parser.add_argument("--users", type=int, default=120, help="who meet the service")
    parser.add_argument("--steps", type=int, default=60, help="of each fit")
    parser.add_argument("--epsilon", type=float, default=0.05)
    parser.add_argument("--keep", help="a folder for the first models, which are used again")
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    for name in options.parts or parts:
        rows = {row["world"]: row for row in read("live_loop").get(name, [])}
        for seed in options.seeds:
            for row in parts[name](options, seed):
                print(row, f"{time.process_time():.0f} CPU-s", flush=True)
                if options.record:
                    rows[row["world"]] = row
                    record("live_loop", name, list(rows.values()))


if __name__ == "__main__":
    main()
