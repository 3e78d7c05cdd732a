import os
import re
import shutil
from html import unescape
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import longgame as lg
from longgame.report import page, tables, wording
from longgame.report.charts import Charts, gain_curve

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script>{{7*7}}$\\frac$"


@pytest.fixture
def read(monkeypatch):
    """The page's text, or a section's, without what is folded away. Drawing is slow, so is off."""
    monkeypatch.setattr(page, "charts", lambda _: Charts("", "", []))

    def read(report, section=None):
        html = page.render(report).partition("</head>")[2]
        if section:
            html = html.partition(f'<section id="{section}">')[2].partition("</section>")[0]
        html = re.sub(
            r'<details>.*?</details>|<small class="beneath">.*?</small>', "", html, flags=re.S
        )
        return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())

    return read


def test_it_opens_with_the_advice_its_reason_and_its_cost(read, report):
    text = read(report)
    assert text.startswith(f"Ship this step to a test. {report['summary']}")
    parts = [
        "top ten 10.1% of the time, against 40.1%",
        "explain 14.0% of the variation",
        "travel 9,739 +252 +215 to +290",
        "Drama no. 103 3,398 -335 -388 to -282",
        "sessions 1 to 3 5,365 +89% +67% to +111%",
        "Visits a month 11.5 +12.1 (+10.1 to +14.0) +105%",
        "Buy again 0.188 (0.182 to 0.194) 99.7% 31.2% 30.3% to 32.1%",
        "User u136",
        report["served_list"]["summary"],
        "103,462 events",
    ]
    assert sorted(parts, key=text.index) == parts


def test_a_log_that_shows_nothing_gets_no_ranking_of_noise(read, unclear):
    text, effects = read(unclear), read(unclear, "effects")
    assert text.startswith(
        "Effects here are associations: people chose. Do not ship a step yet. "
        "We cannot tell: too few. Get more users."
    )
    assert effects.count("every interval includes zero") == 2 and "about 200." in effects
    assert "do not agree" in effects and "travel" not in effects.lower()
    assert "which the model does not take" in read(unclear, "gains")
    assert "unknown" not in text and "As served" not in text


def test_a_fragile_verdict_is_not_green(report):
    assert wording.opening(report).tone == "good"
    report["step"]["confounding"]["is_fragile"] = True
    assert wording.opening(report).tone == "doubt"


def test_a_step_that_the_log_cannot_judge_has_no_figures(read, report):
    assert read(report, "gains")
    report |= {"verdict": "cannot tell", "reason": "poor overlap", "estimates": {}}
    assert not read(report, "gains") and "Do not act on these" in read(report, "effects")


def test_a_failed_negative_control_is_said_beside_the_figures(read, report):
    assert "Do not act" not in read(report)
    report["step"]["confounding"]["fails_placebo"] = True
    assert all("Do not act on these" in read(report, part) for part in ("effects", "gains"))


def test_of_many_categories_only_the_clearest_are_open():
    records = [
        {"name": str(n), "effect": n, "low": n - 3.5, "high": n + 3.5, "events": 1}
        for n in range(-5, 40)
    ]
    records[-1] |= {"low": -1}
    (table,) = tables.category_effects({"categories": {"aisle": records}})
    assert [int(row.name) for row in table.shown] == [*range(38, 31, -1), -4, -5]
    assert len(table.every) == 45


def test_metrics_floors_and_positions(read, report):
    change, lift = ({"estimate": -x, "low": -3 * x, "high": x} for x in (0.4, 0.01))
    report["step"]["trade_off"] = [
        {"kind": "revenue", "logged": 40, "change": change, "lift": lift}
    ]
    report["settings"]["floors"] = {"revenue": 0.99}
    report["positions"] = [{"position": 2, "attention": 0.6, "low": 0.5, "high": 0.72}]
    expected = "revenue a session (floor 99%) 40 -0.40 (-1.20 to +0.40) -1.0% -3.0% to +1.0%"
    assert expected in read(report, "gains")
    assert "Position 2 0.60 0.50 to 0.72" in read(report, "positions")


