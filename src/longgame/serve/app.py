"""The routes."""

import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import AliasChoices, Field
from pydantic_core import from_json, to_json
from starlette.convertors import PathConvertor, register_url_convertor

from longgame.core.errors import InputError, StorageError
from longgame.live.messages import (
    ConflictError,
    Decision,
    Events,
    FieldError,
    ItemChanges,
    Message,
    RankRequest,
    Reward,
    Text,
)
from longgame.live.recommender import Live
from longgame.model.model import load
from longgame.serve.answers import Changed, Deleted, Ranked, Refusal, Serving, Stored
from longgame.serve.batching import Batcher
from longgame.serve.gate import Gate, refusal
from longgame.serve.health import Probe
from longgame.serve.metrics import Metrics
from longgame.serve.upkeep import upkeep

_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Refusal, "description": "Bad input. Nothing has changed."},
    503: {"model": Refusal, "description": "The store cannot be used. Send the request again."},
}

_log = logging.getLogger("longgame")


class AnyText(PathConvertor):
    regex = "(?s:.*)"  # an id may hold a line break, and its user must still be deletable


register_url_convertor("any_text", AnyText())


class QuickJsonRoute(APIRoute):
    """Reads a body with Pydantic's parser, which takes a third of the standard one's time."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_quickly(request: Request) -> Response:
            return await handle(_QuickJsonRequest(request.scope, request.receive))

        return handle_quickly


class _QuickJsonRequest(Request):
    async def json(self) -> Any:
        try:
            return from_json(await self.body(), cache_strings="keys")
        except ValueError:  # FastAPI knows the standard parser's errors
            return await super().json()


class ModelChoice(Message):
    """A run's folder on the server. Left out, the service's first is read again."""

    path: Text | None = Field(None, validation_alias=AliasChoices("path", "run"))
    force: bool = False


def create_app(live: Live, run: Path | None, token: str | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with upkeep(live):
            yield

    app = FastAPI(
        lifespan=lifespan,
        title="Longgame",
        version=version("longgame"),
        responses=_REFUSALS,
        docs_url=None,
        redoc_url=None,
        exception_handlers=dict.fromkeys(
            [RequestValidationError, InputError, StorageError], _refuse
        ),
    )
    app.router.route_class = QuickJsonRoute
    metrics = Metrics(live)
    probe = Probe(live._store.check_writes)
    app.add_middleware(Gate, token=token, metrics=metrics)
    ranking: Batcher[RankRequest, Decision] = Batcher(live._rank)

    def serving() -> Serving:
        main, canary, _ = live._serving.engines
        is_behind = live._serving.problem is not None
        return Serving(
            model=main.version, canary=canary.version if canary else None, behind=is_behind
        )

    @app.post("/rank", response_model=Ranked)
    async def rank(request: RankRequest) -> Response:
        """Decide what to show. The decision is stored before the answer is sent."""
        decision = await ranking.ask(request)
        metrics.ranked(request, decision)
        items = [each._asdict() | vars(each) for each in decision.items]
        return Response(
            to_json(decision._asdict() | {"items": items}), media_type="application/json"
        )

    @app.post("/events")
    def events(batch: Annotated[Events, Body()]) -> Stored:
        """Record what users did. The batch is stored whole or not at all."""
        metrics.stored(batch, stored := live._store.add_events(batch))
        return Stored(stored=stored, duplicates=len(batch) - stored)

    @app.post("/reward")
    def reward(reward: Reward) -> Stored:
        """Add to the feedback on a decision."""
        metrics.rewards.inc(
            stored := int(live.add_reward(reward.id, reward.decision, reward.value))
        )
        return Stored(stored=stored, duplicates=1 - stored)

    @app.put("/items")
    def items(changes: ItemChanges) -> Changed:
        """Add and retire items, with no refit."""
        live.change_items(changes.add, changes.retire)
        return Changed(added=len(changes.add), retired=len(changes.retire))

    @app.delete("/users/{user:any_text}")
    def delete_user(user: str) -> Deleted:
        """Delete all that the store has of a user."""
        live.delete_user(user)
        return Deleted(deleted=user)

    @app.put("/model")
    def swap(choice: ModelChoice | None = None) -> Serving:
        """Promote another model on every replica, without dropping a request."""
        if (path := (choice and choice.path) or run) is None:
            raise FieldError("path", "The service was started with no run, so name one.")
        try:
            model: Any = load(path)
        except (StorageError, OSError, RuntimeError) as error:
            raise FieldError("path", str(error)) from error
        live.swap(model, force=bool(choice and choice.force))
        return serving()

    @app.post("/model/rollback")
    def roll_back() -> Serving:
        """End the canary, or with none, go back to the model before the present one."""
        live.roll_back()
        return serving()

    @app.get("/health")
    async def health() -> Serving:
        """200 while the store takes writes, and 503 within 3 seconds if it does not."""
        await probe.check()
        return serving()

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        if problem["type"] == "json_invalid" or isinstance(problem.get("input"), bytes):
            error = FieldError("body", "Send JSON, with the Content-Type application/json.")
        else:
            error = FieldError.of(problem)
    if isinstance(error, StorageError):
        _log.error("%s", error)
        return refusal(503, str(error))
    status = 409 if isinstance(error, ConflictError) else 422
    return refusal(status, str(error), getattr(error, "field", None))
