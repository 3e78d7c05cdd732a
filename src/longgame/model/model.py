"""The fitted recommender, as users meet it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tomli_w

from longgame.core.atomic import replacing
from longgame.core.errors import InputError
from longgame.data.new_events import read_new_events
from longgame.io.ids import to_id, to_ids
from longgame.io.sources import Source
from longgame.io.times import TimeStyle, to_times
from longgame.model.batch_recommend import batch_recommend
from longgame.model.fitted import Fitted
from longgame.model.run_folder import MODEL, claimed
from longgame.model.saving import read_model, write_model
from longgame.offline.policy import Policy, load_policy
from longgame.ranking.ranker import Ranker
from longgame.state.feature_context import StateBatch
from longgame.state.features import FeatureEncoder
from longgame.state.histories import NewEvents


@dataclass(frozen=True)
class Recommendation:
    """Scores order one list, and mean nothing across lists."""

    item: str
    score: float
    title: str | None = None


class Model:
    """Made by `fit` or `load`. It needs no log to serve, and no call changes it."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __repr__(self) -> str:
        users, items = len(self._fitted.histories.user_ids), len(self._fitted.ranker.catalogue)
        return f"Model({self._fitted.settings['algorithm']}, {users:,} users, {items:,} items)"

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._fitted.settings)

    @property
    def report(self) -> dict[str, Any]:
        """What fitting measured: the contents of report.json."""
        return json.loads(json.dumps({**self._fitted.report, "settings": self._fitted.settings}))

    def knows(self, user: str) -> bool:
        return self._code(user) is not None

    def recommend(
        self,
        user: str,
        k: int = 10,
        *,
        new_events: Source | None = None,
        candidates: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        context: Mapping[str, Any] | None = None,
        user_features: Mapping[str, Any] | None = None,
        at: datetime | float | str | None = None,
    ) -> list[Recommendation]:
        """The best `k` items for a user, known or not; fewer if fewer are allowed.

        `new_events` is what the user did since the log ended, in the log's own columns. The request
        is taken to follow straight on from them, or without them to open a new session, unless
        `at` gives its time. `candidates` are the only items to rank: those that the user has seen
        go last, and those that the model has not start from the prior. `exclude` always holds.
        `context` and `user_features` give features by column name.
        """
        _check_k(k)
        situation = self._situation(user, new_events, context, user_features, at)
        ranker, among = self._fitted.ranker, None
        excluded = [] if exclude is None else self._item_ids("exclude", exclude)
        if candidates is not None:
            wanted = sorted(set(self._item_ids("candidates", candidates)) - set(excluded))
            if not wanted:
                raise InputError(
                    "There are no candidates to rank: the list is empty, or all are excluded. "
                    "Leave candidates out to rank the whole catalogue."
                )
            if new := [item for item in wanted if item not in ranker.catalogue.positions]:
                ranker, situation = _among_only(ranker, situation, wanted, new)
            among = ranker.catalogue.find(wanted)
        without = ranker.catalogue.find(excluded)
        ranking = ranker.rank(situation, k, among=among, without=without[without >= 0])
        ids, titles = ranker.catalogue.ids, self._fitted.titles
        pairs = zip(ranking.items[0].tolist(), ranking.scores[0].tolist(), strict=True)
        named = [(ids[position], score) for position, score in pairs if position >= 0]
        return [Recommendation(item, score, titles.get(item)) for item, score in named]

    def recommend_all(
        self, k: int = 10, *, exclude: Iterable[str] | None = None, ray: str | None = None
    ) -> pl.DataFrame:
        """Every known user's list for their next visit: user, rank, item, score, and any title.

        A very large catalogue is searched through an index, which finds nearly all of the exact
        lists. `ray` is the address of a Ray cluster to share the users among.
        """
        _check_k(k)
        excluded = [] if exclude is None else self._item_ids("exclude", exclude)
        without = self._fitted.ranker.catalogue.find(excluded)
        return batch_recommend(self._fitted, k, without[without >= 0], ray)

    def save(self, path: str | Path) -> None:
        """Write the model and its report to a folder that is new, empty, or an earlier run's."""
        with claimed(path) as folder:
            assert folder is not None
            self._write(folder)

    def _write(self, folder: Path) -> None:
        # Matplotlib is slow to import, and serving needs none of it.
        from longgame.report.page import render

        settings = {name: value for name, value in self.settings.items() if value is not None}
        texts = {
            "report.json": json.dumps(self.report, indent=1, allow_nan=False),
            "report.html": render(self.report),
            "settings.toml": tomli_w.dumps(settings),
        }
        write_model(self._fitted, folder)
        for name, text in texts.items():
            with replacing(folder / name) as scratch:
                scratch.write_text(text, encoding="utf-8")

    def _code(self, user: str) -> int | None:
        code = self._fitted.histories.find(user) if isinstance(user, str) else None
        return self._fitted.histories.find(to_id(user)) if code is None else code

    def _item_ids(self, name: str, items: Iterable[str]) -> list[str]:
        if isinstance(items, str):
            raise InputError(f"{name} must be a list of item ids, not the one string {items!r}.")
        ids = [str(item) for item in items]
        if all(item in self._fitted.ranker.catalogue.positions for item in ids):
            return ids
        return to_ids(pl.Series(name, ids)).drop_nulls().to_list()

    def _situation(
        self,
        user: str,
        new_events: Source | None,
        context: Mapping[str, Any] | None,
        user_features: Mapping[str, Any] | None,
        at: datetime | float | str | None,
    ) -> StateBatch:
        fitted, histories, code = self._fitted, self._fitted.histories, self._code(user)
        new = None if new_events is None else self._new_events(user, new_events)
        past = histories.of_user(code, new)
        if at is not None:
            request = histories.request_at(past, self._time(at))
        elif new is not None and len(new.time):
            request = histories.request_at(past, int(past.time[-1]) + 1)
        else:
            request = histories.next_visit(past, np.array([0]), np.array([len(past)]))
        features = histories.features_of(code)
        if (described := feature_row("user", fitted.encoders.user, user_features)) is not None:
            features = fitted.encoders.user.encode(described, 1)
        row = feature_row("context", fitted.encoders.context, context, fitted.columns.context)
        return fitted.situations(past, request, features, row)

    def _new_events(self, user: str, source: Source) -> NewEvents:
        events = read_new_events(source, self._fitted.columns, user)
        sessions = None
        if "session" in events:
            sessions = events["session"].rle_id().to_numpy().astype(np.int64)
        items = self._fitted.ranker.catalogue.find(events["item"])
        return NewEvents(items, events["time"].to_numpy(), events["feedback"].to_numpy(), sessions)

    def _time(self, at: datetime | float | str) -> int:
        columns = self._fitted.columns
        style = TimeStyle(columns.date_order, columns.time_unit, None)
        time = to_times(pl.Series("at", [at]), style)[0][0]
        if time is None:
            raise InputError(
                f"Cannot read the time {at!r}. Write it as the log does, or in ISO 8601."
            )
        return time


