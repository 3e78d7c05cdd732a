"""Minari, Gymnasium, TensorBoard, data frames and several devices."""

import os
import subprocess
import sys

import gymnasium
import minari
import numpy as np
import onnxruntime
import polars as pl
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from minari.data_collector import EpisodeBuffer

import longgame as lg


@pytest.fixture(autouse=True)
def own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.mark.parametrize("action", [(12,), (12, 3), "items"])
def test_transitions_come_back_from_minari_whole(action, recwarn):
    random, step = np.random.default_rng(0), np.arange(12)
    states = random.normal(size=(13, 4))
    data = lg.Transitions(
        state=states[:-1],
        action=step % 5 if action == "items" else random.normal(size=action),
        reward=step,
        next_state=states[1:],
        terminated=step == 3,
        truncated=np.isin(step, (7, 11)),
        item_vectors=random.normal(size=(5, 2)) if action == "items" else None,
        user=np.repeat(["007", "é", "NA"], 4),
        propensity=random.random(12),
        discount=random.random(12),
        slow_dims=[1, 3],
    )
    assert data.to_minari("shop/feed-v0").total_episodes == 3
    np.testing.assert_equal(vars(lg.Transitions.from_minari("shop/feed-v0")), vars(data))
    assert not recwarn.list
    with pytest.raises(lg.StorageError, match="already exists"):
        data.to_minari("shop/feed-v0")
    with pytest.raises(lg.StorageError, match="Cannot open"):
        lg.Transitions.from_minari("shop/other-v0")


class Matching(gymnasium.Env):
    """Pays 1 for the action that equals the cue. Actions start at 5."""

    observation_space = Dict(cue=Discrete(3), noise=Box(0, 1, (2, 1)))
    action_space = Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        reward, self.seen = action - 5 == self.seen["cue"], self.observation_space.sample()
        return self.seen, float(reward), False, False, {}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_policy_learnt_from_anothers_dataset_runs_in_its_environment():
    env = Matching()
    env.action_space.seed(0)
    episode = EpisodeBuffer(observations=env.reset(seed=0)[0])
    for _ in range(600):
        action = env.action_space.sample()
        fields = "observation", "reward", "terminated", "truncated", "info"
        step = dict(zip(fields, env.step(action), strict=True))
        episode = episode.add_step_data({"action": action, **step})
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    data = lg.Transitions.from_minari(
        minari.create_dataset_from_buffers("a-v0", [episode], **spaces)
    )
    assert data.truncated.tolist() == [False] * 599 + [True]

    policy = lg.train(data, "iql", steps=500, hidden=32, gamma=0.5)
    assert policy.run(env, episodes=3, max_steps=20)["return"].to_list() == [20] * 3
    assert pl.DataFrame(policy.training_curve)["step"].to_list() == [250, 500]
    env.action_space = Box(0, 1)
    with pytest.raises(lg.InputError, match="does not fit"):
        policy.run(env)


@pytest.mark.slow
def test_scalar_actions_of_the_paper_preset_export_and_run(tmp_path):
    random = np.random.default_rng(0)
    states = random.normal(size=(300, 3))
    data = lg.Transitions(
        state=states,
        action=states[:, 0],
        reward=states[:, 1],
        next_state=states,
        terminated=[0] * 300,
    )
    policy = lg.train(data, preset="paper", held_out=0, steps=2, hidden=8, batch_size=8)
    policy.to_onnx(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (actions,) = session.run(None, {"states": data.state})
    # Two candidates of all but equal value may swap places.
    assert np.isclose(actions, policy.act(states), atol=1e-5).mean() >= 0.97
    assert policy.run(gymnasium.make("Pendulum-v1"), episodes=1)["steps"].to_list() == [200]


@pytest.mark.parametrize(
    ("package", "extra", "call"),
    [("minari", "minari", "lg.Transitions.from_minari('a-v0')"), ("ray", "ray", "connect('auto')")],
)
def test_a_missing_extra_names_its_command(package, extra, call):
    code = f"import sys; sys.modules['{package}'] = None; import longgame as lg; "
    code += f"from longgame.core.cluster import connect; {call}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in done.stderr.splitlines()[-1]


ON_DEVICES = """
import sys, jax, numpy as np, longgame as lg
from longgame.offline.devices import on_every_device, split_by_row
states = np.random.default_rng(0).normal(size=(500, 3))
data = lg.Transitions(state=states, action=states[::-1, :2], reward=states[:, 1],
                      next_state=states[::-1], terminated=[0] * 500)
np.save(sys.argv[1], lg.train(data, "td3+bc", steps=40, hidden=16, batch_size=64).act(states))
print(jax.jit(split_by_row)(on_every_device(np.arange(64))).addressable_shards[0].data.size)
"""


@pytest.mark.slow
def test_four_devices_share_each_batch_and_train_the_same_policy(tmp_path):
    for count in (1, 4):
        command = [sys.executable, "-c", ON_DEVICES, tmp_path / f"{count}.npy"]
        devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}
        assert int(subprocess.check_output(command, env=os.environ | devices)) == 64 // count
    np.testing.assert_allclose(*(np.load(tmp_path / f"{n}.npy") for n in (1, 4)), atol=1e-4)
