"""Is anything acknowledged lost or doubled when the service is killed, or its store fails?

    python benchmarks/live_faults.py RUN [--kills 20] [--small-disk FOLDER]

RUN is fitted if it is missing. FOLDER is on a file system of a few megabytes, which gets filled;
without it, a limit on the size of files stands in for the full disk.
"""

import argparse
import itertools
import random
import resource
import shutil
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from live_servers import Service, postgres, small_run

from longgame.live import dump

BATCH = 3
PATIENCE = 120  # seconds


class Load:
    """Clients who rank, send a batch of events and a reward, and resend each until it is taken."""

    def __init__(self, service, clients=8):
        self._service, self._stopping = service, threading.Event()
        self._threads = [threading.Thread(target=self._visit, args=(n,)) for n in range(clients)]
        self.statuses, self.visits = Counter(), {}

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def wait_for(self, status, count):
        wanted, deadline = self.statuses[status] + count, time.monotonic() + PATIENCE
        while self.statuses[status] < wanted:
            assert time.monotonic() < deadline, f"no {status} came: {self.statuses}"
            time.sleep(0.005)

    def faults(self):
        """What the store has, against what was acknowledged."""
        events, decisions = dump(self._service.store)
        stored = Counter(events.select("user", "feedback").iter_rows())
        lists = dict(decisions.group_by("decision").agg("item").iter_rows())
        paid = dict(decisions.select("decision", "reward").iter_rows())
        # Feedback numbers each event of a user.
        sent = Counter((user, BATCH * n + i) for user, n in self.visits for i in range(BATCH))
        shown = {f"{user}/{n}": items for (user, n), items in self.visits.items()}
        return {
            "events lost": (sent - stored).total(),
            "events doubled": (stored - sent).total(),
            "decisions lost or changed": sum(lists.get(id) != items for id, items in shown.items()),
            "rewards lost or doubled": sum(paid.get(id) != 1 for id in shown),
            "other answers": sum(n for s, n in self.statuses.items() if s not in (200, 503, None)),
        }

    def _visit(self, client):
        with self._service.client() as http:
            for count in itertools.takewhile(lambda _: not self._stopping.is_set(), range(10**5)):
                user, n = f"client{client}-{count // 20}", count % 20
                id = f"{user}/{n}"
                answer = self._send(http, "/rank", {"id": id, "user": user, "k": BATCH})
                items = [entry["item"] for entry in answer["items"]]
                common = {"user": user, "time": 1.8e9 + 40_000 * n}
                events = [
                    common | {"id": f"{id}/{i}", "item": item, "feedback": BATCH * n + i}
                    for i, item in enumerate(items)
                ]
                self._send(http, "/events", events)
                self._send(http, "/reward", {"id": id, "decision": id, "value": 1})
                self.visits[user, n] = items

    def _send(self, http, path, body):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            answer = None
            with suppress(httpx.TransportError):
                answer = http.post(path, json=body)
            self.statuses[None if answer is None else answer.status_code] += 1
            if answer is not None and answer.status_code != 503:
                return answer.raise_for_status().json()
            time.sleep(0.2)
        raise TimeoutError(path)


def kill(service, load, times):
    chance = random.Random(0)
    for _ in range(times):
        load.wait_for(200, chance.randint(30, 150))
        service.kill()
        service.start()
    load.wait_for(200, 30)


def outlast(load, outage):
    load.wait_for(200, 60)
    with outage:
        load.wait_for(503, 10)
    load.wait_for(200, 60)


@contextmanager
def crashed(server):
    server.crash()
    try:
        yield
    finally:
        server.start()


@contextmanager
def files_limited(service):
    pid, unlimited = service.process.pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (4096, unlimited))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))


@contextmanager
def filled(folder):
    ballast = Path(folder, "ballast")
    assert shutil.disk_usage(folder).total < 200e6, "Give a small file system of its own."
    with suppress(OSError):
        ballast.write_bytes(bytes(shutil.disk_usage(folder).total))
    try:
        yield
    finally:
        ballast.unlink()


def report(name, load):
    print(f"{name}: {len(load.visits):,} visits, answers {dict(load.statuses)}", load.faults())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--small-disk")
    options = parser.parse_args()
    run, disk = small_run(options.run), options.small_disk
    with (
        tempfile.TemporaryDirectory(dir=disk) as folder,
        Service(run, f"sqlite:///{folder}/store.db") as service,
    ):
        with Load(service) as load:
            outlast(load, filled(folder) if disk else files_limited(service))
            kill(service, load, options.kills)
        report(f"SQLite, a full disk and {options.kills} SIGKILLs", load)
    with postgres() as server, Service(run, server.new_database()) as service:
        with Load(service) as load:
            for _ in range(5):
                outlast(load, crashed(server))
            kill(service, load, 2)
        report("PostgreSQL, 5 crashes and 2 SIGKILLs", load)


if __name__ == "__main__":
    main()
