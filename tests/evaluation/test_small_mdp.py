"""Each estimator against exact values."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import longgame as lg
from longgame.evaluation import doubly_robust, transitions
from longgame.evaluation.intervals import interval
from longgame.evaluation.verdict import judge

RULES = np.random.default_rng(3)
MOVES = RULES.dirichlet(np.full(4, 0.5), (4, 2))
REWARDS = RULES.uniform(0, 1, (4, 2)) + np.array([0, 0.3])
LOGGED = np.array([[0.5, 0.5], [0.7, 0.3], [0.4, 0.6], [0.6, 0.4]])
GAMMA, ENDING = 0.9, 0.3


def exact(policy):
    """The Bellman equation, solved for the value of state 0."""
    moves = np.einsum("sa,sat->st", policy, MOVES)
    return np.linalg.solve(np.eye(4) - GAMMA * (1 - ENDING) * moves, (policy * REWARDS).sum(1))[0]


def log(episodes, seed, propensities=True):
    random, rows = np.random.default_rng(seed), []
    for user in range(episodes):
        state, ended = 0, False
        while not ended:
            action = int(random.random() < LOGGED[state, 1])
            after = np.searchsorted(MOVES[state, action].cumsum(), random.random())
            ended = random.random() < ENDING
            rows.append(
                (state, action, REWARDS[state, action] + 0.3 * random.normal(), after, ended, user)
            )
            state = after
    state, action, reward, after, ended, user = map(np.array, zip(*rows, strict=True))
    return lg.Transitions(
        state=np.eye(4)[state],
        action=action,
        reward=reward,
        next_state=np.eye(4)[after],
        terminated=ended,
        user=user,
        item_vectors=np.eye(2),
        propensity=LOGGED[state, action] if propensities else None,
    )


def as_function(policy):
    return lambda states: states @ policy


BETTER = 0.15 + 0.7 * np.eye(2)[REWARDS.argmax(1)]
WORSE = 1 - BETTER


def holds(found, truth):
    """Within four standard errors."""
    return abs(found.estimate - truth) < (found.high - found.low)


@pytest.mark.parametrize(("policy", "verdict"), [(BETTER, "better"), (WORSE, "worse")])
@pytest.mark.parametrize("propensities", [True, False])
def test_estimates_match_the_bellman_equation(policy, verdict, propensities):
    found = lg.evaluate(as_function(policy), log(6000, 0, propensities), gamma=GAMMA)
    assert found.verdict == verdict
    assert found.propensities == ("logged" if propensities else "estimated")
    for name in ("snis", "fqe", "doubly_robust", "combined"):
        estimate = found.estimates[name]
        assert holds(estimate.difference, exact(policy) - exact(LOGGED)), name
        assert estimate.policy == pytest.approx(exact(policy), rel=0.06), name


def test_ncis_is_the_papers_formula():
    data = log(300, 0)
    ratio = (data.state @ BETTER)[np.arange(len(data)), data.action] / data.propensity
    table = pl.DataFrame({"user": data.user, "ratio": ratio, "reward": data.reward})
    scores = table.group_by("user").agg(score=pl.col("ratio").dot("reward") / pl.sum("ratio"))
    found = lg.evaluate(as_function(BETTER), data).estimates["ncis"]
    assert found.policy == pytest.approx(scores["score"].mean(), rel=1e-5)


def test_doubly_robust_survives_a_useless_model_and_fqe_does_not():
    steps = transitions.steps_of(as_function(BETTER), log(6000, 1), GAMMA)
    blind = dict.fromkeys(("taken", "chosen", "next_taken", "next_chosen"), steps.taken[:, :1])
    found, truth = (
        judge(replace(steps, **blind)).evaluation.estimates,
        exact(BETTER) - exact(LOGGED),
    )
    assert holds(found["doubly_robust"].difference, truth)
    assert not holds(found["fqe"].difference, truth)


def test_the_first_order_correction_finds_a_small_change(monkeypatch):
    monkeypatch.setattr(doubly_robust, "usable_episode_weights", lambda steps: None)
    near = 0.7 * LOGGED + 0.3 * BETTER
    steps = transitions.steps_of(as_function(near), log(12_000, 2), GAMMA)
    blind = dict.fromkeys(("taken", "chosen", "next_taken", "next_chosen"), steps.taken[:, :1])
    found = doubly_robust.model_based(replace(steps, memory=np.ones(len(steps.user)), **blind))
    change = interval(found.doubly_robust.difference.column(0))
    assert found.is_first_order
    assert change.low > 0
    assert holds(change, exact(near) - exact(LOGGED))


def test_intervals_hold_the_truth_as_often_as_they_claim():
    truth, held = exact(BETTER) - exact(LOGGED), []
    for seed in range(60):
        found = lg.evaluate(as_function(BETTER), log(500, seed), gamma=GAMMA).estimates
        held.append(
            [
                found[name].difference.low < truth < found[name].difference.high
                for name in ("fqe", "doubly_robust")
            ]
        )
    assert (np.mean(held, axis=0) >= 0.95 - 3 * np.sqrt(0.05 * 0.95 / 60)).all()


def test_the_logged_policy_is_not_better_than_itself():
    assert lg.evaluate(as_function(LOGGED), log(3000, 0)).verdict == "cannot tell"


def test_a_handful_of_users_gives_a_reason_and_no_number():
    found = lg.evaluate(as_function(BETTER), log(8, 0))
    assert (found.verdict, found.reason, found.difference) == ("cannot tell", "too few users", None)
    assert found.to_frame().is_empty()


def test_a_deterministic_log_has_no_overlap():
    data = log(2000, 0)
    data.action[:], data.propensity[:] = 0, 1
    found = lg.evaluate(lambda states: np.ones(len(states), int), data)
    assert (found.verdict, found.reason) == ("cannot tell", "poor overlap")


@pytest.mark.parametrize(
    "answer", [lambda s: s[:, :2] + 1, lambda s: np.full(len(s), 2), lambda s: s]
)
def test_a_policy_that_gives_no_distribution_is_refused(answer):
    with pytest.raises(lg.InputError, match="policy"):
        lg.evaluate(answer, log(50, 0))


def test_vector_actions_against_a_closed_form():
    """Two steps. The second state is the first action, and each step pays state + action."""
    random, users = np.random.default_rng(0), 4000
    first, second = random.normal(size=(2, users))
    state = np.stack([np.zeros((users, 2)), np.column_stack([np.ones(users), first])], 1).reshape(
        -1, 2
    )
    action = np.column_stack([first, second]).reshape(-1, 1)
    data = lg.Transitions(
        state=state,
        action=action,
        reward=1 + state[:, 1] + action[:, 0] + 0.2 * random.normal(size=2 * users),
        next_state=np.roll(state, -1, axis=0),
        terminated=np.arange(2 * users) % 2,
    )
    found = lg.evaluate(lambda states: np.full((len(states), 1), 0.4), data, gamma=0.5)
    assert found.verdict == "better"
    for name in ("snis", "fqe", "doubly_robust"):
        assert holds(found.estimates[name].difference, 0.4 + 0.5 * (0.4 + 0.4)), name


def test_intervals_are_honest_on_the_open_bandit_sample(real_data):
    """The uniform policy's click rate, from the other policy's log, against its own log."""
    logs = {
        name: pl.read_csv(real_data / "open-bandit" / f"{name}-men.csv.gz")
        for name in ("bts", "random")
    }
    bts = logs["bts"]
    state = np.eye(3)[bts["position"].to_numpy() - 1]
    data = lg.Transitions(
        state=state,
        action=bts["item_id"],
        reward=bts["click"],
        next_state=state,
        terminated=np.ones(len(bts)),
        propensity=bts["propensity_score"],
        item_vectors=np.eye(34),
    )
    found = lg.evaluate(lambda states: np.full((len(states), 34), 1 / 34), data)
    observed = logs["random"]["click"].mean() - bts["click"].mean()
    noise = 2 * np.sqrt(46) / 10_000
    assert set(found.estimates) == {"combined", "doubly_robust", "fqe", "snis", "ncis"}
    for name in ("snis", "fqe", "doubly_robust"):
        change = found.estimates[name].difference
        assert change.low - noise < observed < change.high + noise, name
    assert found.verdict != "better"
