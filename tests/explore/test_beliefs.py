"""Posteriors against brute force, and their calibration on draws from the prior."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import special, stats

from longgame import explore
from longgame.core.errors import InputError
from longgame.explore.beliefs.regression import BayesianRegression
from longgame.explore.keyed_random import normal, stream

seeds = st.integers(0, 2**32)


def assert_uniform(ranks):
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3


def moments_on_grid(grid, log_density):
    weights = np.exp(log_density - log_density.max())
    return np.average(grid, axis=0, weights=weights), np.cov(grid.T, aweights=weights, bias=True)


def test_keyed_normals_are_normal_into_the_tails():
    @njit
    def draws(size):
        return np.array([normal(stream(7, index))[0] for index in range(size)])

    values = draws(2_000_000)
    edges = np.r_[-np.inf, np.linspace(-4.2, 4.2, 85), np.inf]
    expected = np.diff(stats.norm.cdf(edges)) * len(values)
    assert stats.chisquare(np.histogram(values, edges)[0], expected).pvalue > 1e-3
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / np.sqrt(len(values))


@given(st.lists(st.booleans(), max_size=30))
def test_beta_equals_brute_force(outcomes):
    belief, grid = explore.BetaBernoulli(1, alpha=2, beta=3), np.linspace(0, 1, 4001)[1:-1]
    log_density = stats.beta.logpdf(grid, 2, 3)
    for outcome in outcomes:
        belief.update(0, outcome)
        log_density += np.log(grid if outcome else 1 - grid)
    assert belief.mean()[0] == pytest.approx(moments_on_grid(grid, log_density)[0], abs=1e-5)


@given(st.lists(st.floats(-5, 5), max_size=10))
def test_gaussian_equals_brute_force(outcomes):
    belief = explore.Gaussian(1, prior_mean=1, prior_sd=2, noise_sd=0.7)
    grid = np.linspace(-15, 15, 3001)
    log_density = -(((grid - 1) / 2) ** 2) / 2
    for outcome in outcomes:
        belief.update(0, outcome)
        log_density -= ((outcome - grid) / 0.7) ** 2 / 2
    mean, variance = moments_on_grid(grid, log_density)
    assert (belief.mean()[0], belief.sd()[0] ** 2) == pytest.approx(
        (mean, float(variance)), abs=1e-6
    )


@given(seeds)
def test_hypotheses_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    tables, prior = rng.dirichlet(np.ones(3), (4, 2)), rng.dirichlet(np.ones(4))
    belief, weights = explore.Hypotheses(tables, prior=prior), prior.copy()
    for arm, outcome in rng.integers([2, 3], size=(20, 2)):
        belief.update(arm, outcome)
        weights *= tables[:, arm, outcome]
    weights /= weights.sum()
    assert belief.posterior() == pytest.approx(weights)
    assert belief.mean() == pytest.approx(np.einsum("u,uao->ao", weights, tables))


def test_a_hypothesis_recovers_from_odds_that_would_underflow():
    belief = explore.Hypotheses([[[0.99, 0.01]], [[0.01, 0.99]]])
    for outcome in [0] * 500 + [1] * 500:
        belief.update(0, outcome)
    assert belief.posterior() == pytest.approx([0.5, 0.5])


def test_an_outcome_that_no_hypothesis_allows_changes_nothing():
    belief = explore.Hypotheses([[[1, 0, 0]], [[0.5, 0.5, 0]], [[0, 0, 1]]])
    belief.update(0, 0)
    with pytest.raises(InputError, match="No remaining hypothesis allows outcome 2"):
        belief.update(0, 2)
    assert belief.posterior() == pytest.approx([2 / 3, 1 / 3, 0])


@given(seeds, st.sampled_from([1.0, 0.8]))
def test_linear_equals_the_normal_equations_with_faded_rows(seed, keep):
    rng = np.random.default_rng(seed)
    root, prior_mean = rng.normal(size=(3, 5)), rng.normal(size=3)
    belief = explore.Linear(3, prior_mean=prior_mean, prior_covariance=root @ root.T, noise_sd=0.5)
    x, y = rng.normal(size=(12, 3)), rng.normal(size=12)
    for features, outcome in zip(x, y, strict=True):
        belief.update(features, outcome)
        belief.fade(keep)
    weighted, prior_precision = x.T * keep ** np.arange(12, 0, -1) * 4, np.linalg.inv(root @ root.T)
    covariance = np.linalg.inv(prior_precision + weighted @ x)
    assert belief.covariance() == pytest.approx(covariance)
    assert belief.mean() == pytest.approx(
        covariance @ (prior_precision @ prior_mean + weighted @ y)
    )


def test_the_covariance_is_sound_after_a_million_collinear_updates():
    rng, regression = np.random.default_rng(0), BayesianRegression(3)
    column = 1000 * rng.normal(size=1_000_000)
    regression.update(np.outer(column, [1, 1, 2]), 6 * column + rng.normal(size=len(column)), 1)
    # Only the direction (1, 1, 2) was seen, so the others keep the prior's variance.
    assert np.linalg.eigvalsh(regression.covariance())[1:] == pytest.approx([1, 1])
    assert regression.predict(np.array([1.0, 1, 2]))[1] == pytest.approx(1e-6, rel=0.01)
    assert regression.mean() == pytest.approx([1, 1, 2], abs=1e-4)
    assert regression.sample(rng, 100) @ [1, 1, 2] == pytest.approx(6, abs=1e-4)


@pytest.mark.parametrize(("observations", "tolerance"), [(1, 1e-4), (150, 0.15)])
def test_logistic_is_near_brute_force(observations, tolerance):
    rng, belief = np.random.default_rng(0), explore.Logistic(2, prior_sd=1)
    grid = np.mgrid[-6:6:151j, -6:6:151j].reshape(2, -1).T
    log_density = -(grid**2).sum(axis=1) / 2
    for x in rng.normal(size=(observations, 2)):
        clicked = rng.random() < special.expit(x @ [1, -0.5])
        belief.update(x, clicked)
        log_density += special.log_expit(grid @ x * (1 if clicked else -1))
    mean, covariance = moments_on_grid(grid, log_density)
    sds = np.sqrt(covariance.diagonal())
    assert (belief.mean() - mean) / sds == pytest.approx([0, 0], abs=tolerance)
    assert np.sqrt(belief.covariance().diagonal()) == pytest.approx(sds, rel=tolerance)


@pytest.mark.parametrize("kind", [explore.Linear, explore.Logistic])
def test_contextual_beliefs_are_calibrated_on_the_prior(kind):
    rng, ranks = np.random.default_rng(0), []
    for _ in range(250):
        noise = {"noise_sd": 1} if kind is explore.Linear else {}
        belief, truth = kind(2, prior_sd=1, **noise), rng.normal(size=2)
        for x in rng.normal(size=(8, 2)):
            clicked = rng.random() < special.expit(x @ truth)
            belief.update(x, clicked if kind is explore.Logistic else rng.normal(x @ truth))
        ranks.append(np.mean(belief.sample(rng, 500).sum(axis=1) < truth.sum()))
    assert_uniform(ranks)


@pytest.mark.parametrize("kind", [explore.BetaBernoulli, explore.Gaussian])
def test_arm_beliefs_are_calibrated_on_the_prior(kind):
    rng, ranks = np.random.default_rng(0), []
    for _ in range(400):
        belief = kind(2, prior_sd=1, noise_sd=1) if kind is explore.Gaussian else kind(2)
        truth = belief.sample(rng)[0]
        for _ in range(5):
            belief.update(
                0, rng.normal(truth) if kind is explore.Gaussian else rng.random() < truth
            )
        ranks.append(np.mean(belief.sample(rng, 500)[:, 0] < truth))
    assert_uniform(ranks)


GROUPS = ["a", "a", "b", None, "b", None]


def noise_covariance(edges, noise_sd, correlated):
    if not correlated:
        return noise_sd**2 * np.eye(len(edges))
    same = [[e == f or GROUPS[e] == GROUPS[f] is not None for e in edges] for f in edges]
    return noise_sd**2 / 3 * (np.eye(len(edges)) + same + 1)


def edge_belief(correlated, means, **settings):
    if correlated:
        return explore.CorrelatedEdges(means, groups=GROUPS, **settings)
    return explore.IndependentEdges(means, **settings)


def learnt_edges(rng, correlated, keep):
    """A belief after some journeys, beside the mean and covariance that dense algebra gives."""
    means, sds = rng.uniform(0.5, 5, 6), rng.uniform(0.2, 1.5, 6)
    belief = edge_belief(correlated, means, prior_sd=sds, noise_sd=0.8)
    precision, evidence = np.zeros((6, 6)), np.zeros(6)
    for edges in [
        [0, 2, 3],
        [3, 0, 2],
        *(rng.integers(5, size=rng.integers(1, 6)) for _ in range(4)),
    ]:
        times, picked = rng.lognormal(size=len(edges)), np.eye(6)[edges]
        belief.update(edges, times)
        belief.fade(keep)
        weighed = picked.T @ np.linalg.inv(noise_covariance(edges, 0.8, correlated))
        precision = keep * (precision + weighed @ picked)
        evidence = keep * (evidence + weighed @ (np.log(times) + 0.8**2 / 2))
    covariance = np.linalg.inv(np.diag(sds**-2) + precision)
    return belief, covariance @ ((np.log(means) - sds**2 / 2) / sds**2 + evidence), covariance


@given(seeds, st.booleans(), st.sampled_from([1.0, 0.7]))
def test_edges_equal_dense_conditioning(seed, correlated, keep):
    belief, mean, covariance = learnt_edges(np.random.default_rng(seed), correlated, keep)
    location, sd = belief.log_moments()
    assert location == pytest.approx(mean, abs=1e-9)
    assert sd**2 == pytest.approx(covariance.diagonal())
    assert belief.mean() == pytest.approx(np.exp(mean + covariance.diagonal() / 2))


def test_correlated_draws_have_the_joint_covariance():
    rng = np.random.default_rng(0)
    belief, mean, covariance = learnt_edges(rng, correlated=True, keep=1)
    draws = np.log([belief.sample(rng) for _ in range(4000)])
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert white @ white.T / 4000 == pytest.approx(np.eye(6), abs=4 * np.sqrt(2 / 4000))


@pytest.mark.parametrize("correlated", [False, True])
def test_edges_are_calibrated_on_the_prior(correlated):
    rng, ranks = np.random.default_rng(0), []
    edges = [0, 1, 2, 3]
    root = np.linalg.cholesky(noise_covariance(edges, 1, correlated))
    for _ in range(300):
        belief, truth = edge_belief(correlated, np.ones(6)), rng.normal(-0.5, 1, 4)
        for _ in range(3):
            belief.update(edges, np.exp(truth - 0.5 + root @ rng.normal(size=4)))
        location, sd = belief.log_moments([0])
        ranks.append(special.ndtr((truth[0] - location[0]) / sd[0]))
    assert_uniform(ranks)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: explore.BetaBernoulli(0), "n_arms"),
        (lambda: explore.BetaBernoulli(10**12), "n_arms must be between"),
        (lambda: explore.BetaBernoulli(arms=["a", "a"]), "named twice"),
        (lambda: explore.BetaBernoulli(2, alpha=[1, 0]), "alpha must be above zero"),
        (lambda: explore.Gaussian(2, prior_mean=[1, 2, 3]), "prior_mean must have shape"),
        (lambda: explore.Hypotheses([[[0.5, 0.4]]]), "must sum to one.* 0.9"),
        (lambda: explore.Hypotheses([[[1.5, -0.5]]]), "negative"),
        (lambda: explore.Hypotheses([[[1]], [[1]]], prior=[1, 1]), "prior must sum to one"),
        (lambda: explore.Linear(2, prior_covariance=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: explore.Logistic(2, prior_covariance=[[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: explore.CorrelatedEdges([1], day_share=1), "not positive definite"),
        (lambda: explore.IndependentEdges([1], noise_sd=0), "noise_sd must be above zero"),
    ],
)
def test_a_bad_prior_is_refused_by_name(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
