"""The experiment from end to end: traffic into a store, and a verdict out of it."""

import itertools
import json
import time

import numpy as np
import polars as pl
import pytest

import longgame as lg
from longgame.live import dump, experiment
from longgame.live.assignment import is_held_out

START, HOUR, DAY = 1_900_000_000, 3600, 86_400
_ids = itertools.count()


@pytest.fixture
def serve(open_live):
    return lambda store, **settings: open_live(store, exploration=0, **settings)


def enter(live, numbers, time=START):
    """Gives whether each user is held out."""
    asked = [{"id": next(_ids), "user": f"v{n}", "k": 1, "time": time} for n in numbers]
    return {
        n: each.arm == "holdout" for n, each in zip(numbers, live.rank_many(asked), strict=True)
    }


def send(live, rows):
    """A row is a user's number, a time, and perhaps more fields."""
    live.add_events(
        {"id": next(_ids), "user": f"v{n}", "item": "a", "time": time} | dict(*more)
        for n, time, *more in rows
    )


def figures(result):
    return {each.metric: each for each in result.metrics}


def test_a_planted_difference_is_measured(serve, store, cli):
    live = serve(store, holdout=0.5)
    send(live, [(0, 0)])
    arms = enter(live, range(200), time=None)
    for is_held, sessions, length, gap in ((True, 3, 2, 10), (False, 4, 3, 8)):
        times = [1e9 + s * gap * HOUR for s in range(sessions) for _ in range(length)]
        send(live, [(n, time) for n in arms if arms[n] == is_held for time in times])
    result = json.loads(cli("experiment", store, "--json").out)
    found = {each["metric"]: (each["longgame"], each["holdout"]) for each in result["metrics"]}
    assert found == {
        "returns_per_user": (3, 2),
        "hours_to_return": (8, 10),
        "session_length": (3, 2),
    }
    assert all(each["low"] < each["fixed_low"] < each["difference"] for each in result["metrics"])
    assert (result["verdict"], result["warnings"]) == ("better", [])
    assert experiment(store).to_frame()["difference"].to_list() == [1, -2, 1]


def test_a_store_without_a_holdout_cannot_tell(serve, store, cli, tmp_path):
    live = serve(store)
    for _ in ("empty", "used"):
        files = "--html", tmp_path / "page.html", "--by-user", tmp_path / "users.csv"
        printed = cli("experiment", store, *files).out
        assert "cannot tell" in printed and "--holdout" in printed
        send(live, [(n, START) for n in enter(live, range(3))])


def test_the_store_says_who_is_held_out(serve, store):
    first = serve(store, holdout=0.5, seed=3, metric="feedback")
    arms = enter(first, range(200))
    assert enter(serve(store), range(200)) == arms  # restarted with no flags
    with pytest.raises(lg.InputError, match="has the seed 3, and 4 would"):
        serve(store, holdout=0.5, seed=4)
    smaller = enter(serve(store, holdout=0.1), range(200))
    assert enter(first, range(200)) == smaller and 0 < sum(smaller.values()) < sum(arms.values())
    result = experiment(store)
    assert [phase["holdout"] for phase in result.phases] == [0.5, 0.1]
    assert result.main_metric == "feedback" and "both arms" not in str(result.warnings)

    serve(store, holdout=0)
    assert not any(enter(first, range(200)).values())
    with pytest.raises(lg.InputError, match="needs an experiment"):
        serve(store, metric="feedback")
    assert enter(serve(store, holdout=0.5, seed=4), range(100)) != {n: arms[n] for n in range(100)}
    sizes = [sum(experiment(store, number=number).users.values()) for number in (1, 2, None)]
    assert sizes == [200, 100, 100]


