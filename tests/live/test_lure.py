import numpy as np
import pytest
from scipy.stats import norm

from longgame.live.clickbait_prior import Lure


def test_the_cut_falls_in_the_gap_between_harmless_and_harmful_items():
    random = np.random.default_rng(0)
    is_bait = random.random(4000) < 0.3
    liking = np.where(is_bait, random.uniform(0.6, 1, 4000), random.uniform(-1, 0.4, 4000))
    lure = Lure.of(random.normal(-2.0 * is_bait, 0.1), liking)
    assert lure == pytest.approx((2, 0.5, 0.1), abs=0.01)


@pytest.mark.parametrize("liking", [np.zeros(50), np.linspace(-1, 1, 50)])
def test_being_liked_costs_nothing_where_it_did_no_harm(liking):
    effects = np.linspace(-1, 1, 50)
    assert Lure.of(effects, liking)[::2] == pytest.approx((0, effects.std()))


def test_the_chance_is_bayes_rule_on_half_of_the_evidence():
    lure, mean, precision = Lure(0.3, 0.1, 0.0), np.array([-0.3, -0.1, 0.05]), 80.0
    prior, sd = norm.sf(0.1, loc=0.2, scale=0.15), (precision / 2) ** -0.5
    guilty, harmless = prior * norm.pdf(mean, -0.3, sd), (1 - prior) * norm.pdf(mean, 0, sd)
    chance = lure.chance(np.full(3, 0.2), np.full(3, 0.15), mean * precision, np.full(3, precision))
    assert chance == pytest.approx(guilty / (guilty + harmless))
