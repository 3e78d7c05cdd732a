"""Milliseconds for one list, against the time that the user's state alone takes, in turns.

python benchmarks/rerank_speed.py RUN
"""

import sys
import time

import numpy as np
import recorded

import longgame as lg
from longgame.model.requests import state_of

CANDIDATES, REQUESTS = 200, 400


def main():
    model, random = lg.load(sys.argv[1]), np.random.default_rng(0)
    fitted, items = model._fitted, model._fitted.scorer.catalogue.names
    calls = {
        "the user's state alone": lambda user, _: state_of(fitted, user),
        f"re-ranking {CANDIDATES} scored candidates": lambda user, scores: model.recommend(
            user, candidates=scores, strength=1
        ),
        f"a list from all {len(items):,} items": lambda user, _: model.recommend(user, strength=1),
    }
    waits = {name: [] for name in calls}
    for user in fitted.histories.user_ids.sample(REQUESTS, with_replacement=True, seed=0):
        chosen = random.choice(len(items), CANDIDATES, replace=False)
        scores = {items[item]: random.random() for item in chosen}
        for name, call in calls.items():
            start = time.perf_counter()
            call(user, scores)
            waits[name].append(1000 * (time.perf_counter() - start))
    rows = [{"what": name, "median, ms": f"{np.median(each):.2f}"} for name, each in waits.items()]
    recorded.record("rerank_speed", "waits", rows)


if __name__ == "__main__":
    main()
