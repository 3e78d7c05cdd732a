"""A period of a log as steps for the estimators: what was shown, and what the policy would show."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from longgame.data.timeline import Timeline
from longgame.evaluation.steps import Steps, accumulate
from longgame.model.logged_period import LoggedPeriod
from longgame.ranking.ranker import PAGE, Ranker
from longgame.ranking.scoring import best_columns
from longgame.state.feature_context import StateBatch
from longgame.state.pooled import StateEncoder
from longgame.value.rewards import HOUR, Outcomes, RewardRule

# The columns of `Steps.outcomes`. From RETURNED on, they mark a return within `curve_hours`.
REWARD, SESSIONS, EVENTS, LOG_GAP, FEEDBACK, RATED, RETURNED = range(7)
_SESSION_MEMORY = 0.8
_EXPOSURE_DECAYS = 0.0, 0.5, 0.8  # for each session
_TENURES = 32
_MOST_EVENTS, _MOST_SCORES = 200_000, 1_000_000_000
_CURVE_POINTS = 7
_RAKING_PRIOR = 5.0

# Given timeline rows and their situations: the chance of each catalogue item, and the first page.
Chooser = Callable[[np.ndarray, StateBatch], tuple[sparse.csr_array | np.ndarray, np.ndarray]]


def list_chooser(ranker: Ranker, shown: int) -> Chooser:
    """Shows one of the first `shown` places of the served list, each as often."""

    def choose(_: np.ndarray, situations: StateBatch) -> tuple[sparse.csr_array, np.ndarray]:
        items = ranker.rank(situations, max(shown, PAGE)).items
        row, place = np.nonzero(items[:, :shown] >= 0)
        chance = (1 / np.bincount(row)[row]).astype(np.float32)
        shape = len(items), len(ranker.catalogue)
        return sparse.csr_array((chance, (row, items[row, place])), shape), items[:, :PAGE]

    return choose


class Choices(NamedTuple):
    """For each event: what the policy and the reconstructed behaviour would have done."""

    state: np.ndarray  # features
    taken: np.ndarray  # those of the logged item
    chosen: np.ndarray  # those that the policy expects
    chance: np.ndarray  # the policy's, of the logged item
    logged_chance: np.ndarray
    hit: np.ndarray
    logged_hit: np.ndarray
    distance: np.ndarray  # total variation between the two


@dataclass(frozen=True, eq=False)
class LoggedSteps:
    steps: Steps | None  # None if no session is settled
    choices: Choices
    item: np.ndarray
    policy_share: np.ndarray  # of each catalogue item, over the decisions
    logged_share: np.ndarray
    curve_hours: np.ndarray
    sampled_share: float


def logged_steps(
    period: LoggedPeriod,
    ranker: Ranker,
    chooser: Chooser,
    rule: RewardRule,
    outcomes: Outcomes,
    gamma: float,
) -> LoggedSteps:
    timeline, n_items = period.scene.timeline, len(ranker.catalogue)
    rows, sampled_share = _affordable(period, n_items)
    item, is_decision = timeline.item[rows], period.is_decision[rows]
    choices, offered, expected = _choices(period, ranker, chooser, rows)
    observed = np.bincount(item[is_decision & (item < n_items)], minlength=n_items)
    if period.propensity is None:
        # Raked to this period's own counts, since the behaviour was learnt on an earlier one.
        raking = np.append((observed + _RAKING_PRIOR) / (expected + _RAKING_PRIOR), 1)
        propensity = choices.logged_chance * raking[np.minimum(item, n_items)]
    else:
        propensity = period.propensity[rows]
    ratio = np.where(is_decision, choices.chance / np.maximum(propensity, 1e-30), 1)

    session = timeline.session_of(rows)
    is_last = rows == timeline.sessions.last[session]
    discount = np.where(is_last, gamma * ~outcomes.left[session], 1.0)
    hours = rule.churn_horizon / HOUR * np.geomspace(1 / 64, 1, _CURVE_POINTS)
    table = _outcomes(timeline, rows, session, is_last, rule, outcomes, hours)
    state = np.hstack(
        [choices.state, _tenure(timeline, session), _exposure(timeline, rows, ranker)]
    )
    taken = np.hstack([state, choices.taken])
    chosen = np.where(is_decision[:, None], np.hstack([state, choices.chosen]), taken)
    same_user = np.diff(timeline.user[rows], append=-1) == 0

    kept = np.flatnonzero(outcomes.settled[session] & (same_user | (discount == 0)))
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
    decisions = max(is_decision.sum(), 1)
    shares = offered / decisions, observed / decisions
    return LoggedSteps(steps if len(kept) else None, choices, item, *shares, hours, sampled_share)


def _affordable(period: LoggedPeriod, n_items: int) -> tuple[np.ndarray, float]:
    """The judged rows; of a large log, those of a random share of its users."""
    rows = np.flatnonzero(period.is_judged)
    most = int(np.clip(_MOST_SCORES // n_items, 5_000, _MOST_EVENTS))
    if len(rows) <= most:
        return rows, 1.0
    user = period.scene.timeline.user[rows]
    place = np.arange(len(rows)) - np.searchsorted(user, user)
    rows, user = rows[place < most // 20], user[place < most // 20]  # no one user takes it all
    order = np.random.default_rng(0).permutation(len(period.user_ids))
    is_drawn = np.zeros(len(order), bool)
    is_drawn[order[np.bincount(user, minlength=len(order))[order].cumsum() <= most]] = True
    return rows[is_drawn[user]], float(is_drawn[user].sum() / len(place))


def _choices(
    period: LoggedPeriod, ranker: Ranker, chooser: Chooser, rows: np.ndarray
) -> tuple[Choices, np.ndarray, np.ndarray]:
    """Also each item's total chance over the decisions, under the policy and the behaviour."""
    catalogue, encoder = ranker.catalogue, period.scene.encoders.state
    n_items = len(catalogue)
    described = np.column_stack([catalogue.vectors, catalogue.popularity[:, -1], np.ones(n_items)])
    described = described.astype(np.float32)
    seen = ranker.repeats.served(keep_all=False) - ranker.repeats.logged()
    offered, expected, parts, done = np.zeros(n_items), np.zeros(n_items), [], 0
    for situations in ranker.batches(period.scene.before(rows, catalogue.vectors)):
        own = rows[done : done + len(situations.states)]
        done += len(own)
        item = period.scene.timeline.item[own]
        is_known, cell = item < n_items, (np.arange(len(own)), np.minimum(item, n_items - 1))
        (chances, page), logged = chooser(own, situations), ranker.logged_chances(situations)
        is_decision = period.is_decision[own].astype(np.float32)
        offered, expected = offered + is_decision @ chances, expected + is_decision @ logged
        if sparse.issparse(chances):
            cells = sparse.coo_array(chances)
            shared = np.bincount(cells.row, np.minimum(cells.data, logged[cells.coords]), len(own))
        else:
            shared = np.minimum(chances, logged).sum(axis=1)
        logged_chance = logged[cell] * is_known
        ranker.shift_seen(logged, situations, np.where(seen < -100, -np.inf, 0).astype("f4"))
        parts.append(
            Choices(
                state=_state_features(encoder, situations.states),
                taken=_item_features(
                    encoder, situations.states, described[cell[1]] * is_known[:, None]
                ),
                chosen=_item_features(encoder, situations.states, chances @ described),
                chance=chances[cell] * is_known,
                logged_chance=logged_chance,
                hit=(page == item[:, None]).any(axis=1),
                logged_hit=(best_columns(logged, min(PAGE, n_items)) == item[:, None]).any(axis=1),
                distance=1 - shared,
            )
        )
    return Choices(*map(np.concatenate, zip(*parts, strict=True))), offered, expected


