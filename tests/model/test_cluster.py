"""A real Ray cluster of two nodes on loopback gives what one machine does."""

import json
import os
import signal
import socket
import time

import pytest
import ray
from polars.testing import assert_frame_equal
from ray.cluster_utils import Cluster

import longgame as lg
from longgame.core.cluster import connect, spread
from longgame.model import batch_recommend
from longgame.value import choices

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def address():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # These keep Ray on loopback. Even with the dashboard and usage statistics off, its API
        # server would ask cloud metadata addresses where it runs, and tasks do not need it.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        patch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 2**28}
        cluster = Cluster(True, head_node_args={"include_dashboard": False, **node})
        cluster.add_node(**node)
        yield cluster.address
        ray.shutdown()
        cluster.shutdown()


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
    else:
        assert one == pytest.approx(other, rel=0.02, abs=2e-3), path


def test_fitting(address, small_log, monkeypatch):
    monkeypatch.setattr(choices, "_ROWS_AT_ONCE", 3000)
    here, there = (lg.fit(small_log, steps=50, ray=each) for each in (None, address))
    for key in ("verdict", "users", "decisions", "lift"):
        assert_alike(there.report[key], here.report[key], key)
    mine, theirs = (each.effects().sort("item")["effect"] for each in (here, there))
    assert (mine - theirs).abs().max() <= 0.05 * mine.abs().max()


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
