from collections import Counter

import numpy as np
import pytest
from scipy import integrate, stats

from longgame import explore
from longgame.core.errors import InputError


def assert_frequencies(choices, chances):
    counts = Counter(choices)
    for action, chance in chances.items():
        error = np.sqrt(chance * (1 - chance) / len(choices))
        assert counts[action] / len(choices) == pytest.approx(chance, abs=4 * error + 1e-9)


def chance_of_being_best(alpha, beta):
    def density(x, arm):
        below = np.delete(stats.beta.cdf(x, alpha, beta), arm).prod()
        return stats.beta.pdf(x, alpha[arm], beta[arm]) * below

    x = np.linspace(0, 1, 401)[1:-1]
    areas = [integrate.trapezoid([density(point, arm) for point in x], x) for arm in range(3)]
    return dict(enumerate(areas))


def test_thompson_chooses_each_arm_with_its_chance_of_being_best():
    alpha, beta = [2, 30, 5], [2, 20, 6]
    exact = chance_of_being_best(alpha, beta)
    bandit = explore.Thompson(explore.BetaBernoulli(3, alpha=alpha, beta=beta), seed=0)
    assert_frequencies([bandit.choose() for _ in range(100_000)], exact)
    assert_frequencies([bandit.choose(candidates=[2, 1, 0]) for _ in range(2000)], exact)
    assert bandit.probabilities() == pytest.approx(exact, abs=4 * 0.5 / 100)
    logged = [bandit.choose_with_probability(draws=200) for _ in range(1500)]
    assert_frequencies([choice.action for choice in logged], exact)
    for arm in exact:
        weights = np.array([(choice.action == arm) / choice.probability for choice in logged])
        assert weights.mean() == pytest.approx(1, abs=4 * stats.sem(weights))


def test_priors_below_one_are_drawn_rightly():
    bandit = explore.Thompson(explore.BetaBernoulli(2, alpha=[0.2, 1], beta=[0.6, 1]), seed=0)
    # Against a uniform draw, an arm wins with a probability equal to its mean.
    assert_frequencies([bandit.choose() for _ in range(50_000)], {0: 0.25})
    bandit = explore.Thompson(explore.BetaBernoulli(2, alpha=1e-4, beta=1e-4), seed=0)
    assert_frequencies([bandit.choose() for _ in range(5000)], {0: 0.5})


def test_greedy_rules_report_exact_probabilities_and_share_ties():
    belief = explore.Gaussian(arms="abc", prior_mean=[1, 1, 0])
    assert explore.Greedy(belief).probabilities() == {"a": 0.5, "b": 0.5, "c": 0}
    bandit = explore.EpsilonGreedy(belief, epsilon=0.3, seed=0)
    exact = {"a": 0.45, "b": 0.45, "c": 0.1}
    logged = [bandit.choose_with_probability() for _ in range(2000)]
    assert dict(logged) == pytest.approx(exact)
    assert_frequencies([choice.action for choice in logged], exact)


def test_asking_for_probabilities_does_not_change_the_choices():
    asked, unasked = (explore.Thompson(explore.Gaussian(5), seed=0) for _ in range(2))
    asked.probabilities()
    assert [asked.choose() for _ in range(20)] == [unasked.choose() for _ in range(20)]


def test_the_reward_function_decides_between_hypotheses_arms():
    settings = {"arms": ["safe", "bold"], "outcomes": ["lose", "draw", "win"]}
    tables = [[[0, 1, 0], [0.6, 0, 0.4]]]
    for prize, best in [(2, "safe"), (3, "bold")]:
        belief = explore.Hypotheses(
            tables, reward={"lose": 0, "draw": 1, "win": prize}.get, **settings
        )
        assert explore.Thompson(belief).choose() == explore.Greedy(belief).choose() == best


@pytest.mark.parametrize("kind", [explore.Linear, explore.Logistic])
@pytest.mark.parametrize("shared", [False, True])
def test_the_best_arm_comes_to_follow_the_context(kind, shared):
    rng, right = np.random.default_rng(0), []
    bandit = explore.Thompson(kind(2) if shared else kind(2, n_arms=2), seed=0)
    for best in rng.integers(2, size=200):
        context = np.eye(2)[[best, 1 - best]] if shared else np.eye(2)[best]
        arm = bandit.choose(context)
        bandit.update(arm, int(rng.random() < (0.9 if arm == best else 0.1)), context)
        right.append(arm == best)
    assert np.mean(right[-100:]) > 0.85


