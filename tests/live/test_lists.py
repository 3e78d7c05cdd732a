"""The service's lists against `recommend`'s, and their probabilities against their frequencies."""

import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

import longgame as lg
from longgame.live import Live, dump
from longgame.serve.app import create_app

START, DAY = 1_900_000_000, 86_400
ITEMS = [f"i{n:04d}" for n in range(12)] + ["unheard of", "x"]
FORMAT_1 = sorted((Path(__file__).parents[1] / "fixtures" / "models").glob("*1*"))[0]
_ids = (f"id{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def tagged(small_model):
    """The shared model, with a genre for each item and a strength that moves lists."""
    scorer = small_model._fitted.scorer
    genres = pl.DataFrame({"genre": ["ab"[n % 2] for n in range(len(scorer.catalogue))]})
    catalogue = replace(scorer.catalogue, attributes=genres)
    scorer = replace(scorer, catalogue=catalogue, strength=5.0, temperature=0.7)
    return lg.Model(replace(small_model._fitted, scorer=scorer))


@pytest.fixture(scope="module", params=["events", "impressions"])
def frozen(tagged, request):
    columns = replace(tagged._fitted.columns, zero_is_passed_over=request.param == "impressions")
    model = lg.Model(replace(tagged._fitted, columns=columns))
    events = [
        {"id": n, "user": user, "item": item, "time": START + n * 900, "feedback": n % 2}
        for n, (user, item) in enumerate(itertools.product(["u3", "new"], ITEMS[-5:]))
    ]
    with Live(model, exploration=0) as live, TestClient(create_app(live, None)) as http:
        live.add_events(events)
        yield model, live, http, pl.DataFrame(events).drop("id")


some_items = st.lists(st.sampled_from(ITEMS), min_size=1, max_size=8, unique=True)
scored = st.dictionaries(st.sampled_from(ITEMS), st.integers(-3, 3).map(float), min_size=1)
asked = st.fixed_dictionaries(
    {
        "user": st.sampled_from(["u1", "u3", "new", "nobody"]),
        "k": st.sampled_from([3, 10]),
        "time": st.sampled_from([START + 1000, START + 9000, START + 9 * DAY]),
    },
    optional={
        "candidates": some_items | scored,
        "strength": st.sampled_from([0.0, 20.0]),
        "exclude": some_items,
        "exclude_seen": st.booleans(),
        "max_shift": st.integers(0, 2),
        "max_per": st.just({"genre": 2}),
        "where": st.just({"genre": ["a"]}),
        "pin": st.sampled_from([{"i0010": 2}, {"x": 1}]),
    },
)


@given(st.lists(asked, min_size=1, max_size=5))
def test_with_no_exploration_the_list_is_recommends(frozen, requests):
    """Through the route one at a time, and from Python as a batch."""
    (model, live, http, events), good, expected = frozen, [], []
    for request in requests:
        body = request | {"id": next(_ids)}
        if isinstance(scores := body.get("candidates"), dict):
            body["candidates"] = [{"item": item, "score": x} for item, x in scores.items()]
        answer = http.post("/rank", json=body)
        options = {name: value for name, value in request.items() if name != "time"}
        try:
            expected.append(model.recommend(**options, new_events=events, at=request["time"]))
        except lg.InputError:
            assert answer.status_code == 422
            continue
        assert [e["item"] for e in answer.json()["items"]] == [e.item for e in expected[-1]]
        good.append(request | {"id": next(_ids)})
    for decision, wanted in zip(live.rank_many(good), expected, strict=True):
        assert decision.items == [(each.item, 1) for each in wanted]
        ours, theirs = (
            [(e.value, e.uncertainty) for e in each] for each in (decision.items, wanted)
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("strength", [30, 1e6])
def test_a_rule_that_never_binds_changes_no_probability(tagged, tmp_path, strength):
    """Lists with no rules have a short cut to their probabilities without the draw."""
    found = []
    for name, rule in (("plain", {}), ("ruled", {"max_shift": 99})):
        options = {"candidates": {item: -n for n, item in enumerate(ITEMS)}, "strength": strength}
        with Live(tagged, store := f"sqlite:///{tmp_path}/{name}.db") as live:
            asked = [{"id": n, "user": f"v{n}", "k": 3 + 11 * (n % 2)} for n in range(20)]
            live.rank_many(each | options | rule for each in asked)
        found.append(dump(store).decisions.sort("decision", "position"))
    assert found[0]["item"].equals(found[1]["item"])
    np.testing.assert_allclose(*(each["marginal_probability"] for each in found), atol=1e-6)


@pytest.mark.parametrize("score", [True, "1", float("nan"), None])
def test_a_bad_score_is_refused_by_its_place(open_live, score):
    candidates = [{"item": "a", "score": 1}, {"item": "b", "score": score}]
    with pytest.raises(lg.InputError, match=r"candidates\.1\..*score"):
        open_live(exploration=0).rank("d", "u1", candidates=candidates)


def test_a_new_item_has_its_genres_place_at_once(open_live, small_model, small_items):
    """Those whose relevance favours one genre's old items favour its new one too."""
    live, genres = open_live(exploration=0), ["news", "sport"]
    old = {genre: small_items.filter(genre=genre)["item"].to_list() for genre in genres}
    with TestClient(create_app(live, None)) as http:
        http.put("/items", json=[{"item": genre, "features": {"genre": genre}} for genre in genres])
    leads = []
    for each in live.rank_many(
        {"id": n, "user": f"u{n}", "k": 99, "strength": 0} for n in range(200)
    ):
        place = {entry.item: at for at, entry in enumerate(each.items)}
        news, sport = (np.mean([place[item] for item in old[genre]]) for genre in genres)
        leads.append((news - sport, place["news"] - place["sport"]))
    assert np.corrcoef(np.transpose(leads))[0, 1] > 4 / np.sqrt(len(leads))


def test_probabilities_match_frequencies_with_the_draw_and_without(tagged, tmp_path):
    store, count = f"sqlite:///{tmp_path}/store.db", 3000
    options = {"k": 2, "candidates": dict(zip(ITEMS[:3], [1, 1, 0], strict=True)), "strength": 30}
    with Live(tagged, store, exploration=1) as live:
        held = live.rank_many({"id": n, "user": "one", **options} for n in range(count))
        live.rank_many({"id": f"v{n}", "user": f"v{n}", **options} for n in range(count))
    seen = Counter(tuple(shown.item for shown in each.items) for each in held)
    for each in held:
        expected = count * each.items[0].probability * each.items[1].probability
        observed = seen[tuple(shown.item for shown in each.items)]
        assert abs(observed - expected) < 5 * np.sqrt(expected) + 3
    # Weighted by either probability, every item leads as often as it would if all were alike.
    first = dump(store).decisions.filter(pl.col("position") == 1, pl.col("user") != "one")
    assert first["probability"].n_unique() > 20
    assert first["marginal_probability"].mean() < first["probability"].mean()
    for _, rows in first.group_by("item"):
        weights = np.pad(1 / rows["marginal_probability"].to_numpy(), (0, count - rows.height))
        assert abs(weights.mean() - 1) < 5 * weights.std() / np.sqrt(count)


def test_an_added_item_obeys_the_rules_by_its_features(open_live, tagged):
    live = open_live(model=tagged)
    live.change_items(add=[{"item": "new", "features": {"genre": "c"}, "title": "New"}, "blank"])
    assert live.rank("a", "u1", where={"genre": "c"}).items == [("new", 1)]
    live.change_items(add=[{"item": "blank", "features": {"genre": "c|a"}}])
    assert {item for item, _ in live.rank("b", "u1", where={"genre": "c"}).items} == {
        "new",
        "blank",
    }


@pytest.mark.parametrize("kind", ["values", "no values", "format 1"])
def test_every_kind_of_model_samples_and_tries_new_items(open_live, small_model, kind):
    fitted = small_model._fitted
    model = {
        "values": small_model,
        "no values": lg.Model(replace(fitted, scorer=replace(fitted.scorer, value=None))),
        "format 1": FORMAT_1,
    }[kind]
    live = open_live(model=model)
    live.change_items(add=["new"])
    decisions = live.rank_many({"id": n, "user": f"v{n}", "k": 3} for n in range(600))
    shown = [entry for each in decisions for entry in each.items]
    assert 0 < sum(entry.item == "new" for entry in shown) < 400
    assert all(0 < entry.probability <= 1 for entry in shown)
    assert any(entry.probability < 0.9 for entry in shown)
    assert (shown[0].value is None) == (kind != "values")


def test_a_users_own_event_of_2199_does_not_stay_their_latest(open_live):
    wrong, right = open_live(exploration=0), open_live(exploration=0)
    for live, stray in ((wrong, "2199-01-01"), (right, START)):
        times = [START, stray, START + DAY, START + DAY + 60]
        live.add_events(
            {"id": n, "user": "u1", "item": ITEMS[n], "time": time} for n, time in enumerate(times)
        )
    assert wrong.rank("a", "u1", 60).items == right.rank("a", "u1", 60).items
