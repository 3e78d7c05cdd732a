"""Train an ALS ranker with `implicit`, and re-rank its candidates by long-term value.

    pip install implicit
    python examples/rerank_implicit.py orders.csv run

The two paths are those of docs/tutorial.md. Any log will do, with a run that was fitted on it.
"""

import argparse

import numpy as np
import polars as pl
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

import longgame as lg

CANDIDATES, SHOWN = 50, 10

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("log")
parser.add_argument("run")
parser.add_argument("--strength", type=float, help="by default, the one that fit chose")
arguments = parser.parse_args()

# The ranker that a team already has. It knows nothing of Longgame.
log = lg.read_log(arguments.log)
cells = log.events["user"].to_numpy(), log.events["item"].to_numpy()
counts = sparse.csr_matrix((np.ones(len(log), np.float32), cells)).log1p()
with threadpool_limits(1, "blas"):  # implicit runs threads of its own
    ranker = AlternatingLeastSquares(factors=32, alpha=10, random_state=0)
    ranker.fit(counts, show_progress=False)
    users = np.arange(len(log.user_ids))
    items, scores = ranker.recommend(users, counts, CANDIDATES, filter_already_liked_items=False)

# All that Longgame needs from it is this table.
candidates = pl.DataFrame(
    {
        "user": log.user_ids.gather(users.repeat(items.shape[1])),
        "item": log.item_ids.gather(items.ravel()),
        "score": scores.ravel(),
    }
)
model = lg.load(arguments.run)
before = model.recommend_all(SHOWN, candidates=candidates, strength=0)
after = model.recommend_all(SHOWN, candidates=candidates, strength=arguments.strength, max_shift=5)

kept = after.join(before, ["user", "item"]).height / after.height
print(f"Re-ranking keeps {kept:.0%} of the ranker's top {SHOWN}.")
print(
    f"The mean value of a listed item goes from {before['value'].mean():+.4f} to "
    f"{after['value'].mean():+.4f}. Only an experiment can confirm that estimate."
)
user, name = log.user_ids[1], "title" if "title" in after else "item"
print(f"\nUser {user}, before and after:")
for old, new in zip(*(each.filter(user=user)[name] for each in (before, after)), strict=True):
    print(f"  {old!s:<40}{new}")
