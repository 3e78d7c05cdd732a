"""Fitting the relevance model on logs whose rules are known."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from longgame.core.errors import DivergenceError, StorageError
from longgame.data.timeline import Split, Timeline
from longgame.state.pooled import Requests
from longgame.state.relevance import fit_relevance
from longgame.state.relevance.examples import some_runs
from longgame.state.relevance.feedback import head_logits
from longgame.state.relevance.sequence import states
from longgame.state.relevance.windows import packed, read_windows

pytestmark = pytest.mark.slow

MINUTE = 60_000_000
GENRES, ITEMS = 6, 60
FEATURES = (np.eye(GENRES) - 1 / GENRES)[np.arange(ITEMS) % GENRES]


def genre_log(users=400, length=30):
    """Four times in five, the genre is the one after the last. A user clicks their favourite
    genre, though nothing at all just after genre 0."""
    random = np.random.default_rng(0)
    shape = users, length
    jumps = np.where(random.random(shape) < 0.8, 1, random.integers(GENRES, size=shape))
    genre = (random.integers(GENRES, size=(users, 1)) + jumps.cumsum(1)) % GENRES
    item = genre + GENRES * random.integers(ITEMS // GENRES, size=shape)
    clicked = genre % 2 == np.arange(users)[:, None] // 2 % 2
    clicked[:, 1:] &= genre[:, :-1] != 0
    time = random.integers(10_000, size=(users, 1)) + np.arange(length)
    user = np.repeat(np.arange(users, dtype=np.int32), length)
    columns = item.astype(np.int32), time * MINUTE, user, clicked.astype(np.float32)
    return Timeline(user, *(column.ravel() for column in columns))


def tastes(users):
    return (users[:, None] // 2 % 2 - 0.5) * 2


def fit(timeline, held_out=0.2, features=FEATURES, **settings):
    users = np.arange(timeline.user.max() + 1)
    return fit_relevance(
        timeline,
        Split.of(timeline.time, held_out),
        n_items=len(features),
        item_features=features,
        user_features=tastes(users),
        context=np.zeros((len(timeline), 0)),
        halves=users % 2,
        **{"steps": 4, "seed": 0} | settings,
    )


def asked(model, timeline):
    requests = Requests.before(timeline, np.arange(len(timeline)))
    context = np.zeros((len(timeline), 0))
    return model.encode(timeline, requests, tastes(timeline.user), context), timeline, requests


def assert_same(ours, theirs):
    theirs = theirs.to_saved("")[1]
    for name, array in ours.to_saved("")[1].items():
        np.testing.assert_allclose(array, theirs[name], atol=1e-3, err_msg=name)


LOG, SMALL = genre_log(), genre_log(40)


@pytest.fixture(scope="module")
def fitted():
    return fit(LOG, steps=120)


def test_it_learns_the_rule_and_reports_it_beside_simple_models(fitted):
    models = json.loads(json.dumps(fitted.report, allow_nan=False))["models"]
    assert set(models) == {"model", "popularity", "buy again", "item to item"}
    best = (0.8 + 0.2 / GENRES) * 29 / 30 + 1 / GENRES / 30
    assert models["model"]["hit_rate"]["mean"] == pytest.approx(best, abs=0.06)
    assert models["popularity"]["hit_rate"]["mean"] == pytest.approx(1 / GENRES, abs=0.06)


def test_draws_match_the_logged_behaviour_without_remembering_it(fitted):
    drawn = fitted.served.draws(*asked(fitted.served, LOG), 20, np.random.default_rng(0))
    rows = np.flatnonzero(np.arange(len(LOG)) % 30 > 0)
    follows = (drawn[rows] - LOG.item[rows - 1, None]) % GENRES == 1
    assert follows.mean() == pytest.approx(0.8 + 0.2 / GENRES, abs=0.04)
    # Within its genre, the logged item is one of ten that were equally likely.
    same_genre = (drawn - LOG.item[:, None]) % GENRES == 0
    assert (drawn == LOG.item[:, None]).sum() / same_genre.sum() == pytest.approx(0.1, abs=0.015)


def test_the_heads_learn_taste_recent_history_and_what_an_item_does_to_later_feedback(fitted):
    arguments, half = asked(fitted.served, LOG), LOG.user % 2
    expected = fitted.served.feedback(*arguments, LOG.item[:, None], half).now[:, 0]
    truth = (LOG.feedback - LOG.feedback.mean()) / LOG.feedback.std()
    assert np.mean((expected - truth) ** 2) < 0.1
    items = np.tile([0, 2], (len(LOG), 1))
    later = fitted.served.feedback(*arguments, items, half).later
    spoilt, unspoilt = later[tastes(LOG.user)[:, 0] > 0].mean(0)
    assert spoilt < unspoilt - 0.05


def test_a_new_item_is_placed_by_its_features(fitted):
    model = fitted.served.with_new_items(FEATURES[:GENRES])
    best = model.scores(*asked(model, LOG))[:, ITEMS:].argmax(1)
    rows = np.flatnonzero(np.arange(len(LOG)) % 30 > 0)
    assert ((best[rows] - LOG.item[rows - 1]) % GENRES == 1).mean() > 0.9


def test_numpy_serves_what_jax_trained(fitted):
    model, requests = fitted.served, Requests.before(SMALL, np.arange(len(SMALL)))
    chunks, head = packed(requests), model.heads[0]
    side = tastes(SMALL.user)[chunks.members]
    past, windows = read_windows(SMALL, requests, side, chunks, model.feedback_scale)
    real = chunks.members >= 0
    trained = jax.jit(states, static_argnums=0)(jnp, model.weights, model.vectors[past], windows)
    served = asked(model, SMALL)[0].fast[chunks.members]
    np.testing.assert_allclose(served[real], np.asarray(trained)[real], atol=1e-3)
    inputs = head.weights, head.vectors[past], windows
    candidates = head.vectors[SMALL.item[chunks.members]][:, :, None]
    one = jax.jit(head_logits, static_argnums=0)(jnp, *inputs, candidates)
    several = head_logits(np, *inputs, candidates.repeat(2, axis=2))
    np.testing.assert_allclose(several[:, :, 1:], one, atol=1e-3, rtol=1e-3)


def test_only_the_served_model_knows_the_test_period():
    late = SMALL.time >= Split.of(SMALL.time, 0.2).test
    changed = replace(
        SMALL,
        item=np.where(late, 5, SMALL.item),
        feedback=np.where(late, 1 - SMALL.feedback, SMALL.feedback),
    )
    first, second = fit(SMALL), fit(changed)
    assert_same(first.judged, second.judged)
    assert np.abs(first.served.vectors - second.served.vectors).max() > 0.01
    assert second.served.ranking.prior[-1].argmax() == 5


def test_the_model_to_tune_with_does_not_remember_the_validation_period():
    split = Split.of(SMALL.time, 0.2)
    middle = (SMALL.time >= split.validation) & (SMALL.time < split.test)
    first, second = fit(SMALL), fit(replace(SMALL, item=np.where(middle, 5, SMALL.item)))

    def same_counts(one, other):
        return all(map(np.array_equal, one.ranking.statistics, other.ranking.statistics))

    assert same_counts(first.tuned, second.tuned) and not same_counts(first.judged, second.judged)


def test_a_head_never_sees_the_other_half_s_feedback():
    odd = np.flatnonzero(SMALL.user % 2)
    feedback = SMALL.feedback.copy()
    feedback[odd] = feedback[odd].reshape(-1, 30)[:, ::-1].ravel()
    # With whole users held out, the reversal keeps the feedback's mean and spread.
    timeline = replace(SMALL, time=np.arange(len(SMALL)) * MINUTE)
    first, second = (fit(replace(timeline, feedback=x)).served for x in (SMALL.feedback, feedback))
    np.testing.assert_allclose(first.heads[0].vectors, second.heads[0].vectors, atol=1e-4)
    assert np.abs(first.heads[1].vectors - second.heads[1].vectors).max() > 0.01


def test_an_interrupted_fit_continues_to_the_same_model(tmp_path):
    path, whole, resumed = tmp_path / "checkpoint", [], []
    expected = fit(SMALL, steps=12, callback=whole.append)

    def interrupt_at(step):
        def callback(progress):
            resumed.append(progress.step)
            if progress.step == step:
                raise KeyboardInterrupt

        return callback

    for progress in (whole[0], whole[len(whole) // 2]):
        with pytest.raises(KeyboardInterrupt):
            fit(SMALL, steps=12, checkpoint=path, callback=interrupt_at(progress.step))
    found = fit(SMALL, steps=12, checkpoint=path, callback=interrupt_at(None))
    assert resumed == [progress.step for progress in whole]
    assert_same(found.served, expected.served)
    assert_same(fit(SMALL, seed=1, checkpoint=path).served, fit(SMALL, seed=1).served)
    path.write_bytes(b"cut off")
    with pytest.raises(StorageError, match="Delete it"):
        fit(SMALL, checkpoint=path)


@pytest.mark.parametrize("users", [1, 3])
@pytest.mark.parametrize("held_out", [0, 0.2])
@pytest.mark.parametrize("feedback", ["given", "none", "constant"])
def test_a_tiny_log_works(users, held_out, feedback):
    timeline = genre_log(users, 30 // users)
    if feedback != "given":
        filler = np.nan if feedback == "none" else 1
        timeline = replace(timeline, feedback=np.full(30, filler, np.float32))
    found = fit(timeline, held_out, features=np.zeros((ITEMS, 0)), steps=3000)
    json.dumps(found.report, allow_nan=False)
    arguments = asked(found.served, timeline)
    expected = found.served.feedback(*arguments, timeline.item[:, None], timeline.user % 2).now
    assert np.isfinite(found.served.scores(*arguments)).all() and np.isfinite(expected).all()
    assert expected.any() == (feedback == "given")


def test_a_loss_that_is_not_finite_stops_the_fit():
    with pytest.raises(DivergenceError, match="sequence model"):
        fit(SMALL, features=np.full((ITEMS, 1), np.nan))


def test_a_large_log_is_sampled_in_runs():
    rows = some_runs(np.arange(5, 100_000), 3200, np.random.default_rng(0))
    assert 3150 < len(rows) <= 3200 and (np.diff(rows) > 0).all()
    assert (np.diff(rows) > 1).sum() < 100 and np.ptp(rows) > 80_000
