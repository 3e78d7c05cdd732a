"""What every request passes first: the token, the limit on its size, and the stopwatch."""

import hmac
import time

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from longgame.serve.metrics import Metrics

MOST_BODY_BYTES = 4_000_000
_OPEN_PATH = "/health"  # load balancers carry no token
_TOO_LARGE = f"body: It may have {MOST_BODY_BYTES:,} bytes at most. Send smaller batches."


def refusal(status: int, detail: str, field: str | None = None) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return JSONResponse({"detail": detail, "field": field}, status, headers)


class Gate:
    def __init__(self, app: ASGIApp, token: str | None, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._token = None if token is None else token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status, size = time.perf_counter(), 500, 0

        async def counting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MOST_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        try:
            await (self._refusal(scope) or self._app)(scope, limited, counting)
        finally:
            # The route's pattern, never the caller's own text.
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.answered(route, status, time.perf_counter() - began)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        if self._token is not None and scope["path"] != _OPEN_PATH:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token, self._token):
                return refusal(401, "Authorization: Send the service's token, after 'Bearer '.")
        if int(headers.get(b"content-length", 0)) > MOST_BODY_BYTES:
            return refusal(413, _TOO_LARGE, "body")
        return None
