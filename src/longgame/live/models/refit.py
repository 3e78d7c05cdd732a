"""`refit`: the next model, from the present one and the store. From cron, it is the whole loop."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.core.stages import logger
from longgame.io.sources import Source
from longgame.live.clock import DAY
from longgame.live.models import files, refit_log
from longgame.live.models.canary import review
from longgame.live.models.continuing import continued
from longgame.live.models.promotion import (
    checked_share,
    deployment_of,
    existing,
    require_overlap,
    unpromoted,
)
from longgame.live.store import Store, registry
from longgame.model.evaluate import read_like
from longgame.model.fit import read_tables
from longgame.model.fitted import Fitted
from longgame.model.fitting.launch import Launch
from longgame.model.fitting.learn import judged_model, lay_groundwork, scorer_of
from longgame.model.fitting.prepare import SideTables
from longgame.model.fitting.resource_checks import require_room_to_fit
from longgame.model.model import Model
from longgame.model.run_folder import claimed
from longgame.model.settings import FitSettings
from longgame.ranking.candidates import Query
from longgame.ranking.pipeline import rank
from longgame.ranking.scorer import ValueScorer
from longgame.value.rewards import RewardFunction

_MOST_GROWTH, _MOST_AGE = 0.1, 30 * DAY  # since the last whole fit
_RELEVANCE_KEPT = 0.8  # of the hit rate of recent popularity
_PROBE_USERS = 500
_NARROWING = 5  # how many times fewer items may lead users' lists


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


class _Given(NamedTuple):
    log: Source | None
    items: Source | None
    users: Source | None
    function: RewardFunction | None
    settings: dict[str, Any]


@dataclass(frozen=True)
class Refit:
    """What `refit` did.

    Attributes:
        model: The new model.
        version: Its version.
        parent: The version that it continues.
        whole: Whether it was fitted from the start, and not only added to.
        checks: For each, its `name`, whether it `passed`, and a sentence of `detail`.
        canary: What was done about the canary that was running, if there was one.
        promoted: The share of the users that the new model was given: 0 if it was not promoted.
    """

    model: Model
    version: str
    parent: str
    whole: bool
    checks: list[Check]
    canary: str | None
    promoted: float


def refit(
    store: str,
    *,
    out: str | Path | None = None,
    promote: bool = False,
    canary: float = 0.1,
    whole: bool = False,
    model: Model | str | Path | None = None,
    log: Source | None = None,
    items: Source | None = None,
    users: Source | None = None,
    reward: RewardFunction | None = None,
    **settings: Any,
) -> Refit:
    """Make the next model, from the present one and the store's traffic.

    The traffic is added to the present model, which is quick. Once it has grown by a tenth or aged
    30 days since its last whole fit, or if a table or a setting is given, it is fitted whole.

    Args:
        store: The store's URL. It may be in use.
        out: A folder to save the new model in.
        promote: First decide on any canary that is running. Then, if none is left and the new
            model passes its checks, start one with it.
        canary: The share of users that it starts with. 1 promotes it at once.
        whole: Fit from the start, however little is new.
        model: The model to continue. By default it is the one that the store serves.
        log: The original log. Without it, the events that the model keeps are used.
        items: An item table, in place of what the model keeps.
        users: A user table, in place of what the model keeps.
        reward: The function that the model was fitted with, if any.
        **settings: Those of `fit` that are to differ from the present model's.

    Returns:
        The new model, its checks, and what was promoted.
    """
    share = checked_share(canary)
    with closing(existing(store)) as opened, claimed(out) as folder:
        said = review(opened, store) if promote else None
        parent, version = _present(opened, model)
        # Read now, since `out` may be the very folder that the service was started with.
        before = unpromoted(opened) if promote else []
        given = _Given(log, items, users, reward, settings)
        fitted = _next(opened, parent, version, given, folder, whole=whole)
        if folder:
            Model(fitted)._write(folder)
        new, checks, promoted = files.version_of(fitted), checked(opened, fitted, parent), 0.0
        if promote and all(check.passed for check in checks):
            state, entry = deployment_of(opened), files.copied(fitted, new)
            if not state.promoted and not before:
                before = [files.copied(parent, version)]
            if not state.canary and state.model != new:
                before = [] if state.promoted else before
                opened.database.write(lambda each: registry.put(each, entry, share, before=before))
                promoted = canary
    return Refit(
        Model(fitted), new, version, fitted.report["refit"]["whole"], checks, said, promoted
    )


def checked(store: Store, new: Fitted, parent: Fitted) -> list[Check]:
    """What can be known against a model before any user meets it."""
    rows, variety, earlier = new.report["refit"]["new_rows"], _variety(new), _variety(parent)
    try:
        require_overlap(store, new, parent)
        overlap = Check("catalogue", True, "It knows the items in the latest traffic.")
    except InputError as error:
        overlap = Check("catalogue", False, str(error))
    return [
        Check("traffic", rows > 0, f"The store has {rows:,} rows that the last model lacked."),
        Check(
            "variety",
            _NARROWING * variety >= min(earlier, _NARROWING**2),
            f"In effect {variety:.0f} items fill its users' lists, against {earlier:.0f} before.",
        ),
        overlap,
        *(_judged(new) if new.report["refit"]["whole"] else ()),
    ]


def _judged(new: Fitted) -> list[Check]:
    rates, verdict = new.report["hit_rate"], new.report["verdict"]
    is_stepped = bool(new.scorer.strength or new.scorer.departure)
    return [
        Check("verdict", verdict != "worse" or not is_stepped, f"Its verdict is {verdict!r}."),
        Check(
            "relevance",
            rates["behaviour"] >= _RELEVANCE_KEPT * rates["recent_popularity"],
            f"Its relevance has a hit rate of {rates['behaviour']:.1%}, and recent popularity "
            f"has {rates['recent_popularity']:.1%}.",
        ),
    ]


def _present(store: Store, given: Model | str | Path | None) -> tuple[Fitted, str]:
    if given is not None:
        return (fitted := files.fitted_of(given)), files.version_of(fitted)
    if not (version := deployment_of(store).model):
        raise InputError(
            f"{store.label} has no model to continue. Promote one, or name it with --model."
        )
    return files.fetch(store, version), version


def _next(
    store: Store, parent: Fitted, version: str, given: _Given, folder: Path | None, *, whole: bool
) -> Fitted:
    if parent.rule.name == "custom" and given.function is None:
        raise InputError(
            "This model was fitted with a reward function, which is code and so is not saved. "
            "Call longgame.live.refit from Python, and pass the same function as reward=."
        )
    own = {name: value for name, value in parent.settings.items() if value is not None}
    own.setdefault("log_kind", parent.report.get("step", {}).get("log_kind"))
    is_changed = any(own.get(name) != x for name, x in given.settings.items() if name != "steps")
    own |= given.settings
    settings = FitSettings.of(own.pop("algorithm"), None, own)
    whole |= is_changed or given.items is not None or given.users is not None
    whole |= not isinstance(parent.scorer, ValueScorer)
    lack = refit_log.lacking(
        parent, has_log=given.log is not None, has_items=given.items is not None
    )
    if whole and lack:
        raise InputError(lack)

    histories, position = parent.histories, store.marks().activity
    earlier = parent.report.get("refit", {})
    unsettled = store.position_before(histories.end - round(parent.rule.churn_horizon))
    after = 0 if whole else min(earlier.get("position", 0), unsettled)
    traffic = refit_log.traffic_rows(store, parent, after, position)
    new_rows = refit_log.unseen_rows(parent, traffic)
    size, end = earlier.get("last_whole") or (len(histories.timeline), histories.end)
    is_due = len(histories.timeline) + new_rows > (1 + _MOST_GROWTH) * size
    is_due |= any(row.time > end + _MOST_AGE for row in traffic)
    if is_due and lack:
        logger.warning("A whole fit is due, but the traffic is only added. %s", lack)
    facts = {"parent": version, "position": position, "new_rows": new_rows}
    facts["launch"] = list(Launch.of(parent))
    if whole or (is_due and not lack):
        traffic = refit_log.traffic_rows(store, parent, 0, position) if after else traffic
        fitted = _fit(store, parent, refit_log.traffic_table(traffic), given, settings, folder)
        facts |= {"whole": True}
    else:
        fitted = continued(store, parent, traffic, given.function, settings.training.steps)
        facts |= {"whole": False, "last_whole": [size, end]}
    return replace(fitted, report={**fitted.report, "refit": facts})


def _fit(
    store: Store,
    parent: Fitted,
    traffic: pl.DataFrame,
    sources: _Given,
    settings: FitSettings,
    folder: Path | None,
) -> Fitted:
    log, items, users, function, _ = sources
    original = None if log is None else read_like(parent, log)
    known = [*parent.histories.user_ids, *(() if original is None else original.user_ids)]
    events = refit_log.whole_log(parent, traffic, original, store.erased_users(known))
    require_room_to_fit(events, settings.log, folder)
    given = read_tables(events, items, users, None)
    described = given.users
    if described is None:
        described = refit_log.user_table(parent, traffic)
    if described is not None:
        erased = store.erased_users(described["id"].to_list())
        described = described.filter(~pl.col("id").is_in(list(erased)))
    item_table = refit_log.item_table(store, parent, given.items)
    tables = SideTables(item_table, described, refit_log.item_vector_table(parent))

    ground = lay_groundwork(
        events, settings, tables, function, folder=folder, launch=Launch.of(parent)
    )
    fitted = judged_model(ground, scorer_of(ground, settings, folder), settings)
    scorer = fitted.scorer
    assert isinstance(scorer, ValueScorer)
    if described is not None and given.users is None:
        user = refit_log.through(parent.encoder.user, scorer.encoder.user)
        scorer = replace(scorer, encoder=replace(scorer.encoder, user=user))
    return replace(fitted, scorer=scorer)


def _variety(fitted: Fitted) -> float:
    """The number of equally common items that would be as concentrated as its lists' items."""
    users = np.linspace(0, len(fitted.histories.user_ids) - 1, _PROBE_USERS).astype(int)
    lists = rank(fitted.scorer, fitted.next_visits(np.unique(users)), Query()).items
    shares = np.bincount(lists[lists >= 0]) / max((lists >= 0).sum(), 1)
    return float(1 / (shares @ shares)) if shares.any() else 0.0
