"""The drawn worlds plant what they say that they plant, as seen from their logs alone."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import softmax

import longgame as lg
from longgame.worlds.family import FEEDS, KINDS, draw_world
from longgame.worlds.feed import SHORTEST_GAP, FeedUsers
from longgame.worlds.play import Draws, History, Request, at_random, top
from longgame.worlds.truth import choices, engagement, gain, paired_effect, true_effects


def world_of(kind, seed=0, n_users=100, **options):
    return replace(draw_world(kind, seed, events=1_000, **options), n_users=n_users)


def sessions_of(world):
    """The log's events, each with its session's number and the log of the gap that followed."""
    log = world.log().sort("user", "time", maintain_order=True)
    gap = pl.col("time").shift(-1).over("user") - pl.col("time")
    log = log.with_columns(gap=gap, number=pl.col("item").str.slice(1).cast(pl.Int64))
    ends = pl.col("gap").fill_null(10**9) > 1_800
    log = log.with_columns(session=ends.shift(1, fill_value=False).cum_sum())
    log = log.with_columns(log_gap=(pl.col("gap").last().over("session") - SHORTEST_GAP).log())
    # Late sessions are seen to end only if the user came back soon.
    early = pl.col("time").min().over("session") < log["time"].min() + 35 * 86_400
    return log.filter(early).drop_nulls("log_gap")


def slope(events, planted):
    """The regression of the log gap on a session's sum of `planted`, with its standard error."""
    rows = events.with_columns(x=pl.Series(planted)).group_by("session", maintain_order=True)
    x, y = rows.agg(pl.col("x").sum(), pl.col("log_gap").first()).drop("session").to_numpy().T
    fit, covariance = np.polyfit(x, y, 1, cov=True)
    return fit[0], np.sqrt(covariance[0, 0])


def test_a_draw_does_not_depend_on_what_was_drawn_before():
    early, late, users = Draws(3, 7), Draws(3, 7), np.arange(3)
    first = [early.uniform("a", users, np.full(3, n)) for n in range(300)]
    late.uniform("b", users, users)
    assert late.uniform("a", users[2:], np.array([299])) == first[299][2]
    assert len(np.unique(first)) == 900


def test_sampled_items_follow_the_softmax():
    world = replace(world_of("none"), session_length=1.0)
    request = Request(History(FeedUsers(world, 6_000, 1)), np.arange(6_000))
    shown = np.bincount(world.genre[world.logging_policy(request)[:, 0]])
    expected = np.bincount(world.genre, softmax(request.scores, axis=1).sum(axis=0))
    assert np.abs((shown - expected) / np.sqrt(expected)).max() < 4.5


def test_top_is_a_sort():
    scores = np.random.default_rng(0).normal(size=(20, 30))
    for k in 1, 4, 30:
        assert (top(scores, k) == np.argsort(-scores, axis=1)[:, :k]).all()


def test_a_seed_fixes_the_log_and_read_log_finds_its_sessions():
    world = draw_world("graded", 3, events=8_000)
    assert world.log().equals(draw_world("graded", 3, events=8_000).log())
    assert world.log().height == pytest.approx(8_000, rel=0.25)
    assert set(world.log()["item"]) <= set(world.items()["item"])
    events = lg.read_log(world.log()).events
    assert events.select("user", "session").n_unique() == world.logged().total("visits").sum()


def test_an_items_worth_shortens_the_gap_by_that_much():
    world = world_of("feed-item", n_users=800)
    events = sessions_of(world)
    found, error = slope(events, world.item_worth[events["number"]])
    assert abs(found + 1) < 4 * error < 0.4


def test_a_genre_just_shown_lengthens_the_gap():
    world = replace(world_of("feed-fatigue", n_users=600), fatigue=0.3)
    events = sessions_of(world)
    events = events.with_columns(genre=world.genre[events["number"]])
    repeats = events.select((pl.col("genre").diff().over("session") == 0).fill_null(False))
    found, error = slope(events, repeats.to_series().cast(pl.Float64))
    assert abs(found - 0.3) < 4 * error < 0.1


def test_a_hidden_mood_makes_harmless_items_look_good():
    world = world_of("confounded", n_users=400)
    events = sessions_of(world)
    found, error = slope(events, world.mood.pull[events["number"]])
    assert found < -5 * error
    favouring = world.play(lambda request: request.best(request.gumbel() + world.mood.pull), 50)
    assert gain(favouring, world.play(world.logging_policy, 50)) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [k for k in KINDS + FEEDS if not k.endswith("none")])
def test_the_informed_rule_beats_the_log(kind):
    world = replace(world_of(kind, seed=1), days=30.0)
    found = gain(world.play(world.informed, 200), world.play(world.logging_policy, 200))
    assert found.mean > 3 * found.error > 0


def test_with_no_effects_every_policy_gets_the_same_visits_and_not_the_same_clicks():
    world = world_of("none")
    logged, random = world.play(world.logging_policy, 100), world.play(at_random, 100)
    assert gain(logged, random) == (0, 0)
    assert engagement(logged).error > 0
    clicks = gain(logged, random, "click")
    assert clicks.mean > 4 * clicks.error


