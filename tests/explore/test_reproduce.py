import json

import polars as pl
import pytest
import recorded
from matplotlib.image import imread

from longgame.experiments import bernoulli, bridge, bridge_correlated, deep_sea
from longgame.experiments.figures import matching


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bernoulli", "bridge", "bridge-correlated", "chain", "deep-sea"])
def test_quick_reproductions_meet_their_references(cli, tmp_path, name):
    status, out, _ = cli("reproduce", name, "--quick", "--json", "--out", tmp_path)
    figures = json.loads(out)["figures"]
    assert status == 0 and {figure["met"] for figure in figures} - {None} == {True}, figures
    assert pl.read_csv(tmp_path / f"{name}.csv")["name"].to_list() == [f["name"] for f in figures]
    assert imread(tmp_path / f"{name}.png").std() > 0


def test_the_references_are_those_that_the_benchmark_recorded():
    pairs = [bernoulli.THOMPSON_REGRET, bernoulli.GREEDY_REGRET]
    pairs += [contender.regret for contender in bridge.CONTENDERS + bridge_correlated.CONTENDERS]
    used = [f"{mean:g} ± {error:g}" for mean, error in pairs]
    used += [text for text in deep_sea.GUIDES.values() if "paper" not in text]
    assert used == [row["reference"] for row in recorded.read("explore_references")["references"]]


def test_a_figure_far_from_its_reference_is_missed():
    runs = pl.Series([9.0, 11.0]).to_numpy()  # a mean of 10, with a standard error of 1
    assert [matching("", runs, reference).met for reference in (12.9, 13.1)] == [True, False]


def test_the_bridge_can_have_six_stages(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("longgame.experiments.bridge.JOURNEYS", 20)
    done = cli("reproduce", "bridge", "--stages", 6, "--quick", "--json", "--out", tmp_path)
    figures = json.loads(done.out)["figures"]
    # Twenty journeys over twenty stages would lose about 100.
    assert {figure["met"] for figure in figures} == {None} and 5 < figures[0]["measured"] < 35
    assert cli("reproduce", "chain", "--stages", 6).status == 2
    assert "even number" in cli("reproduce", "bridge", "--stages", 5, "--out", tmp_path).err


def test_an_unknown_experiment_lists_the_known(cli):
    status, _, err = cli("reproduce", "brige")
    assert status == 2 and "bridge-correlated" in err
