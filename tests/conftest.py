import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from longgame.cli.app import main

# The workers fill the cores already, and BLAS threads that wait on each other are far slower.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpool_limits(1, "blas")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `longgame ...` in this process."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["longgame", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run


# Each differently shaped fit costs a compilation, so most tests share this one.
@pytest.fixture(scope="session")
def small_log():
    from longgame.worlds.engagement import World
    from longgame.worlds.rollout import click_chaser, simulate

    return simulate(World(n_items=60), click_chaser, n_users=300, seed=0).frame()


@pytest.fixture(scope="session")
def small_items():
    import polars as pl

    from longgame.worlds.engagement import World

    genres = ["comedy", "drama", "news", "sport", "music", "travel", "crime", "comedy|drama"]
    topics = World(n_items=60).items().topic
    return pl.DataFrame(
        {"item": [f"i{n:04d}" for n in range(60)], "genre": [genres[topic] for topic in topics]}
    )


@pytest.fixture(scope="session")
def small_run(small_log, small_items, tmp_path_factory):
    import longgame as lg

    folder = tmp_path_factory.mktemp("fitted") / "run"
    lg.fit(small_log, items=small_items, steps=500, out=folder)
    return folder


@pytest.fixture(scope="session")
def small_model(small_run):
    import longgame as lg

    return lg.load(small_run)