def load(path: str | Path) -> Model | Policy:
    """Open a run's folder, or a file from `Policy.save`. Damage is named, and no code runs."""
    place = Path(path).expanduser()
    if place.is_file() and place.name != MODEL:
        return load_policy(place)
    return Model(read_model(place.parent if place.is_file() else place))


def feature_row(
    role: str, encoder: FeatureEncoder, values: Mapping[str, Any] | None, also: Iterable[str] = ()
) -> pl.DataFrame | None:
    """Features given by name, as a table of one row."""
    if values is None:
        return None
    if not isinstance(values, Mapping):
        raise InputError(f"The {role} features must be a mapping from column names to values.")
    known = {*encoder.columns, *also}
    if unknown := [name for name in values if name not in known]:
        has = f"It has: {', '.join(sorted(known))}." if known else "It was fitted with none."
        raise InputError(f"The model has no {role} feature {unknown[0]!r}. {has}")
    cells = {name: [str(value)] for name, value in values.items() if value is not None}
    return pl.DataFrame(cells) if cells else None


def _check_k(k: int) -> None:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number, 1 or more, not {k!r}.")


def _among_only(
    ranker: Ranker, situation: StateBatch, wanted: list[str], new: list[str]
) -> tuple[Ranker, StateBatch]:
    """A catalogue of just the candidates, so that adding new ones does not copy the whole."""
    catalogue = ranker.catalogue
    known = np.sort(catalogue.find(wanted))[len(new) :]
    small = catalogue.select(known).with_new(new, least=catalogue.least_popularity)
    past = situation.timeline
    places = np.where(np.isin(past.item, known), np.searchsorted(known, past.item), -1)
    past = replace(past, item=places.astype(np.int32))
    return replace(ranker, catalogue=small), situation._replace(timeline=past)
