"""Rules are exact, and a sampled list's probabilities are its frequencies."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import longgame as lg
from longgame.ranking.candidates import Candidates, relevance_of
from longgame.ranking.catalogue import Catalogue
from longgame.ranking.placement import place
from longgame.ranking.rules import ItemCodes, Rules

GENRES = ["a", "b", "a|b", "c", None, "a", "c", "b", "a", "c", "b", "a"]
IDS = [f"i{n}" for n in range(len(GENRES))]
CATALOGUE = Catalogue(pl.Series(IDS), *np.zeros((3, 12, 1)), pl.DataFrame({"genre": GENRES}))


def lists(rules, k, seed, rows=1, strength=1.0, **how):
    relevance, value = np.random.default_rng(seed).normal(size=(2, 1, 12)).repeat(rows, axis=1)
    items = np.tile(np.arange(12), (rows, 1))
    candidates = Candidates(items, relevance, value, np.zeros_like(items))
    return place(candidates, relevance + 3 * strength * value, rules, k, **how)


def rules_of(k, **given):
    return Rules.of(ItemCodes(CATALOGUE), k, **given)


@settings(max_examples=200)
@given(
    seed=st.integers(0, 1000),
    k=st.integers(4, 12),
    shift=st.none() | st.integers(0, 4),
    most=st.none() | st.integers(2, 4),
    pin=st.sampled_from([{}, {"i3": 1}, {"i2": 2, "i4": 3}, {"i0": 4, "i9": 2}]),
    temperature=st.sampled_from([0, 5.0]),
)
def test_no_rule_is_ever_broken(seed, k, shift, most, pin, temperature):
    rules = rules_of(k, max_shift=shift, max_per=most and {"genre": most}, pin=pin)
    uniforms = np.random.default_rng(seed).random((1, k))
    found = lists(rules, k, seed, temperature=temperature, uniforms=uniforms).columns[0]
    found = found[found >= 0].tolist()
    assert len(set(found)) == len(found) and (most or len(found) == k)
    assert all(IDS[found[at - 1]] == item for item, at in pin.items())
    tags = Counter(tag for item in found if GENRES[item] for tag in GENRES[item].split("|"))
    assert not most or max(tags.values()) <= most
    if shift is not None:
        plain = lists(rules, 12, seed, strength=0).columns[0].tolist()
        assert all(abs(plain.index(item) - at) <= shift for at, item in enumerate(found))
        # Nor may an item be pushed off the list from further up than that.
        assert set(plain[: max(len(found) - shift, 0)]) <= set(found)


@pytest.mark.parametrize(
    "given", [{}, {"max_shift": 2}, {"max_per": {"genre": 1}, "pin": {"i3": 2}}]
)
def test_a_lists_frequency_is_the_product_of_its_probabilities(given):
    rules, rows = rules_of(3, **given), 20_000
    uniforms = np.random.default_rng(0).random((rows, 3))
    columns, probability = lists(rules, 3, 1, rows, temperature=4.0, uniforms=uniforms)
    _, first, counts = np.unique(columns, axis=0, return_index=True, return_counts=True)
    expected = rows * np.where(columns >= 0, probability, 1)[first].prod(axis=1)
    is_common = expected > 30
    assert is_common.sum() > 3
    assert (np.abs(counts - expected) < 4.5 * np.sqrt(expected))[is_common].all()
    again = lists(rules, 3, 1, 50, temperature=4.0, given=columns[:50]).probability
    np.testing.assert_allclose(again, probability[:50])


@given(
    st.lists(st.sampled_from([-1e9, -2.0, 0.1, 0.5, 0.500001, 3.0, 1e12]), min_size=1, max_size=9)
)
def test_a_callers_scores_keep_their_order_and_ties(scores):
    scores = np.array([scores])
    for curve in ((), (np.array([0, 0.4, 1]), np.array([-3, -1, -0.9]))):
        relevance = relevance_of(scores, *curve)
        assert (np.sign(relevance - relevance.T) == np.sign(scores - scores.T)).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pin": {"i1": 1, "i2": 1}}, "one position twice"),
        ({"pin": {"i1": 0}}, "position of 'i1'"),
        ({"pin": {"i1": 11}}, "only k = 10"),
        ({"pin": {"i1": 1}, "exclude": ["i1"]}, "'i1', which exclude"),
        ({"pin": {"i1": 1}, "where": {"genre": "c"}}, "'i1', which where"),
        ({"pin": {"i0": 1, "i2": 2}, "max_per": {"genre": 1}}, "more than max_per"),
        ({"max_per": {"colour": 1}}, "no column 'colour'"),
        ({"max_per": {"genre": -1}}, "max_per for 'genre'"),
        ({"max_shift": 1.5}, "max_shift"),
        ({"where": ["genre"]}, "must be a mapping"),
        ({"exclude": {"u1": ["i1"]}}, "list of item ids, not a dict"),
        ({"exclude": [1.5]}, "text or a whole number"),
        ({"exclude_seen": "no"}, "true or false"),
    ],
)
def test_bad_rules_are_refused_by_name(given, message):
    with pytest.raises(lg.InputError, match=message):
        rules_of(10, **given)
