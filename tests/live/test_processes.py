"""`longgame serve` as users run it. The fault checks are those of benchmarks/live_faults.py."""

import sys
import time

import live_faults
import pytest
from live_servers import Service

from longgame.live import promote

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's files")
def test_sqlite_loses_nothing_to_a_full_disk_or_a_kill(small_run, tmp_path):
    with Service(small_run, f"sqlite:///{tmp_path}/store.db") as service:
        with live_faults.Load(service, clients=4) as load:
            live_faults.outlast(load, live_faults.files_limited(service))
            live_faults.kill(service, load, times=1)
        assert load.visits and not any(load.faults().values())


def test_postgres_may_crash_and_the_service_stops_cleanly(small_run, postgres):
    with Service(small_run, postgres.new_database()) as service:
        with live_faults.Load(service, clients=4) as load:
            live_faults.outlast(load, live_faults.crashed(postgres))
        assert load.visits and not any(load.faults().values())
        service.process.terminate()
        assert service.process.wait(60) == 0


def serves(replicas, version):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        if {http.get("/health").json()["model"] for http in replicas} == {version}:
            return True
        time.sleep(0.1)
    return False


@pytest.mark.slow
def test_a_promotion_reaches_every_replica_and_outlasts_a_kill(
    small_run, other_model, postgres, cli
):
    store = postgres.new_database()
    first = promote(small_run, store)
    with Service(small_run / "not read", store) as one, Service(None, store) as two:
        second = promote(other_model, store)
        with one.client() as a, two.client() as b:
            assert serves([a, b], second)
        one.kill()
        one.start()
        with one.client() as a, two.client() as b:
            assert a.post("/rank", json={"id": "d", "user": "u1"}).json()["model"] == second
            assert first in cli("rollback", "--store", store).out
            assert serves([a, b], first)