@pytest.mark.parametrize(("is_on", "why"), [(True, "too small"), (False, "value_model off")])
def test_a_model_without_values_says_why(read, report, is_on, why):
    del report["served_list"]
    kept = {name: report["step"][name] for name in ("policy_slots", "log_kind", "advice")}
    report |= {"effects": None, "step": kept | {"strength": 0.0, "curve": []}, "training": []}
    report["settings"]["value_model"] = is_on
    assert why in read(report, "effects") and not read(report, "gains")


def test_a_one_step_log_has_nothing_on_returns(read, report):
    report["log"]["columns"]["user"] = None
    report["served_list"]["verdict"] = "better"
    report["effects"]["unit"] = "feedback in 30 days for each 1,000 impressions"
    text = read(report)
    assert text.startswith("This log names no users") and "Feedback a request" in text
    for phrase in ("Visits a month", "30 days", "sessions 1 to 3", "Time to return", "User u136"):
        assert phrase not in text


def test_with_departure_the_verdict_is_the_served_lists(read, report):
    report |= {name: report["served_list"][name] for name in ("verdict", "summary", "reason")}
    report["departure"]["places"] = 2
    text = read(report)
    assert "fills the first 2 places" in text
    assert "second opinion" not in text and "hidden cause" not in text


def test_the_curve_marks_the_chosen_step_and_those_ruled_out(report):
    step = report["step"]
    points = [[each["hit_rate"], each["lift"]["estimate"]] for each in step["curve"]]
    step["strength"] = step["curve"][3]["strength"]
    for each in step["curve"][5:]:
        each["allowed"] = False

    def drawn():
        lines = gain_curve(step).axes[0].lines
        return {line.get_label(): line.get_xydata().tolist() for line in lines}

    lines = drawn()
    assert lines["Allowed strength"] == points[:5] and lines["Breaks a floor"] == points[5:]
    assert lines["Chosen: 2.09"] == [pytest.approx(points[3])]
    step["strength"] = 0.0
    assert not any(label.startswith("Chosen") for label in drawn())


def test_a_model_of_the_first_release_is_saved_with_a_page(tmp_path):
    model = lg.load(Path(__file__).parents[1] / "fixtures" / "models" / "resact-v1")
    model.save(tmp_path / "run")
    html = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert model.report["summary"] in html and "Fit it again" in html


def test_the_page_of_a_fit_has_its_own_figures(read, small_model):
    text, best = read(small_model.report), small_model.effects("genre").row(0, named=True)
    assert small_model.report["step"]["advice"] in text
    assert f"{small_model.report['hit_rate']['served']:.1%} of the time" in text
    assert f"{best['events']:,}" in page.render(small_model.report)


@pytest.mark.slow
def test_the_page_opens_offline_and_keeps_markup_as_text(report, tmp_path):
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    effects, example = report["effects"], report["examples"][0]
    places = {
        "title": (effects["best"][0], "title"),
        "category": (effects["categories"]["genre"][0], "name"),
        "metric": (report["step"]["trade_off"][0], "kind"),
        "user": (example, "user"),
        "listed": (example["after"], 0),
        "shift": (report["items"]["more"][0], "title"),
        "column": (report["log"]["columns"], "feedback"),
        "note": (report["notes"], 0),
        "advice": (report["step"], "advice"),
    }
    for name, (holder, key) in places.items():
        holder[key] = name + MARKUP
    effects["categories"] = {"by" + MARKUP: effects["categories"]["genre"]}
    report["settings"]["floors"] = {"floor" + MARKUP: 0.99}
    (tmp_path / "report.html").write_text(page.render(report), encoding="utf-8")

    happenings = []
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        for event in ("dialog", "pageerror", "console", "request"):
            tab.on(event, lambda _, event=event: happenings.append(event))
        tab.goto((tmp_path / "report.html").as_uri(), timeout=120_000)
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        text = tab.inner_text("body")
        assert happenings == ["request"]
        assert [name for name in (*places, "by", "floor") if name + MARKUP not in text] == []
        assert tab.locator("img, script").count() == 0
        assert tab.locator("#curve svg").count() == 1
        tab.set_viewport_size({"width": 380, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= 380
