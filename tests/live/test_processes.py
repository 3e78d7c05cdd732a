"""`longgame serve` as users run it. The fault checks are those of benchmarks/live_faults.py."""

import json
import sys
import time

import live_faults
import pytest
from live_servers import Service

from longgame.live import promote
from longgame.model.run_folder import MODEL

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


def serves(replicas, **wanted):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        if all(wanted.items() <= http.get("/health").json().items() for http in replicas):
            return True
        time.sleep(0.1)
    return False


def test_two_replicas_follow_the_commands_and_outlast_a_kill(
    small_run, small_model, other_model, postgres, cli, tmp_path
):
    store, now = postgres.new_database(), small_model._fitted.histories.end // 10**6 + 60
    first = promote(small_run, store)
    other_model.save(other := tmp_path / "other")
    with (
        Service(small_run / "not read", store) as one,
        Service(None, store) as two,
        one.client() as a,
        two.client() as b,
    ):
        second = cli("promote", other, "--store", store, "--canary", 0.5).out.split()[6]
        assert serves([a, b], model=first, canary=second)
        models = set()
        for n in range(20):
            asked = {"id": n, "user": f"v{n}", "time": now}
            ours, theirs = a.post("/rank", json=asked), b.post("/rank", json=asked | {"id": -1 - n})
            assert ours.json()["model"] == theirs.json()["model"]
            models.add(ours.json()["model"])
            taken = {"item": ours.json()["items"][0]["item"], "decision": n, "feedback": 1}
            assert b.post("/events", json=asked | taken).json()["stored"] == 1
        assert models == {first, second}
        cli("promote", other, "--store", store)
        assert serves([a, b], model=second, canary=None)

        (file := other / MODEL).write_bytes(file.read_bytes()[:-1] + b"!")
        for run in (other, tmp_path / "missing"):
            refused = cli("promote", run, "--store", store)
            assert refused.status == 2 and "Traceback" not in refused.err
        done = json.loads(
            cli("refit", store, "--out", tmp_path / "next", "--promote", "--json").out
        )
        assert serves([a, b], model=second, canary=done["version"], behind=False)

        one.kill()
        one.start()
        with one.client() as restarted:
            assert serves([restarted], model=second, canary=done["version"])
            for version in (second, first):
                assert version in cli("rollback", "--store", store).out
                assert serves([restarted, b], model=version, canary=None)
