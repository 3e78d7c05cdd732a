"""The next model: its log, its tables, and the loop from the command line."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import longgame as lg
from longgame.live import experiment, promote
from longgame.live.models import refit_log
from longgame.state.features import FeatureEncoder


@pytest.fixture
def served(open_live, small_run, small_model, tmp_path):
    """A store with 40 new users' lists and events, and a deleted user of each kind."""
    promote(small_run, url := f"sqlite:///{tmp_path}/store.db")
    live, end = open_live(url, model=None), small_model._fitted.histories.end // 10**6
    live.change_items(add=[{"item": "new", "features": {"genre": "drama"}}])
    for day in range(3):
        asked = [
            {"id": f"{day}/{n}", "user": f"v{n}", "time": end + day * 86_400} for n in range(40)
        ]
        lists = live.rank_many(each | {"k": 2} for each in asked)
        live.add_events(
            each | {"item": listed.items[1].item, "feedback": 1, "decision": each["id"]}
            for each, listed in zip(asked, lists, strict=True)
        )
    live.add_reward("huge", "0/2", 1e15)
    for user in ("u1", "v1"):
        live.delete_user(user)
    return live, url


@pytest.mark.parametrize("is_impressions", [False, True])
@pytest.mark.parametrize("with_original", [False, True])
def test_the_log_has_each_event_once_and_no_deleted_user(
    served, small_model, small_log, is_impressions, with_original
):
    store, fitted = served[0]._store, small_model._fitted
    fitted = replace(fitted, columns=replace(fitted.columns, zero_is_passed_over=is_impressions))
    traffic = refit_log.traffic_table(store, fitted, 2**62)
    original = lg.read_log(small_log) if with_original else None
    log = refit_log.whole_log(fitted, traffic, original, {"u1"})
    assert len(log) == small_log.filter(pl.col("user") != "u1").height + 39 * 3 * (
        1 + is_impressions
    )
    assert log.events["feedback"].max() == 3
    assert not {"u1", "v1"} & set(log.user_ids)
    assert log.events["propensity"].count() == traffic.height
    assert log.columns.feedback == "click" and ("passed_over" in log.events) == is_impressions
    table = refit_log.item_table(store, fitted, None)
    assert table.filter(id="new")["genre"].item() == "drama" and table.height == 61


def test_a_reward_on_a_metric_needs_the_original_log(served, small_model):
    fitted = small_model._fitted
    fitted = replace(
        fitted,
        rule=replace(fitted.rule, name="revenue"),
        columns=replace(fitted.columns, metrics=("revenue",)),
    )
    traffic = refit_log.traffic_table(served[0]._store, fitted, 2**62)
    with pytest.raises(lg.InputError, match="--log"):
        refit_log.whole_log(fitted, traffic, None, set())


def test_user_features_keep_their_names_through_a_refit():
    random = np.random.default_rng(0)
    table = pl.DataFrame({"age": random.uniform(size=200), "city": random.choice([*"abc"], 200)})
    first = FeatureEncoder.of(table)
    encoded = pl.DataFrame(first.encode(table, 200), [str(n) for n in range(first.size)])
    second = FeatureEncoder.of(encoded.head(150))
    both = refit_log.through(first, second)
    np.testing.assert_allclose(both.encode(table, 200), second.encode(encoded, 200), atol=1e-3)


@pytest.mark.slow
def test_refit_starts_a_canary_that_knows_the_traffic(served, cli, tmp_path):
    live, url = served
    run = tmp_path / "next"
    done = cli("refit", url, "--out", run, "--promote", "--canary", 0.5, "--steps", 200, "--json")
    result, model = json.loads(done.out), lg.load(run)
    assert [check for check in result["checks"] if not check["passed"]] == []
    assert (result["parent"], result["promoted"]) == (live.version, 0.5)
    assert model.knows("v2") and model.knows("u2") and not (model.knows("u1") or model.knows("v1"))
    assert len(model.recommend("v2", where={"genre": "drama"})) > 0
    decisions = live.rank_many({"id": n, "user": n} for n in range(40))
    assert {each.model for each in decisions} == {live.version, result["version"]}
    assert experiment(url).canary["model"] == result["version"]
    assert live._serving.engines.canary.learnt.rows == 0  # it has those rows in its own sums
