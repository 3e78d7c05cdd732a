"""The manual's fenced examples run, its links lead somewhere, and it lists every setting."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import polars as pl
import pytest
from live_servers import Service

from longgame.model import settings
from longgame.offline.algorithms import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL, RETAIL = ROOT / "docs/tutorial.md", ROOT.parent / "shared/data/online-retail"
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
HEAVY = re.compile(r"\b(longgame |lg\.)(fit|refit|train|compare|evaluate|serve|demo|reproduce)\b")
# The first release's page listed these, so programs may rely on them.
FIRST_SETTINGS = """
    reward paper_rewards churn_days discounting lookahead held_out item_dims item_effects repeats
    hit_rate_floor departure gamma steps seed hidden batch_size actor_learning_rate
    critic_learning_rate final_learning_rate actor_weight_decay critic_weight_decay tau actor_every
    layer_norm standardise_actions vae residual twin_critics candidates target_candidates
    decoder_gradient expressiveness conciseness kl_weight residual_penalty residual_bound
    normalise_values catalogue_likelihood response_model target_noise target_noise_clip alpha
    actor_penalty critic_penalty expectile beta max_weight perturbation caution latent_clip
"""


def pages_with_examples():
    for page in PAGES:
        code = "".join(code for _, code in EXAMPLE.findall(page.read_text("utf-8")))
        if code and page != TUTORIAL:
            is_slow = HEAVY.search(code) or "explore" in code
            yield pytest.param(page, id=page.name, marks=[pytest.mark.slow] * bool(is_slow))


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setitem(settings._TRAINING_ON_LOGS, "steps", 20)


@pytest.fixture
def readers_folder(empty_folder, small_log, small_items, small_run):
    shutil.copytree(small_run, "run")
    small_log.write_csv("events.csv")
    small_log.with_columns(pl.col("time") + 10**7).write_csv("later.csv")
    small_items.write_csv("items.csv")
    row = pl.int_range(pl.len()).over("user")
    small_log.head(6000).with_columns(
        request=pl.format("{}-{}", "user", row // 2),
        position=row % 2 + 1,
        score=1 / (row % 7 + 1),
        revenue=5.0 * pl.col("click"),
    ).write_parquet("shown.parquet")
    Path("roads.csv").write_text("from,to,time\nA,B,5\nA,C,2\nC,B,2\n")
    Path("trips.csv").write_text("from,to,time\nA,C,4\nC,B,3\n")


@pytest.fixture
def follow(cli):
    """Run a page's examples in order, as a reader would."""

    def run(page):
        names, port = {}, None
        with ExitStack() as servers:
            for language, code in EXAMPLE.findall(page.read_text("utf-8")):
                if language == "python":
                    exec(code, names)
                    continue
                for line in filter(None, code.replace("\\\n", "").splitlines()):
                    program, *words = shlex.split(line, comments=True)
                    if program == "curl":
                        words = [w.replace("localhost:8000", f"127.0.0.1:{port}") for w in words]
                        subprocess.run([program, "--fail", "--noproxy", "*", *words], check=True)
                    elif words[0] == "serve":
                        if not shutil.which("curl"):
                            pytest.skip("curl is not installed")
                        service = Service(words[1], "sqlite:///store.db", *words[2:])
                        port = servers.enter_context(service).port
                    else:
                        done = cli(*words)
                        assert done.status == 0, done.err

    return run


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_the_examples_run(page, readers_folder, follow):
    follow(page)


def orders_to_download(small_log):
    """Every tenth customer of the real shop, or without its files, the simulator in their form."""
    if RETAIL.is_dir():
        lines = pl.concat(
            pl.read_csv(day, infer_schema=False) for day in sorted(RETAIL.glob("*.csv.gz"))
        )
        return lines.filter(pl.col("CustomerID").str.ends_with("7.0"))
    time, number = pl.col("time"), pl.col("item").str.slice(1).cast(int)
    seconds = 1_292_000_000 + (time - time.min()) / (time.max() - time.min()) * 31e6
    return small_log.select(
        StockCode="item",
        Description=pl.format("{} {}", (number % 2).replace_strict([0, 1], ["BAG", "MUG"]), "item"),
        Quantity=1 + pl.col("click").cast(int),
        InvoiceDate=pl.from_epoch(seconds.cast(int)).dt.to_string("%F %T"),
        UnitPrice=0.5 + number / 5,
        CustomerID=pl.col("user").str.slice(1).cast(float) + 12300,
    )


@pytest.mark.slow
def test_the_tutorial_can_be_followed(empty_folder, small_log, follow, monkeypatch, capsys):
    folder = Path("guide/data/retail-data/by-day")
    folder.mkdir(parents=True)
    orders_to_download(small_log).write_csv(folder / "all.csv")
    follow(TUTORIAL)
    assert Path("effects.png").stat().st_size

    # The worked example goes on from the tutorial's files.
    if find_spec("implicit"):
        monkeypatch.setattr(sys, "argv", ["", "orders.csv", "run", "--strength", "1000"])
        capsys.readouterr()
        found = runpy.run_path(str(ROOT / "examples/rerank_implicit.py"), run_name="__main__")
        own = found["candidates"].filter(pl.int_range(pl.len()).over("user") < 10)
        assert set(found["before"]["user", "item"].rows()) == set(own["user", "item"].rows())
        assert found["after"]["value"].mean() >= found["before"]["value"].mean() - 1e-9


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in slugs, f"{path}#{anchor}"


def test_every_page_is_in_the_navigation():
    listed = re.findall(r"([\w/-]+\.md)$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.MULTILINE)
    assert sorted(ROOT / "docs" / name for name in listed) == PAGES[1:]


def test_every_setting_is_listed_and_none_is_lost():
    kinds = settings.LogSettings, *(method.Settings for method, _ in METHODS.values())
    known = {name for kind in kinds for name in kind.model_fields}
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/settings.md").read_text("utf-8")))
    assert set(FIRST_SETTINGS.split()) <= known <= listed
