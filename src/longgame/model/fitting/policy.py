"""Training the actor and critic on half of the users, and weighing the critic on the others."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from longgame.model.fitting.prepare import Prepared
from longgame.model.fitting.training_data import LogData
from longgame.model.fitting.values import ValueFit
from longgame.model.settings import FitSettings
from longgame.offline.algorithms import build
from longgame.offline.loop import Callback, run_training
from longgame.offline.trained import Trained
from longgame.ranking.catalogue import Catalogue
from longgame.ranking.scorer import ValueScorer
from longgame.state.feature_context import FeatureContext, chunks, some_users
from longgame.value.choices import CONTRAST
from longgame.value.model import ValueModel
from longgame.value.returns import ReturnTable
from longgame.value.rewards import Outcomes

_EFFECT_SPREAD = 0.4  # of the effect's coordinate, beside embeddings of length 1
_WEIGHING_EVENTS, _CLEAR = 40_000, 3.0


def with_effects(catalogue: Catalogue, value: ValueModel | None) -> Catalogue:
    """The items' values become a coordinate, along which the residual can lift them."""
    if value is None:
        return catalogue
    effect, vectors = value.item_values, catalogue.vectors.copy()
    spread = np.sqrt(np.average(effect**2, weights=value.events))
    vectors[:, -1] = _EFFECT_SPREAD * (effect / (spread or 1)).clip(-4, 4)
    return replace(catalogue, vectors=vectors, effect=effect)


def train_policy(
    prepared: Prepared,
    log: FeatureContext,
    catalogue: Catalogue,
    settings: FitSettings,
    checkpoint: Path | None,
    callback: Callback | None,
) -> Trained:
    is_own, whole = prepared.fold[log.timeline.user] % 2 == 0, log.timeline
    outcomes = Outcomes._make(each[is_own[whole.sessions.first]] for each in prepared.outcomes)
    log, training = log.select(np.flatnonzero(is_own)), settings.for_policy()
    returns = ReturnTable(
        log.timeline,
        outcomes,
        gamma=training.gamma,
        lookahead=settings.log.lookahead,
        discounting=settings.log.discounting,
        paid_by_event=prepared.rule.name == "feedback",
    )
    data = LogData(log, catalogue, returns, prepared.repeats.allowed, training)
    method = build(settings.algorithm, training, data.shape)
    nets, curve = run_training(method, data, checkpoint=checkpoint, callback=callback)
    trained = Trained(settings.algorithm, method, nets, data.space, data.value_scale, curve)
    return trained.without_catalogue()


def critic_weight(
    scorer: ValueScorer, log: FeatureContext, fit: ValueFit, values: np.ndarray
) -> tuple[float, np.ndarray]:
    """What the critic adds to the posterior's `values`, on users that it was not trained on.

    Gives its weight, which is 0 unless it clearly helps, and what that adds to each of the values.
    """
    added, choices = np.zeros_like(values), fit.choices
    rows = np.flatnonzero(fit.fold % 2 == 1)
    if scorer.policy is None or scorer.policy.nets.critic is None or not len(rows):
        return 0.0, added

    def judged(rows: np.ndarray) -> np.ndarray:
        parts = (rows[part] for part in chunks(len(rows)))
        return np.vstack(
            [
                scorer.critic(
                    log.before(choices.rows[part], scorer.catalogue.vectors),
                    choices.pairs.items[part],
                )
                for part in parts
            ]
        )

    some = rows[some_users(choices.user[rows], _WEIGHING_EVENTS)]
    x = judged(some) @ CONTRAST * choices.attention[some]
    known = values[some] @ CONTRAST * choices.attention[some]
    weight, y = choices.weight[some], fit.residuals[some] @ fit.model.weights
    # Only the part of the critic that the posterior does not have already counts for it.
    new = x - known * (weight * x @ known) / max(weight * known @ known, 1e-30)
    moment = np.bincount(choices.user[some], weight * new * y)
    if moment.sum() <= _CLEAR * np.linalg.norm(moment):
        return 0.0, added
    found = min(float(moment.sum() / (weight * x @ x)), 1.0)
    added[rows] = found * judged(rows)
    return found, added
