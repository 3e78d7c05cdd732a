"""`Live`: a fitted model that records its decisions, explores, and learns from what follows."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import polars as pl
from pydantic import TypeAdapter

from longgame.core.errors import StorageError
from longgame.io.ids import to_id
from longgame.live.engine import Engine
from longgame.live.lists.deciding import as_decision, decide, digest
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
from longgame.live.models.serving import Serving, UnlessPromoted, Wanted
from longgame.live.settings import Declaration, LiveSettings
from longgame.live.store import IN_MEMORY, DecisionRow, Store
from longgame.model.fitted import Fitted
from longgame.model.model import Model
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

    Threads may share one `Live`, and processes one store. All of them follow its later promotions.

    Args:
        model: A model or its run's folder. None serves whichever the store has promoted.
        store: The store's URL. By default everything stays in memory.
        reward: The function that the model was fitted with, if any.
        **settings: `exploration`, `hold_sessions`, `holdout`, `shadow` and `seed`, and what the
            experiment is judged by, as in docs/serving.md.
    """

    def __init__(
        self,
        model: Model | str | Path | UnlessPromoted | None,
        store: str = IN_MEMORY,
        *,
        reward: RewardFunction | None = None,
        **settings: Any,
    ) -> None:
        given = {name: value for name, value in settings.items() if value is not None}
        declared = {name: given.pop(name) for name in Declaration.model_fields if name in given}
        self._settings, self._reward = LiveSettings.checked(given), reward
        declaration = Declaration.checked(declared)
        self._lock, self._learning = threading.RLock(), threading.Lock()
        self._phase: int | None = None
        self._has_added = False
        # Read before the store is made, so that a mistyped run or URL leaves nothing behind.
        wanted = Wanted.of(model, store)
        self._store = Store(store)
        try:
            self._serving = Serving(self._store, wanted, self._start)
            # Last, so that a process that cannot serve changes no experiment.
            holdout, seed = (
                getattr(self._settings, name) if name in given else None
                for name in ("holdout", "seed")
            )
            self._store.settle(holdout, seed, declaration)
        except BaseException:
            self._store.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the store, leaving a snapshot if much has been added since the last one."""
        try:
            if self._has_added and self._store.label != IN_MEMORY:
                with suppress(StorageError):
                    self._learn(by_much=True)
        finally:
            self._has_added = False
            self._store.close()

    @property
    def version(self) -> str:
        """Names the model by its contents. A canary's users get another."""
        with suppress(StorageError):
            self._follow_promotions()
        return self._engine.version

    @property
    def _engine(self) -> Engine:
        return self._serving.engines.main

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
        """Decide on many requests, far more cheaply than one at a time. A bad one stops them all.

        Args:
            requests: Each has the arguments of `rank`.

        Returns:
            A decision for each.
        """
        asked = [checked(_REQUEST, request) for request in requests]
        self._follow_promotions()
        self._learn(by_much=True)
        return [each for each in self._rank(asked, together=True) if isinstance(each, Decision)]

    def add_events(self, events: Iterable[Mapping[str, Any]] | pl.DataFrame) -> int:
        """Record what users did. The batch is stored whole or not at all.

        Args:
            events: Each has id, user, item and time, and perhaps feedback, decision and metrics.

        Returns:
            How many were new.
        """
        rows = events.to_dicts() if isinstance(events, pl.DataFrame) else events
        self._has_added = True
        return self._store.add_events(checked(_EVENTS, rows))

    def add_reward(self, id: str, decision: str, value: float) -> bool:
        """Add to the feedback on a decision.

        Args:
            id: The reward's own id.
            decision: The decision's.
            value: In the feedback's units.

        Returns:
            Whether the reward is new.
        """
        body = {"id": id, "decision": decision, "value": value}
        return self._store.add_reward(checked(_REWARD, body))

    def change_items(self, add: Iterable[Any] = (), retire: Iterable[Any] = ()) -> None:
        """Add and retire items, with no refit.

        Args:
            add: Ids, or `{"item": id, "features": {...}, "title": ...}`. Adding undoes retiring.
            retire: Ids.
        """
        changes = checked(_CHANGES, {"add": add, "retire": retire})
        for entry in changes.add:
            if entry.title is not None:
                entry.features = {**(entry.features or {}), "title": entry.title}
        with self._lock:
            (engine := self._engine).follow(self._store.marks())
            engine.catalogue.check(changes)
            self._store.change_items(changes)

    def delete_user(self, user: str) -> None:
        """Remove a user from the store, and from now on ignore every model's history of them.

        Args:
            user: The user's id.
        """
        user = checked(_USER, {"user": user})["user"]
        self._store.erase(to_id(user) or user)
        self._store.wipe()

    def swap(self, model: Model | str | Path, *, force: bool = False) -> None:
        """Promote another model. The old one serves until it is ready, or if it is damaged.

        Args:
            model: A model or its run's folder.
            force: Even if it knows few of the items in the store's traffic.
        """
        self._serving.swap(model, force=force)

    def roll_back(self) -> None:
        """End the canary, or with none, go back to the model before the present one."""
        self._serving.roll_back()

    def _start(self, fitted: Fitted, version: str) -> Engine:
        exploration = self._settings.exploration
        engine = Engine(fitted, version, self._store, self._lock, exploration, self._reward)
        # Compile now what the first requests would wait for.
        for count, holdout in ((1, 0), (2, 0), (1, 1)):
            settings = self._settings.model_copy(update={"holdout": holdout})
            decide(engine, settings, [RankRequest(id="-", user="-")] * count)
        return engine

    def _follow_promotions(self) -> None:
        self._serving.follow(self._store.marks().promotions)

    def _learn(self, *, by_much: bool = False) -> None:
        with self._learning:
            for engine in self._serving.engines.all:
                if engine.explorer and engine.is_behind(self._store.marks(), by_much=by_much):
                    engine.learn()

    def _rank(
        self, requests: Sequence[RankRequest], *, together: bool = False
    ) -> list[Decision | FieldError]:
        with self._lock:
            engines, marks = self._serving.engines, self._store.marks()
            for engine in engines.all:
                engine.follow(marks)
            settings, decided = self._settings_now(engines.main), dict[int, Any]()
            answering = [engines.of(request.user) for request in requests]
            for engine in engines.all:
                own = [row for row, each in enumerate(answering) if each is engine]
                outcomes = decide(engine, settings, [requests[row] for row in own])
                decided.update(zip(own, outcomes, strict=True))
        outcomes = [decided[row] for row in range(len(requests))]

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

    def _settings_now(self, engine: Engine) -> LiveSettings:
        """The store says who is held out, whatever this process was started with."""
        if (experiment := engine.experiment) and self._phase != engine.phase:
            seed = {"seed": experiment.seed or 0} if experiment.holdout else {}
            self._settings = self._settings.model_copy(
                update={"holdout": experiment.holdout} | seed
            )
            self._phase = engine.phase
        return self._settings
