"""Every key that `--json` and report.json had in release 69a41dd is still there.

Programs read these. Add to the lists, and never take from them.
"""

import gzip
import json
from pathlib import Path

import polars as pl
import pytest

FIXTURES = Path(__file__).parent / "fixtures"


def keys(plain="", **nested):
    """A shape: a dictionary of shapes, or a list of one for its entries, or None for any value."""
    return dict.fromkeys(plain.split()) | nested


INTERVAL = keys("estimate low high")
PAIR, RATE = keys("logged policy"), keys("logged policy low high")
ESTIMATE = keys("policy logged", difference=INTERVAL, lift=INTERVAL)
# Where a log cannot support the numbers, `estimates` is empty and `difference` and `lift` are null.
EVALUATION = keys(
    "verdict summary reason remedy users decisions propensities notes limit",
    difference=INTERVAL,
    lift=INTERVAL,
    estimates=dict.fromkeys(("combined", "doubly_robust", "fqe", "ncis"), ESTIMATE),
    guardrails=keys(
        "distance_from_logged effective_sample_size mean_ratio",
        return_hours=RATE,
        session_length=RATE,
        feedback=RATE,
        hit_rate=PAIR,
        catalogue_coverage=PAIR,
    ),
)
FINDINGS = EVALUATION | keys(
    return_curve=[RATE | keys("hours")],
    items={way: [PAIR | keys("item title")] for way in ("more", "less")},
)
LOG = keys(
    """rows events users items sessions returning_users session_gap_minutes first_time last_time
    span_days repeat_share tie_share dropped notes long_enough reasons""",
    gaps=keys("count p10_hours median_hours p90_hours"),
    columns=keys(
        """user item time feedback session propensity context date date_order time_unit time_format
        decimal_mark feedback_values"""
    ),
)
REPORT = FINDINGS | keys(
    "churn_days",
    log=LOG,
    departure=keys("places candidates trend hit_rate_floor repeats_allowed"),
    hit_rate=keys("events served behaviour recent_popularity"),
    training=[
        keys(
            """step conciseness critic_loss expressiveness latent_kl q reconstruction residual_size
            sample_spread"""
        )
    ],
    examples=[keys("user events latest before after")],
    settings=keys(
        """algorithm reward paper_rewards churn_days discounting lookahead held_out item_dims
        item_effects repeats hit_rate_floor departure gamma steps seed hidden batch_size
        actor_learning_rate critic_learning_rate final_learning_rate actor_weight_decay
        critic_weight_decay tau actor_every layer_norm standardise_actions vae residual candidates
        target_candidates twin_critics catalogue_likelihood response_model kl_weight residual_bound
        residual_penalty normalise_values decoder_gradient expressiveness conciseness"""
    ),
)
JUDGED = EVALUATION | keys("estimates guardrails")  # whose insides a report's test holds
STANDINGS = keys("failures winner", ranking=[JUDGED | keys("algorithm")], verdict=JUDGED)
DEMO = keys(
    "verdict",
    truth=dict.fromkeys(
        ("logging policy", "imitation", "ResAct, γ = 0", "ResAct"),
        keys("clicks clicks_error sessions session_length click_rate churned"),
    ),
)
EXPERIMENT = keys(
    "verdict lopsided warnings",
    users=keys("longgame holdout"),
    metrics=[keys("metric longgame holdout difference low high verdict")],
)
ROUTE = keys(
    "trips_learnt nodes expected_time best_expected_time measure plot",
    edges=[keys("from to expected_time low high visits")],
    simulation=[keys("rule regret standard_error")],
)
REPRODUCED = keys("name plot table", figures=[keys("name measured standard_error reference met")])


def missing(shape, found, path=""):
    """The paths of `shape` that are not in `found`."""
    if shape is None or (path.endswith(("estimates", "difference", "lift")) and not found):
        return []
    if type(found) is not type(shape) or not found:
        return [path]
    if isinstance(shape, list):
        return sorted({lost for each in found for lost in missing(shape[0], each, f"{path}[]")})
    return [
        lost
        for key, inner in shape.items()
        for lost in (
            missing(inner, found[key], f"{path}.{key}") if key in found else [f"{path}.{key}"]
        )
    ]


