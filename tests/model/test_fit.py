import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import longgame as lg
from longgame.model.run_folder import MODEL, claimed


@pytest.mark.slow
def test_the_same_seed_gives_the_same_model_even_if_interrupted(
    small_log, small_items, small_model, tmp_path
):
    def stop(progress):
        if "critic_loss" in progress.metrics:
            raise KeyboardInterrupt

    def note(progress):
        steps.extend([progress.step] * ("critic_loss" in progress.metrics))

    run, steps, same = tmp_path / "run", [], {"items": small_items, "steps": 500}
    with pytest.raises(KeyboardInterrupt):
        lg.fit(small_log, out=run, callback=stop, **same)
    with pytest.raises(lg.StorageError, match="did not finish"):
        lg.load(run)
    again = lg.fit(small_log.reverse(), out=run, callback=note, **same)
    assert steps == [500]
    assert_frame_equal(again.recommend_all(), small_model.recommend_all(), abs_tol=1e-4)
    assert again.report["summary"] == small_model.report["summary"]
    assert {path.name for path in run.iterdir()} == {
        MODEL,
        "report.html",
        "report.json",
        "settings.toml",
    }


@pytest.mark.slow
def test_the_floor_on_hit_rate_shortens_the_step(small_log, small_items, small_model):
    model = lg.fit(small_log, items=small_items, steps=500, hit_rate_floor=0.9)
    hits, step = model.report["hit_rate"], model.report["step"]
    error = np.sqrt(0.2 * hits["behaviour"] / hits["events"])
    assert hits["served"] > 0.9 * hits["behaviour"] - 2 * error
    assert step["strength"] < small_model.report["step"]["strength"]
    assert not step["curve"][-1]["allowed"]


@pytest.mark.slow
def test_the_served_model_has_learnt_from_the_end_of_the_log(tmp_path):
    """Each half of the users has its own items, until everyone turns to ten that were rare."""
    random = np.random.default_rng(0)
    user, rows = random.integers(300, size=12_000), np.arange(12_000)
    item = 10 + 2 * random.integers(10, size=len(rows)) + user % 2
    is_fashion = random.random(len(rows)) < np.where(rows > 9400, 0.9, 0.01)
    item[is_fashion] = random.integers(10, size=is_fashion.sum())
    log = pl.DataFrame({"user": user, "item": item, "time": 1_700_000_000 + 600 * rows})
    lg.fit(log, steps=500, departure=0, out=tmp_path)
    assert (lg.load(tmp_path).recommend_all(5)["item"].cast(int) < 10).mean() > 0.8


def test_a_log_too_small_for_values_still_recommends(small_log, tmp_path):
    few = small_log.filter(pl.col("user").is_in([f"u{n}" for n in range(12)]))
    lg.fit(few, steps=20, out=tmp_path)
    model = lg.load(tmp_path)
    assert len(model.recommend("u1")) == 10 and model.recommend("u1")[0].value is None
    assert (model.report["verdict"], model.report["step"]["strength"]) == ("cannot tell", 0)
    with pytest.raises(lg.InputError, match="values need at least"):
        model.effects()


