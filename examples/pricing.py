"""A belief and an optimiser of one's own, with a continuous price as the action."""

import numpy as np

from longgame import explore

LOWEST, HIGHEST, NOISE_SD = 1.0, 20.0, 5.0


class LinearDemand:
    """sales = a − b · price + noise, with a normal belief about θ = (a, b)."""

    def __init__(self):
        self.precision = np.diag([1 / 50**2, 1 / 5**2])
        self.evidence = self.precision @ [60.0, 5.0]

    def mean(self):
        return np.linalg.solve(self.precision, self.evidence)

    def sample(self, rng):
        return rng.multivariate_normal(self.mean(), np.linalg.inv(self.precision))

    def update(self, price, sales):
        features = np.array([1.0, -price])
        self.precision += np.outer(features, features) / NOISE_SD**2
        self.evidence += features * sales / NOISE_SD**2


def best_price(theta):
    a, b = theta
    return float(np.clip(a / (2 * b), LOWEST, HIGHEST)) if b > 0 else HIGHEST


market = np.random.default_rng(1)
shop = explore.Thompson(LinearDemand(), best_price, seed=0)
for _ in range(500):
    price = shop.choose()
    shop.update(price, market.normal(100 - 4 * price, NOISE_SD))

price = best_price(shop.belief.mean())
print(f"The best price is 12.50, and the price learnt is {price:.2f}.")
print(f"Percent of the best revenue that it earns: {100 * price * (100 - 4 * price) / 625:.1f}")