def test_cohorts_under_different_shares_are_not_pooled(serve, url):
    """The first cohort has had longer to return, and has more of the holdout."""
    live = serve(url, holdout=0.5)
    early = enter(live, range(400))
    send(live, [(n, START + day * DAY) for day in range(4) for n in early])
    late = enter(serve(url, holdout=0.1), range(400, 1000), START + 4 * DAY)
    send(live, [(n, START + day * DAY) for day in (4, 5) for n in early | late])
    result = experiment(url)
    returns = figures(result)["returns_per_user"]
    assert (returns.longgame, returns.holdout) == pytest.approx([0.4 * 5 + 0.6 * 1] * 2)
    assert (result.verdict, result.warnings) == ("cannot tell", [])


def test_lost_feedback_is_worse_and_a_declared_metric_decides(serve, store):
    live, random = serve(store, holdout=0.5), np.random.default_rng(0)
    arms = enter(live, range(400))
    for n, is_held in arms.items():
        if is_held and n % 10 == 0:  # a reward is feedback too
            live.add_reward(n, live.rank(f"r{n}", f"v{n}", candidates=["a"]).id, 1)
    liked = {n: {"feedback": int(random.random() < (0.8 if arms[n] else 0.08))} for n in arms}
    send(live, [(n, START, liked[n]) for n in arms])
    result = experiment(store)
    paid = sum(liked[n]["feedback"] + (n % 10 == 0) for n in arms if arms[n])
    assert figures(result)["feedback_per_user"].holdout == pytest.approx(paid / sum(arms.values()))
    assert result.verdict == "worse"

    send(live, [(n, START, {"metrics": {"revenue": 2 - arms[n] + random.random()}}) for n in arms])
    for asked, verdict in (
        ({}, "mixed"),
        ({"metric": "revenue"}, "mixed"),
        ({"metric": "revenue", "guardrails": ["returns"]}, "better"),
        ({"metric": "returns", "guardrails": ["revenue"]}, "cannot tell"),
        ({"metric": "returns", "guardrails": "revenue", "lower_is_better": "revenue"}, "worse"),
    ):
        assert experiment(store, **asked).verdict == verdict, asked
    for asked in ({"metric": "profit"}, {"metric": "revenue", "guardrails": ["profit"]}):
        result = experiment(store, **asked)
        assert result.verdict == "cannot tell" and "'profit' was never sent" in result.warnings[0]


def test_having_events_is_an_outcome_and_only_counts_of_users_check_the_split(serve, store):
    live = serve(store, holdout=0.5)
    arms = enter(live, range(600))
    send(live, [(n, START) for n in arms if n % 10 < (3 if arms[n] else 7)])
    result = experiment(store)
    assert (result.verdict, result.lopsided) == ("better", False)
    assert figures(result)["active_share"].difference == pytest.approx(0.4, abs=0.12)
    enter(live, [n for n in range(600, 1200) if not is_held_out(f"v{n}", 0.5, 0)])
    result = experiment(store)
    assert (result.verdict, result.lopsided) == ("cannot tell", True)
    assert "lopsided" in result.warnings[0]


@pytest.mark.parametrize(
    ("start", "stray"),
    [(START, "2199-01-01"), (START, "1970-01-02"), ("now", 5 * DAY)],
)
def test_no_single_event_moves_the_clock(serve, store, start, stray):
    live = serve(store, holdout=0.5)
    if start == "now":
        start, stray = time.time(), time.time() + stray
    arms = enter(live, range(200), None)
    send(live, [(n, start + 0.6 * HOUR * (n % 3 == 0) * again) for again in (0, 1) for n in arms])
    before, times = experiment(store, retention=1), dump(store).decisions["time"]
    send(live, [(0, stray)])
    after = experiment(store, retention=1, cuped=False)
    assert (after.metrics, after.until) == (before.metrics, before.until)
    if start == START:
        assert dump(store).decisions["time"].equals(times)


