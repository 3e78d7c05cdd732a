"""Servers on loopback for the live benchmarks and tests, each stopped by whoever started it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def post(stream, path, body, method="POST"):
    """A client far lighter than the service, so that it is the service that gets measured."""
    (reader, writer), text = stream, body if isinstance(body, str) else json.dumps(body)
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    writer.write(f"{head}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
    headers = await reader.readuntil(b"\r\n\r\n")
    answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
    assert headers.startswith(b"HTTP/1.1 200"), answer
    return answer


def small_run(folder, n_items=60):
    """A quickly fitted model of the simulator, kept for next time."""
    if not Path(folder).exists():
        import longgame as lg
        from longgame.worlds.engagement import World
        from longgame.worlds.rollout import click_chaser, simulate

        lg.fit(
            simulate(World(n_items=n_items), click_chaser, 300, 0).frame(), steps=500, out=folder
        )
    return folder


class Service:
    """`longgame serve` in a process of its own."""

    def __init__(self, run, store, *flags):
        self.port, self.store = free_port(), store
        self.url = f"http://127.0.0.1:{self.port}"
        own = ["serve", *filter(None, [run]), "--port", self.port, "--store", store, *flags]
        self._command = [sys.executable, "-m", "longgame", *map(str, own)]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        if not self.process.stdout.readline().startswith("Serving"):
            raise RuntimeError(f"The service stopped with status {self.process.wait()}.")

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def client(self, **options):
        return httpx.Client(base_url=self.url, timeout=60, trust_env=False, **options)


class Postgres:
    """A throwaway server, from the programs on the path or Debian's."""

    @staticmethod
    def programs():
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        return found and Path(found).resolve().parent

    def __init__(self, folder):
        self._folder, self._port, self._databases = folder, free_port(), 0

    def new_database(self, options="", **defaults):
        import psycopg

        self._databases += 1
        server = f"postgresql://longgame@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE store{self._databases} {options}")
            for name, value in defaults.items():
                connection.execute(f"ALTER DATABASE store{self._databases} SET {name} = '{value}'")
        return f"{server}/store{self._databases}"

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k ''"
        self.run("pg_ctl", "start", "--wait", "-l", "server.log", "-o", options)

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover."""
        self.run("pg_ctl", "stop", "--wait", "--mode", "immediate")

    def run(self, program, *arguments):
        command = [self.programs() / program, "-D", "data", *arguments]
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses root
        subprocess.run(command, cwd=self._folder, user=user, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        server = Postgres(folder)
        server.run("initdb", "-U", "longgame", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        server.start()
        try:
            yield server
        finally:
            server.crash()
