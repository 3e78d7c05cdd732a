"""What earlier releases stored opens whole, and answers as it did when it was written.

Running this file writes the fixtures of the current formats, where they are missing.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import longgame as lg
from longgame.live import Live
from longgame.model.run_folder import MODEL
from longgame.model.saving import MODEL_VERSION
from longgame.offline.algorithms import METHODS
from longgame.offline.policy import POLICY_VERSION
from longgame.worlds.engagement import World
from longgame.worlds.rollout import simulate, uniform

FIXTURES = Path(__file__).parents[1] / "fixtures"
STATES = np.random.default_rng(0).normal(size=(100, 3))


def model_answers(model):
    new = pl.DataFrame({"item": ["i0003"], "time": [1_800_000_000], "click": [1]})
    lists = [
        model.recommend("u1", 5, context={"device": "phone"}),
        model.recommend("new", 5, new_events=new, user_features={"club": "b"}),
    ]
    entries = [each for one in lists for each in one]
    values = [getattr(each, name, None) for each in entries for name in ("value", "uncertainty")]
    return {
        "items": [f"{each.item} {each.title}" for each in entries],
        "numbers": [each.score for each in entries] + [x for x in values if x is not None],
        "summary": model.report["summary"],
    }


def policy_answers(policy):
    return {
        "numbers": policy.act(STATES[:5]).ravel().tolist(),
        "settings": str(policy.settings["hidden"]),
    }


def as_recorded(answers, path):
    recorded = json.loads(path.with_suffix(".json").read_text())
    return answers == recorded | {"numbers": pytest.approx(recorded["numbers"], abs=1e-3)}


# write_model made resact-69a41dd under that release, and those named v1 under an earlier commit.
@pytest.mark.parametrize("name", ["resact-v1", "iql-v1", "resact-69a41dd", "resact-v2"])
def test_a_stored_model_recommends_serves_and_saves_again(name, tmp_path):
    model = lg.load(FIXTURES / "models" / name)
    assert as_recorded(model_answers(model), FIXTURES / "models" / name)
    model.save(tmp_path)
    assert model_answers(lg.load(tmp_path)) == model_answers(model)
    with Live(model, exploration=0) as live:
        assert len(live.rank("d", "u1", k=3).items) == 3


def test_stored_policies_act_as_they_did():
    paths = sorted(FIXTURES.glob("policies/*.policy"))
    assert len(paths) >= len(METHODS)
    assert [path for path in paths if not as_recorded(policy_answers(lg.load(path)), path)] == []


def write_model(name, path):
    log = simulate(World(n_items=12, days=30), uniform, 60, 0).frame()
    device = pl.when(pl.col("time") % 2 == 0).then(pl.lit("phone")).otherwise(pl.lit("desk"))
    items = {
        "item": [f"i{n:04d}" for n in range(12)],
        "title": list("ABCDEFGHIJKL"),
        "price": range(12),
    }
    model = lg.fit(
        lg.read_log(log.with_columns(device=device), context_columns=["device"]),
        algorithm=name,
        items=pl.DataFrame(items),
        users=pl.DataFrame({"user": [f"u{n}" for n in range(30)], "club": list("ab") * 15}),
        **{"steps": 50, "hidden": 4, "item_dims": 3, "departure": 2},
    )
    model.save(scratch := path.with_name("scratch"))
    path.mkdir()
    shutil.move(scratch / MODEL, path)
    shutil.rmtree(scratch)
    return model_answers(model)


def write_policy(name, kind, path):
    items = {"action": np.arange(100) % 4, "item_vectors": STATES[:4]}
    data = lg.Transitions(
        state=STATES,
        reward=STATES[:, 0],
        next_state=STATES[::-1],
        terminated=np.zeros(100),
        **(items if kind == "items" else {"action": 5 * STATES[:, 1:]}),
    )
    policy = lg.train(data, name, steps=50, hidden=4, batch_size=16)
    policy.save(path)
    return policy_answers(policy)


if __name__ == "__main__":
    wanted = {f"models/resact-v{MODEL_VERSION}": (write_model, "resact")}
    for name, kind in [("resact", "items"), *((name, "vectors") for name in METHODS)]:
        wanted[f"policies/{name}-{kind}-v{POLICY_VERSION}.policy"] = write_policy, name, kind
    for place, (write, *arguments) in wanted.items():
        if not (path := FIXTURES / place).exists():
            answers = write(*arguments, path)
            path.with_suffix(".json").write_text(json.dumps(answers) + "\n")
