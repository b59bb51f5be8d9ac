"""Restricts Gradio's server to what a page needs. By default, it also fetches any URL that a request names."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

CONTENT_SECURITY_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
API_PREFIX = "/gradio_api/"
EVENT_ROUTES = ("queue/join", "run/predict")
OTHER_POST_ROUTES = ("upload", "component_server", "cancel", "reset")
FILE_ROUTE_PREFIXES = ("file=", "file/", "proxy=")


class RequestFilter:
    """ASGI middleware that refuses a request for any file or URL outside `directory`, and for unused routes.

    It also forbids the browser to load anything from another host.
    """

    def __init__(self, app: ASGIApp, directory: Path) -> None:
        self._app, self._directory = app, directory.resolve()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route, pending_messages = scope["path"].partition(API_PREFIX)[2].rstrip("/"), list[Message]()
        if route.startswith(FILE_ROUTE_PREFIXES):
            is_allowed = self._is_own_file(route.partition("=")[2])
        elif route in EVENT_ROUTES:
            body = await Request(scope, receive).body()
            pending_messages.append({"type": "http.request", "body": body})
            is_allowed = self._names_only_own_files(body)
        else:
            is_allowed = scope["method"] != "POST" or route in OTHER_POST_ROUTES

        async def replay_messages() -> Message:
            return pending_messages.pop() if pending_messages else await receive()

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).append("Content-Security-Policy", CONTENT_SECURITY_POLICY)
            await send(message)

        app = self._app if is_allowed else PlainTextResponse("Forbidden", 403)
        return await app(scope, replay_messages, send_with_policy)

    def _names_only_own_files(self, body: bytes) -> bool:
        try:
            return all(map(self._is_own_file, _find_paths(json.loads(body))))
        except (ValueError, RecursionError):
            return False

    def _is_own_file(self, path: object) -> bool:
        is_valid = isinstance(path, str) and "\0" not in path and Path(path).is_absolute()
        return is_valid and Path(str(path)).resolve().is_relative_to(self._directory)


def _find_paths(value: Any) -> Iterator[object]:
    """Yield the value of each key `path` in the JSON `value`, which is how Gradio refers to a file."""
    if isinstance(value, dict) and value.get("path") is not None:
        yield value["path"]
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _find_paths(child)
