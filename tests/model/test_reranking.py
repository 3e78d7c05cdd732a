"""Re-ranking a caller's scored candidates, under the caller's rules."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import longgame as lg
from longgame.experiments.playing import model_policy
from longgame.worlds.family import draw_world
from longgame.worlds.play import ranker_candidates
from longgame.worlds.truth import gain

SCORES = {"i0007": 0.9, "brand new": 0.7, "i0003": 0.5, "i0050": 0.5, "i0001": -2.0, "i0020": -3}


def items(ranked):
    return [entry.item for entry in ranked]


@pytest.mark.parametrize(
    "form",
    [
        dict,
        lambda scores: list(scores.items()),
        lambda scores: [{"item": item, "score": score} for item, score in scores.items()],
        lambda scores: pl.DataFrame({"item": list(scores), "score": map(float, scores.values())}),
        lambda scores: pd.DataFrame({"item": list(scores), "score": list(scores.values())}),
    ],
)
def test_strength_0_is_the_callers_order_seen_or_not(small_model, small_log, form):
    end = small_log["time"].max()
    seen = pl.DataFrame({"item": ["i0007"], "time": [end + 10], "click": [1]})
    ranked = small_model.recommend("u1", candidates=form(SCORES), strength=0, new_events=seen)
    assert items(ranked) == list(SCORES)


def test_a_great_strength_is_the_order_of_value_and_scores_matter_between(small_model):
    by_value = (
        small_model.values("u1", list(SCORES)).sort("value", descending=True)["item"].to_list()
    )
    assert items(small_model.recommend("u1", candidates=SCORES, strength=1e6)) == by_value
    flipped = {item: -score for item, score in SCORES.items()}
    one, other = (
        small_model.recommend("u1", candidates=s, strength=0.5) for s in (SCORES, flipped)
    )
    assert items(one) != items(other)


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ({"i0001": float("nan")}, "'i0001' has the score nan"),
        ({"i0001": "high"}, "has the score 'high'"),
        ([("i0001", 1), ("i0001", 2)], "'i0001' is given twice"),
        ([("i0001", 1), "i0002"], "'i0002' has the score None"),
        ([("i0001", 1, 2)], "text or a whole number"),
        ([None], "text or a whole number"),
    ],
)
def test_bad_candidates_are_refused_by_name(small_model, candidates, message):
    with pytest.raises(lg.InputError, match=message):
        small_model.recommend("u1", candidates=candidates)


def test_rules_over_the_whole_catalogue(small_model, small_items, small_log):
    genre, seen = dict(small_items.iter_rows()), set(small_log.filter(user="u1")["item"])
    ranked = items(
        small_model.recommend(
            "u1",
            10,
            where={"genre": ["news", "sport"]},
            max_per={"genre": 2},
            exclude_seen=True,
        )
    )
    unseen = [kind for item, kind in genre.items() if item not in seen]
    wanted = [kind for kind in ("news", "sport") for _ in range(min(unseen.count(kind), 2))]
    assert sorted(genre[item] for item in ranked) == wanted and not seen & set(ranked)
    assert small_model.recommend("u1", pin={"an advert": 2})[1].item == "an advert"
    with pytest.raises(lg.InputError, match="exclude_seen rules out"):
        small_model.recommend("u1", pin={min(seen): 1}, exclude_seen=True)


def test_a_seed_samples_with_the_softmax_of_the_scores(small_model):
    asked = {"candidates": SCORES, "strength": 0.5}
    scores = {entry.item: entry.score for entry in small_model.recommend("u1", **asked)}
    drawn = [small_model.recommend("u1", seed=seed, temperature=2, **asked) for seed in range(12)]
    assert len({tuple(items(each)) for each in drawn}) > 6
    assert drawn[0] == small_model.recommend("u1", seed=0, temperature=2, **asked)
    weights = np.exp([scores[item] / 2 for item in items(drawn[0])])
    by_hand = weights / weights[::-1].cumsum()[::-1]
    assert [entry.probability for entry in drawn[0]] == pytest.approx(by_hand, rel=1e-3)


def test_all_users_at_once_with_their_own_candidates_and_exclusions(small_model):
    offers = {"u1": SCORES, "u2": {"i0004": 1.0, "i0009": 3.0}, "stranger": {"i0001": 1.0}}
    rows = [(user, *each) for user, scores in offers.items() for each in scores.items()]
    table = pl.DataFrame(rows, ["user", "item", "score"], orient="row")
    for exclude in ({"u1": ["i0007"]}, pl.DataFrame({"user": ["u1"], "item": ["i0007"]})):
        lists = small_model.recommend_all(4, candidates=table, exclude=exclude, max_shift=1)
        for user, scores in offers.items():
            own = ["i0007"] * (user == "u1")
            alone = small_model.recommend(user, 4, candidates=scores, exclude=own, max_shift=1)
            assert lists.filter(user=user)["item"].to_list() == items(alone)
    first = small_model.recommend("u1")[0].item
    lists = small_model.recommend_all(60, exclude={"u1": [first]}).filter(item=first)
    assert "u1" not in lists["user"] and lists.height == 299


def test_the_command_line_has_the_same_rules(cli, small_run, small_model, tmp_path):
    pl.DataFrame({"item": list(SCORES), "score": map(float, SCORES.values())}).write_csv(
        tmp_path / "c.csv"
    )
    rules = "--strength", 3, "--max-shift", 2, "--max-per", "genre=1", "--pin", "i0020=2"
    expected = small_model.recommend(
        "u1", candidates=SCORES, strength=3, max_shift=2, max_per={"genre": 1}, pin={"i0020": 2}
    )
    for given in (
        tmp_path / "c.csv",
        ",".join(f"{item}={score}" for item, score in SCORES.items()),
    ):
        done = cli("recommend", small_run, "--user", "u1", "--candidates", given, *rules, "--json")
        assert [entry["item"] for entry in json.loads(done.out)] == items(expected)
    effects = json.loads(cli("effects", small_run, "--by", "genre", "--json").out)
    assert effects == small_model.effects("genre").to_dicts()
    assert "visits in 30 days" in cli("effects", small_run).out
    assert cli("effects", small_run, "--by", "colour").status == 2
    assert cli("recommend", small_run, "--user", "u1", "--pin", "i0001").status == 2


def impressions(world, **columns):
    roles = {f"{role}_column": role for role in ("request", "position", "score")}
    return lg.read_log(world.log(), **roles, **columns)


@pytest.mark.slow
def test_an_impression_log_gives_the_position_bias_and_a_step():
    world = draw_world("graded", 1, events=8_000, list_length=3)
    report = lg.fit(impressions(world), items=world.items(), steps=200).report
    for found, true in zip(report["positions"], world.attention, strict=True):
        assert found["attention"] == pytest.approx(true, abs=found["high"] - found["low"] + 1e-9)
    assert report["step"]["log_kind"] == "impressions"


@pytest.mark.slow
def test_a_deterministic_rankers_log_cannot_tell_and_says_what_would():
    world = draw_world("graded", 1, events=8_000, list_length=3, logging="deterministic")
    report = lg.fit(impressions(world), steps=200).report
    assert report["verdict"] == "cannot tell"
    assert report["step"]["strength"] == 0 and "Sample each list" in report["remedy"]


@pytest.mark.slow
def test_a_one_step_log_is_judged_for_its_feedback():
    random = np.random.default_rng(0)
    item = random.integers(20, size=8000)
    click = (random.random(8000) < 0.1 + 0.2 * (item < 5)).astype(int)
    frame = pl.DataFrame({"item": item, "time": 1_700_000_000 + np.arange(8000), "click": click})
    model = lg.fit(lg.read_log(frame.with_columns(propensity=0.05), user_column="none"), steps=100)
    assert model.report["verdict"] == "better" and int(model.recommend("anyone")[0].item) < 5
    main = model.report["estimates"]["combined"]
    assert main["logged"] == pytest.approx(0.15, abs=0.02) and 0.2 < main["policy"] < 0.36


@pytest.mark.slow
def test_a_floor_on_revenue_holds_in_truth_when_re_ranking():
    world = draw_world("graded", 1, events=40_000, revenue=True)
    log = lg.read_log(world.log(), metric_columns=["revenue"])
    model = lg.fit(log, items=world.items(), reward="return", floors={"revenue": 0.99}, steps=200)
    assert model.report["step"]["strength"] > 0
    policies = (
        model_policy(model, world.item_ids, strength=each, scores=ranker_candidates(20))
        for each in (None, 0)
    )
    served, plain = (world.play(policy, 100) for policy in policies)
    revenue = gain(served, plain, "revenue")
    assert revenue.mean + 2 * revenue.error > -0.01 * plain.total("revenue").mean()
