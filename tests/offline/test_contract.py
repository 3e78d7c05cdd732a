"""What every method must do, on a problem whose best action is known."""

from functools import cache

import numpy as np
import onnxruntime
import pytest

import longgame as lg
from longgame.offline.algorithms import METHODS

GRID = np.array([(play, side) for play in np.linspace(-2, 2, 21) for side in (-1, 1)])
ITEMS = 500 + 40 * GRID  # far from −1…1
SETTINGS = {"steps": 4000, "hidden": (32, 32), "batch_size": 64, "gamma": 0.5}
IMITATORS = {"imitation", "cvae"}
# Some baselines leave the log, as they are known to. test_check.py tests the warning.
pytestmark = pytest.mark.filterwarnings("ignore:The policy:UserWarning")


def scaled(actions):
    return ((ITEMS[actions] if actions.ndim == 1 else actions)[:, 0] - 500) / 40


def problem(kind):
    """The log plays s/2 plus noise. The best action is s/2 + 0.6."""
    random = np.random.default_rng(0)
    state = random.uniform(-1, 1, (4000, 2))
    play = (state[:, 0] / 2 + 0.6 * random.normal(size=4000)).clip(-2, 2)
    side = random.uniform(-1, 1, 4000)  # changes nothing
    items = 2 * np.round((play + 2) * 5).astype(int) + (side > 0)
    action = items if kind == "items" else 500 + 40 * np.column_stack([play, side])
    return lg.Transitions(
        state=1000 * state,
        action=action,
        reward=1 - (scaled(action) - state[:, 0] / 2 - 0.6) ** 2,
        next_state=1000 * random.uniform(-1, 1, (4000, 2)),
        terminated=random.random(4000) < 0.1,
        item_vectors=ITEMS if kind == "items" else None,
        slow_dims=[1],
    )


@cache
def trained(name, kind):
    return lg.train(problem(kind), algorithm=name, **SETTINGS)


# Each case costs a compilation, so only ResAct's are in the default suite.
CASES = [
    pytest.param((name, kind), marks=[pytest.mark.slow] * (name != "resact"))
    for name in METHODS
    for kind in ("vectors", "items")
]


@pytest.fixture(params=CASES, ids=str)
def case(request):
    return *request.param, trained(*request.param)


def test_it_learns_in_the_datas_own_units(case):
    name, kind, policy = case
    states = problem(kind).state[:200]
    actions = policy.act(states)
    assert actions.shape == ((200,) if kind == "items" else (200, 2))
    shift = (scaled(actions) - states[:, 0] / 2000).mean()
    if name in IMITATORS:
        assert abs(shift) < 0.12
    else:
        assert 0.15 < shift < 1.0


def test_acting_is_a_function_of_the_state_and_survives_saving(case, tmp_path):
    _, kind, policy = case
    states = problem(kind).state[:200]
    policy.save(tmp_path / "policy")
    np.testing.assert_array_equal(lg.load(tmp_path / "policy").act(states), policy.act(states))
    # A row's place in the batch may change its last bits, and so a tie between candidates.
    assert np.isclose(policy.act(states[::-1])[::-1], policy.act(states)).mean() >= 0.99


@pytest.mark.slow
def test_onnx_runtime_gives_the_same_actions(case, tmp_path):
    _, kind, policy = case
    policy.to_onnx(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for states in np.split(problem(kind).state[:201], [1]):
        (actions,), expected = session.run(["actions"], {"states": states}), policy.act(states)
        assert (actions.shape, actions.dtype) == (expected.shape, expected.dtype)
        # Two candidates of all but equal value may swap places.
        assert np.isclose(actions, expected, rtol=1e-5).mean() >= 0.99


def test_the_seed_decides_the_result(case):
    name, kind, _ = case
    data, brief = problem(kind), SETTINGS | {"steps": 20, "held_out": 0}
    curves = [lg.train(data, name, seed=seed, **brief).training_curve for seed in (1, 1, 2)]
    assert curves[0] == curves[1] != curves[2]


def test_one_state_no_states_and_wrong_states():
    for kind, shape in [("vectors", (2,)), ("items", ())]:
        policy = trained("resact", kind)
        assert policy.act([0.0, 0.0]).shape == shape
        assert policy.act(np.zeros((0, 2))).shape == (0, *shape)
        with pytest.raises(lg.InputError, match=r"shape \(rows, 2\)"):
            policy.act(np.zeros((4, 3)))
        with pytest.raises(lg.InputError, match="finite"):
            policy.act([[0, np.nan]])


def test_the_vae_does_not_collapse():
    assert trained("resact", "vectors").training_curve[-1]["sample_spread"] > 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "switches", "improves"),
    [
        ("vectors", {"residual": False}, True),  # selection alone
        ("vectors", {"vae": False, "twin_critics": False}, True),  # the residual alone
        ("vectors", {"vae": False, "residual": False, "decoder_gradient": 1.0}, True),
        ("vectors", {"vae": False, "residual": False}, False),
        ("items", {"candidates": 1}, True),
    ],
)
def test_each_part_of_resact_improves_on_the_log_by_itself(kind, switches, improves):
    data = problem(kind)
    actions = lg.train(data, **SETTINGS, **switches).act(data.state[:200])
    assert ((scaled(actions) - data.state[:200, 0] / 2000).mean() > 0.15) == improves


@pytest.mark.slow
def test_the_paper_preset_has_no_repairs_and_still_gives_items():
    data = problem("items")
    policy = lg.train(data, preset="paper", **SETTINGS | {"steps": 10})
    assert policy.settings["actor_learning_rate"] == 5e-6
    assert not policy.settings["catalogue_likelihood"]
    assert set(policy.act(data.state[:200])) <= set(range(len(ITEMS)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "ppo"}, "Choose from: resact"),
        ({"stpes": 5}, "Did you mean 'steps'"),
        ({"gamma": 1.5}, "gamma cannot be 1.5"),
        ({"steps": 0}, "steps"),
        ({"algorithm": "iql", "preset": "paper"}, "Only resact"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(lg.InputError, match=message):
        lg.train(problem("vectors"), **arguments)
