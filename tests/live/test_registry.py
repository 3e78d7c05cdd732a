"""Promotions, canaries, rollbacks and pruning."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import longgame as lg
from longgame.live import Live, dump, experiment, promote, prune, rollback
from longgame.live.models.canary import review
from longgame.live.models.promotion import deployment_of
from longgame.model.run_folder import MODEL

START, DAY = 1_900_000_000, 86_400
_ids = (f"id{number}" for number in itertools.count())


@pytest.fixture
def frozen(open_live):
    return lambda store, model=None: open_live(store, model=model, exploration=0)


def variant(model, **parts):
    return lg.Model(replace(model._fitted, scorer=replace(model._fitted.scorer, **parts)))


def models(live, users=1, **more):
    requests = [{"id": next(_ids), "user": f"v{n}", "k": 1, **more} for n in range(users)]
    return [each.model for each in live.rank_many(requests)]


def test_promotions_reach_every_process_and_rollbacks_walk_back(frozen, small_model, store):
    with pytest.raises(lg.LonggameError):
        Live(None, store)
    versions = [promote(variant(small_model, temperature=1.5), store)]
    one, two = frozen(store), frozen(store, small_model)
    assert two.version != one.version == versions[0]
    versions += [promote(variant(small_model, temperature=t), store) for t in (2.0, 3.0)]
    assert len(set(versions)) == 3
    assert models(one) == models(two) == models(frozen(store)) == versions[2:]
    one.roll_back()
    assert models(two) == versions[1:2]
    assert rollback(store) == one.version == two.version == versions[0]
    with pytest.raises(lg.InputError, match="no earlier model"):
        rollback(store)


def test_the_run_that_was_being_served_can_be_returned_to(
    frozen, small_run, other_model, url, tmp_path
):
    live = frozen(url, run := shutil.copytree(small_run, tmp_path / "run"))
    first = live.version
    promote(other_model, url)
    shutil.rmtree(run)
    assert live.version != first
    assert rollback(url) == live.version == first


def test_a_canary_has_a_stable_share_that_only_grows(frozen, small_model, other_model, url):
    with pytest.raises(lg.InputError, match="needs a model to be compared with"):
        promote(other_model, url, canary=0.2)
    old, live, groups = promote(small_model, url), frozen(url), []
    for share in (0.2, 0.5):
        new = promote(other_model, url, canary=share)
        groups.append(np.array(models(live, 600)) == new)
        assert abs(groups[-1].mean() - share) < 4 * np.sqrt(share * (1 - share) / 600)
    assert groups[1][groups[0]].all()
    assert {each["model"]: each["lists"] for each in experiment(url).models}[new] == np.sum(groups)
    assert rollback(url) == old and set(models(live, 50)) == {old}


@pytest.mark.parametrize("harm", ["damaged", "missing"])
def test_a_model_that_cannot_be_read_is_refused_everywhere(
    frozen, small_run, other_model, url, tmp_path, harm
):
    old, live = promote(other_model, url), frozen(url)
    file = shutil.copytree(small_run, tmp_path / "run") / MODEL
    promote(file.parent, url, shared=True)
    file.unlink() if harm == "missing" else file.write_bytes(file.read_bytes()[:-1] + b"!")
    assert models(live) == models(frozen(url)) == [old]
    assert live._serving.problem
    with pytest.raises(lg.LonggameError, match=harm):
        promote(file.parent, url)


def test_a_model_of_another_catalogue_is_refused_unless_forced(frozen, small_model, url):
    catalogue = small_model._fitted.scorer.catalogue
    stranger = variant(small_model, catalogue=replace(catalogue, ids="x" + catalogue.ids))
    old, live = promote(small_model, url), frozen(url)
    models(live, 20)
    for attempt in (lambda: promote(stranger, url), lambda: live.swap(stranger)):
        with pytest.raises(lg.InputError, match="knows only 0%"):
            attempt()
    assert live.version == old != promote(stranger, url, force=True)


@pytest.mark.parametrize(("pause", "shares"), [(4, [0]), (1, [1]), (2, [0.5, 1])])
def test_a_canary_is_rolled_back_or_widened(frozen, small_model, other_model, url, pause, shares):
    """The present model's users come every 2 days, and the canary's every `pause`."""
    old, new = promote(small_model, url), promote(other_model, url, canary=0.3)
    live, random = frozen(url), np.random.default_rng(0)
    assert "too few users" in review(live._store, url)
    for turn, share in enumerate(shares):
        start = START + 20 * turn * DAY
        served = models(live, 240, time=start)
        live.add_events(
            {"id": next(_ids), "user": f"v{n}", "item": "i0001", "time": start + day * DAY + n}
            for day in range(20)
            for n, model in enumerate(served)
            if random.random() < 1 / (pause if model == new else 2)
        )
        assert experiment(url).canary["model"] == new
        review(live._store, url)
        state = deployment_of(live._store)
        assert (state.model, state.share) == (new if share == 1 else old, share % 1)


def test_pruning_keeps_what_is_recent_or_still_needed(frozen, small_model, other_model, store):
    promote(other_model, store)
    promote(small_model, store)
    live = frozen(store)
    live.add_events([{"id": "stray", "user": "w", "item": "i0001", "time": "2199-01-01"}])
    for day in range(6):
        asked = [{"id": f"{day}/{n}", "user": f"v{n}", "time": START + day * DAY} for n in range(5)]
        live.rank_many(asked)
        live.add_events(each | {"item": "i0001", "decision": each["id"]} for each in asked)
    live.add_reward("late", "0/0", 1)
    assert not any(prune(store, keep_days=2).values())  # no refit has taken them in
    deleted = prune(store, keep_days=2, keep_models=1, force=True)
    assert deleted == {"events": 16, "rewards": 0, "decisions": 14, "models": 1}
    assert dump(store).decisions["decision"].n_unique() == 16
    with pytest.raises(lg.LonggameError, match="no longer has"):
        rollback(store)
    assert models(frozen(store)) == [live.version]


KILLED = """
import os, signal, sys, sqlalchemy as sa
from longgame.live.store import Store, registry
store = Store(sys.argv[1])
@sa.event.listens_for(sa.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *_):
    if statement.startswith(f"INSERT INTO longgame_{sys.argv[2]}"):
        os.kill(os.getpid(), signal.SIGKILL)
if sys.argv[2] == "snapshots":
    store.add_snapshot(sys.argv[3], 99, 0, b"new")
store.database.write(lambda each: registry.put(each, registry.Entry("new", "", None, b"new", {})))
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it needs SIGKILL")
@pytest.mark.parametrize("table", ["promotions", "snapshots"])
def test_a_kill_in_a_promotion_or_a_snapshot_loses_nothing(frozen, small_model, store, table):
    old, live = promote(small_model, store), frozen(store)
    live._store.add_snapshot(old, 1, 0, b"old")
    models(live, 3)
    command = [sys.executable, "-c", KILLED, store, table, old]
    assert subprocess.run(command, timeout=300, check=False).returncode == -signal.SIGKILL
    assert frozen(store).version == old and live._store.snapshot(old, 0) == b"old"
    assert dump(store).decisions.height == 3