@pytest.fixture
def printed(cli):
    def run(*arguments):
        done = cli(*arguments, "--json")
        assert done.status == 0, done.err
        return json.loads(done.out)

    return run


@pytest.fixture
def log_file(small_log, tmp_path):
    small_log.write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


def test_a_lost_key_is_noticed():
    shape = keys("a", b=[keys("c d")], e=keys("f"), g=[keys("h")])
    assert missing(shape, {"b": [{"c": 1, "d": 2}, {"c": 1}], "e": None, "g": [], "new": 0}) == [
        ".a",
        ".b[].d",
        ".e",
        ".g",
    ]


def test_the_shape_of_a_report_is_the_one_that_the_release_saved():
    import longgame as lg

    saved = lg.load(FIXTURES / "models" / "resact-v1").report
    assert saved.keys() == REPORT.keys()
    for part in ("log", "departure", "hit_rate", "settings"):
        assert saved[part].keys() == REPORT[part].keys()


def test_report(small_run, small_model):
    """`fit --json` prints `model.report`."""
    assert missing(REPORT, json.loads((small_run / "report.json").read_bytes())) == []
    assert missing(REPORT, small_model.report) == []


def test_inspect(printed, log_file):
    assert missing(LOG, printed("inspect", log_file)) == []


def test_recommend(printed, small_run, tmp_path):
    (tmp_path / "items.csv").write_text("item,title\ni0001,One\n")
    listed = printed("recommend", small_run, "--user", "u1", "--items", tmp_path / "items.csv")
    assert missing([keys("item score title")], listed) == []


def test_experiment(printed, tmp_path):
    store = tmp_path / "store.db"
    store.write_bytes(gzip.decompress((FIXTURES / "stores" / "69a41dd.db.gz").read_bytes()))
    found = printed("experiment", f"sqlite:///{store}")
    assert missing(EXPERIMENT, found) == []
    names = {each["metric"] for each in found["metrics"]}
    assert names >= {"returns_per_user", "hours_to_return", "session_length"}


@pytest.mark.slow
def test_evaluate(printed, small_log, small_run, tmp_path):
    small_log.with_columns(pl.col("time") + 10**7).write_csv(tmp_path / "later.csv")
    assert missing(FINDINGS, printed("evaluate", small_run, tmp_path / "later.csv")) == []


@pytest.mark.slow
def test_route(printed, tmp_path):
    (tmp_path / "roads.csv").write_text("from,to,time\na,b,1\nb,c,2\na,c,4\n")
    (tmp_path / "trips.csv").write_text("from,to,time\na,b,2\n")
    asked = "--from", "a", "--to", "c", "--observed", tmp_path / "trips.csv"
    simulated = "--simulate", 3, "--runs", 2, "--out", tmp_path / "route.png"
    assert missing(ROUTE, printed("route", tmp_path / "roads.csv", *asked, *simulated)) == []


@pytest.mark.slow
def test_reproduce(printed, tmp_path):
    assert (
        missing(REPRODUCED, printed("reproduce", "bernoulli", "--quick", "--out", tmp_path)) == []
    )


def test_compare(printed, log_file, monkeypatch):
    """Training is left out: tests/cli runs it, and it has no say in the keys."""
    from longgame.evaluation.intervals import Interval
    from longgame.evaluation.verdict import Estimate, Evaluation
    from longgame.experiments import compare

    found = Evaluation("better", "", estimates={"combined": Estimate(2, 1, Interval(1, 0.5, 1.5))})
    standings = compare.Standings({"iql": found}, {}, "iql", found)
    monkeypatch.setattr(compare, "compare", lambda *_, **__: standings)
    assert missing(STANDINGS, printed("compare", log_file)) == []


def test_demo(printed, small_model, monkeypatch):
    """Training is left out here too."""
    from longgame.experiments import demo
    from longgame.worlds.family import draw_world

    world = draw_world("graded", 0)
    figures = demo.Engagement.of(world.play(world.logging_policy, 20))
    truth = dict.fromkeys((demo.LOGGING, demo.IMITATION, demo.MYOPIC, demo.RESACT), figures)
    monkeypatch.setattr(demo, "run_demo", lambda *_, **__: demo.Demo(small_model, truth))
    assert missing(DEMO, printed("demo")) == []
