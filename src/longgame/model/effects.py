"""Measuring the items' own effects on a training period, a range of users at a time."""

from typing import NamedTuple

import numpy as np

from longgame.core.cluster import spread
from longgame.core.stages import counted
from longgame.state.feature_context import FeatureContext, some_rows
from longgame.value.item_effects import Controls, Effects, Evidence, item_effects
from longgame.value.returns import ReturnTable

_CHUNK = 100_000
_MOST_EVENTS = 4_000_000


class _Material(NamedTuple):
    scene: FeatureContext
    vectors: np.ndarray
    tables: list[ReturnTable]
    log_gap: np.ndarray
    usual_value: float
    users: np.ndarray


def measure_effects(
    scene: FeatureContext,
    vectors: np.ndarray,
    tables: list[ReturnTable],
    settled: np.ndarray,
    churn_horizon: float,
    ray: str | None,
) -> Effects:
    """The first outcome is the feedback and the last the return; the rest lend their precision."""
    timeline, sessions = scene.timeline, scene.timeline.sessions
    rows = some_rows(np.flatnonzero(np.repeat(settled, sessions.length)), _MOST_EVENTS)
    n_chunks = -(-len(rows) // _CHUNK)
    fair_sample = rows[::n_chunks]
    returns = tables[-1].at(fair_sample)
    material = _Material(
        scene,
        vectors,
        tables,
        log_gap=np.log(sessions.gap.clip(1, churn_horizon)),
        usual_value=returns.reward.mean() / max(1 - returns.discount.mean(), 1e-3),
        users=np.unique(timeline.user[sessions.first]),
    )
    controls = Controls.of(*_states_and_outcomes(fair_sample, material))
    chunks = spread(ray, _evidence, np.array_split(rows, n_chunks), material, controls)
    chunks = counted("Measuring the items' effects", chunks, n_chunks)
    return item_effects(chunks, len(vectors), 4 + len(tables))


def _evidence(rows: np.ndarray, material: _Material, controls: Controls) -> Evidence:
    timeline = material.scene.timeline
    # Not the code's parity: codes shift when users join in the held-out period.
    half = np.searchsorted(material.users, timeline.user[rows]) % 2
    residuals = controls.residuals(*_states_and_outcomes(rows, material))
    return Evidence(timeline.item[rows], half, residuals)


def _states_and_outcomes(rows: np.ndarray, material: _Material) -> tuple[np.ndarray, np.ndarray]:
    scene, timeline = material.scene, material.scene.timeline
    session = timeline.session_of(rows)
    returns = [table.at(rows) for table in material.tables]
    columns = [
        scene.encoders.state.liking(timeline.feedback[rows]),
        material.log_gap[session],
        np.log1p(timeline.sessions.last[session] - rows),
        returns[0].own_session,
        *(each.reward + each.discount * material.usual_value for each in returns),
    ]
    return scene.before(rows, material.vectors).states, np.column_stack(columns)
