"""The engines that one process serves, kept in step with the store's registry."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from longgame.core.errors import InputError, LonggameError, StorageError
from longgame.core.stages import logger
from longgame.live.assignment import is_in_canary
from longgame.live.engine import Engine
from longgame.live.models import files
from longgame.live.models.files import Run
from longgame.live.models.promotion import deployment_of, require_overlap
from longgame.live.store import IN_MEMORY, Store, registry
from longgame.live.store.frames import reading
from longgame.model.fitted import Fitted

_RETRY_SECONDS = 10.0


class UnlessPromoted(NamedTuple):
    """A run to serve only where the store has promoted none, as `longgame serve RUN` does."""

    run: Run


class Wanted(NamedTuple):
    """The model that a process starts with. None is the store's own."""

    fitted: Fitted | None = None
    path: str | Path | None = None

    @classmethod
    def of(cls, run: Run | UnlessPromoted | None, url: str) -> "Wanted":
        if run is None or isinstance(run, UnlessPromoted):
            state = registry.Deployment()
            try:
                with reading(url) as opened:
                    state = registry.deployment(opened.connection) if opened.version > 1 else state
            except StorageError:  # there may be no store yet, which only a run can make up for
                if run is None and url != IN_MEMORY:
                    raise
            if state.promoted or (run is None and state.started):
                return cls()
            if run is None:
                raise InputError(
                    "The store has no model. Give a run to serve, or first run: "
                    "longgame promote RUN --store URL"
                )
            run = run.run
        return cls(files.fitted_of(run), None if isinstance(run, files.Model) else run)


class Engines(NamedTuple):
    main: Engine
    canary: Engine | None = None
    share: float = 0.0

    @property
    def all(self) -> list[Engine]:
        return [self.main, self.canary] if self.canary else [self.main]

    def of(self, user: str) -> Engine:
        is_in = self.canary and is_in_canary(user, self.canary.version, self.share)
        return self.canary if self.canary and is_in else self.main


class Serving:
    """`engines` is replaced whole, so a request never sees half of a change."""

    def __init__(
        self, store: Store, wanted: Wanted, start: Callable[[Fitted, str], Engine]
    ) -> None:
        self._store, self._start, self._changing = store, start, threading.RLock()
        self._seen, self._retry_at = store.marks().promotions, 0.0
        self.problem: str | None = None  # why this process does not serve what the store says
        self.is_the_stores = wanted.fitted is None
        if wanted.fitted is None:
            self.engines, self._seen = Engines(self._first_that_works()), -1
            self.follow(store.marks().promotions)
            return
        version = files.version_of(wanted.fitted)
        self.engines = Engines(start(wanted.fitted, version))
        if wanted.path is not None and store.label != IN_MEMORY:
            entry = files.named(wanted.fitted, version, wanted.path)
            store.database.write(lambda connection: registry.note_start(connection, entry))

    def follow(self, mark: int) -> None:
        """A model that cannot be loaded is refused, and tried again in a while."""
        if mark == self._seen and not (self.problem and time.monotonic() >= self._retry_at):
            return
        with self._changing:
            state, (main, *_) = deployment_of(self._store), self.engines
            self._seen, problem = mark, None
            try:
                if state.model and (state.promoted or self.is_the_stores):
                    main = self._engine(state.model)
                    canary = self._engine(state.canary) if state.canary else None
                    self.engines = Engines(main, canary, state.share)
            except Exception as error:  # running out of memory, say, must not end the following
                problem = str(error) if isinstance(error, LonggameError) else f"{error!r}."
                self.engines = Engines(main)
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                if problem != self.problem:
                    logger.error("%s The model %s goes on serving.", problem, main.version)
            self.problem = problem

    def swap(self, run: Run, *, force: bool) -> None:
        with self._changing:
            present = self.engines.main
            version = files.version_of(fitted := files.fitted_of(run))
            if not force:
                require_overlap(self._store, fitted, present.fitted)
            engine = self._running(version) or self._start(fitted, version)
            state, entry = deployment_of(self._store), files.copied(fitted, version)
            is_there = state.promoted[-1:] == (present.version,) or self.problem
            before = [] if is_there else [files.copied(present.fitted, present.version)]
            self._store.database.write(lambda each: registry.put(each, entry, before=before))
            self.engines, self.problem = Engines(engine), None

    def roll_back(self) -> None:
        with self._changing:
            state = deployment_of(self._store)
            wanted = state.promoted[-1:] if state.canary else state.promoted[-2:-1]
            ready = [self._engine(version) for version in wanted]
            self._store.database.write(registry.roll_back)
            self.engines = Engines(ready[0]) if ready else self.engines
            self.follow(self._store.marks().promotions)

    def _running(self, version: str) -> Engine | None:
        return next((each for each in self.engines.all if each.version == version), None)

    def _engine(self, version: str) -> Engine:
        return self._running(version) or self._start(files.fetch(self._store, version), version)

    def _first_that_works(self) -> Engine:
        state = deployment_of(self._store)
        assert state.model
        errors = []
        for version in state.promoted[::-1] or [state.model]:
            try:
                return self._start(files.fetch(self._store, version), version)
            except StorageError as error:
                errors.append(error)
        raise errors[0]
