"""The manual's fenced examples run, its links lead somewhere, and it lists every setting."""

import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pytest
from live_servers import Service

from longgame.model import settings
from longgame.offline.algorithms import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def readers_folder(small_log, small_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setitem(settings._TRAINING_ON_LOGS, "steps", 20)
    shutil.copytree(small_run, "run")
    small_log.write_csv("events.csv")
    small_log.with_columns(pl.col("time") + 10**7).write_csv("later.csv")
    Path("items.csv").write_text("item,title\ni0001,First\n")
    Path("roads.csv").write_text("from,to,time\nA,B,5\nA,C,2\nC,B,2\n")
    Path("trips.csv").write_text("from,to,time\nA,C,4\nC,B,3\n")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_the_examples_run(page, readers_folder, cli):
    names, port = {}, None
    with ExitStack() as servers:
        for language, code in EXAMPLE.findall(page.read_text("utf-8")):
            if language == "python":
                exec(code, names)
                continue
            for line in filter(None, code.replace("\\\n", "").splitlines()):
                program, *words = shlex.split(line, comments=True)
                if program == "curl":
                    words = [word.replace("localhost:8000", f"127.0.0.1:{port}") for word in words]
                    subprocess.run([program, "--fail", "--noproxy", "*", *words], check=True)
                elif words[0] == "serve":
                    if not shutil.which("curl"):
                        pytest.skip("curl is not installed")
                    service = Service(words[1], "sqlite:///store.db", *words[2:])
                    port = servers.enter_context(service).port
                else:
                    done = cli(*words)
                    assert done.status == 0, done.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        text = (page.parent / path if path else page).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]


def test_every_setting_is_listed():
    kinds = settings.LogSettings, *(method.Settings for method, _ in METHODS.values())
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/settings.md").read_text("utf-8")))
    assert {name for kind in kinds for name in kind.model_fields} <= listed
