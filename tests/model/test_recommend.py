from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import longgame as lg
from longgame.ranking.candidates import Repeats
from longgame.ranking.scoring import best_columns


def items(ranked):
    return [entry.item for entry in ranked]


def variant(model, **changes):
    return lg.Model(replace(model._fitted, scorer=replace(model._fitted.scorer, **changes)))


@pytest.fixture
def later(small_log):
    start = small_log["time"].max() + 100_000
    return pl.DataFrame(
        {"user": "u1", "item": ["i0003", "i0007"], "time": [start, start + 50], "click": 1}
    )


@pytest.mark.parametrize("departure", [0, 3, 10])
@pytest.mark.parametrize("user", ["u1", "a stranger"])
def test_lists_are_distinct_falling_and_prefixes_of_longer_ones(small_model, user, departure):
    model = variant(small_model, departure=departure)
    whole = model.recommend(user, k=10**9)
    scores = [entry.score for entry in whole]
    assert len(set(items(whole))) == len(whole) == 60
    assert scores == sorted(scores, reverse=True)
    for k in (1, 4, 10, 25):
        assert items(model.recommend(user, k)) == items(whole)[:k]


def test_the_policy_leads_and_the_behaviour_fills(small_model):
    own, logged, mixed = (
        items(variant(small_model, departure=n, strength=0).recommend("u1")) for n in (10, 0, 3)
    )
    assert mixed == own[:3] + [item for item in logged if item not in own[:3]][:7]


@given(
    candidates=st.sets(st.sampled_from([f"i{n:04d}" for n in range(0, 70, 3)]), min_size=1),
    exclude=st.sets(st.sampled_from([f"i{n:04d}" for n in range(0, 70, 2)])),
    k=st.integers(1, 30),
    repeats=st.booleans(),
)
def test_candidates_and_exclusions_are_exact(small_model, candidates, exclude, k, repeats):
    model, allowed = variant(small_model, repeats=Repeats(allowed=repeats)), candidates - exclude
    assert not exclude & set(items(model.recommend("u1", 60, exclude=exclude)))
    if not allowed:
        with pytest.raises(lg.InputError, match="no candidates"):
            model.recommend("u1", k, candidates=candidates, exclude=exclude)
        return
    ranked = items(model.recommend("u1", k, candidates=candidates, exclude=exclude))
    assert len(set(ranked)) == len(ranked) == min(k, len(allowed))
    assert set(ranked) <= allowed


def test_seen_items_go_unless_users_repeat_them(small_model, small_log, later):
    seen = set(small_log.filter(user="u1")["item"])
    assert small_model.report["departure"]["repeats_allowed"]
    assert seen <= set(items(small_model.recommend("u1", 60)))
    strict = variant(small_model, repeats=Repeats(allowed=False))
    ranked = items(strict.recommend("u1", 60, new_events=later))
    assert set(ranked) == set(small_log["item"]) - seen - set(later["item"])
    assert items(strict.recommend("u1", candidates=[min(seen), ranked[-1]])) == [
        ranked[-1],
        min(seen),
    ]


def test_an_item_is_not_shown_twice_running_unless_the_log_does_so(small_model, later):
    model = variant(small_model, repeats=Repeats(allowed_in_session=False))
    assert set(items(model.recommend("u1", 60, new_events=later))[-2:]) == set(later["item"])


def test_new_events_change_the_list_and_not_the_model(small_model, small_log, later):
    plain, informed = small_model.recommend("u1"), small_model.recommend("u1", new_events=later)
    assert informed != plain == small_model.recommend("u1")
    others = later.with_columns(user=pl.lit("u2"))
    for same in (
        later.to_pandas(),
        later.reverse(),
        pl.concat([small_log.cast(later.schema), later, others]),
    ):
        assert small_model.recommend("u1", new_events=same) == informed
    for nothing in (later.clear(), pl.DataFrame(), pd.DataFrame(), others):
        assert small_model.recommend("u1", new_events=nothing) == plain
    assert small_model.recommend("u1", new_events=later, at=later["time"][-1] + 10**5) != informed
    assert len(small_model.recommend("u1", new_events=later.with_columns(item=pl.lit("new")))) == 10


def test_all_users_at_once_equal_one_at_a_time(small_model):
    lists = small_model.recommend_all(5)
    assert lists.height == 5 * 300
    for user in ("u0", "u17", "u299"):
        assert lists.filter(user=user)["item"].to_list() == items(small_model.recommend(user, 5))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"candidates": []}, "no candidates"),
        ({"candidates": "i0001"}, "list of item ids"),
        ({"context": {"device": "phone"}}, "no context feature 'device'"),
        ({"new_events": pl.DataFrame({"x": [1]})}, "need the log's columns"),
        ({"at": "soon"}, "time"),
        ({"strength": -1}, "strength must be"),
        ({"seed": 1.5}, "seed must be"),
    ],
)
def test_bad_requests(small_model, arguments, message):
    with pytest.raises(lg.InputError, match=message):
        small_model.recommend("u1", **arguments)


@given(
    st.lists(st.sampled_from([-np.inf, -1.0, 0.0, 2.0, 3.5]), min_size=1, max_size=30), st.data()
)
def test_the_quick_top_k_equals_a_sort(scores, data):
    count, row = data.draw(st.integers(1, len(scores))), np.float32([scores])
    assert best_columns(row, count).tolist() == np.argsort(-row, kind="stable")[:, :count].tolist()


def test_strength_0_is_relevance_alone_and_more_lifts_the_valuable(small_model):
    parts = {f"i{n:04d}": small_model.explain("u1", f"i{n:04d}") for n in range(60)}
    for strength in (0, 2, 1e6):
        by_hand = sorted(parts, key=lambda i: -parts[i]["relevance"] - strength * parts[i]["value"])
        assert items(small_model.recommend("u1", 5, strength=strength)) == by_hand[:5]


def test_values_explanations_and_lists_agree(small_model, later):
    ranked = small_model.recommend("u1", 3, new_events=later)
    values = small_model.values("u1", [*items(ranked), "unheard of"], new_events=later)
    assert values.columns == ["item", "value", "low", "high"]
    assert (values["low"] < values["value"]).all() and values["item"][3] == "unheard of"
    for entry, (_, value, _, high) in zip(ranked, values.iter_rows(), strict=False):
        why = small_model.explain("u1", entry.item, new_events=later)
        assert (entry.value, why["value"]) == pytest.approx((value, value), abs=1e-4)
        assert 1.96 * entry.uncertainty == pytest.approx(high - value, abs=1e-4)
        assert sum(why["parts"].values()) == pytest.approx(value, abs=1e-4)
        assert why["score"] == pytest.approx(entry.score, abs=1e-2)


def test_a_categorys_effect_is_the_mean_of_its_items(small_model, small_items):
    each, by_genre = small_model.effects(), small_model.effects(by="genre")
    assert each.columns == ["item", "effect", "low", "high", "events"]
    assert by_genre.columns == ["genre", *each.columns[1:]]
    news = each.join(small_items.filter(genre="news"), "item")
    found = by_genre.filter(genre="news").row(0, named=True)
    assert found["events"] == news["events"].sum()
    mean = np.average(news["effect"], weights=news["events"])
    assert found["effect"] == pytest.approx(mean, abs=0.05 * each["effect"].std())
    with pytest.raises(lg.InputError, match="no column 'colour'"):
        small_model.effects(by="colour")
    with pytest.raises(lg.InputError, match="no outcome 'joy'"):
        small_model.effects(outcome="joy")
