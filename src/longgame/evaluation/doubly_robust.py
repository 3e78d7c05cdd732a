"""Sequential doubly robust estimation (Jiang and Li 2016; Thomas and Brunskill 2016).

It is FQE plus FQE's own errors δ, each weighted by the product of importance ratios so far. Over
long episodes those products collapse, and their first-order part stands in: the sum of ρ − 1,
spread evenly over the log. That corrects what Q gets wrong about each decision, and leaves the
change of states to Q.

Most of that correction's noise comes from later sessions, where Q has pooled far more evidence.
The combined estimate therefore takes the current session's correction whole, and the rest in
proportion to how clearly it differs from zero.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longgame.evaluation.fqe import LinearQ
from longgame.evaluation.importance import usable_episode_weights
from longgame.evaluation.steps import Comparison, Steps, Value

_LEAST_TRUST = 0.25
_NOISE = 1.5  # standard errors within which a correction is taken for noise


class ModelBased(NamedTuple):
    fqe: Comparison
    doubly_robust: Comparison
    combined: Comparison
    is_first_order: bool


def model_based(steps: Steps) -> ModelBased:
    """The logged policy's Q follows the logged actions, so the same policy gives no difference."""
    traces = steps.traces(steps.taken)
    policy = LinearQ(steps, traces, steps.chosen, steps.next_chosen)
    logged = LinearQ(steps, traces, steps.taken, steps.next_taken)
    fqe, ends = Comparison(policy.value(), logged.value()), 1 - steps.discount

    if (weights := usable_episode_weights(steps)) is not None:
        own = steps.episode_weights(np.ones(len(weights)))
        robust = Comparison(
            policy.value(weights * (own @ ends) / (weights @ ends)), logged.value(own)
        )
        return ModelBased(fqe, robust, robust, is_first_order=False)

    visits = steps.start.sum() / max(ends.sum(), 1)
    typical = steps.ratio[steps.is_decision].mean()
    surplus = visits * np.where(steps.is_decision, steps.ratio / typical - 1, 0)[:, None]
    robust_value = policy.value(steps.traces(surplus)[:, 0])
    del policy, logged, traces

    session = replace(steps, discount=steps.discount * (steps.memory == 1))
    myopic = LinearQ(session, session.traces(steps.taken), steps.chosen, steps.next_chosen)
    now = myopic.value(session.traces(surplus)[:, 0]).plus(myopic.value(), -1)
    corrected = fqe.policy.plus(now)
    later = robust_value.plus(corrected, -1)
    combined = corrected.plus(later, _trust(later.column(0)))
    robust = Comparison(robust_value, fqe.logged)
    return ModelBased(fqe, robust, Comparison(combined, fqe.logged), is_first_order=True)


def _trust(correction: Value) -> float:
    """James and Stein's factor, with a floor."""
    noise = _NOISE**2 * float((correction.influence**2).sum())
    return max(1 - noise / max(float(correction.mean) ** 2, 1e-300), _LEAST_TRUST)
