import json

import numpy as np
import pandas as pd
import pytest

from longgame.data.read import read_log
from longgame.data.summary import summarise

COUNTS = ("rows", "events", "users", "items", "sessions")


@pytest.mark.parametrize(
    ("folder", "counts", "median_gap"),
    [
        ("movielens-small", (100_836, 100_836, 610, 9_724, 7_145), 87),
        ("movietweetings", (100_000, 100_000, 16_554, 10_506, 80_977), 96),
        ("online-retail", (541_909, 406_829, 4_372, 3_684, 19_969), 458),
    ],
)
def test_real_logs_match_independent_counts(cli, real_data, folder, counts, median_gap):
    summary = json.loads(cli("inspect", real_data / folder, "--json").out)
    assert tuple(summary[key] for key in COUNTS) == counts
    assert round(summary["gaps"]["median_hours"]) == median_gap
    assert summary["long_enough"]


def test_figures_match_pandas():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "user": random.integers(400, size=2_000),
            "item": random.integers(9, size=2_000),
            "time": 1_700_000_000 + 1_200 * random.integers(60, size=2_000),
        }
    ).sort_values(["user", "time"])
    pause = frame.groupby("user")["time"].diff()
    summary = summarise(read_log(frame))
    assert summary.gaps.median_hours == pytest.approx(pause[pause > 1_800].median() / 3_600)
    assert summary.returning_users == frame["user"][pause > 1_800].nunique()
    assert summary.tie_share == pytest.approx((pause == 0).mean())
    assert summary.repeat_share == pytest.approx(frame.duplicated(["user", "item"]).mean())
    assert not summary.long_enough and "Export a longer period" in summary.reasons[-1]


def test_the_text_says_what_was_taken_dropped_and_lacking(cli, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("[b]who\x1b,item,day\n1,a,01/02/2024\n1,b,01/02/2024\n,c,01/02/2024\n")
    refused = cli("inspect", path, "--user-column", "1")
    assert (refused.status, refused.out) == (2, "") and "--date-order" in refused.err

    shown = cli("inspect", path, "--user-column", "1", "--date-order", "day-first").out
    for part in ("[b]who", "1 with no user", "no time of day", "one user", "No user returns"):
        assert part in shown
    assert "\x1b" not in shown


def test_flags_reach_the_reader(cli, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("user,item,time,kind,a,b\n1,a,0,hop,1,2\n1,b,6,skip,1,2\n")
    flags = "--time-unit minutes --session-gap 5 --context-column a --context-column b --json"
    words = "--feedback-column kind --feedback-value hop=2"
    summary = json.loads(cli("inspect", path, *flags.split(), *words.split()).out)
    assert summary["sessions"] == 2
    assert summary["columns"]["context"] == ["a", "b"]
    assert summary["columns"]["feedback_values"] == [["hop", 2], ["skip", 0]]
