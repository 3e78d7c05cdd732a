"""The next model: its log, its tables, and the loop from the command line."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient

import longgame as lg
from longgame.live import experiment, promote, refit
from longgame.live.models import refit_log
from longgame.serve.app import create_app
from longgame.state.features import FeatureEncoder

DAY = 86_400


@pytest.fixture
def served(open_live, small_run, small_model, url):
    """A store with 40 new users' lists and events, and a deleted user of each kind."""
    promote(small_run, url)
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
    traffic = refit_log.traffic_table(refit_log.traffic_rows(store, fitted, 0, 2**62))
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


def test_a_whole_fit_on_a_metric_needs_the_original_log(served, small_model):
    fitted = small_model._fitted
    fitted = replace(
        fitted,
        rule=replace(fitted.rule, name="revenue"),
        columns=replace(fitted.columns, metrics=("revenue",)),
    )
    with pytest.raises(lg.InputError, match="--log"):
        refit(served[1], model=lg.Model(fitted), whole=True)


def test_what_a_request_said_is_read_back_for_a_refit(open_live, small_model, small_run):
    fitted = small_model._fitted
    columns = replace(fitted.columns, zero_is_passed_over=True, score="s", context=("device",))
    fitted = replace(fitted, columns=replace(columns, metrics=("revenue",)))
    live, time = open_live(model=lg.Model(fitted)), fitted.histories.end // 10**6 + 60
    scores = {"i0001": 0.9, "i0002": 0.5, "i0003": 0.1, "i0004": 0.0}
    asked = {"id": "d", "user": "v", "time": time, "context": {"device": "phone"}, "k": 3}
    asked |= {"candidates": [{"item": item, "score": score} for item, score in scores.items()]}
    with TestClient(create_app(live, small_run)) as http:
        shown = http.post("/rank", json=asked | {"pin": {"i0004": 1}, "exclude": ["i0003"]}).json()
        shown = {each["item"]: each["probability"] for each in shown["items"]}
        taken = {"id": "e", "user": "v", "item": "i0002", "time": time, "decision": "d"}
        http.post("/events", json=taken | {"feedback": 1, "metrics": {"revenue": 9.5}})
    original = pl.DataFrame({"user": "w", "item": "i0001", "time": time - 99, "revenue": 1.0})
    original = lg.read_log(original, metric_columns=["revenue"])
    traffic = refit_log.traffic_table(refit_log.traffic_rows(live._store, fitted, 0, 2**62))
    log = refit_log.whole_log(fitted, traffic, original, set())
    rows = log.events.hstack(log.context).hstack(log.metrics)
    rows = rows.filter(user=log.user_ids.index_of("v")).sort("position")
    assert log.item_ids.gather(rows["item"]).to_list() == list(shown)
    assert next(iter(shown)) == "i0004" and set(shown) == {"i0001", "i0002", "i0004"}
    assert rows["device"].to_list() == ["phone"] * 3
    assert rows["revenue"].fill_nan(0).fill_null(0).to_list() == [
        9.5 * (i == "i0002") for i in shown
    ]
    np.testing.assert_allclose(rows["score"], [scores[item] for item in shown], atol=1e-6)
    np.testing.assert_allclose(rows["propensity"], list(shown.values()), atol=1e-6)


def test_a_log_too_large_for_memory_is_only_added_to(served, small_model, monkeypatch, caplog):
    monkeypatch.setattr(refit_log, "memory_size", lambda: 100_000)
    with pytest.raises(lg.InputError, match=r"too many to fit again.*run fit on the log"):
        refit(served[1], whole=True)
    monkeypatch.setattr(sys.modules[refit.__module__], "_MOST_GROWTH", 0)
    assert not refit(served[1]).whole and "A whole fit is due" in caplog.text


