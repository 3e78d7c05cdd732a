import os

import pytest


@pytest.fixture(scope="session")
def postgres():
    import live_servers

    if not live_servers.Postgres.programs():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("PostgreSQL is not installed (on Debian: apt install postgresql)")
    with live_servers.postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def url(tmp_path):
    """For what does not depend on the kind of store."""
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def open_live(small_model):
    from longgame.live import Live

    opened = []

    def open_one(*store, model=small_model, **settings):
        opened.append(Live(model, *store, **settings))
        return opened[-1]

    yield open_one
    for live in opened:
        live.close()


@pytest.fixture(scope="session")
def other_model(small_model):
    """A different model that costs no fit: its values are reversed, and weigh heavily."""
    from dataclasses import replace

    scorer = small_model._fitted.scorer
    value = replace(scorer.value, weights=-scorer.value.weights)
    scorer = replace(scorer, value=value, strength=scorer.strength + 10)
    return type(small_model)(replace(small_model._fitted, scorer=scorer))