def test_a_deterministic_ranker_shows_its_best_scores_in_order():
    world = world_of("graded", logging="deterministic", list_length=3, n_users=20)

    def checked(request):
        lists = world.logging_policy(request)
        shown = np.take_along_axis(request.scores, lists, 1)
        assert (shown == -np.sort(-request.scores, axis=1)[:, :3]).all()
        return lists

    world.play(checked, 20)
    requests = world.log().group_by("request").agg("position", pl.col("score").diff().max())
    assert requests["position"].to_list() == [[1, 2, 3]] * requests.height
    assert requests["score"].max() <= 0


def test_clicks_fall_with_position_as_planted():
    world = world_of("none", list_length=3)
    log = world.play(at_random, 200).frame()
    rates = log.group_by("position").agg(pl.col("click").mean()).sort("position")["click"]
    error = np.sqrt(0.25 / (log.height / 3))
    assert np.abs(rates.to_numpy() - rates[0] * np.array(world.attention)).max() < 5 * error


def test_chasing_revenue_costs_visits():
    world = world_of("none", revenue=True)
    dear = world.play(lambda request: request.best(request.scores + 0.1 * world.price), 100)
    usual = world.play(lambda request: request.best(request.scores), 100)
    visits = gain(dear, usual)
    assert visits.mean < -4 * visits.error
    assert dear.total("revenue").sum() / dear.count.sum() > (
        usual.total("revenue").sum() / usual.count.sum()
    )


def test_the_best_items_are_new_and_in_no_file():
    world = world_of("graded", new_items=True)
    new = set(world.item_ids.filter(world.is_new))
    assert world.item_ids[int(world.item_worth.argmax())] in new
    assert not new & {*world.log()["item"], *world.items()["item"]}
    assert new <= set(world.items(new=True)["item"])


def test_a_streak_pays_only_if_it_is_kept_up():
    world = replace(world_of("none", streak=3), days=40.0)
    is_series = world.genre == world.streak.genre

    def in_sessions(period):
        def policy(request):
            wanted = np.where(request.session % period < 2, 100, -100)[:, None]
            return request.best(request.gumbel() + wanted * is_series)

        return gain(world.play(policy, 100), world.play(world.logging_policy, 100))

    kept_up, broken = in_sessions(2), in_sessions(3)
    assert kept_up.mean > 4 * kept_up.error
    assert broken.mean < -4 * broken.error


def test_the_share_of_the_best_choice_runs_from_chance_to_the_truth():
    world = world_of("feed-fatigue", n_users=200)
    asked = choices(world)
    assert asked.share(asked.worth) == pytest.approx(1)
    assert asked.share(np.zeros(asked.worth.shape)) == pytest.approx(0, abs=1e-9)
    # The same values, from the events that a model would be given.
    latest = asked.users.to_frame().join(
        asked.new_events.group_by("user").last(), "user", "left", maintain_order="left"
    )
    genre = world.genre[latest["item"].str.slice(1).cast(pl.Int64)]
    assert asked.share(-1.0 * (world.genre[asked.candidates] == genre[:, None])) == pytest.approx(1)


@pytest.mark.slow
def test_a_ridge_regression_finds_most_of_the_gain_in_the_item_feed():
    world = draw_world("feed-item", 0)
    assert world.log().height == pytest.approx(230_000, rel=0.05)
    events = sessions_of(world)
    row = events["session"].rle_id().to_numpy()
    x = sparse.csr_array((np.ones(len(row)), (row, events["number"].to_numpy())))
    y = events.group_by("session", maintain_order=True).first()["log_gap"].to_numpy()
    prior = 0.06**2 / 2 * (np.eye(600) + (world.genre[:, None] == world.genre))
    precision = (x.T @ x).toarray() / y.var() + np.linalg.inv(prior)
    worth = np.linalg.solve(precision, x.T @ (y.mean() - y) / y.var())
    asked = choices(world)
    assert 0.7 < asked.share(worth[asked.candidates]) < 0.95


@pytest.mark.slow
def test_effects_on_visits_match_living_twice():
    world = world_of("graded", seed=1)
    effects, item = true_effects(world, where_shown=False), int(world.item_worth.argmax())
    brute = paired_effect(world, item, 3_000)
    assert abs(effects["effect"][item] - brute.mean) < 4 * brute.error < 0.25 * brute.mean


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: draw_world("nope", 0), "flagged"),
        (lambda: draw_world("none", -1), "seed"),
        (lambda: draw_world("none", 0, events=0), "events"),
        (lambda: draw_world("none", 0, logging="greedy"), "deterministic"),
        (lambda: draw_world("none", 0, list_length=11), "list_length"),
        (lambda: true_effects(draw_world("feed-fatigue", 0)), "paired_effect"),
        (lambda: draw_world("feed-item", 0).play(lambda r: r.users, 5), "shape"),
        (lambda: draw_world("feed-item", 0).play(lambda r: r.users[:, None] - 1, 5), "Item -1"),
        (lambda: draw_world("feed-item", 0).play(at_random, 5).total("revenue"), "visits, click"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(lg.InputError, match=message):
        call()