def test_a_little_traffic_is_added_to_the_model(served, small_model, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("longgame.data.shards.merge._ROWS_AT_ONCE", 700)
    (live, url), parent = served, small_model._fitted
    far = parent.histories.end // 10**6 + 20 * DAY
    live.add_events([{"id": "wrong clock", "user": "w", "item": "i0001", "time": far}])
    done = json.loads(cli("refit", url, "--out", tmp_path / "next", "--promote", "--json").out)
    assert (done["whole"], done["parent"], done["promoted"]) == (False, live.version, 0.1)
    model = lg.load(tmp_path / "next")
    assert model.knows("v2") and not any(map(model.knows, ["u1", "v1", "w"]))
    assert "new" in [each.item for each in model.recommend("v2", 99, where={"genre": "drama"})]

    # Its histories are those that a whole fit would read.
    traffic = refit_log.traffic_table(refit_log.traffic_rows(live._store, parent, 0, 2**62))
    log, ours = refit_log.whole_log(parent, traffic, None, {"u1"}), model._fitted.histories
    assert ours.user_ids.equals(log.user_ids) and ours.end == log.events["time"].max()
    items = model._fitted.scorer.catalogue.ids.gather(ours.timeline.item)
    assert items.equals(log.item_ids.gather(log.events["item"]))
    for name in ("user", "time", "session", "feedback"):
        np.testing.assert_array_equal(getattr(ours.timeline, name), log.events[name])
    again = refit(url, model=model)
    assert [check.name for check in again.checks if not check.passed] == ["traffic"]


def test_each_return_counts_once_in_the_model_or_in_the_service(open_live, small_model, url):
    """Users meet "a" or "b". After "a" they are back in a day, and otherwise in five."""
    fitted, random, events = small_model._fitted, np.random.default_rng(0), []
    start = fitted.histories.end // 10**6
    for user in range(140):
        time = start + user + 1
        while time < start + 28 * DAY:
            item = "ab"[random.integers(2)]
            events.append({"id": len(events), "user": f"v{user}", "item": item, "time": time})
            time += DAY * (1 if item == "a" else 5)
    events.sort(key=lambda each: each["time"])
    large = {"refit": {"last_whole": [10**6, fitted.histories.end]}}
    model = lg.Model(replace(fitted, report={**fitted.report, **large}))
    for days in (14, 28):
        batch = [each for each in events if each["time"] < start + days * DAY]
        open_live(url, exploration=0).add_events(batch)
        model = refit(url, model=model).model
    added = model._fitted.scorer.value.events.sum() - fitted.scorer.value.events.sum()
    last = (model._fitted.histories.end - fitted.rule.churn_horizon) / 10**6
    assert added == sum(each["time"] <= last for each in events) > 500
    values = {row["item"]: row for row in model.values("v1", ["a", "b"]).to_dicts()}
    assert values["a"]["value"] > values["b"]["high"]

    (live := open_live(url, model=model))._learn()
    assert live._engine.learnt.rows == len(events) - added
    later = {"item": "unheard of", "time": start + 60 * DAY}
    live.add_events(later | {"id": f"w{n}", "user": f"w{n}"} for n in range(500))
    live._learn()
    assert live._engine.learnt.matured == len(events) - added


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
    flags = "--whole", "--promote", "--canary", 0.5, "--steps", 200, "--json"
    done = cli("refit", url, "--out", run, *flags)
    result, model = json.loads(done.out), lg.load(run)
    assert [check for check in result["checks"] if not check["passed"]] == []
    assert (result["parent"], result["promoted"]) == (live.version, 0.5) and result["whole"]
    assert model.knows("v2") and model.knows("u2") and not (model.knows("u1") or model.knows("v1"))
    assert len(model.recommend("v2", where={"genre": "drama"})) > 0
    decisions = live.rank_many({"id": n, "user": n} for n in range(40))
    assert {each.model for each in decisions} == {live.version, result["version"]}
    assert experiment(url).canary["model"] == result["version"]
    assert not len(live._serving.engines.canary.learnt.responses.names)  # its log has those rows


@pytest.mark.slow
def test_a_model_of_format_1_is_refitted(open_live, small_items, url):
    live = open_live(url, model=Path(__file__).parents[1] / "fixtures" / "models" / "resact-v1")
    time = live._engine.fitted.histories.end // 10**6 + 60
    item = live.rank("d", "v", time=time).items[0].item
    live.add_events([{"id": "e", "user": "v", "item": item, "time": time, "decision": "d"}])
    with pytest.raises(lg.InputError, match="--items"):
        refit(url)
    done = refit(url, items=small_items, steps=10)
    assert done.whole and done.parent == live.version and done.model.knows("v")
