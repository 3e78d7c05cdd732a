"""A fit on a log in shards: its histories, its values, and what a kill leaves."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from planted import GOOD, planted_log

import longgame as lg
from longgame.data.shards import split
from longgame.data.timeline import Timeline
from longgame.live import Live
from longgame.model.fitting import other_shards
from longgame.model.run_folder import MODEL, SHARDS
from longgame.state import histories

SETTINGS = {"steps": 50, "shard_events": 15_000, "user_column": "who"}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    log = planted_log(0, users=1000).rename({"user": "who"})
    lone = pl.DataFrame({"who": [5], "item": [999], "time": [log["time"].max() + 9], "click": [1]})
    pl.concat([log, lone]).write_csv(file := tmp_path_factory.mktemp("large") / "log.csv")
    return file


@pytest.fixture(scope="module")
def run(path):
    users = pl.DataFrame({"user": range(1100), "age": np.arange(1100) % 50})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(other_shards, "_EVENTS_AT_ONCE", 6000)
        lg.fit(path, out=path.with_name("run"), users=users, **SETTINGS)
    return path.with_name("run")


@pytest.mark.slow
def test_the_model_has_every_history_and_the_whole_logs_counts(path, run):
    log, model = lg.read_log(path, user_column="who"), lg.load(run)
    kept, true = model._fitted.histories, Timeline.of(log)
    assert kept.user_ids.gather(kept.timeline.user).equals(log.user_ids.gather(true.user))
    items = model._fitted.scorer.catalogue.ids.gather(kept.timeline.item)
    assert items.equals(log.item_ids.gather(true.item))
    np.testing.assert_array_equal(kept.timeline.session, true.session)
    assert kept.end == true.time.max() and model.knows("1099") and not model.knows("1100")
    ages = kept.user_ids.cast(int).to_numpy() % 50
    assert abs(np.corrcoef(kept.user_features[:, 0], ages)[0, 1]) > 0.99
    assert model.report["log"]["events"] == model.effects()["events"].sum() == len(log)
    assert "shards" in model.report["log"]["notes"][-1] and not (run / SHARDS).exists()


@pytest.mark.slow
def test_the_other_shards_sharpen_the_values(path, run, monkeypatch):
    def found(model):
        effects = model.effects().filter(pl.col("item") != "999")
        is_good = effects["item"].is_in(GOOD).to_numpy()
        fit = np.corrcoef(effects["effect"], is_good)[0, 1]
        return fit, (effects["high"] - effects["low"]).mean(), model._fitted.scorer.value

    monkeypatch.setattr(other_shards.OtherShards, "add_evidence", lambda _, own, *__: (own, 0))
    (*alone, few), (*together, many) = found(lg.fit(path, **SETTINGS)), found(lg.load(run))
    assert together[0] > max(alone[0], 0.85) and together[1] < 0.75 * alone[1]
    times = many.events.sum() / few.events.sum()
    assert times > 4
    own = [np.trace(v.evidence.gram[v.features.shared :, v.features.shared :]) for v in (few, many)]
    assert own[1] / own[0] == pytest.approx(times, rel=0.1)


@pytest.mark.slow
def test_the_verdict_rests_on_every_shard_as_if_the_log_were_one(path, run):
    whole = lg.fit(path, **SETTINGS | {"shard_events": 10**6}).report
    sharded = lg.load(run).report
    assert sharded["verdict"] == whole["verdict"] == "better"
    assert sharded["users"] == pytest.approx(whole["users"], rel=0.01)
    assert sharded["decisions"] == pytest.approx(whole["decisions"], rel=0.05)
    # At the shortest step, which is the same multiple of the values' spread in both.
    ours, theirs = (each["step"]["curve"][0]["difference"] for each in (sharded, whole))
    assert ours["low"] < theirs["high"] and theirs["low"] < ours["high"]
    assert ours["high"] - ours["low"] == pytest.approx(theirs["high"] - theirs["low"], rel=0.35)


@pytest.mark.slow
def test_mapped_histories_answer_as_those_in_memory_do(run, monkeypatch, tmp_path):
    def answers(model):
        with Live(model, exploration=0) as live:
            served = live.rank("d", "7", k=5).items
        lists = [model.recommend(user, exclude_seen=True) for user in ("0", "7", "999", "zz", "!")]
        return [[each.item for each in one] for one in (*lists, served)], model.recommend_all()

    lists, everyone = answers(lg.load(run))
    monkeypatch.setattr("longgame.core.mapped.SMALLEST_MAPPED", 0)
    monkeypatch.setattr("longgame.core.mapped._BLOCK", 999)
    monkeypatch.setattr(histories, "_MOST_HASHED", 0)
    model = lg.load(shutil.copytree(run, tmp_path / "run"))
    assert not model._fitted.histories.timeline.time.flags.writeable
    model.save(tmp_path / "run")
    assert (tmp_path / "run" / MODEL).read_bytes() == (run / MODEL).read_bytes()
    mapped = answers(model)
    assert mapped[0] == lists and (mapped[1]["item"] == everyone["item"]).mean() > 0.999


KILLED = """
import os, signal, sys
import longgame as lg
from longgame.model import fit
fit.lay_groundwork = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
lg.fit(sys.argv[1], out=sys.argv[2], shard_events=15_000, user_column="who")
"""


@pytest.mark.slow
def test_a_killed_fit_keeps_the_last_model_and_continues(path, run, tmp_path, cli, monkeypatch):
    out = shutil.copytree(run, tmp_path / "run")
    killed = subprocess.run([sys.executable, "-c", KILLED, path, out], check=False)
    assert killed.returncode == -signal.SIGKILL and (out / SHARDS).exists()
    assert lg.load(out).report == lg.load(run).report
    (out / MODEL).unlink()
    with pytest.raises(lg.StorageError, match="did not finish"):
        lg.load(out)

    for name in ("scatter", "_parse"):
        monkeypatch.setattr(split, name, lambda *_: pytest.fail("it read the log again"))
    settings = "--steps", 50, "--set", "shard_events=15000", "--user-column", "who"
    done = cli("fit", path, "--out", out, *settings, "--json")
    assert json.loads(done.out)["log"] == lg.load(run).report["log"]
    assert "Continuing from the shards" in done.err and "of 1,000 users" in done.err
    assert not (out / SHARDS).exists()


def test_a_log_that_was_read_takes_no_reading_keywords(small_log):
    with pytest.raises(lg.InputError, match=r"read already\. Give since= to read_log"):
        lg.fit(lg.read_log(small_log), since="2024-01-01")
