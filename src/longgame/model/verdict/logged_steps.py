"""A period of a log as steps for the estimators: what was shown, and what the policy would show."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from longgame.data.timeline import Timeline
from longgame.evaluation.steps import Steps, accumulate
from longgame.model.verdict.logged_period import LoggedPeriod
from longgame.ranking.candidates import PAGE, Query, Scorer
from longgame.ranking.pipeline import batches, rank
from longgame.ranking.scoring import best_columns, histories, shift_seen
from longgame.state.encoder import StateBatch
from longgame.state.feature_context import some_users
from longgame.value.rewards import HOUR, Outcomes, RewardRule

# The columns of `Steps.outcomes`. From RETURNED on, they mark a return within `curve_hours`.
REWARD, SESSIONS, EVENTS, LOG_GAP, FEEDBACK, RATED, RETURNED = range(7)
_SESSION_MEMORY = 0.8
_EXPOSURE_DECAYS = 0.0, 0.5, 0.8  # for each session
_TENURES = 32
_MOST_EVENTS, _MOST_SCORES = 200_000, 1_000_000_000
_CURVE_POINTS = 7
_RAKING_PRIOR = 5.0

# Given timeline rows and their states: the probability of each catalogue item, and the first page.
Chooser = Callable[[np.ndarray, StateBatch], tuple[sparse.csr_array | np.ndarray, np.ndarray]]


def list_chooser(scorer: Scorer, shown: int) -> Chooser:
    """Shows one of the first `shown` places of the served list, each as often."""

    def choose(_: np.ndarray, batch: StateBatch) -> tuple[sparse.csr_array, np.ndarray]:
        items = rank(scorer, batch, Query(max(shown, PAGE))).items
        row, place = np.nonzero(items[:, :shown] >= 0)
        probability = (1 / np.bincount(row)[row]).astype(np.float32)
        shape = len(items), len(scorer.catalogue)
        return sparse.csr_array((probability, (row, items[row, place])), shape), items[:, :PAGE]

    return choose


class Decisions(NamedTuple):
    """For each event: what the policy and the reconstructed behaviour would have done."""

    state: np.ndarray  # features
    taken: np.ndarray  # those of the logged item
    chosen: np.ndarray  # those that the policy expects
    probability: np.ndarray  # the policy's, of the logged item
    propensity: np.ndarray
    hit: np.ndarray
    logged_hit: np.ndarray
    distance: np.ndarray  # total variation between the two


@dataclass(frozen=True, eq=False)
class LoggedSteps:
    steps: Steps | None  # None if no session is uncensored
    decisions: Decisions
    item: np.ndarray
    policy_share: np.ndarray  # of each catalogue item, over the decisions
    logged_share: np.ndarray
    curve_hours: np.ndarray
    sampled_share: float


def logged_steps(
    period: LoggedPeriod,
    scorer: Scorer,
    chooser: Chooser,
    rule: RewardRule,
    outcomes: Outcomes,
    gamma: float,
    effort: float = 1.0,
) -> LoggedSteps:
    """`effort` scales how much of a large log is used."""
    timeline, n_items = period.log.timeline, len(scorer.catalogue)
    judged = np.flatnonzero(period.is_judged)
    most = round(effort * np.clip(_MOST_SCORES // n_items, 5_000, _MOST_EVENTS))
    rows = judged[some_users(timeline.user[judged], most)]
    sampled_share = len(rows) / len(judged)
    item, is_decision = timeline.item[rows], period.is_decision[rows]
    decisions, offered, expected = _decisions(period, scorer, chooser, rows)
    observed = np.bincount(item[is_decision & (item < n_items)], minlength=n_items)
    if period.propensity is None:
        # Raked to this period's own counts, since the behaviour was learnt on an earlier one.
        raking = np.append((observed + _RAKING_PRIOR) / (expected + _RAKING_PRIOR), 1)
        propensity = decisions.propensity * raking[np.minimum(item, n_items)]
    else:
        propensity = period.propensity[rows]
    ratio = np.where(is_decision, decisions.probability / np.maximum(propensity, 1e-30), 1)

    session = timeline.session_of(rows)
    is_last = rows == timeline.sessions.last[session]
    discount = np.where(is_last, gamma * ~outcomes.left[session], 1.0)
    hours = rule.churn_horizon / HOUR * np.geomspace(1 / 64, 1, _CURVE_POINTS)
    table = _outcomes(timeline, rows, session, is_last, rule, outcomes, hours)
    state = np.hstack(
        [decisions.state, _tenure(timeline, session), _exposure(timeline, rows, scorer)]
    )
    taken = np.hstack([state, decisions.taken])
    chosen = np.where(is_decision[:, None], np.hstack([state, decisions.chosen]), taken)
    same_user = np.diff(timeline.user[rows], append=-1) == 0

    kept = np.flatnonzero(outcomes.uncensored[session] & (same_user | (discount == 0)))
    following = np.minimum(kept + 1, len(rows) - 1)
    steps = Steps(
        user=np.unique(timeline.user[rows[kept]], return_inverse=True)[1],
        outcomes=table[kept],
        discount=discount[kept],
        start=np.diff(session[kept], prepend=-1) != 0,
        continues=same_user[kept] & (np.diff(kept, append=-1) == 1),
        memory=np.where(is_last[kept], _SESSION_MEMORY, 1.0),
        is_decision=is_decision[kept],
        ratio=ratio[kept].astype(np.float64),
        taken=taken[kept],
        chosen=chosen[kept],
        next_taken=taken[following],
        next_chosen=chosen[following],
    )
    count = max(is_decision.sum(), 1)
    shares = offered / count, observed / count
    return LoggedSteps(steps if len(kept) else None, decisions, item, *shares, hours, sampled_share)


def _decisions(
    period: LoggedPeriod, scorer: Scorer, chooser: Chooser, rows: np.ndarray
) -> tuple[Decisions, np.ndarray, np.ndarray]:
    """Also each item's total probability over the decisions, under the policy and the behaviour."""
    catalogue = scorer.catalogue
    n_items = len(catalogue)
    described = np.column_stack([catalogue.vectors, catalogue.popularity[:, -1], np.ones(n_items)])
    described = described.astype(np.float32)
    allowed, in_session = scorer.repeats
    barred = np.array(
        [0, 0 if allowed else -np.inf, 0 if allowed and in_session else -np.inf], "f4"
    )
    offered, expected, parts, done = np.zeros(n_items), np.zeros(n_items), [], 0
    for batch, _ in batches(scorer, period.log.before(rows, catalogue.vectors), Query()):
        own = rows[done : done + batch.size]
        done += len(own)
        item = period.log.timeline.item[own]
        is_known, cell = item < n_items, (np.arange(len(own)), np.minimum(item, n_items - 1))
        (probabilities, page), logged = (
            chooser(own, batch),
            softmax(scorer.behaviour(batch), axis=1),
        )
        is_decision = period.is_decision[own].astype(np.float32)
        offered, expected = offered + is_decision @ probabilities, expected + is_decision @ logged
        if sparse.issparse(probabilities):
            cells = sparse.coo_array(probabilities)
            shared = np.bincount(cells.row, np.minimum(cells.data, logged[cells.coords]), len(own))
        else:
            shared = np.minimum(probabilities, logged).sum(axis=1)
        propensity = logged[cell] * is_known
        shift_seen(logged, *histories(batch), barred)
        parts.append(
            Decisions(
                state=_state_features(batch),
                taken=_item_features(batch, described[cell[1]] * is_known[:, None]),
                chosen=_item_features(batch, probabilities @ described),
                probability=probabilities[cell] * is_known,
                propensity=propensity,
                hit=(page == item[:, None]).any(axis=1),
                logged_hit=(best_columns(logged, min(PAGE, n_items)) == item[:, None]).any(axis=1),
                distance=1 - shared,
            )
        )
    return Decisions(*map(np.concatenate, zip(*parts, strict=True))), offered, expected


