import numpy as np


def test_values_are_the_weights_times_the_columns(small_model):
    fitted = small_model._fitted
    features, random = fitted.scorer.value.features, np.random.default_rng(0)
    items = random.integers(62, size=(5, 9))  # two are unknown
    pairs = features.pairs(fitted.next_visits(np.arange(5)), items, fitted.scorer.relevance)
    own = np.eye(features.size - features.shared + 1)[features.slot[features.known(items)]]
    columns = np.concatenate([features.columns(pairs), own[..., :-1]], axis=-1)
    weights = random.normal(size=(5, features.size)).astype("f4")
    by_hand = np.einsum("rmc,rc->rm", columns, weights)
    np.testing.assert_allclose(features.values(pairs, weights), by_hand, atol=1e-3)
    stack = features.values(pairs, np.stack([weights, -2 * weights]))
    np.testing.assert_allclose(stack, [by_hand, -2 * by_hand], atol=2e-3)
    shares = random.normal(size=9).astype("f4")
    np.testing.assert_allclose(
        features.mixed(pairs, shares), shares @ features.columns(pairs), atol=1e-3
    )
