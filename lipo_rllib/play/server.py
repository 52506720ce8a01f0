"""Serves the page, and for each tab a WebSocket that answers every request with exactly one message."""

import asyncio
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from json import JSONDecodeError
from pathlib import Path
from time import monotonic
from typing import Any
from uuid import uuid4

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler

from lipo_envs import InputError
from lipo_rllib.play.html_page import encode_data_url, render_page
from lipo_rllib.play.participant_session import ParticipantSession, SessionConfig, normalize_participant
from lipo_rllib.utils.atomic_write import format_error

# Any port, because an SSH tunnel can change it. Another name that resolves to loopback is rejected.
LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
}
MAX_NAME_LENGTH = 100
MAX_REQUEST_BYTES = 1024
POLL_INTERVAL_SECONDS = 0.1
#: A request echoes the `server_time` of the last message that its page received, and the page pings every
#: second. An older echo means that the request was delayed by a stalled connection.
MAX_REQUEST_AGE_SECONDS = 4.0
# The WebSocket close codes, which static/connection.js repeats.
REJECTED = 4000
STOPPED = 4001
SAVE_FAILED = 4002


class Server:
    """Holds a session for each participant, and the one WebSocket that controls it."""

    def __init__(self, config: SessionConfig) -> None:
        self._config = config
        self._server_id = uuid4().hex
        self._page = render_page(config, self._server_id)
        self._sessions: dict[str, ParticipantSession] = {}
        self._websockets: dict[str, web.WebSocketResponse] = {}
        # Compile the kernels now, so that the first key does not wait for them.
        warmup_session = ParticipantSession(replace(config, writer=None), "warmup")
        warmup_session.handle_request({"key": None})
        self._create_view(warmup_session, high_dpi=False)

    async def serve(self, listener: socket.socket, should_stop: Callable[[], bool]) -> None:
        """Serve on `listener` until `should_stop()` is true, or until an episode cannot be saved."""
        app = web.Application(middlewares=[_reject_other_origins])
        app.router.add_get("/", self._handle_page)
        app.router.add_get("/game", self._handle_websocket)
        app.router.add_static("/static", Path(__file__).parent / "static")
        app.on_shutdown.append(self._close_websockets)
        runner = web.AppRunner(app, shutdown_timeout=POLL_INTERVAL_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            while not should_stop() and not self._has_save_failed:
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        finally:
            self._save_unfinished_episodes()  # before anything that a second Ctrl-C could interrupt
            await runner.cleanup()
            self._save_unfinished_episodes()

    @property
    def _has_save_failed(self) -> bool:
        return self._config.writer is not None and self._config.writer.error is not None

    def _save_unfinished_episodes(self) -> None:
        for session in self._sessions.values():
            session.save_unfinished_episode()

    async def _close_websockets(self, app: web.Application) -> None:
        code = SAVE_FAILED if self._has_save_failed else STOPPED
        await asyncio.gather(*(websocket.close(code=code) for websocket in self._websockets.values()))

    async def _handle_page(self, request: web.Request) -> web.Response:
        return web.Response(text=self._page, content_type="text/html", headers=PAGE_HEADERS)

    async def _handle_websocket(self, request: web.Request) -> web.WebSocketResponse:
        websocket = web.WebSocketResponse(
            compress=False, max_msg_size=MAX_REQUEST_BYTES, timeout=POLL_INTERVAL_SECONDS
        )
        await websocket.prepare(request)
        with suppress(ConnectionError):
            try:
                session = await self._attach_websocket(websocket, request.query.get("participant", ""))
                await self._answer_requests(websocket, session, request.query.get("high_dpi") == "true")
            except (InputError, JSONDecodeError) as error:
                await _reject_websocket(websocket, f"Refused: {error}")
        return websocket

    async def _attach_websocket(self, websocket: web.WebSocketResponse, name: str) -> ParticipantSession:
        """Return the session of participant `name`, and disconnect the WebSocket that had it."""
        key = normalize_participant(name)
        if not (key and len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise InputError(f"a participant's name has 1 to {MAX_NAME_LENGTH} printable characters")
        if key not in self._sessions:
            try:
                self._sessions[key] = ParticipantSession(self._config, name.strip())
            except OSError as error:
                raise InputError(format_error(error)) from None
        previous_websocket = self._websockets.get(key)
        self._websockets[key] = websocket
        if previous_websocket is not None:
            reason = "This game has moved to another tab. Reload to bring it back."
            await _reject_websocket(previous_websocket, reason)
        return self._sessions[key]

    async def _answer_requests(
        self, websocket: web.WebSocketResponse, session: ParticipantSession, high_dpi: bool
    ) -> None:
        await _send_message(websocket, self._create_view(session, high_dpi))
        async for message in websocket:
            match message.json() if message.type == WSMsgType.TEXT else None:
                case {"ping": True}:
                    await _send_message(websocket, {})
                    continue
                case {"server_time": float(time) | int(time)} if monotonic() - time > MAX_REQUEST_AGE_SECONDS:
                    pass
                case request:
                    session.handle_request(request)
            if self._has_save_failed:
                await websocket.close(code=SAVE_FAILED)
            else:
                await _send_message(websocket, self._create_view(session, high_dpi))

    def _create_view(self, session: ParticipantSession, high_dpi: bool) -> dict[str, Any]:
        frame_url = encode_data_url(session.episode.render_frame(high_dpi))
        return session.get_view() | {"frame_url": frame_url, "server_id": self._server_id}


async def _send_message(websocket: web.WebSocketResponse, message: dict[str, Any]) -> None:
    await websocket.send_json(message | {"server_time": monotonic()})


async def _reject_websocket(websocket: web.WebSocketResponse, reason: str) -> None:
    # A close frame holds at most 123 bytes of UTF-8.
    await websocket.close(code=REJECTED, message=reason.encode()[:120].decode(errors="ignore").encode())


@web.middleware
async def _reject_other_origins(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "")
    if (
        not LOOPBACK_HOST_PATTERN.fullmatch(host)
        or request.headers.get("Origin", f"http://{host}") != f"http://{host}"
        or request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    ):
        raise web.HTTPForbidden(
            text="lipo play answers no other site. Paste its address into the address bar."
        )
    return await handler(request)
