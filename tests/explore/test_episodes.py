import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from longgame import explore
from longgame.core.errors import DivergenceError, InputError
from longgame.experiments import deep_sea
from longgame.worlds.bridge import BridgeEnv
from longgame.worlds.chain import ChainEnv
from longgame.worlds.deep_sea import DeepSeaEnv


class Loop(gymnasium.Env):
    """One state, and one action that pays 1. After a step the episode ends in the way given."""

    observation_space = spaces.Discrete(1, start=5)
    action_space = spaces.Discrete(1, start=-3)

    def __init__(self, terminated, truncated):
        self.ending = terminated, truncated

    def reset(self, *, seed=None, options=None):
        return 5, {}

    def step(self, action):
        assert action == -3
        return 5, 1.0, *self.ending, {}


def one_hot(n_states, n_actions):
    table = np.eye(n_states * n_actions).reshape(n_states, n_actions, -1)
    return lambda state, action: table[state, action]


def first_values(agent, observation, explore=False):
    agent.begin_episode(explore=explore)
    return agent.action_values(observation)


@pytest.mark.parametrize("name", ["Chain", "DeepSea", "Bridge"])
def test_environments_pass_the_checker(name):
    env = gymnasium.make(f"longgame/{name}-v0").unwrapped
    check_env(env, skip_render_check=True)
    env.reset()
    with pytest.raises(InputError, match="actions are 0 and 1"):
        env.step(2)


def test_the_bridge_has_the_right_paths_and_mean_times():
    env = BridgeEnv(correlated=True)
    paths = np.eye(121)[0]
    for tail, head in sorted(env.graph.edges):
        paths[head] += paths[tail]
    assert (len(env.graph), env.graph.number_of_edges(), paths[-1]) == (121, 220, 184_756)
    env.reset(seed=0)
    times = np.array([(env.reset(), -env.step(0)[1], -env.step(0)[1])[1:] for _ in range(3000)])
    assert times[:, 0].mean() == pytest.approx(env.mean_times[0, 1], abs=4 * stats.sem(times[:, 0]))
    assert np.corrcoef(np.log(times).T)[0, 1] == pytest.approx(2 / 3, abs=4 * (5 / 9) / 3000**0.5)


def test_one_sequence_of_actions_finds_the_treasure():
    env, returns = DeepSeaEnv(5, seed=3), []
    for actions in itertools.product([0, 1], repeat=5):
        env.reset()
        returns.append(sum(env.step(action)[1] for action in actions))
    assert sorted(returns)[-2] <= 0
    assert max(returns) == pytest.approx(0.99) == env.optimal_values()[0, 0].max()


@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_value_iteration_equals_the_best_of_all_policies(seed, moves_vary, rewards_vary):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet([1, 1], (3, 2, 2) if moves_vary else (2, 2))
    rewards = rng.normal(size=(3, 2, 2) if rewards_vary else (2, 2))
    moves, pay = np.broadcast_to(transitions, (3, 2, 2, 2)), np.broadcast_to(rewards, (3, 2, 2))

    def worth(policy):
        where, total = np.eye(2), 0
        for step, actions in enumerate(np.reshape(policy, (3, 2))):
            total += 0.9**step * where @ pay[step, [0, 1], actions]
            where = where @ moves[step, [0, 1], actions]
        return total

    plan = explore.value_iteration(transitions, rewards, 3, discount=0.9)
    best = np.max([worth(policy) for policy in itertools.product([0, 1], repeat=6)], axis=0)
    assert plan.values[0] == pytest.approx(best) and worth(plan.policy) == pytest.approx(best)


@pytest.mark.parametrize("stationary", [True, False])
@pytest.mark.parametrize("family", ["table", "dense features", "sparse features"])
def test_lsvi_equals_value_iteration_on_the_empirical_mdp(family, stationary):
    settings = {"prior_sd": 1e4, "stationary": stationary}
    n_states = 9 if family == "sparse features" else 3
    agent = explore.LinearLSVI(one_hot(n_states, 2), 2 * n_states, 2, 4, **settings)
    agent = explore.TabularLSVI(3, 2, 4, **settings) if family == "table" else agent
    rng, counts, totals = np.random.default_rng(0), np.zeros((4, 4, 2, 4)), np.zeros((4, 4, 2))
    counts[:, 3, :, 3] = 1  # state 3 stands for termination
    for _ in range(60):
        agent.begin_episode()
        for step, (state, action, after) in enumerate(rng.integers([3, 2, 4], size=(4, 3))):
            agent.observe(state, action, reward := rng.normal(), after, terminated=after == 3)
            counts[step, state, action, after] += 1
            totals[step, state, action] += reward
    if stationary:
        counts, totals = counts.sum(axis=0), totals.sum(axis=0)
    visits = counts.sum(axis=-1)
    plan = explore.value_iteration(counts / visits[..., None], totals / visits, 4)
    for state in range(3):
        assert first_values(agent, state) == pytest.approx(plan.action_values[0, state])


