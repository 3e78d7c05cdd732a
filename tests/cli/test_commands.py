import json
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import longgame as lg


@pytest.fixture
def log_file(small_log, tmp_path):
    small_log.write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


@pytest.mark.slow
def test_fit_equals_the_library_and_its_settings_file_repeats_it(
    cli, log_file, small_items, small_run, tmp_path
):
    small_items.write_csv(tmp_path / "items.csv")
    given = "--items", tmp_path / "items.csv", "--settings", small_run / "settings.toml"
    done = cli("fit", log_file, "--out", tmp_path / "run", *given)
    assert done.status == 0
    assert "user = 'user'" in done.err
    assert done.out.startswith("Verdict: ")
    lists = (lg.load(run).recommend_all() for run in (tmp_path / "run", small_run))
    assert_frame_equal(*lists, abs_tol=1e-4)


def test_recommend(cli, small_run, small_model, tmp_path):
    listed = json.loads(cli("recommend", small_run, "--user", "u1", "-k", 3, "--json").out)
    assert listed == [
        {name: getattr(each, name) for name in ("item", "score", "value", "uncertainty")}
        for each in small_model.recommend("u1", 3)
    ]

    (tmp_path / "items.csv").write_text("item,title\ni0001,=[bold]Red[/bold]\n")
    titled = "--items", tmp_path / "items.csv"
    done = cli("recommend", small_run, "--user", "nobody", "--candidates", "i0001,i0002", *titled)
    assert "=[bold]Red[/bold]" in done.out
    assert "treated as new" in done.err

    assert (
        cli(
            "recommend", small_run, "--all", "--out", tmp_path / "all.csv", "-k", 60, *titled
        ).status
        == 0
    )
    written = pl.read_csv(tmp_path / "all.csv")
    assert written["user"].n_unique() == 300
    assert not written["title"].str.starts_with("=").any()


@pytest.mark.slow
def test_evaluate_reads_the_usual_names_too(cli, small_log, small_run, tmp_path):
    later = small_log.with_columns(pl.col("time") + 10**7)
    later.write_csv(tmp_path / "own.csv")
    later.rename({"user": "userId", "time": "timestamp"}).write_parquet(tmp_path / "other.parquet")
    own, other = (
        json.loads(cli("evaluate", small_run, tmp_path / name, "--json").out)
        for name in ("own.csv", "other.parquet")
    )
    assert own == other
    assert cli("evaluate", small_run, tmp_path / "own.csv").out.startswith(
        f"Verdict: {own['verdict']}"
    )


@pytest.mark.slow
def test_compare_judges_the_winner_on_other_users(cli, tmp_path):
    from longgame.worlds.engagement import World
    from longgame.worlds.rollout import simulate, uniform

    simulate(World(n_items=40), uniform, 700, 0).frame().write_csv(tmp_path / "log.csv")
    found = json.loads(
        cli(
            "compare",
            tmp_path / "log.csv",
            "--algorithms",
            "imitation,iql",
            "--steps",
            250,
            "--json",
        ).out
    )
    changes = [each["difference"]["estimate"] for each in found["ranking"]]
    assert changes == sorted(changes, reverse=True)
    assert found["winner"] == found["ranking"][0]["algorithm"]
    assert found["verdict"]["decisions"] != found["ranking"][0]["decisions"]
    assert found["verdict"]["users"] + found["ranking"][0]["users"] <= 700


@pytest.mark.slow
def test_the_demo_beats_the_logging_policy_and_its_own_relevance(cli, tmp_path):
    done = cli("demo", "--out", tmp_path / "demo", "--users", 600, "--steps", 200, "--json")
    found = json.loads(done.out)
    ours = found["truth"]["ResAct"]
    assert found["verdict"] == "better"
    for other in ("logging policy", "imitation"):
        assert ours["sessions"] > found["truth"][other]["sessions"] + 2 * ours["sessions_error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit nowhere.csv --out {tmp}/run", "nowhere.csv"),
        ("fit {log} --out {tmp}", "holds something else"),
        ("fit {log} --out {tmp}/run --steps 0", "steps"),
        ("fit {log} --out {tmp}/run --set gama=1", "Did you mean 'gamma'"),
        ("fit {log} --out {tmp}/run --set out=x", "not a setting"),
        ("fit {log} --out {tmp}/run --settings {log}", "Cannot read the settings"),
        ("recommend {tmp} --user u1", "no model"),
        ("recommend {run}", "either --user"),
        ("recommend {run} --user u1 -k 0", "k must be"),
        ("evaluate {run} {log}", "fitted on"),
        ("compare {log} --algorithms resact,ppo", "no algorithm 'ppo'"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(
    cli, log_file, small_run, tmp_path, arguments, message
):
    done = cli(
        *(word.format(tmp=tmp_path, log=log_file, run=small_run) for word in arguments.split())
    )
    assert (done.status, done.out) == (2, "")
    assert message in done.err.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_help_imports_nothing_heavy():
    code = "import sys, longgame.cli.app; print({'jax', 'polars', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
