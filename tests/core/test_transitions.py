import numpy as np
import pytest

import longgame as lg
from longgame.core.transitions import step_discounts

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
