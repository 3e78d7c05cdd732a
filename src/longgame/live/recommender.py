"""`Live`: a fitted model that records its decisions, explores, and learns from what follows."""

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import polars as pl
from pydantic import TypeAdapter

from longgame.core.archive import checksum
from longgame.core.errors import InputError
from longgame.io.ids import to_id
from longgame.live.catalogue import MOST_NEW_ITEMS, encode_features
from longgame.live.deciding import as_decision, decide, digest
from longgame.live.engine import Engine
from longgame.live.messages import (
    ConflictError,
    Decision,
    Events,
    FieldError,
    Id,
    ItemChanges,
    RankRequest,
    Reward,
    checked,
)
from longgame.live.settings import Declaration, LiveSettings
from longgame.live.store import IN_MEMORY, DecisionRow, Store
from longgame.model.fitted import Fitted
from longgame.model.model import Model, load
from longgame.model.saving import to_archive
from longgame.ranking.format1 import Format1Scorer
from longgame.value.rewards import RewardFunction

_REQUEST, _REWARD, _CHANGES = (
    TypeAdapter(RankRequest),
    TypeAdapter(Reward),
    TypeAdapter(ItemChanges),
)
_EVENTS: TypeAdapter[Events] = TypeAdapter(Events)
_USER = TypeAdapter(dict[str, Id])


