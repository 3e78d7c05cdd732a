import json
import os
import shutil

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import longgame as lg

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script>{{7*7}}"


@pytest.fixture(scope="module")
def run(small_log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked") / "run"
    log = small_log.with_columns(pl.col("user", "item") + MARKUP).rename({"click": MARKUP})
    titles = (
        log.select(pl.col("item").unique().sort()).head(30).with_columns(title=pl.lit("T" + MARKUP))
    )
    lg.fit(lg.read_log(log, feedback_column=MARKUP), items=titles, steps=500, out=folder)
    return folder


def test_the_page_opens_offline_and_keeps_markup_as_text(run):
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    report, happenings = json.loads((run / "report.json").read_text()), []
    with sync_playwright() as playwright:
        page = (
            playwright.chromium.launch(executable_path=chromium)
            .new_context(offline=True)
            .new_page()
        )
        for event in ("dialog", "pageerror", "console", "request"):
            page.on(event, lambda _, event=event: happenings.append(event))
        page.goto((run / "report.html").as_uri())
        text = page.inner_text("body")
        assert happenings == ["request"]
        assert text.startswith(report["summary"])
        assert f"User {report['examples'][0]['user']}" in text
        assert "T" + MARKUP in text
        assert f"{report['guardrails']['hit_rate']['policy']:.1%}" in text
        assert page.locator("img, script").count() == 0
        assert page.locator("figure svg").count() == 2 + bool(report["estimates"])
        page.set_viewport_size({"width": 380, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