def _state_features(batch: StateBatch) -> np.ndarray:
    """A constant, and the state without its embeddings, which say little of its value."""
    parts = batch.pooled[..., -1], batch.counts, batch.user, batch.context
    return np.hstack([np.ones((batch.size, 1)), *parts], dtype="f4")


def _item_features(batch: StateBatch, described: np.ndarray) -> np.ndarray:
    """Linear in the item's description, so a policy's expectation needs only its mean item."""
    pooled = batch.pooled[..., :-1]
    likeness = (pooled * described[:, None, : pooled.shape[2]]).sum(axis=2)
    return np.hstack([described, likeness], dtype="f4")


def _tenure(timeline: Timeline, session: np.ndarray) -> np.ndarray:
    """Marks for a user's first sessions, since leaving is far from linear in them."""
    owner = timeline.user[timeline.sessions.first]
    number = session - np.searchsorted(owner, owner[session])
    return (number[:, None] == np.arange(1, _TENURES)).astype(np.float32)


def _exposure(timeline: Timeline, rows: np.ndarray, scorer: Scorer) -> np.ndarray:
    """Fading sums of the effects of a user's earlier items, which is how a late harm travels."""
    own = np.flatnonzero(np.isin(timeline.user, timeline.user[rows], kind="table"))
    effects = np.append(scorer.catalogue.vectors[:, -1], 0).astype(np.float64)
    effect = effects[np.minimum(timeline.item[own], len(effects) - 1)][:, None]
    same_user, same_session = (
        np.diff(x[own], prepend=-1) == 0 for x in (timeline.user, timeline.session)
    )
    places = np.searchsorted(own, rows)
    carries = (np.where(same_session, 1, decay * same_user) for decay in _EXPOSURE_DECAYS)
    return np.hstack(
        [(accumulate(effect, carry) - effect)[places] for carry in carries], dtype="f4"
    )


def _outcomes(
    timeline: Timeline,
    rows: np.ndarray,
    session: np.ndarray,
    is_last: np.ndarray,
    rule: RewardRule,
    outcomes: Outcomes,
    curve_hours: np.ndarray,
) -> np.ndarray:
    gap, feedback = timeline.sessions.gap[session], timeline.feedback[rows]
    columns = [
        np.nan_to_num(feedback) if rule.name == "feedback" else outcomes.reward[session] * is_last,
        is_last,
        np.ones(len(rows)) if timeline.passed_over is None else ~timeline.passed_over[rows],
        np.log(gap.clip(HOUR / 60, max(rule.churn_horizon, HOUR / 60)) / HOUR) * is_last,
        np.nan_to_num(feedback),
        np.isfinite(feedback),
        (gap[:, None] <= curve_hours * HOUR) & is_last[:, None],
    ]
    return np.column_stack(columns).astype(np.float64)
