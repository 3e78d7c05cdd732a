"""`longgame serve` as users run it. The fault checks are those of benchmarks/live_faults.py."""

import sys

import live_faults
import pytest
from live_loop import visit
from live_servers import Service

import longgame as lg
from longgame.worlds.engagement import World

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


def test_fit_serve_dump_and_fit_again(small_run, tmp_path, cli):
    store, log, second = (
        f"sqlite:///{tmp_path}/store.db",
        tmp_path / "log.parquet",
        tmp_path / "run",
    )
    with Service(small_run, store, "--holdout", 0.3) as service, service.client() as http:
        record = visit(service, World(n_items=60, days=40), n_users=60, seed=1)
        assert cli("dump", store, "--out", log).status == 0
        assert len(lg.read_log(log)) == record.count.sum()
        assert (
            cli("fit", log, "--out", second, "--steps", 50, "--algorithm", "imitation").status == 0
        )
        before = http.get("/health").json()["model"]
        assert http.put("/model", json={"path": str(second)}).json()["model"] != before
        assert len(http.post("/rank", json={"id": "a", "user": "live0"}).json()["items"]) == 10
    assert lg.load(second).knows("live0")
    assert "returns per user" in cli("experiment", store).out
