"""The `worlds` benchmark's arithmetic, its outside simulators, and the model as a policy."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from worlds import measure, merged, share
from worlds_outside import InterestEvolution, Sardine, Satisfaction
from worlds_tasks import SEEDS, Task, item_means

from longgame.experiments.playing import model_policy
from longgame.worlds.family import draw_world
from longgame.worlds.play import ranker_candidates
from longgame.worlds.truth import engagement


def test_no_seed_is_both_developed_on_and_reported():
    assert not set(SEEDS["develop"]) & set(SEEDS["report"])


def test_a_shares_error_matches_its_spread_over_repeats():
    random, found = np.random.default_rng(0), []
    for _ in range(400):
        logging = random.normal(10, 5, 200)
        whole = random.normal(4, 2, 200)
        totals = logging + 0.5 * whole + random.normal(0, 1, 200)
        found.append(share(totals, logging, logging, logging + whole))
    means, errors = np.array(found).T
    assert means.mean() == pytest.approx(0.5, abs=0.005)
    assert errors.mean() == pytest.approx(means.std(), rel=0.15)
    assert share(logging, logging, logging, logging) is None


def test_item_means_credit_each_item_of_a_session_with_the_gap_after_it():
    rows = [
        (f"u{user}", item, time)
        for user in range(30)
        for item, time in [("a", 0), ("b", 60), ("c", 10_060), ("last", 50_060)]
    ]
    log = pl.DataFrame(
        [*rows, ("v", "rare", 0), ("v", "last", 9_000)], ["user", "item", "time"], orient="row"
    )
    expected = {"a": -np.log(10_000), "b": -np.log(10_000), "c": -np.log(40_000)}
    assert item_means(log) == pytest.approx(expected)


def test_new_cells_join_the_recorded_ones():
    old = [{"world": "taste", "seed": 1, "served": "a", "random": "b"}]
    rows = merged(
        merged(old, {"world": "taste", "seed": 1, "served": "c"}), {"world": "graded", "seed": 1}
    )
    assert rows == [
        {"world": "graded", "seed": 1, "random": "", "served": ""},
        {"world": "taste", "seed": 1, "random": "b", "served": "c"},
    ]


def test_what_needs_no_fit_is_worked_out_once(tmp_path):
    first = measure(Task("graded", 0, tmp_path, small=True, users=20), ["item means"])
    again = Task("graded", 0, tmp_path, small=True, users=20)
    again.world = None
    assert measure(again, ["item means"]) == first
    assert int(first["item means"].split("%")[0]) > 30


@pytest.mark.slow
def test_sardines_logging_policy_scores_as_it_does_through_its_own_wrappers():
    import sardine_task

    world = Sardine(0)
    ours = engagement(world.play(world.logging_policy, 30), "feedback")
    theirs = sardine_task.make_log(users=30)["reward"].sum() / 30
    assert abs(ours.mean - theirs) < 5 * np.sqrt(2) * ours.error


@pytest.mark.slow
def test_recsim_rewards_its_informed_rules():
    pytest.importorskip("recsim")
    for kale in True, False:
        world = Satisfaction(0, kale=kale)
        opposite = world.play(Satisfaction(0, kale=not kale).informed, 20).total("feedback")
        assert (world.play(world.informed, 20).total("feedback") > opposite).all()
    lists = InterestEvolution(0, n_users=5, list_length=3).logged().frame()
    watched = lists.group_by("request").agg((pl.col("feedback") > 0).sum(), pl.len())
    assert set(watched["feedback"]) == {0, 1}
    assert set(watched["len"]) == {3}


@pytest.mark.slow
def test_the_batched_policy_gives_the_lists_that_recommend_does(small_model):
    # The model knows only the first 60 of this world's items, so histories hold unknown ones too.
    world = replace(draw_world("feed-item", 0), days=8.0)
    policy, agreed = model_policy(small_model, world.item_ids), []

    def compared(request):
        lists, log = policy(request), request.history.frame() if request.history.tables else None
        for user, item, now in zip(request.users, lists[:, 0], request.now, strict=True):
            if log is not None:
                past = log.filter(user=f"u{user}").with_columns(user=pl.lit("fresh"))
                best = small_model.recommend("fresh", 1, new_events=past, at=int(now))
                agreed.append(best[0].item == world.item_ids[int(item)])
        return lists if len(agreed) % 2 else world.logging_policy(request)

    world.play(compared, 5)
    assert len(agreed) > 20
    assert np.mean(agreed) > 0.9  # near ties may fall either way in a batch of another size


@pytest.mark.slow
def test_at_strength_0_the_callers_order_stands(small_model):
    world = replace(draw_world("feed-item", 0, list_length=3), days=8.0)
    policy = model_policy(small_model, world.item_ids, strength=0, k=3, scores=ranker_candidates(9))
    ranked = world.play(lambda request: request.best(request.scores), 10)
    assert world.play(policy, 10).frame().equals(ranked.frame())