class Live:
    """Each method is one of the service's routes, and returns only once the store has committed.

    Threads may share one `Live`, and processes one store.

    Args:
        model: A fitted model, or its run's folder.
        store: `sqlite:///PATH` or `postgresql://…`. By default everything stays in memory.
        reward: The function that the model was fitted with, if any.
        **settings: `exploration`, `hold_sessions`, `holdout`, `shadow`, `seed`, `metric`,
            `guardrails` and `lower_is_better`, as in docs/serving.md.
    """

    def __init__(
        self,
        model: Model | str | Path,
        store: str = IN_MEMORY,
        *,
        reward: RewardFunction | None = None,
        **settings: Any,
    ) -> None:
        given = {name: value for name, value in settings.items() if value is not None}
        declared = {name: given.pop(name) for name in Declaration.model_fields if name in given}
        self._settings, self._reward = LiveSettings.checked(given), reward
        declaration = Declaration.checked(declared)
        self._lock, self._swapping = threading.Lock(), threading.Lock()
        fitted = _fitted(model)
        self._store = Store(store)
        try:
            self._engine = self._start(fitted)
            # Last, so that a process that cannot serve changes no experiment.
            holdout, seed = (
                getattr(self._settings, name) if name in given else None
                for name in ("holdout", "seed")
            )
            self._store.settle(holdout, seed, declaration)
        except BaseException:
            self._store.close()
            raise
        self._phase: int | None = None
        self._current: Fitted = fitted
        self._previous: Fitted | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the store."""
        self._store.close()

    @property
    def version(self) -> str:
        """Names the model by its contents."""
        return self._engine.version

    def rank(
        self,
        id: str,
        user: str,
        k: int = 10,
        *,
        candidates: Any = None,
        context: Mapping[str, Any] | None = None,
        time: datetime | float | str | None = None,
        strength: float | None = None,
        user_features: Mapping[str, Any] | None = None,
        exclude: Iterable[str] | None = None,
        max_shift: int | None = None,
        max_per: Mapping[str, int] | None = None,
        where: Mapping[str, Any] | None = None,
        pin: Mapping[str, int] | None = None,
        exclude_seen: bool = False,
    ) -> Decision:
        """Decide what to show, and record the decision.

        Args:
            id: The decision's id. The same id gives the same answer again.
            user: The user's id.
            k: The length of the list.
            candidates: As in `Model.recommend`: ids alone, or with the caller's scores.
            context: The request's features, by column name.
            time: The request's time, in Unix seconds or ISO 8601. By default, as long has passed
                since the user's last event as since it arrived.
            strength: The weight of value against relevance. 0 also turns the held draw off.
            user_features: As in `Model.recommend`.
            exclude: As in `Model.recommend`.
            max_shift: As in `Model.recommend`.
            max_per: As in `Model.recommend`.
            where: As in `Model.recommend`.
            pin: As in `Model.recommend`.
            exclude_seen: As in `Model.recommend`.

        Returns:
            The decision, whose `items` are the list.
        """
        body = {"id": id, "user": user, "k": k, "candidates": candidates, "context": context}
        body |= {"time": time, "strength": strength, "user_features": user_features}
        body |= {"exclude": exclude, "exclude_seen": exclude_seen, "where": where, "pin": pin}
        return self.rank_many([body | {"max_shift": max_shift, "max_per": max_per}])[0]

    def rank_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Decision]:
        """Many times cheaper than one at a time. A bad request stops them all."""
        results = self._rank([checked(_REQUEST, request) for request in requests], together=True)
        return [result for result in results if isinstance(result, Decision)]

    def add_events(self, events: Iterable[Mapping[str, Any]] | pl.DataFrame) -> int:
        """Record what users did. The batch is stored whole or not at all.

        Args:
            events: Each has id, user, item and time, and perhaps feedback, decision and metrics.

        Returns:
            How many of them are new.
        """
        rows = events.to_dicts() if isinstance(events, pl.DataFrame) else events
        return self._store.add_events(checked(_EVENTS, rows))

    def add_reward(self, id: str, decision: str, value: float) -> bool:
        """Add to the feedback on a decision.

        Args:
            id: Names the reward, so that sending it again counts once.
            decision: The decision's id.
            value: In the feedback's units.

        Returns:
            Whether the reward is new.
        """
        body = {"id": id, "decision": decision, "value": value}
        return self._store.add_reward(checked(_REWARD, body))

    def change_items(self, add: Iterable[Any] = (), retire: Iterable[Any] = ()) -> None:
        """Add and retire items, with no refit. Adding undoes retiring.

        Args:
            add: Each entry is an id, or `{"item": id, "features": {...}}`.
            retire: The ids that are no longer to be shown.
        """
        changes = checked(_CHANGES, {"add": add, "retire": retire})
        for entry in changes.add:
            if entry.title is not None:
                entry.features = {**(entry.features or {}), "title": entry.title}
        with self._lock:
            self._engine.follow()
            self._check(changes)
            self._store.change_items(changes)

    def delete_user(self, user: str) -> None:
        """Remove the user from the store, and from now on ignore the model's history of them.

        Args:
            user: The user's id.
        """
        user = checked(_USER, {"user": user})["user"]
        with self._swapping, self._lock:
            self._engine.erase(to_id(user) or user)
        self._store.wipe()

    def swap(self, model: Model | str | Path) -> None:
        """Change to another model. The old one serves until it is ready, or if it is damaged."""
        with self._swapping:
            self._change_to(_fitted(model))

    def roll_back(self) -> None:
        """Return to the model that was serving before the last swap."""
        with self._swapping:
            if self._previous is None:
                raise InputError("There is no earlier model to roll back to.")
            self._change_to(self._previous)

    def _change_to(self, fitted: Fitted) -> None:
        engine = self._start(fitted)
        with self._lock:
            if engine.version != self._engine.version:
                self._previous = self._current
            self._engine, self._current = engine, fitted

    def _start(self, fitted: Fitted) -> Engine:
        exploration = self._settings.exploration
        engine = Engine(fitted, _version(fitted), self._store, exploration, self._reward)
        # Compile now what the first requests would wait for.
        for count in (1, 2):
            decide(engine, self._settings, [RankRequest(id="-", user="-")] * count)
        return engine

    def _rank(
        self, requests: Sequence[RankRequest], *, together: bool = False, paced: bool = False
    ) -> list[Decision | FieldError]:
        with self._lock:
            self._engine.follow()
            outcomes = decide(self._engine, self._settings_now(), requests)

        def answer(request: RankRequest, outcome: Any, row: DecisionRow | None) -> Any:
            if row is None:
                return outcome
            if row is outcome or row.request == digest(request):
                return request.respelt(as_decision(row))
            return ConflictError("id", f"{request.id!r} is another request's id.")

        def answer_all(standing: dict[str, DecisionRow]) -> list[Decision | FieldError]:
            pairs = zip(requests, outcomes, strict=True)
            answers = [answer(each, outcome, standing.get(each.id)) for each, outcome in pairs]
            if together and (errors := [a for a in answers if isinstance(a, FieldError)]):
                raise errors[0]
            return answers

        rows = [outcome for outcome in outcomes if isinstance(outcome, DecisionRow)]
        return self._store.add_decisions([request.id for request in requests], rows, answer_all)

    def _settings_now(self) -> LiveSettings:
        """The store says who is held out, whatever this process was started with."""
        if (experiment := self._engine.experiment) and self._phase != self._engine.phase:
            seed = {"seed": experiment.seed or 0} if experiment.holdout else {}
            self._settings = self._settings.model_copy(
                update={"holdout": experiment.holdout} | seed
            )
            self._phase = self._engine.phase
        return self._settings

    def _check(self, changes: ItemChanges) -> None:
        catalogue, added = self._engine.catalogue, {entry.item for entry in changes.add}
        named = added | {entry.item for entry in changes.retire}
        new = {
            id
            for id in named
            if catalogue.positions.get(id, catalogue.modelled) >= catalogue.modelled
        }
        if len(new | catalogue.added) > MOST_NEW_ITEMS:
            raise FieldError("add", f"A model takes {MOST_NEW_ITEMS:,} new items at most. Refit.")
        for index, entry in enumerate(changes.add):
            try:
                encode_features(catalogue.fitted.encoder.item, entry.features)
            except InputError as error:
                raise FieldError(f"add.{index}.features", str(error)) from None
        for index, entry in enumerate(changes.retire):
            if entry.item in added:
                raise FieldError(f"retire.{index}", f"{entry.item!r} is also being added.")
            if entry.item not in catalogue.positions and entry.item not in catalogue.strangers:
                raise FieldError(f"retire.{index}", f"There is no item {entry.item!r}.")


def _fitted(source: Model | str | Path) -> Fitted:
    model = load(source) if isinstance(source, str | Path) else source
    if not isinstance(model, Model):
        raise InputError(f"{source} is not a recommender. Give a run that `fit` made.")
    return model._fitted


def _version(fitted: Fitted) -> str:
    scorer = fitted.scorer
    if isinstance(scorer, Format1Scorer):  # as the release that saved it named it
        arrays = scorer.policy.to_saved("policy")[1] | {"keys": scorer.catalogue.keys}
        facts = f"{fitted.split.end} {scorer.departure} {scorer.repeats.allowed}"
        return checksum(facts, arrays)[:12]
    saved = to_archive(fitted)
    return checksum(json.dumps(saved.meta["scorer"], sort_keys=True), saved.arrays)[:12]
