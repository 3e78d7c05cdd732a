"""How often the next item is among the first ten, beside simple models and RecTools' SASRec.

    python benchmarks/relevance.py model|simple|sasrec [LOG ...]
    python benchmarks/relevance.py new-items
    python benchmarks/relevance.py speed

relevance_tasks.py has the protocol, which is the same for every model.
"""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import relevance_baselines as simple
import relevance_tasks as tasks
from measuring import HERE, PEER
from recorded import read, record

from longgame.state.features import FeatureEncoder
from longgame.state.pooled import Requests
from longgame.state.text import DEFAULT_PRETRAINED, TextEncoder

NAMES = [*tasks.LOGS, "amazon-toys"]
PEER_LENGTH = 50


def note(log, model, measured, **more):
    """Replace one row of the table, so that each part can be run alone."""
    hits = measured["hit_rate"]
    row = {
        "log": log,
        "model": model,
        "hit rate at 10": f"{hits['mean']:.4f} ({hits['low']:.3f} to {hits['high']:.3f})",
        "NDCG": f"{measured['ndcg']['mean']:.4f}",
        "coverage": f"{measured['coverage']:.0%}",
        **more,
    }
    rows = {(old["log"], old["model"]): old for old in read("relevance").get("logs", [])}
    rows = (rows | {(log, model): row}).values()
    record(
        "relevance", "logs", sorted(rows, key=lambda row: (NAMES.index(row["log"]), row["model"]))
    )


def model(name, task, options):
    start = time.process_time()
    served = tasks.fitted(task, seed=options.seed).served
    training = f"{time.process_time() - start:.0f} CPU-s"
    note(
        name, "Longgame", tasks.score(task, tasks.scorer(served, task.timeline)), training=training
    )


def simple_models(name, task, options):
    """Each is given its best settings on the test events themselves, which flatters it."""

    def best(scorers):
        measured = map(partial(tasks.score, task), scorers)
        return max(measured, key=lambda found: found["hit_rate"]["mean"])

    note(name, "recent popularity", best(simple.popularity(task, part) for part in (0.02, 0.1)))
    if task.repeats:
        note(name, "buy again", best([simple.buy_again(task)]))
    ridges = map(simple.ridge(task), (1000, 3000) if task.repeats else (300, 1000))
    note(name, "ridge and popularity", best(r(x) for r in ridges for x in (0, 0.5, 2)))


def sasrec(name, task, options):
    """RecTools learns from a user's last 50 events, so longer histories are passed in pieces."""
    past = task.past
    before_last = np.searchsorted(past.user, past.user, side="right") - 1 - np.arange(len(past))
    piece = past.user.astype(np.int64) << 32 | before_last // (PEER_LENGTH + 1)
    requests = Requests.before(task.timeline, np.flatnonzero(~task.known))
    ends, first = np.unique(requests.end, return_index=True)
    rows = ends[:, None] + np.arange(-PEER_LENGTH, 0)
    windows = np.where(rows >= requests.start[first, None], task.timeline.item[rows], -1)
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "task.npz"), Path(folder, "states.npz")
        np.savez(asked, piece=piece, item=past.item, windows=windows, n_items=task.n_items)
        command = options.peer, HERE / "rectools_peer.py", asked, answered, str(options.seconds)
        subprocess.run(command, check=True)
        found = dict(np.load(answered))
    popular = simple.recent_shares(task, 0.02)

    def scores(asked):
        """SASRec has no answer for a user with no events, who is given recent popularity."""
        own = found["states"][np.searchsorted(ends, asked.end)] @ found["vectors"].T
        return np.where((asked.end > asked.start)[:, None], own, popular)

    training = f"cut off at {options.seconds} CPU-s, {found['epochs']:.1f} epochs"
    note(name, "RecTools SASRec", tasks.score(task, scores), training=training)


def new_items(options):
    """A tenth of the films are kept out of training, and ranked among themselves by features."""
    task = tasks.load(options.data, "movielens-small")
    timeline, random = task.timeline, np.random.default_rng(options.seed)
    films = pl.read_csv(options.data / "movielens-small/movies.csv", infer_schema=False)
    films = pl.DataFrame({"movieId": task.item_ids}).join(films, "movieId", maintain_order="left")
    genres = FeatureEncoder.of(films.select("genres")).encode(films, len(films))
    titles = films["title"].to_list()
    new = random.random(task.n_items) < 0.1
    task = tasks.Task(timeline, ~new[timeline.item], task.item_ids, task.repeats)
    rows = []
    for words, pretrained in (("by their words", None), ("by MiniLM", DEFAULT_PRETRAINED)):
        features = np.hstack([genres, TextEncoder.of(titles, pretrained).encode(titles)])
        served = tasks.fitted(task, options.seed, item_features=features, feedback=False).served
        noise = tasks.score(task, lambda r: random.random((len(r.now), len(new))), absent=~new)
        found = tasks.score(task, tasks.scorer(served, timeline), absent=~new)
        hits, chance = found["hit_rate"]["mean"], noise["hit_rate"]["mean"]
        row = {"hit rate at 10": f"{hits:.4f}", "at random": f"{chance:.4f}"}
        rows.append(
            {"features": f"genres, and titles {words}", **row, "ratio": f"{hits / chance:.1f}"}
        )
        record("relevance", "new-items", rows)


def speed(options):
    """Run it on an idle machine, twice, so that the compile caches are warm."""
    task, start = tasks.load(options.data, "movielens-small"), time.process_time()
    served, timeline = tasks.fitted(task).served, task.timeline
    print(f"fit on {task.known.sum():,} events: {time.process_time() - start:.0f} CPU-s")
    requests, none = (
        Requests.before(timeline, np.arange(len(timeline))),
        np.zeros((len(timeline), 0)),
    )
    took = []
    for row in range(0, len(timeline), 200):
        asked, start = requests.select(slice(row, row + 1)), time.process_time()
        encoded = served.encode(timeline, asked, none[:1], none[:1])
        best = np.argpartition(-served.scores(encoded, timeline, asked), 200)[:, :200]
        served.feedback(encoded, timeline, asked, best)
        took.append(time.process_time() - start)
    print(f"one request among {task.n_items:,} items: {1e3 * np.median(took):.2f} ms")

    def timed(name, function, *arguments):
        start = time.process_time()
        result = function(*arguments)
        print(f"{name}: {1e6 * (time.process_time() - start) / len(timeline):.0f} µs an event")
        return result

    asked = timed("encode", served.encode, timeline, requests, none, none), timeline, requests
    drawn = timed("8 draws", served.draws, *asked, 8, np.random.default_rng(0))
    timed("their feedback", served.feedback, *asked, drawn, timeline.user % 2)


def main():
    by_log = {"model": model, "simple": simple_models, "sasrec": sasrec}
    alone = {"new-items": new_items, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*by_log, *alone])
    parser.add_argument("logs", nargs="*", default=NAMES)
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared/data")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--peer", default=PEER[0], help="a Python that has rectools[torch]")
    parser.add_argument("--seconds", type=int, default=3600, help="SASRec's CPU time on each log")
    options = parser.parse_args()
    if options.part in alone:
        return alone[options.part](options)
    for name in options.logs:
        by_log[options.part](name, tasks.load(options.data, name), options)


if __name__ == "__main__":
    main()
