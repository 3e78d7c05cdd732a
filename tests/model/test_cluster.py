"""A real Ray cluster of two nodes on loopback gives what one machine does."""

import json
import os
import signal
import socket
import time
from pathlib import Path

import pytest
import ray
from loopback_cluster import loopback_cluster
from polars.testing import assert_frame_equal

import longgame as lg
from longgame.core import cluster
from longgame.core.cluster import connect, seen_everywhere, spread
from longgame.data.reading.options import ReadOptions
from longgame.data.shards import in_shards, split
from longgame.model import batch_recommend
from longgame.model.fitting import other_shards

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def address():
    with loopback_cluster() as own:
        yield own


def test_a_worker_killed_part_way_costs_no_result(address, tmp_path):
    def square(number, folder):
        if number == 3 and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.3)
        return number**2, ray.get_runtime_context().get_node_id()

    squares, nodes = zip(*spread(address, square, range(12), tmp_path), strict=True)
    assert squares == tuple(number**2 for number in range(12))
    assert (tmp_path / "killed").exists() and len(set(nodes)) == 2


def test_a_users_mistake_in_a_task_keeps_its_message(address):
    def refuse(_):
        raise lg.InputError("Choose another.")

    with pytest.raises(lg.InputError, match=r"^Choose another\.$"):
        list(spread(address, refuse, [0]))


@pytest.mark.parametrize("sessions", [None, "click"])
def test_reading(address, small_log, sessions):
    log = small_log.with_columns(visit="click")
    named = {"session_column": sessions and "visit"}
    here, there = (lg.read_log(log, ray=each, **named) for each in (None, address))
    assert there.events.equals(here.events) and there.notes == here.notes


def assert_alike(one, other, path="report"):
    """JSON values, whose numbers may differ by rounding: a worker has its own number of threads."""
    if isinstance(one, dict):
        assert one.keys() == other.keys(), path
        for key in one:
            assert_alike(one[key], other[key], f"{path}.{key}")
    elif isinstance(one, list):
        for index, pair in enumerate(zip(one, other, strict=True)):
            assert_alike(*pair, f"{path}[{index}]")
    elif isinstance(one, float):
        assert one == pytest.approx(other, rel=0.02, abs=2e-3), path
    else:
        assert one == other, path


def test_workers_read_the_files_and_add_up_the_shards(address, small_log, tmp_path, monkeypatch):
    for number, part in enumerate(small_log.iter_slices(len(small_log) // 3 + 1)):
        part.write_csv(tmp_path / f"{number}.csv")
    settings = {"steps": 50, "shard_events": len(small_log) // 3}
    here = lg.fit(tmp_path, **settings)
    # A worker imports these afresh, so only the caller would fail.
    for name in ("scatter._write", "split.rows_of", "shard.Shard.write"):
        monkeypatch.setattr(f"longgame.data.shards.{name}", lambda *_: pytest.fail("done here"))
    monkeypatch.setattr(other_shards, "gather", lambda *_: pytest.fail("done here"))
    there = lg.fit(tmp_path, ray=address, **settings)
    for key in ("log", "users", "decisions"):
        assert_alike(there.report[key], here.report[key], key)
    mine, theirs = (each._fitted for each in (here, there))
    assert (mine.histories.timeline.time == theirs.histories.timeline.time).all()
    assert (mine.scorer.value.events == theirs.scorer.value.events).all()
    mine, theirs = (each.effects().sort("item")["effect"] for each in (here, there))
    assert (mine - theirs).abs().max() <= 0.05 * mine.abs().max()


def test_a_folder_that_the_nodes_cannot_see_is_noticed(
    address, small_log, tmp_path, monkeypatch, caplog
):
    small_log.write_csv(tmp_path / "log.csv")
    assert seen_everywhere(address, [tmp_path / "log.csv"])
    with (tmp_path / "log.csv").open() as file:  # this path is another file in each process
        assert not seen_everywhere(address, [Path(f"/dev/fd/{file.fileno()}")])
    monkeypatch.setattr(split, "seen_everywhere", lambda *_: False)
    with in_shards(tmp_path / "log.csv", ReadOptions(), 5000, ray=address) as log:
        assert len(log) == len(small_log) and log.others and log.ray is None
    assert "nodes cannot see" in caplog.text


@pytest.mark.parametrize("name", ["Longgame", "Polars"])
def test_a_node_with_another_version_is_named(address, monkeypatch, name):
    own = cluster.own_versions()
    monkeypatch.setattr(cluster, "own_versions", lambda: own | {name: "0.0"})
    monkeypatch.setattr(cluster, "_checked_nodes", set())
    with pytest.raises(lg.InputError, match=f"127.0.0.1 has {name} {own[name]}, and this .* 0.0"):
        list(spread(address, abs, [0]))


def test_another_version_of_ray_is_named(address, monkeypatch):
    ray.shutdown()
    monkeypatch.setattr(ray, "__version__", "2.0.0")
    with pytest.raises(lg.InputError, match=r"another version of Ray or Python.*2\.0\.0"):
        connect(address)
    ray.shutdown()


def test_listing(address, small_model, monkeypatch):
    monkeypatch.setattr(batch_recommend, "_USERS_AT_ONCE", 100)
    here, there = (small_model.recommend_all(ray=each) for each in (None, address))
    assert_frame_equal(
        there.drop("item", "value", "uncertainty"), here[:, :4].drop("item"), abs_tol=1e-3
    )
    assert (there["item"] == here["item"]).mean() > 0.99  # rounding may swap near ties


def test_comparing_and_reproducing(address, cli, small_log, tmp_path):
    small_log.write_csv(tmp_path / "log.csv")
    command = "compare", tmp_path / "log.csv", "--algorithms", "resact,imitation", "--steps", 20
    found = [json.loads(cli(*command, "--json", *more).out) for more in ((), ("--ray", address))]
    here, there = (
        {each["algorithm"]: each["guardrails"]["hit_rate"]["policy"] for each in one["ranking"]}
        for one in found
    )
    assert there == pytest.approx(here, abs=0.02) and len(here) == 2
    command = "reproduce", "chain", "--quick", "--out", tmp_path, "--json"
    assert_alike(*(json.loads(cli(*command, *more).out) for more in ((), ("--ray", address))))


def test_a_closed_port_is_named_at_once(monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{ours.getsockname()[1]}", "head", "127.0.0.1:port"):
            with pytest.raises(lg.InputError, match="Cannot reach a Ray cluster"):
                connect(address)