def test_an_optimiser_makes_the_actions_combinatorial():
    def best_pair(theta):
        return tuple(sorted(np.argsort(theta)[-2:].tolist()))

    belief = explore.Gaussian(3)
    choice = explore.Thompson(belief, best_pair, seed=0).choose_with_probability(draws=2000)
    assert choice.probability == pytest.approx(1 / 3, abs=4 * np.sqrt(2 / 9 / 2000))
    bandit = explore.EpsilonGreedy(
        belief, best_pair, epsilon=0.2, random_action=lambda _: (), seed=0
    )
    assert_frequencies([bandit.choose() for _ in range(2000)], {(): 0.2})


def test_late_and_batched_outcomes_give_the_same_belief():
    rng = np.random.default_rng(0)
    arms, outcomes, contexts = (
        rng.integers(3, size=30),
        rng.normal(size=30),
        rng.normal(size=(30, 2)),
    )
    prompt, late = (explore.Thompson(explore.Linear(2, n_arms=3)) for _ in range(2))
    for row in zip(arms, outcomes, contexts, strict=True):
        prompt.update(*row)
    late.retire_arm(1)
    late.update_batch(arms[::-1], outcomes[::-1], contexts[::-1])
    assert late.belief.mean() == pytest.approx(prompt.belief.mean())


@pytest.mark.parametrize(
    ("belief", "context", "prior"),
    [
        (explore.BetaBernoulli(1), None, {}),
        (explore.Gaussian(1), None, {}),
        (explore.Logistic(1, n_arms=1), [1], {}),
        (explore.Hypotheses([[[0.5, 0.5]]] * 2), None, {"table": [[0.9, 0.1], [0.1, 0.9]]}),
    ],
)
def test_a_new_arm_is_explored_and_a_retired_one_is_not(belief, context, prior):
    bandit = explore.Thompson(belief, seed=0)
    bandit.update_batch([0] * 40, [0, 1] * 20, [context] * 40)
    bandit.add_arm("new", **prior)
    assert 0.25 < bandit.probabilities(context)["new"] < 0.6
    assert {bandit.choose(context, candidates=["new"]) for _ in range(20)} == {"new"}
    bandit.retire_arm("new")
    assert {bandit.choose(context) for _ in range(20)} == {0}
    with pytest.raises(InputError, match="last arm"):
        bandit.retire_arm(0)
    with pytest.raises(InputError, match="candidates is empty"):
        bandit.choose(context, candidates=[])
    bandit.add_arm("new")
    assert belief.arms == [0, "new"]


def test_evidence_halves_over_its_half_life():
    bandit = explore.Thompson(explore.BetaBernoulli(2, alpha=3), half_life=10)
    bandit.update_batch([0] + [1] * 9, [1] * 10)
    assert bandit.belief.alpha[0] == pytest.approx(3.5)


@pytest.mark.parametrize(
    ("belief", "good", "bad", "cause"),
    [
        (explore.BetaBernoulli(2), (0, 1), (2, 1), "Unknown arm 2"),
        (explore.BetaBernoulli(2), (0, 1), (-1, 1), "Unknown arm -1"),
        (explore.BetaBernoulli(2), (0, 1), (0, 0.5), "0 or 1"),
        (explore.Gaussian(2), (0, 1), (0, np.inf), "finite"),
        (explore.Gaussian(2), (0, 1), (0, np.nan), "finite"),
        (explore.Linear(2, 2), (0, 1, [1, 2]), (0, 1, [1, np.nan]), r"at \[1\] is nan"),
        (explore.Linear(2, 2), (0, 1, [1, 2]), (0, 1, [1]), "2 features"),
        (explore.Logistic(2), (0, 1, [[1, 2]]), (1, 1, [[1, 2]]), "row of the context"),
        (explore.Hypotheses([[[0.3, 0.7]], [[1, 0]]]), (0, 0), (0, 5), "Unknown outcome 5"),
    ],
)
def test_a_bad_update_is_refused_and_changes_nothing(belief, good, bad, cause):
    bandit = explore.Thompson(belief, half_life=5)
    bandit.update(*good)
    before = belief.mean()
    with pytest.raises(InputError, match=cause):
        bandit.update(*bad)
    with pytest.raises(InputError, match=f"position 1 .*{cause}"):
        bandit.update_batch(*zip(good, bad, strict=True))
    assert np.array_equal(belief.mean(), before)


def test_a_nan_feature_cannot_win_a_choice():
    with pytest.raises(InputError, match="must be finite"):
        explore.Thompson(explore.Linear(1)).choose([[1], [np.nan]])
