"""A long-lived process does not keep every program that it has compiled."""

from pathlib import Path

import numpy as np
import pytest

import longgame as lg
from longgame.offline import compile_cache

MAPS = Path("/proc/self/maps")


@pytest.mark.slow
@pytest.mark.skipif(not MAPS.exists(), reason="only Linux lists its mappings there")
def test_training_on_many_shapes_of_data_does_not_pile_up_mappings(monkeypatch):
    def mappings_after(width):
        states = np.random.default_rng(0).normal(size=(101, width))
        steps = {"action": states[1:, 0], "reward": states[1:, 0], "terminated": np.zeros(100)}
        data = lg.Transitions(state=states[:-1], next_state=states[1:], **steps)
        lg.train(data, "imitation", steps=2, hidden=4)
        return len(MAPS.read_text().splitlines())

    monkeypatch.setattr(compile_cache, "_MOST_PROGRAMS", 2)
    monkeypatch.setattr(compile_cache, "_loaded", {"one", "another"})
    first, second, *later = map(mappings_after, range(31, 36))
    assert second > first + 20
    assert later[-1] < second