def test_retention_counts_those_old_enough_and_a_window_only_what_is_in_it(serve, url):
    live = serve(url, holdout=0.5)
    old = enter(live, range(300))
    young = enter(live, range(300, 600), START + 5 * DAY)
    back = {n: n % 4 < (3 if old[n] else 1) for n in old}
    send(live, [(n, START + (7.5 if back[n] else 6.9) * DAY) for n in old])
    send(live, [(n, START + 9 * DAY) for n in old | young])
    result = experiment(url, metric="day_7_retention", guardrails=["session_length"])
    share = np.mean([back[n] for n in old if old[n]])
    assert (result.metrics[0].holdout, result.verdict) == (pytest.approx(share), "worse")
    table = result.by_user()
    assert table["day_7_retention"].to_list() == [*back.values(), *[None] * 300]
    assert table["arm"].eq("holdout").to_list() == [*old.values(), *young.values()]

    early = experiment(url, metric="retention_7", until=START + 4 * DAY)
    assert sum(early.users.values()) == 300 and "old enough" in str(early.warnings)
    assert experiment(url, since=START + 8 * DAY).by_user()["events"].to_list() == [1] * 600
    for window in ({"since": "2100-01-01"}, {"until": "20010101"}):
        result = experiment(url, **window)
        assert result.verdict == "cannot tell" and "No user is in this window" in result.warnings[0]
    with pytest.raises(lg.InputError, match="must be earlier"):
        experiment(url, since=START, until=START)


@pytest.mark.parametrize("source", ["store", "sent late", "log"])
def test_a_users_past_narrows_the_interval(serve, url, source):
    live, random = serve(url, holdout=0.5), np.random.default_rng(0)
    visits = random.integers(1, 9, 500)
    past = [(n, START - (1 + day) * DAY) for n in range(500) for day in range(visits[n])]
    send(live, past if source == "store" else [])
    arms = enter(live, range(500))
    send(live, past if source == "sent late" else [])
    visits = visits + random.integers(2, size=500)
    send(live, [(n, START + day * DAY) for n in arms for day in range(visits[n])])
    log = pl.DataFrame([(f"v{n}", "a", t) for n, t in past], ["user", "item", "time"], orient="row")
    plain, narrowed = (
        experiment(url, cuped=cuped, past=log if source == "log" else None).metrics[0]
        for cuped in (False, True)
    )
    saved = 1 - ((narrowed.high - narrowed.low) / (plain.high - plain.low)) ** 2
    assert saved == pytest.approx(narrowed.users_saved) == pytest.approx(1 - 0.25 / 5.5, abs=0.02)
    assert narrowed.longgame == plain.longgame and narrowed.low < 0 < narrowed.high


def test_the_models_log_is_a_past_too(serve, url, small_log):
    live, counts = serve(url, holdout=0.5), dict(small_log["user"].value_counts().rows())
    live.rank_many({"id": user, "user": user, "k": 1} for user in counts)
    live.add_events(
        {"id": user, "user": user, "item": "a", "time": START, "feedback": count}
        for user, count in counts.items()
    )
    assert figures(experiment(url))["feedback_per_user"].users_saved > 0.5


def test_one_outlier_decides_nothing_and_the_page_shows_every_metric(serve, url, cli, tmp_path):
    live, random = serve(url, holdout=0.5), np.random.default_rng(0)
    arms = enter(live, range(300))
    rounds = [{"metrics": {"rounds": int(random.poisson(12 - 4 * arms[n]))}} for n in arms]
    rounds[next(n for n in arms if arms[n])] = {"metrics": {"rounds": 49_854}}
    send(live, [(n, START + HOUR * (n % 50), rounds[n]) for n in arms])
    page, table = tmp_path / "page.html", tmp_path / "users.csv"
    printed = cli("experiment", url, "--metric", "rounds", "--by-user", table).out
    assert "doing better" in printed and "capped: 1 in rounds" in printed
    assert pl.read_csv(table)["metrics.rounds"].max() == 49_854
    assert cli("experiment", url, "--guardrail", "<script>", "--html", page).status == 0
    text = page.read_text()
    assert "<figcaption>rounds" in text and "<script" not in text and "&lt;script" in text
