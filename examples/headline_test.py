"""Which headline gets the most clicks? Clicks arrive in batches, and a late idea joins halfway."""

import numpy as np

from longgame import explore

TRUE_RATES = {"Rates rise again": 0.03, "Your mortgage, explained": 0.05, "Five ways to save": 0.08}
readers = np.random.default_rng(1)

# Beta(1, 19) says that a headline is clicked about one time in twenty.
belief = explore.BetaBernoulli(arms=list(TRUE_RATES)[:2], alpha=1, beta=19)
bandit = explore.Thompson(belief, seed=0)

for hour in range(48):
    if hour == 24:
        bandit.add_arm("Five ways to save")
    shown = [bandit.choose() for _ in range(500)]
    clicked = [readers.random() < TRUE_RATES[headline] for headline in shown]
    bandit.update_batch(shown, clicked)

chances = bandit.probabilities()
for headline, rate in zip(belief.arms, belief.mean(), strict=True):
    print(f"{headline}: clicked {rate:.1%}; the best with probability {chances[headline]:.2f}")
print("Winner:", max(chances, key=chances.get))
