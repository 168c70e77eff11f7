"""The HTTP side: which paths there are, and how much may be sent to them."""

import asyncio
from collections.abc import Mapping
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from fullpass.serving.batching import Batcher
from fullpass.serving.compression import unpacked
from fullpass.serving.model import Model
from fullpass.serving.protocol import Reply, RequestError
from fullpass.serving.versions import Versions
from fullpass_common.errors import quoted
from transforms import limits

_NAME = "model"
MODEL_PATH = f"/v1/models/{_NAME}"

_HELD_REQUESTS = 1024
_HELD_LARGEST_REQUESTS = 8
_SECONDS_TO_SEND = 60


class Routes:
    def __init__(self, versions: Versions, max_bytes: int) -> None:
        self._versions, self._max_bytes, self._batcher = versions, max_bytes, Batcher()
        self._held_requests = self._held_bytes = 0
        """Of those that are arriving, waiting or being answered."""

    def application(self) -> Starlette:
        models = ("/v1/models/{name}", "/v1/models/{name}/versions/{version}")
        routes = [
            *(Route(f"{path}:{{verb}}", self._predict, methods=["POST", "GET"]) for path in models),
            *(Route(path, self._status) for path in models),
            *(Route(f"{path}/metadata", self._metadata) for path in models),
            Route("/health", self._health),
        ]
        return Starlette(routes=routes, exception_handlers=dict.fromkeys((HTTPException, RequestError, 500), _failure))

    async def _predict(self, request: Request) -> Response:
        if request.path_params["verb"] != "predict":
            raise HTTPException(404)
        if request.method != "POST":  # or a GET would be taken for the status of a model with an odd name
            raise HTTPException(405, headers={"Allow": "POST"})
        model, body = self._model(request), bytearray()
        self._held_requests += 1
        try:
            await self._receive(request, body)
            return _response(await self._batcher.answer(model, bytes(body)))
        finally:
            self._held_requests -= 1
            self._held_bytes -= len(body)

    async def _receive(self, request: Request, body: bytearray) -> None:
        self._admit(int(request.headers.get("content-length", 0)))
        is_packed = "gzip" in request.headers.get("content-encoding", "").lower()
        try:
            async with asyncio.timeout(_SECONDS_TO_SEND):
                async for chunk in unpacked(request.stream()) if is_packed else request.stream():
                    body += chunk
                    self._held_bytes += len(chunk)
                    self._admit(len(body))
        except (TimeoutError, ClientDisconnect):
            raise RequestError(f"the request did not arrive whole within {_SECONDS_TO_SEND} seconds.", 408) from None

    def _admit(self, size: int) -> None:
        if size > self._max_bytes:
            cure = "Send several smaller ones, or raise the server's --max-request-mb"
            raise RequestError(f"the request is larger than {limits.in_units(self._max_bytes)}. {cure}.", 413)
        if self._held_requests > _HELD_REQUESTS or self._held_bytes > _HELD_LARGEST_REQUESTS * self._max_bytes:
            raise RequestError("too many requests are waiting. Try again in a moment.", 503)

    async def _status(self, request: Request) -> Response:
        version, status = str(self._model(request).version), {"error_code": "OK", "error_message": ""}
        return _json({"model_version_status": [{"version": version, "state": "AVAILABLE", "status": status}]})

    async def _metadata(self, request: Request) -> Response:
        model = self._model(request)
        spec = {"name": _NAME, "signature_name": "", "version": str(model.version)}
        return _json({"model_spec": spec, "metadata": {"signature_def": {"signature_def": model.definitions}}})

    async def _health(self, request: Request) -> Response:
        return _json({"status": "ok", "version": str(self._versions.current.version)})

    def _model(self, request: Request) -> Model:
        model, name, version = self._versions.current, request.path_params["name"], request.path_params.get("version")
        if name != _NAME:
            raise RequestError(f"there is no model {quoted(name)}. This one is at {MODEL_PATH}.", 404)
        if version is not None and version.lstrip("0") != str(model.version).lstrip("0"):
            raise RequestError(f"version {quoted(version)} is not loaded. Version {model.version} is.", 404)
        return model


def _response(reply: Reply, headers: Mapping[str, str] | None = None) -> Response:
    return Response(reply.body, reply.status, headers, "application/json")


def _json(content: Any) -> Response:
    return _response(Reply.of(content))


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        cause = f"there is no {request.method} {quoted(request.scope['path'])}"
        refusal = RequestError(f"{cause}. For answers, POST to {MODEL_PATH}:predict.", error.status_code)
        return _response(Reply.of_error(refusal), error.headers)
    reply = Reply.of_error(error)
    return _response(reply, {"Retry-After": "1"} if reply.status == 503 else None)
