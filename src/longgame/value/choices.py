"""Logged events as little experiments: the item shown, beside others that might have been.

The others are drawn from the reconstructed behaviour. With their mean taken from φ, and the
baseline from the outcome, an error in either model counts only at second order (the R-learner of
Nie and Wager 2021).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from longgame.core.cluster import spread
from longgame.core.stages import counted
from longgame.state.feature_context import FeatureContext, chunks
from longgame.value.baseline import exposure_controls, history_controls
from longgame.value.features import Pairs, ValueFeatures
from longgame.value.outcomes import Observed, OutcomeRule
from longgame.value.regression import PROBES, Evidence
from longgame.value.rewards import RewardFunction

OTHERS, FOLDS = 7, 4
CONTRAST = np.array([1] + [-1 / OTHERS] * OTHERS, "f4")  # the shown item less the others' mean
_FULL_WEIGHT = 20  # events; a longer session's later ones count for less
_ROWS_AT_ONCE = 16_384


class Choices(NamedTuple):
    """One row an event. In `pairs`, the first of a row's items is the one that was shown."""

    rows: np.ndarray  # of the timeline
    user: np.ndarray
    session: np.ndarray
    weight: np.ndarray
    attention: np.ndarray  # that of the item's position, against the first's
    pairs: Pairs
    controls: np.ndarray
    observed: Observed

    def select(self, which: np.ndarray | slice) -> "Choices":
        return Choices._make(
            each[which] if isinstance(each, np.ndarray) else each.select(which)  # type: ignore[attr-defined]
            for each in self
        )


class ChoiceSource(NamedTuple):
    """Where choices come from. `fold` is by user; without it, nobody was trained on."""

    log: FeatureContext
    item_vectors: np.ndarray
    features: ValueFeatures
    rule: OutcomeRule
    attention: np.ndarray  # by position, from the first
    function: RewardFunction | None = None
    fold: np.ndarray | None = None
    seed: int = 0


def gather(
    source: ChoiceSource,
    rows: np.ndarray,
    uncensored: np.ndarray,
    end: np.ndarray | int,
    ray: str | None = None,
) -> tuple[Choices, int]:
    """The choices at `rows`, and how many of their controls lead: those of the user's activity."""
    log, timeline = source.log, source.log.timeline
    parts = source.rule.by_session(timeline, source.function, log.metrics)
    tasks = [rows[part] for part in chunks(len(rows), _ROWS_AT_ONCE)]
    done = spread(ray, _beside_others, tasks, source._replace(function=None))
    pairs, states = zip(*counted("Comparing items", done, len(tasks)), strict=True)
    history = history_controls(source.rule, timeline, rows, parts, log.metrics)
    exposure = exposure_controls(log, rows, source.features)
    session, (tie, after) = timeline.session_of(rows), (each[rows] for each in timeline.ties)
    score = np.zeros(len(rows))
    if log.score is not None:  # the list's mean, which says what the ranker knew of the moment
        so_far = np.append(0, np.nan_to_num(log.score).cumsum(dtype="f8"))
        score = (so_far[after] - so_far[tie]) / (after - tie)
    place = np.zeros(len(rows), int) if log.position is None else log.position[rows] - 1
    requests = after - timeline.sessions.first[session]
    if timeline.passed_over is not None:
        requests = requests / (after - tie)
    choices = Choices(
        rows=rows,
        user=timeline.user[rows],
        session=session,
        weight=np.minimum(_FULL_WEIGHT / requests, 1).astype("f4"),
        attention=source.attention[place.clip(0, len(source.attention) - 1)].astype("f4"),
        pairs=Pairs(*map(np.concatenate, zip(*pairs, strict=True))),
        controls=np.column_stack([history, score.astype("f4"), exposure, np.concatenate(states)]),
        observed=source.rule.observe(timeline, rows, parts, uncensored, log.metrics, end),
    )
    return choices, history.shape[1] + 1


def _beside_others(rows: np.ndarray, source: ChoiceSource) -> tuple[Pairs, np.ndarray]:
    """The pairs, and the controls that come from the state."""
    timeline, relevance = source.log.timeline, source.log.encoder.relevance
    batch = source.log.before(rows, source.item_vectors)
    assert relevance is not None and batch.sequence is not None
    past = batch.sequence, timeline, batch.requests
    random = np.random.default_rng([source.seed, *rows[:1]])
    items = np.column_stack([timeline.item[rows], relevance.draws(*past, OTHERS, random)])
    half = None if source.fold is None else source.fold[timeline.user[rows]] % 2
    pairs = source.features.pairs(batch, items, relevance, half)
    # What the others are like says what the behaviour would do here, and nothing of what it did.
    offered = pairs.relations[:, 1:].mean(axis=1)
    known = batch.counts, batch.user, batch.context, pairs.factors, offered, batch.sequence.fast
    return pairs, np.hstack(known, dtype="f4")


def evidence_of(
    features: ValueFeatures,
    choices: Choices,
    residuals: np.ndarray,
    *,
    together: np.ndarray | None = None,
    level: float = 0.0,
) -> Evidence:
    """The regression's sums. Rows with one value of `together` (a session's) share their credit."""
    together = choices.session if together is None else together
    size, shared = features.size, features.shared
    gram, moments = np.zeros((size, size)), np.zeros((size, residuals.shape[1]))
    scatter = np.zeros((len(range(shared)[PROBES]), residuals.shape[1]))
    cuts = np.unique(np.searchsorted(choices.user, choices.user[::_ROWS_AT_ONCE]))
    for start, stop in zip(cuts, [*cuts[1:], None], strict=False):
        part = slice(start, stop)
        pairs, root = choices.pairs.select(part), np.sqrt(choices.weight[part])
        scale = root * choices.attention[part]
        dense = features.mixed(pairs, CONTRAST) * scale[:, None]
        dense[:, -1] = level * root
        slot = features.slot[features.known(pairs.items)]
        row, column = np.nonzero(slot >= 0)
        cells = CONTRAST[column] * scale[row], (row, slot[row, column])
        items = sparse.csr_array(cells, (len(slot), size - shared))
        weighted = residuals[part] * root[:, None]
        moments += np.vstack([dense.T @ weighted, items.T @ weighted])
        products = (dense[:, PROBES, None] * weighted[:, None]).reshape(len(dense), -1)
        scatter += ((summing(choices.user[part]) @ products) ** 2).sum(0).reshape(scatter.shape)

        joined = summing(together[part])
        dense, items = (joined @ dense).astype(np.float64), joined @ items
        cross = items.T @ dense
        gram[:shared, :shared] += dense.T @ dense
        gram[shared:, :shared] += cross
        gram[:shared, shared:] += cross.T
        gram[shared:, shared:] += (items.T @ items).toarray()
    # The others' mean is itself noisy, which adds to the Gram matrix and not to the signal.
    return Evidence(gram * OTHERS / (OTHERS + 1), moments, scatter)


def summing(labels: np.ndarray) -> sparse.csr_array:
    """The matrix that adds up each run of equal labels."""
    bounds = np.append(np.flatnonzero(np.diff(labels, prepend=labels[:1] - 1)), len(labels))
    ones = np.ones(len(labels), np.float32)
    return sparse.csr_array((ones, np.arange(len(labels)), bounds), (len(bounds) - 1, len(labels)))
