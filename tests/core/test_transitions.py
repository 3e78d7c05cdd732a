import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, flatten
from minari.data_collector import EpisodeBuffer

import longgame as lg
from longgame.core.transitions import step_discounts
from longgame.offline.arrays import Scaler

GOOD = {
    "state": np.zeros((3, 2)),
    "action": np.zeros((3, 2)),
    "reward": [0, 1, 2],
    "next_state": np.zeros((3, 2)),
    "terminated": [False, True, False],
    "truncated": [False, False, True],
}
ITEMS = {"item_vectors": np.eye(2), "action": [0, 1, 1]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [0, np.nan, 1]}, "reward must be finite.*row 1"),
        ({"state": np.full((3, 2), 1e300)}, "state must be finite"),
        ({"state": [[0, 1], [2], [3]]}, "rectangular"),
        ({"state": np.zeros((0, 2))}, "not be empty"),
        ({"next_state": np.zeros((3, 3))}, "next_state has shape"),
        ({"reward": [1, 2]}, "reward has shape"),
        ({"action": np.zeros((2, 2))}, "action has shape"),
        ({"action": [0, 1, 1]}, "need item_vectors"),
        ({"terminated": [0, 2, 0]}, "true or false"),
        ({"discount": [1, 1.5, 1]}, "between 0 and 1"),
        ({"slow_dims": 2}, "slow_dims"),
        ({"propensity": [0.5, 0, 1]}, "above 0"),
        (ITEMS | {"propensity": [0.5, 1.5, 1]}, "at most 1"),
        (ITEMS | {"action": [0, 2, 1]}, "item index from 0 to 1.*row 1"),
        (ITEMS | {"action": [0, -1, 1]}, "item index"),
        (ITEMS | {"action": [0, 0.5, 1]}, "item index"),
    ],
)
def test_bad_arrays_are_refused_by_name(change, message):
    with pytest.raises(lg.InputError, match=message):
        lg.Transitions(**GOOD | change)


def test_only_termination_stops_the_bootstrap():
    assert step_discounts(lg.Transitions(**GOOD), 0.5).tolist() == [0.5, 0, 0.5]
    own = lg.Transitions(**GOOD, discount=[1, 1, 0.25])
    assert step_discounts(own, 0.5).tolist() == [1, 0, 0.25]


def test_ten_minutes_of_unix_seconds_stay_apart_when_scaled():
    seconds = 1_700_000_000 + np.arange(600)
    rest = {"action": np.zeros(600), "reward": np.zeros(600), "terminated": np.zeros(600)}
    data = lg.Transitions(state=seconds, next_state=seconds + 1, **rest)
    scaled = Scaler.of(data.state).scale(data.state)[:, 0]
    assert scaled.dtype == np.float32
    np.testing.assert_allclose(np.diff(scaled), 1 / seconds.std(), rtol=1e-3)
    assert lg.Transitions(state=seconds % 600, next_state=seconds % 600, **rest).state.dtype == "f4"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_observations_keep_their_environments_key_order(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = Dict([("z", Box(0, 9, (1,))), ("a", Box(0, 9, (2,)))])
    seen = {"z": np.float32([[1], [2]]), "a": np.float32([[3, 4], [5, 6]])}
    episode = EpisodeBuffer(
        observations=seen, actions=[0], rewards=[1.0], terminations=[True], truncations=[False]
    )
    minari.create_dataset_from_buffers(
        "keys-v0", [episode], observation_space=space, action_space=Discrete(2)
    )
    played = flatten(space, {key: rows[0] for key, rows in seen.items()})
    assert lg.Transitions.from_minari("keys-v0").state[0].tolist() == played.tolist() == [1, 3, 4]