@pytest.mark.slow
def test_features_lift_hits_for_new_users_and_new_items(tmp_path):
    """A user picks from one of six shelves: by their club on a phone, and by the next on a desk."""
    random = np.random.default_rng(0)
    user, phone = np.repeat(np.arange(900), 12), random.integers(2, size=10_800)
    time = 1_700_000_000 + user * 5000 + np.tile(np.arange(12) * 20_000, 900)
    shelf = (user + 1 - phone) % 6
    log = pl.DataFrame(
        {
            "user": user,
            "item": shelf + 6 * (random.integers(8, size=len(user)) + user // 60),
            "time": time,
            "device": np.where(phone, "phone", "desk"),
        }
    )
    users = pl.DataFrame({"user": range(1000), "club": [f"club {n % 6}" for n in range(1000)]})
    items = pl.DataFrame({"item": range(150), "shelf": [f"shelf {n % 6}" for n in range(150)]})
    events = lg.read_log(log, context_columns=["device"])
    lg.fit(events, users=users, items=items, steps=1000, departure=0, repeats=True).save(tmp_path)
    model = lg.load(tmp_path)

    def on_shelf(user, device, **more):
        ranked = model.recommend(str(user), 3, context={"device": device}, **more)
        return np.mean([int(entry.item) % 6 == (user + (device == "desk")) % 6 for entry in ranked])

    never_shown = [str(item) for item in range(132, 150)]
    assert not log["item"].cast(pl.String).is_in(never_shown).any()
    for device in ("phone", "desk"):  # without features, a sixth would be on the right shelf
        assert np.mean([on_shelf(user, device) for user in range(900, 912)]) > 0.8
        assert (
            np.mean([on_shelf(user, device, candidates=never_shown) for user in range(900, 912)])
            > 0.8
        )
    assert on_shelf(2001, "phone", user_features={"club": "club 3"}) > 0.6


@pytest.mark.slow
def test_the_users_own_vectors_and_reward(small_log):
    vectors = np.random.default_rng(0).normal(size=(60, 32))
    table = pl.DataFrame(vectors).insert_column(0, small_log["item"].unique().sort())

    def long_visits(sessions):
        return sessions["minutes"]

    model = lg.fit(small_log, item_vectors=table, reward=long_visits, steps=250)
    stored = model._fitted.scorer.catalogue.vectors[:, :32]
    assert np.corrcoef(stored.ravel(), (vectors - vectors.mean(0)).ravel())[0, 1] > 0.999
    later = small_log.with_columns(pl.col("time") + 10**8)
    assert lg.evaluate(model, later, reward=long_visits).decisions > 0
    with pytest.raises(lg.InputError, match="same function"):
        lg.evaluate(model, later)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda log: log.filter(user="u1"), {}, "only one user"),
        (lambda log: log.with_columns(item=pl.lit("x")), {}, "only one item"),
        (lambda log: log.unique("user"), {}, "No user in the log returns"),
        (lambda log: log.drop("click"), {"reward": "feedback"}, "no feedback column"),
        (lambda log: log, {"churn_days": 500}, "too short"),
        (lambda log: log, {"reward": "money"}, "reward cannot be 'money'"),
        (lambda log: log, {"reward": {"return": 1, "joy": 1}}, "reward cannot be 'joy'"),
        (lambda log: log, {"floors": {"revenue": 0.99}}, "floors cannot be 'revenue'"),
        (lambda log: log, {"strength": -1}, "strength"),
        (lambda log: log, {"hit_rate_floor": 2}, "hit_rate_floor"),
        (
            lambda log: log,
            {"items": pl.DataFrame({"item": ["z"], "x": [1]})},
            "No id in the item table",
        ),
    ],
)
def test_bad_logs_and_settings_leave_nothing_behind(
    small_log, tmp_path, change, arguments, message
):
    with pytest.raises(lg.InputError, match=message):
        lg.fit(change(small_log), out=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_failed_fit_keeps_the_earlier_model(small_log, small_run, tmp_path):
    run = shutil.copytree(small_run, tmp_path / "run")
    with pytest.raises(lg.DivergenceError):
        lg.fit(small_log, out=run, steps=500, actor_learning_rate=1e20)
    assert {p.name: p.read_bytes() for p in run.iterdir()} == {
        p.name: p.read_bytes() for p in small_run.iterdir()
    }


def test_a_folder_that_holds_something_else_is_left_alone(small_model, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    for place in (tmp_path, tmp_path / "report.html"):
        with pytest.raises(lg.InputError, match="Choose"):
            small_model.save(place)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_two_writers_do_not_share_a_folder(small_model, tmp_path):
    with claimed(tmp_path), pytest.raises(lg.StorageError, match="Another process"):
        small_model.save(tmp_path)


def test_a_cut_off_model_is_named(small_run, tmp_path):
    (tmp_path / MODEL).write_bytes((small_run / MODEL).read_bytes()[:-9])
    with pytest.raises(lg.StorageError, match="damaged"):
        lg.load(tmp_path)
