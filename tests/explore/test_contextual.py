"""Bandits on data in any units, their exact probabilities, and judging them on logs."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy import stats

from longgame import explore
from longgame.core.errors import InputError


def choices(belief, scale=1.0, shift=0.0, context_of=None):
    rng, bandit, chosen = np.random.default_rng(0), explore.Thompson(belief, seed=0), []
    for x in rng.normal(size=(150, 2)):
        context = context_of and context_of(x)
        chosen.append(arm := bandit.choose(context))
        bandit.update(arm, scale * (x[0] * (arm - 1) + arm + rng.normal()) + shift, context)
    return chosen


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e3, 0), (1, -1e4)])
def test_choices_do_not_depend_on_units(scale, shift):
    assert choices(explore.Gaussian(3), scale, shift) == choices(explore.Gaussian(3))
    for make in (lambda: explore.Linear(2, 3), lambda: explore.Contextual(range(3))):
        moved = choices(make(), scale, shift, lambda x: x * [50, 0.01] + 2000)
        assert moved == choices(make(), context_of=lambda x: x)


def test_a_tiny_probability_is_exact():
    def chance(belief, arm, context=None):
        return explore.Thompson(belief, seed=0).probabilities(context)[arm]

    tiny = pytest.approx(stats.norm.cdf(-5.8), rel=1e-4, abs=0)
    assert chance(explore.Gaussian(2, prior_mean=[0, 29], prior_sd=[3, 4]), 0) == tiny
    assert chance(explore.Gaussian(2, prior_mean=[0, 5.8], prior_sd=[1e-4, 1]), 0) == tiny
    shared = explore.Linear(2, prior_mean=[5.8, 9], prior_sd=1, noise_sd=1)
    assert chance(shared, 0, [[0, 1], [1, 1]]) == tiny
    # Against a uniform draw, an arm wins with a probability equal to its mean.
    for alpha, beta in [(1, 1e6), (0.2, 0.6), (4e5, 6e5)]:
        belief = explore.BetaBernoulli(2, alpha=[alpha, 1], beta=[beta, 1])
        assert chance(belief, 0) == pytest.approx(alpha / (alpha + beta), rel=2e-3)


def test_correlated_chances_match_counted_wins():
    rng = np.random.default_rng(0)
    rows, belief = (
        rng.normal(size=(5, 3)),
        explore.Linear(3, prior_mean=0.5, prior_sd=1, noise_sd=1),
    )
    wins = np.bincount((belief.sample(rng, 40_000) @ rows.T).argmax(axis=1), minlength=5) / 40_000
    chances = explore.Thompson(belief, seed=0).probabilities(rows)
    assert list(chances.values()) == pytest.approx(wins, abs=0.02)


def test_a_slates_probabilities_are_those_of_each_position_given_the_ones_above():
    bandit = explore.Thompson(explore.Gaussian(3, prior_mean=[1, 0.5, 0], prior_sd=1), seed=0)
    slates = [bandit.choose_slate(5) for _ in range(400)]
    chosen = [slate for slate in slates if [c.action for c in slate] == [0, 1, 2]]
    first, second, last = (choice.probability for choice in chosen[0])
    assert (second, last) == pytest.approx((stats.norm.cdf(0.5 / 2**0.5), 1))
    assert len(chosen) / 400 == pytest.approx(first * second, abs=4 * 0.5 / 20)


def test_ucb_takes_the_highest_bound():
    belief = explore.Gaussian(2, prior_mean=[1, 0], prior_sd=[1, 2])
    assert [explore.UCB(belief, width=width).choose() for width in (0.9, 1.1)] == [0, 1]


@pytest.mark.parametrize("optimiser", [np.argmax, np.argmin, lambda t: np.argsort(t)[-2:]])
def test_an_optimiser_never_gets_a_retired_arm_chosen(optimiser):
    for bandit in [
        explore.Thompson(explore.BetaBernoulli(4), optimiser, seed=0),
        explore.EpsilonGreedy(
            explore.Gaussian(4),
            optimiser,
            epsilon=0.9,
            random_action=lambda r: r.integers(4),
            seed=0,
        ),
    ]:
        bandit.retire_arm(0)
        assert set(np.hstack([bandit.choose() for _ in range(100)])) == {1, 2, 3}


def test_a_weight_counts_as_that_many_outcomes():
    for make, context in [
        (lambda: explore.BetaBernoulli(2), None),
        (lambda: explore.Gaussian(2), None),
        (lambda: explore.Linear(1, 2), [2]),
    ]:
        once, thrice = explore.Greedy(make()), explore.Greedy(make())
        once.update_batch([0, 0, 1, 1], [0, 1, 0, 1], [context] * 4, weights=[1, 3, 1, 0])
        thrice.update_batch([0, 0, 0, 0, 1], [0, 1, 1, 1, 0], [context] * 5)
        assert once.belief.mean() == pytest.approx(thrice.belief.mean())


def test_an_outcome_far_outside_a_given_prior_warns():
    given = {"prior_sd": 1, "noise_sd": 1}
    for belief, context in [
        (explore.Gaussian(2, **given), None),
        (explore.Linear(1, 2, **given), [1]),
    ]:
        with pytest.warns(UserWarning, match="far outside the prior"):
            belief.update(0, 80, context)


def test_a_noise_that_is_far_too_small_warns():
    bandit = explore.Thompson(explore.Linear(1, 2, noise_sd=1))
    with pytest.warns(UserWarning, match="far outside the prior"):
        bandit.update_batch([0] * 9, [80, 10, 200] * 3, [[1]] * 9)


def test_rates_and_times_far_outside_their_priors_warn():
    rare = explore.Thompson(explore.BetaBernoulli(2, alpha=1, beta=1000))
    router = explore.Router(explore.bridge_graph(2), prior_sd=0.1, noise_sd=0.1)
    with warnings.catch_warnings(action="error"):
        rare.update_batch([0] * 100, [1] + [0] * 99)
        router.update(router.choose(0, 3), [1.3, 0.8])
        explore.Thompson(explore.Linear(1, 1, noise_sd=1)).update_batch(
            [0] * 9, [8000, 8001, 7999] * 3, [[1]] * 9
        )
    with pytest.warns(UserWarning, match="success rate 1 of the arm 1"):
        rare.update_batch([1] * 100, [1] * 100)
    with pytest.warns(UserWarning, match="time 60 is far outside"):
        router.update(router.choose(0, 3), [60, 60])


def test_an_interaction_of_a_key_that_never_comes_warns():
    belief = explore.Contextual({"a": {"topic": "x"}}, interactions=[("contry", "topic")], bits=8)
    with pytest.warns(UserWarning, match=r"names \['contry'\]"):
        explore.Thompson(belief).update_batch(["a"] * 200, [1] * 200, [{"country": "fr"}] * 200)


def test_a_frame_of_contexts_is_read_by_rows():
    contexts = pl.DataFrame({"x": [1, 2], "y": [5, 3]})
    by_frame, by_rows = (explore.Greedy(explore.Contextual("ab", bits=8)) for _ in range(2))
    by_frame.update_batch("ab", [1, 0], contexts)
    by_rows.update_batch("ab", [1, 0], [{"x": 1, "y": 5}, {"x": 2, "y": 3}])
    assert by_frame.belief.predict({"x": 2}) == by_rows.belief.predict({"x": 2})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda _: explore.Thompson(explore.Gaussian), "the class itself"),
        (lambda bandit: explore.Thompson(bandit.belief, 3), "optimiser must be a function"),
        (lambda bandit: bandit.add_arm("new", alpha=1), "Gaussian takes no alpha"),
        (lambda bandit: bandit.choose(candidates=2), "candidates must hold"),
        (lambda bandit: bandit.update(0, 1, weight=np.ones(2)), "weight must be"),
        (lambda bandit: bandit.update_batch([0], [1], weights=2), "weights must have an entry"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call(explore.Thompson(explore.Gaussian(2)))


def late_share_right(belief, round_of, rounds=700):
    rng, bandit, right = np.random.default_rng(0), explore.Thompson(belief, seed=0), []
    for turn in range(rounds):
        context, candidates, best = round_of(rng, turn)
        action = bandit.choose(context, candidates)
        bandit.update(action, action == best, context)
        right.append(action == best)
    return np.mean(right[-200:])


def test_tastes_carry_over_to_actions_never_seen():
    def round_of(rng, turn):
        query, wanted = [("cheap red shoes", "shoes"), ("a warm hat", "hats")][rng.integers(2)]
        offer = {
            f"{turn}{kind}": {"kind": kind, "price": rng.random()} for kind in ("shoes", "hats")
        }
        return {"query": query, "tags": ["x", "y"], "age": None}, offer, f"{turn}{wanted}"

    assert late_share_right(explore.Contextual(), round_of) > 0.9
    assert late_share_right(explore.Contextual(interactions=[], nonlinear=False), round_of) < 0.7
    named = explore.Contextual(interactions=[("kind", "query")], nonlinear=False)
    assert late_share_right(named, round_of) > 0.9


def test_among_many_actions_a_newcomer_is_expected_to_be_like_its_kind():
    rng, bandit = np.random.default_rng(0), explore.Thompson(explore.Contextual(), seed=0)
    for item in range(100):
        rate, kind = [(0.1, "dull"), (0.4, "good")][item % 2]
        bandit.update_batch([item] * 10, rng.random(10) < rate, features=[{"kind": kind}] * 10)
    bandit.update_batch([99] * 200, rng.random(200) < 0.4)
    assert bandit.probabilities(None, {99: None, "new": {"kind": "dull"}})["new"] < 0.01


def test_only_the_nonlinear_belief_learns_exclusive_or():
    def round_of(rng, turn):
        x, y = rng.choice([-1, 1], 2) + rng.normal(0, 0.2, 2)
        return {"x": x, "y": y}, ["same", "unlike"], "same" if x * y > 0 else "unlike"

    assert late_share_right(explore.Contextual(), round_of) > 0.9
    assert late_share_right(explore.Contextual(nonlinear=False), round_of) < 0.85


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("a", 1, {"age": np.nan}), "'age' of the context"),
        (("a", 1, {"c": "x", "v": [1, np.inf]}), r"'v\[1\]' of the context"),
        (("a", 1, {"when": object()}), "'when' of the context is a object"),
        (("a", np.inf, {}), "outcome"),
        (("z", 1, {}), "Unknown action 'z'"),
    ],
)
def test_bad_features_are_named_and_change_nothing(arguments, cause):
    bandit = explore.Thompson(explore.Contextual(["a", "b"], bits=8))
    bandit.update_batch("ab", [0, 1], [{"age": 1}, {"age": 2}])
    before = bandit.belief.predict({"age": 3})
    with pytest.raises(InputError, match=cause):
        bandit.update(*arguments)
    assert bandit.belief.predict({"age": 3}) == before


def logged(seed, size=1500):
    """The right action for a country pays 0.8 and the other 0.2. The log favours action 0."""
    rng = np.random.default_rng(seed)
    country, action = rng.integers(2, size=size), (rng.random(size) < 0.25).astype(int)
    reward = rng.random(size) < np.where(country == action, 0.8, 0.2)
    columns = {"arm": action, "reward": reward * 1, "propensity": np.where(action, 0.25, 0.75)}
    return pl.DataFrame({"country": np.array(["fr", "jp"])[country], **columns})


def test_a_bandit_starts_from_one_log_and_is_judged_rightly_on_another(tmp_path):
    bandit = explore.EpsilonGreedy(explore.Contextual([0, 1]), epsilon=0.2, seed=0)
    logged(0).write_csv(tmp_path / "log.csv")
    assert explore.learn_log(bandit, tmp_path / "log.csv", context_columns=["country"]) == 1500
    before = bandit.belief.predict({"country": "fr"})
    frame = explore.evaluate_log(bandit, logged(1), context_columns=["country"])
    for (_, estimate, low, high, _), truth in zip(frame.rows(), [0.5, *[0.74] * 3], strict=True):
        assert low < estimate < high < low + 0.2 and abs(estimate - truth) < high - low
    assert bandit.belief.predict({"country": "fr"}) == before
    with pytest.raises(InputError, match="probability in row 1 is 0"):
        explore.evaluate_log(bandit, logged(1).with_columns(propensity=0))


def test_a_log_teaches_its_actions_and_their_features():
    rng = np.random.default_rng(0)
    item = rng.integers(40, size=400)
    log = pl.DataFrame({"item": item.astype(str), "price": item * 10.0, "reward": 1 - item / 40})
    log = log.with_columns(age=pl.Series([np.nan, 30.0] * 200))
    bandit = explore.Greedy(explore.Contextual())
    with pytest.raises(InputError, match="'reward' is the reward"):
        explore.learn_log(bandit, log, context_columns=["reward"])
    explore.learn_log(bandit, log, context_columns=["age"], feature_columns=["price"])
    assert int(bandit.choose({"age": 30})) < 4
    new = bandit.belief.predict({"age": 30}, {"cheap": {"price": 40}, "dear": {"price": 360}})
    assert new == pytest.approx({"cheap": 0.9, "dear": 0.1}, abs=0.1)


@pytest.mark.slow
def test_a_uniform_policy_judged_on_a_real_log_matches_its_own_log(real_data):
    uniform = explore.EpsilonGreedy(explore.BetaBernoulli(34), epsilon=1, seed=0)
    frame = explore.evaluate_log(uniform, real_data / "open-bandit/bts-men.csv.gz")
    assert all(low < 46 / 10_000 < high for _, _, low, high, _ in frame.rows()[1:3])