@pytest.mark.parametrize("tabular", [True, False])
def test_one_gaussian_regression_is_an_exact_posterior_draw(tabular):
    x = np.eye(2) if tabular else np.array([[1, 0.5], [1, -2]])
    settings = {"prior_mean": 1, "prior_sd": 2, "noise_sd": 1.5, "seed": 0}
    agent = explore.LinearRLSVI(lambda _, action: x[action], 2, 2, 1, **settings)
    agent = explore.TabularRLSVI(1, 2, 1, **settings) if tabular else agent
    actions, rewards = [0, 0, 0, 1], [3, 4, 2, -1]
    for action, reward in zip(actions, rewards, strict=True):
        agent.begin_episode()
        agent.observe(0, action, reward, 0, terminated=True)
    covariance = np.linalg.inv(np.eye(2) / 4 + x[actions].T @ x[actions] / 1.5**2)
    mean = covariance @ (np.ones(2) / 4 + x[actions].T @ rewards / 1.5**2)
    draws = np.linalg.solve(x, np.transpose([first_values(agent, 0, True) for _ in range(1200)]))
    white = np.linalg.solve(np.linalg.cholesky(covariance), draws - mean[:, None])
    assert white.mean(axis=1) == pytest.approx([0, 0], abs=4 / np.sqrt(1200))
    assert np.cov(white) == pytest.approx(np.eye(2), abs=4 * np.sqrt(2 / 1200))


def test_the_bootstrap_spreads_as_a_resampled_mean_and_the_prior_is_redrawn():
    agent = explore.TabularRLSVI(1, 2, 1, randomise="bootstrap", prior_sd=10, noise_sd=0.01, seed=0)
    rewards = np.r_[np.zeros(10), np.arange(10)]
    for reward in rewards:
        agent.begin_episode()
        agent.observe(0, 0, reward, 0, terminated=True)
    draws = np.array([first_values(agent, 0, True) for _ in range(2000)])
    assert draws.std(axis=0) == pytest.approx([rewards.std() / 20**0.5, 10], rel=4 / 4000**0.5)


@pytest.mark.parametrize(
    ("make", "value_if_truncated"),
    [
        (lambda: explore.TabularLSVI(1, 1, 3), 3),
        (lambda: explore.TabularRLSVI(1, 1, 3, seed=0), 3),
        (lambda: explore.LinearRLSVI(lambda *_: [1], 1, 1, 3, randomise="bootstrap", seed=0), 3),
        (lambda: explore.PSRL(1, 1, 3, seed=0), 3),
        (lambda: explore.EnsembleRLSVI(1, 1, members=1, discount=2 / 3, seed=0), 3),
    ],
)
def test_only_termination_stops_bootstrapping(make, value_if_truncated):
    for terminated, value in [(True, 1), (False, value_if_truncated)]:
        agent = make()
        episodes = explore.run(agent, Loop(terminated, not terminated), 60)
        assert set(episodes.terminated) == {terminated}
        observation = [1] if isinstance(agent, explore.EnsembleRLSVI) else 0
        assert first_values(agent, observation) == pytest.approx([value], rel=0.05)


def test_the_horizon_cuts_an_endless_episode():
    frame = explore.run(explore.TabularRLSVI(1, 1, 7), Loop(False, False), 2).to_frame()
    assert frame.rows() == [(1, 7.0, 7, False), (2, 7.0, 7, False)]


@pytest.mark.parametrize(
    ("settings", "chance"), [({"epsilon": 0.3}, 0.15), ({"temperature": 0.5}, 1 / (1 + np.e**2))]
)
def test_dithering_takes_the_worse_action_at_its_rate(settings, chance):
    agent = explore.TabularLSVI(1, 2, 4000, **settings, seed=0)
    agent.observe(0, 0, 1.0, 0, terminated=True)
    agent.observe(0, 1, 0.0, 0, terminated=True)
    assert np.mean([agent.act(0) for _ in range(4000)]) == pytest.approx(chance, abs=4 * 0.006)


@pytest.mark.slow
def test_the_defaults_find_the_treasure_at_size_30():
    assert deep_sea.treasure_at_defaults(np.random.default_rng(0)) > 0.5


def test_linear_rlsvi_learns_sooner_than_a_table_could():
    assert deep_sea.learning_time(deep_sea.linear, 20, np.random.default_rng(0)) < 200


@pytest.mark.parametrize(
    "make",
    [
        lambda: explore.TabularRLSVI(144, 2, 12, randomise="bootstrap", seed=0),
        lambda: explore.EnsembleRLSVI(144, 2, seed=0),
        lambda: explore.EnsembleRLSVI(144, 2, randomise="gaussian", seed=0),
    ],
)
@pytest.mark.slow
def test_deep_exploration_finds_what_dithering_would_take_4096_episodes_to(make):
    agent, env = make(), DeepSeaEnv(12)
    assert explore.run(agent, env, 300, until=lambda paid: paid > 0.5).returns[-1] > 0.5
    explore.run(agent, env, 40)
    assert explore.run(agent, env, 2, learn=False).returns == pytest.approx([0.99, 0.99])


