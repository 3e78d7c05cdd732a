"""Saving and loading. Run this file to write a fixture for any learner that has none.

Fixtures are never rewritten: they stand for the files that users already have.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from longgame import explore
from longgame.core.archive import Archive, write_archive
from longgame.core.errors import InputError, StorageError
from longgame.worlds.chain import ChainEnv

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "learners"
TABLES = [[[0.2, 0.8], [0.6, 0.4]], [[0.7, 0.3], [0.1, 0.9]]]
CONTEXTUAL = {"Linear", "Logistic", "Contextual"}
ARMS = ["a", ("b", 2)]


def features(state, action):
    return [1, state * action, action]


LEARNERS = {
    "beta_bernoulli": lambda: explore.Thompson(
        explore.BetaBernoulli(arms=ARMS), half_life=9, seed=0
    ),
    "gaussian": lambda: explore.EpsilonGreedy(explore.Gaussian(arms=ARMS), epsilon=0.5, seed=0),
    "hypotheses": lambda: explore.Greedy(explore.Hypotheses(TABLES, arms=ARMS), seed=0),
    "linear": lambda: explore.Thompson(explore.Linear(2, arms=ARMS), seed=0),
    "logistic": lambda: explore.Thompson(explore.Logistic(2, arms=ARMS), seed=0),
    "contextual": lambda: explore.Thompson(explore.Contextual(ARMS, bits=8), half_life=30, seed=0),
    "ucb": lambda: explore.UCB(explore.Linear(2, arms=ARMS, prior_sd=2), seed=0),
    "router": lambda: explore.Router(explore.bridge_graph(4).to_undirected(), seed=0),
    "correlated_router": lambda: explore.Router(explore.bridge_graph(4), groups="half", seed=0),
    "psrl": lambda: explore.PSRL(5, 2, 2, seed=0),
    "finite_psrl": lambda: explore.PSRL(5, 2, 2, hypotheses=ChainEnv(2).hypotheses(), seed=0),
    "tabular_lsvi": lambda: explore.TabularLSVI(5, 2, 2, temperature=0.5, seed=0),
    "tabular_rlsvi": lambda: explore.TabularRLSVI(5, 2, 2, stationary=False, seed=0),
    "linear_lsvi": lambda: explore.LinearLSVI(features, 3, 2, 2, epsilon=0.5, seed=0),
    "linear_rlsvi": lambda: explore.LinearRLSVI(
        features, 3, 2, 2, randomise="bootstrap", buffer_size=3, seed=0
    ),
    "ensemble_rlsvi": lambda: explore.EnsembleRLSVI(5, 2, members=2, hidden=4, seed=0),
}


def play(learner):
    """Let it choose and learn, and return what it did and what it then believes."""
    if isinstance(learner, explore.Router):
        routes = []
        for turn in range(12):
            routes.append(learner.choose(0, 8))
            learner.update(routes[-1], np.arange(len(routes[-1])) + 1 + turn % 3)
        return routes, learner.belief.mean().tolist()
    if hasattr(learner, "belief"):
        arms = []
        for turn in range(12):
            context = [1, turn % 3] if type(learner.belief).__name__ in CONTEXTUAL else None
            arms.append(learner.choose(context))
            learner.update(arms[-1], turn % 2, context)
        return arms, learner.belief.mean().ravel().tolist()
    returns = explore.run(learner, ChainEnv(2), 12).returns.tolist()
    learner.begin_episode()
    start = np.eye(5)[2] if isinstance(learner, explore.EnsembleRLSVI) else 2
    return returns, learner.action_values(start).tolist()


def experienced(name):
    play(learner := LEARNERS[name]())
    return learner


def layout(path):
    """The names of the parts and attributes in a file."""

    def names(value):
        if isinstance(value, dict):
            return set(value).union(*map(names, value.values()))
        return set().union(*map(names, value)) if isinstance(value, list) else set()

    with safe_open(path, "numpy") as file:
        return names(json.loads(file.metadata()["longgame"]))


@pytest.mark.parametrize("name", LEARNERS)
def test_a_loaded_learner_continues_as_if_it_had_never_stopped(name, tmp_path):
    learner = experienced(name)
    learner.save(tmp_path / "saved")
    assert play(explore.load(tmp_path / "saved", features=features)) == play(learner)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.learner")), ids=lambda path: path.stem)
def test_every_format_continues_as_the_release_that_wrote_it_did(path, tmp_path):
    """A file's JSON has what its learner went on to do, under the code that saved it."""
    explore.load(path, features=features).save(tmp_path / "again")
    choices, belief = json.loads(path.with_suffix(".json").read_text())
    found = json.loads(json.dumps(play(explore.load(tmp_path / "again", features=features))))
    if path.name.startswith("ensemble"):
        # Single-precision training rounds differently from one processor to another.
        assert len(found[0]) == len(choices) and np.isfinite(found[1]).all()
        assert ".v2" in path.name or found[1] == pytest.approx(belief, abs=0.05)
    else:
        assert found[0] == choices and found[1] == pytest.approx(belief, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("name", LEARNERS)
def test_what_is_saved_has_the_layout_of_format_2(name, tmp_path):
    experienced(name).save(tmp_path / "new")
    assert layout(tmp_path / "new") == layout(FIXTURES / f"{name}.v2.learner")


class Counting:
    def __init__(self):
        self.seen = {"total": np.zeros(2)}
        self.scale = lambda values: 2 * values

    def mean(self):
        return self.scale(self.seen["total"])

    def sample(self, rng):
        return rng.normal(self.mean())

    def update(self, arm, outcome):
        self.seen["total"][arm] += outcome


def test_code_of_ones_own_is_asked_for_again(tmp_path):
    bandit = explore.Thompson(Counting(), np.argmin, seed=0)
    play(bandit)
    bandit.save(tmp_path / "saved")
    with pytest.raises(InputError, match=r"load\(path, optimiser=\.\.\.\)"):
        explore.load(tmp_path / "saved", belief=Counting())
    loaded = explore.load(tmp_path / "saved", belief=Counting(), optimiser=np.argmin)
    assert play(loaded) == play(bandit)


def test_a_failed_save_keeps_the_old_file_and_bad_files_are_named(tmp_path):
    path, bandit = tmp_path / "saved", explore.Thompson(Counting())
    bandit.save(path)
    whole = path.read_bytes()
    bandit.belief.extra = object()
    with pytest.raises(InputError, match="Cannot save 'extra'"):
        bandit.save(path)
    assert path.read_bytes() == whole
    for damaged in (whole[:-3], whole[:-1] + b"x"):
        path.write_bytes(damaged)
        with pytest.raises(StorageError, match="damaged"):
            explore.load(path)
    write_archive(path, Archive("learner", 3, {}, {}))
    with pytest.raises(StorageError, match="newer Longgame"):
        explore.load(path)


if __name__ == "__main__":
    for name in LEARNERS:
        if not (path := FIXTURES / f"{name}.v2.learner").exists():
            (learner := experienced(name)).save(path)
            path.with_suffix(".json").write_text(json.dumps(play(learner)) + "\n")