def _state_features(encoder: StateEncoder, states: np.ndarray) -> np.ndarray:
    """A constant, and the state without its taste memories, which say little of its value."""
    is_kept = np.ones(encoder.size, bool)
    for start in encoder.memories:
        is_kept[start : start + encoder.item_dims - 1] = False
    return np.hstack([np.ones((len(states), 1), np.float32), states[:, is_kept]])


def _item_features(encoder: StateEncoder, states: np.ndarray, described: np.ndarray) -> np.ndarray:
    """Linear in the item's description, so a policy's expectation needs only its mean item."""
    size = encoder.item_dims - 1
    likeness = [(states[:, at : at + size] * described[:, :size]).sum(1) for at in encoder.memories]
    return np.column_stack([described, *likeness]).astype(np.float32)


def _tenure(timeline: Timeline, session: np.ndarray) -> np.ndarray:
    """Marks for a user's first sessions, since the chance of leaving is far from linear in them."""
    owner = timeline.user[timeline.sessions.first]
    number = session - np.searchsorted(owner, owner[session])
    return (number[:, None] == np.arange(1, _TENURES)).astype(np.float32)


def _exposure(timeline: Timeline, rows: np.ndarray, ranker: Ranker) -> np.ndarray:
    """Fading sums of the effects of a user's earlier items, which is how a late harm travels."""
    own = np.flatnonzero(np.isin(timeline.user, timeline.user[rows], kind="table"))
    effects = np.append(ranker.catalogue.vectors[:, -1], 0).astype(np.float64)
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
        np.ones(len(rows)),
        np.log(gap.clip(HOUR / 60, max(rule.churn_horizon, HOUR / 60)) / HOUR) * is_last,
        np.nan_to_num(feedback),
        np.isfinite(feedback),
        (gap[:, None] <= curve_hours * HOUR) & is_last[:, None],
    ]
    return np.column_stack(columns).astype(np.float64)