@pytest.mark.parametrize("kind", [explore.TabularRLSVI, explore.PSRL])
def test_the_defaults_learn_a_slippery_lake(kind):
    agent, env = kind(16, 4, 30, seed=0), gymnasium.make("FrozenLake-v1")
    transitions, rewards = np.zeros((16, 4, 16)), np.zeros((16, 4))
    for state, action in np.ndindex(16, 4):
        for chance, after, reward, _ in env.unwrapped.P[state][action]:
            transitions[state, action, after] += chance
            rewards[state, action] += chance * reward
    explore.run(agent, env, 1000, seed=0)
    best = explore.value_iteration(transitions, rewards, 30).values[0, 0]
    assert explore.run(agent, env, 300, learn=False).returns.mean() > 0.6 * best


def test_history_takes_no_more_room_with_finite_states_or_a_full_buffer(tmp_path):
    cart = explore.LinearRLSVI(
        lambda x, a: np.outer([1 - a, a], x).ravel(), 8, 2, 9, buffer_size=50
    )
    for agent, env in [(explore.TabularRLSVI(9, 2, 4), BridgeEnv(4)), (cart, "CartPole-v1")]:
        env, sizes = gymnasium.make(env) if isinstance(env, str) else env, []
        for episodes in (30, 200):
            explore.run(agent, env, episodes)
            agent.save(tmp_path / "agent")
            sizes.append((tmp_path / "agent").stat().st_size)
        assert sizes[1] < sizes[0] + 100


def test_several_discrete_observations_make_one_state():
    agent, env = explore.TabularRLSVI(32 * 11 * 2, 2, 10, seed=0), gymnasium.make("Blackjack-v1")
    explore.run(agent, env, 500, seed=0)
    twenty = [np.ravel_multi_index((20, shown, 0), (32, 11, 2)) for shown in range(1, 11)]
    stick, hit = np.mean([first_values(agent, state) for state in twenty], axis=0)
    assert stick > 0 > hit


@pytest.mark.parametrize(
    ("agent", "name", "cause"),
    [
        (explore.TabularRLSVI(9, 2, 5), "CartPole-v1", "Discrete observation space"),
        (explore.TabularRLSVI(9, 2, 5), "Pendulum-v1", "Discrete action space"),
        (explore.TabularRLSVI(9, 2, 5), "FrozenLake-v1", "has 4 actions"),
        (explore.PSRL(9, 4, 5), "FrozenLake-v1", "has 16 states"),
        (explore.EnsembleRLSVI(3, 2), "CartPole-v1", "flatten to 4"),
        (
            explore.LinearRLSVI(lambda *_: [np.nan], 1, 2, 5),
            "CartPole-v1",
            "features must be finite",
        ),
    ],
)
def test_an_unsuitable_environment_is_refused(agent, name, cause):
    with pytest.raises(InputError, match=cause):
        explore.run(agent, gymnasium.make(name), 1)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ((3, 0, 1, 0), "state"),
        ((0, 0, 1, -1), "state"),
        ((0, 2, 1, 0), "action"),
        ((0, 0, np.nan, 0), "reward"),
    ],
)
@pytest.mark.parametrize("kind", [explore.TabularRLSVI, explore.PSRL])
def test_a_bad_step_is_refused_and_changes_nothing(kind, step, cause):
    agent = kind(3, 2, 2)
    with pytest.raises(InputError, match=f"The {cause} must"):
        agent.observe(*step, terminated=False)
    assert not first_values(agent, 0).any()


def test_bad_models_and_sizes_are_refused():
    with pytest.raises(InputError, match="must sum to one"):
        explore.value_iteration([[[0.9]]], [[1]], 2)
    with pytest.raises(InputError, match="rewards must have shape"):
        explore.value_iteration([[[1]]], [[[1]]] * 3, 2)
    with pytest.raises(InputError, match="the limit is"):
        explore.PSRL(10**8, 2, 5)
    with pytest.raises(InputError, match="No remaining hypothesis allows"):
        explore.PSRL(5, 2, 2, hypotheses=ChainEnv(2).hypotheses()).observe(2, 0, 0, 3, False)


def test_values_that_blow_up_stop_the_run():
    agent = explore.LinearLSVI(lambda x, _: [x], 1, 1, 200, prior_mean=1)
    agent.observe(1, 0, 1.0, 50, terminated=False)
    with pytest.raises(DivergenceError, match="without bound"):
        first_values(agent, 1)
    agent = explore.EnsembleRLSVI(1, 1, members=1, prior_sd=1)
    with pytest.warns(UserWarning, match="far outside"):
        agent.observe([1], 0, 1e30, [1], terminated=True)
    with pytest.raises(DivergenceError, match="overflowed"):
        first_values(agent, [1])
