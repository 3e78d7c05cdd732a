"""The relevance model's parts with random weights, each against an answer reached another way."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.data.timeline import Timeline
from longgame.state.pooled import Requests
from longgame.state.relevance import Relevance
from longgame.state.relevance.blend import SIGNALS, Blend
from longgame.state.relevance.calibration import choose_weights
from longgame.state.relevance.feedback import HEAD_DIMS, Head, HeadWeights
from longgame.state.relevance.neighbours import ItemStatistics
from longgame.state.relevance.personal import PERSONAL, personal_signals
from longgame.state.relevance.report import measure, top_items
from longgame.state.relevance.sequence import DIMS, SequenceWeights, normal
from longgame.state.relevance.trend import TREND, Arrivals

MINUTE = 60_000_000
SCALE = np.array([0.0, 1.0])


def random_log(lengths, n_items, seed=0):
    """A third of the events share the time of the one before, and a fifth have no feedback."""
    random = np.random.default_rng(seed)
    user = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    gaps = random.choice([0, 1, 500], len(user))
    time = np.concatenate([part.cumsum() for part in np.split(gaps, np.cumsum(lengths)[:-1])])
    session = np.cumsum((gaps > 30) | (np.diff(user, prepend=-1) > 0)).astype(np.int32)
    item = (n_items * random.random(len(user)) ** 2).astype(np.int32)
    feedback = np.where(random.random(len(user)) < 0.2, np.nan, random.normal(size=len(user)))
    return Timeline(user, item, time * MINUTE, session, feedback.astype(np.float32))


def random_model(timeline, n_items):
    random, end = np.random.default_rng(1), timeline.time.max() + 1

    def shaken(weights):
        return type(weights)(*(x + normal(random, *x.shape, sd=0.05) for x in weights))

    statistics = ItemStatistics.of(timeline, n_items, end)
    trend = Arrivals.of(timeline, n_items, end).until(end)
    weights = np.append(1, random.normal(0, 0.3, len(SIGNALS) - 1))
    heads = [
        Head(
            shaken(HeadWeights.new(32, 32, 0.0, random)),
            normal(random, n_items + 1, HEAD_DIMS, sd=0.5),
            np.array([-2, 2], np.float32),
        )
        for _ in range(2)
    ]
    return Relevance(
        shaken(SequenceWeights.new(32, 32, random)),
        normal(random, n_items, DIMS, sd=0.1),
        SCALE,
        Blend.of(weights, trend, statistics, SCALE),
        Blend.of(weights, trend, statistics.without_neighbours(), SCALE),
        tuple(heads),
    )


LOG = random_log([1, 2, 700, 5, 60, 1, 30], 40)
ROWS = np.arange(len(LOG))


@pytest.fixture(scope="module")
def model():
    return random_model(LOG, 40)


def asked(model, timeline, rows):
    requests = Requests.before(timeline, rows)
    features, context = np.sin(timeline.user[rows, None]), np.cos(timeline.time[rows, None])
    return model.encode(timeline, requests, features, context), timeline, requests


def answers(model, timeline, rows):
    arguments, items = asked(model, timeline, rows), np.tile([3, 0, 39], (len(rows), 1))
    feedback = model.feedback(*arguments, items)
    return np.hstack([arguments[0].slow, arguments[0].fast, model.scores(*arguments), *feedback])


def test_a_request_alone_gets_what_it_gets_among_a_whole_log(model):
    together, some = answers(model, LOG, ROWS), np.append(ROWS[::-23], [0, 1, 2, 3])
    alone = np.vstack([answers(model, LOG, ROWS[row : row + 1]) for row in some])
    np.testing.assert_allclose(alone, together[some], atol=1e-3)
    np.testing.assert_allclose(answers(model, LOG, some), together[some], atol=1e-3)


@pytest.mark.parametrize("minute", [1, 2000, 5000, 90_000])
def test_nothing_changes_when_later_or_simultaneous_events_do(model, minute):
    time = LOG.time[LOG.time >= minute * MINUTE].min()
    later, kept = LOG.time >= time, LOG.time <= time
    changed = replace(
        LOG,
        item=np.where(later, (LOG.item + 7) % 40, LOG.item),
        feedback=np.where(later, np.float32(3), LOG.feedback),
        time=np.where(kept, LOG.time, 2 * LOG.time),
    )
    before, after = answers(model, LOG, ROWS), answers(model, changed, ROWS)
    np.testing.assert_allclose(after[kept], before[kept], atol=1e-3)
    assert np.abs(after - before)[~kept].max(1).min() > 0.01


def test_the_slow_state_holds_through_a_session_and_the_fast_one_moves(model):
    encoded, _, requests = asked(model, LOG, ROWS)
    first = LOG.sessions.first[LOG.session_of(ROWS)]
    np.testing.assert_allclose(encoded.slow, encoded.slow[first], atol=1e-3)
    moved = np.abs(encoded.fast - encoded.fast[first]).max(1) > 0.01
    assert (moved == (requests.end > requests.opening)).all()


def test_users_with_no_history_differ_by_their_features(model):
    empty, requests = LOG.select(slice(0)), Requests(*np.zeros((4, 2), np.int64))
    encoded = model.encode(empty, requests, np.array([[1.0], [-1.0]]), np.zeros((2, 1)))
    scores = model.scores(encoded, empty, requests)
    assert np.isfinite(scores).all() and np.abs(scores[0] - scores[1]).max() > 0.01
    np.testing.assert_allclose(model.retrieval(encoded) @ model.keys, scores, atol=1e-4)
    assert np.isfinite(model.feedback(encoded, empty, requests, np.zeros((2, 3), int))).all()
    assert model.draws(encoded, empty, requests, 3, np.random.default_rng(0)).shape == (2, 3)
    assert answers(model, LOG, ROWS[:0]).shape[0] == 0


def test_listed_items_score_as_in_the_whole_catalogue_and_unknown_ones_work(model):
    strange = replace(LOG, item=np.select([ROWS % 5 == 0, ROWS % 7 == 0], [-1, 10**6], LOG.item))
    arguments = asked(model, strange, ROWS)
    items = np.random.default_rng(0).integers(40, size=(len(LOG), 9))
    whole = np.take_along_axis(model.scores(*arguments), items, 1)
    np.testing.assert_allclose(model.scores(*arguments, items), whole, atol=1e-3)
    unknown = np.tile([-1, 40], (len(LOG), 1))
    grown = model.with_new_items(np.zeros((1, 0)))
    blank = grown.scores(*asked(grown, strange, ROWS))[:, [40, 40]]
    np.testing.assert_allclose(model.scores(*arguments, unknown), blank, atol=1e-3)
    assert np.isfinite(model.feedback(*arguments, unknown)).all()
    assert model.draws(*arguments, 4, np.random.default_rng(0)).max() < 40


def test_each_half_is_answered_by_the_other_head(model):
    arguments, items, half = asked(model, LOG, ROWS), LOG.item[:, None], LOG.user % 2
    each = [replace(model, heads=(head,)).feedback(*arguments, items).now for head in model.heads]
    crossed = np.where(half[:, None] == 0, each[1], each[0])
    np.testing.assert_allclose(model.feedback(*arguments, items, half).now, crossed, atol=1e-3)
    np.testing.assert_allclose(model.feedback(*arguments, items).now, np.mean(each, 0), atol=1e-3)


def test_saving_and_pickling_change_nothing(model, tmp_path):
    write_archive(tmp_path / "saved", Archive("test", 1, *model.to_saved("relevance")))
    saved = read_archive(tmp_path / "saved", "test", 1)
    loaded = Relevance.from_saved(saved.meta, saved.arrays, "relevance")
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(answers(copy, LOG, ROWS), answers(model, LOG, ROWS), atol=1e-4)
        ours, its = (
            m.draws(*asked(model, LOG, ROWS), 2, np.random.default_rng(0)) for m in (model, copy)
        )
        assert (ours == its).mean() > 0.99


@pytest.mark.parametrize("n_items", [40, 6000])
def test_draws_follow_the_softmax_of_the_scores(n_items):
    timeline = random_log([300, 3000], n_items)
    model = random_model(timeline, n_items)
    model = replace(model, ranking=model.behaviour)
    requests = Requests(*np.tile([[0], [300], [300], [timeline.time.max() + 1]], 128 * 20))
    encoded = model.encode(timeline, requests, *np.zeros((2, len(requests.now), 1)))
    drawn = model.draws(encoded, timeline, requests, 4, np.random.default_rng(0)).ravel()
    chances = softmax(model.scores(encoded.select([0]), timeline, requests.select([0]))[0])
    groups = np.argsort(np.argsort(chances)) * 4 // n_items
    groups[timeline.item[280:300]] = 4
    expected = np.bincount(groups, chances)
    error = np.sqrt(expected * (1 - expected) / len(drawn))
    found = np.bincount(groups[drawn], minlength=5) / len(drawn)
    assert (np.abs(found - expected) < 5 * error + 0.005).all()


def test_the_trend_is_a_fading_count_of_earlier_events():
    trend = Arrivals.of(LOG, 40, LOG.time.max() + 1).until(LOG.time.max())
    for time, signals in list(zip(*trend, strict=True))[::9]:
        past = LOG.select(LOG.time < time)
        age = (past.time[:, None] < past.time).sum(1)
        counts = np.bincount(past.item, 0.5 ** (age / (0.1 * len(LOG))), 40)
        season = signals[:, TREND.index("popular this season")]
        np.testing.assert_allclose(season, np.log(counts + 0.3), atol=1e-4)
        assert (signals[:, TREND.index("never had")] == (counts == 0)).all()


def test_repeats_and_neighbours_on_a_log_worked_by_hand():
    """Item 0 is had every ten days, in baskets with item 1 the first time and 2 the last."""
    day = np.array([0, 0, 0, 10, 20, 20])
    item = np.array([0, 0, 1, 0, 0, 2])
    timeline = Timeline(0 * day, item, day * 1440 * MINUTE, day, np.full(6, np.nan))
    statistics = ItemStatistics.of(timeline, 4, 10**15)
    requests = Requests(*np.array([[0, 6, 6, at * 1440 * MINUTE] for at in (21, 30, 90)]).T)
    personal = personal_signals(timeline, requests, statistics, SCALE)
    entries = personal.entries_of(np.tile([0, 1, 2, 3], (3, 1)))
    assert (entries[:, :3] >= 0).all() and (entries[:, 3] == -1).all()
    signals = dict(zip(PERSONAL, np.moveaxis(personal.signals[entries[:, :3]], 2, 0), strict=True))
    np.testing.assert_allclose(np.exp(signals["times had"][0]), [3, 1, 1], rtol=1e-4)
    np.testing.assert_allclose(signals["due"][:, 0], [0, 1, 0], atol=0.01)
    assert signals["had last"][0].tolist() == [1, 0, 1]
    assert (signals["follows the latest"][0] > 0).tolist() == [True, False, True]


def test_the_blend_recovers_the_weights_that_made_the_events(model):
    """Each user's last event is drawn from a known blend."""
    timeline, random = random_log([8] * 3000, 40), np.random.default_rng(0)
    rows, end = np.arange(7, len(timeline), 8), timeline.time.max() + 1
    trend, statistics = Arrivals.of(timeline, 40, end).at(end), ItemStatistics.of(timeline, 40, end)
    planted = {"sequence": 1.3, "popular ever": 0.5, "had before": -1.0}
    truth = np.array([planted.get(name, 0.0) for name in SIGNALS])
    encoded, _, requests = asked(model, timeline, rows)

    def chances(weights):
        blend = Blend.of(weights, trend, statistics, SCALE)
        return softmax(blend.scores(encoded.fast, model.vectors, timeline, requests, None), 1)

    true = chances(truth)
    timeline.item[rows] = (np.log(true) + random.gumbel(size=true.shape)).argmax(1)
    found = choose_weights(
        encoded.fast, model.vectors, timeline, rows, trend, statistics, SCALE, random
    )
    assert found[0] == pytest.approx(1.3, abs=0.15)
    # The divergence of a maximum-likelihood fit is about parameters ÷ (2 × events).
    assert (true * np.log(true / chances(found))).sum(1).mean() < 2 * len(SIGNALS) / len(rows)


@pytest.mark.parametrize("n_items", [4, 10, 50, 500])
def test_top_items_are_those_of_a_full_sort(n_items):
    scores = np.random.default_rng(0).integers(20, size=(30, n_items)).astype(np.float32)
    scores[scores < 5] = -np.inf
    order = np.argsort(-scores, axis=1, kind="stable")[:, :10]
    order[np.take_along_axis(scores, order, 1) < 0] = -2
    assert (top_items(scores)[:, :n_items] == order).all()


def test_intervals_count_users_and_not_events():
    lists, logged = np.tile(np.arange(10), (100, 1)), np.repeat([2, 99], 50)
    once = measure(lists, logged, np.arange(100), 40)
    users = np.tile(np.arange(100), 9)
    repeated = measure(np.tile(lists, (9, 1)), np.tile(logged, 9), users, 40)
    assert once["hit_rate"] == pytest.approx({"mean": 0.5, "low": 0.4, "high": 0.6}, abs=1e-3)
    assert repeated["hit_rate"] == pytest.approx(once["hit_rate"])
    assert (once["ndcg"]["mean"], once["coverage"]) == pytest.approx((0.25, 0.25))
