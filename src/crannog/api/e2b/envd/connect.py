"""The Connect protocol, in JSON: its envelopes, errors, deadlines and keep-alives."""

import asyncio
import base64
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request

from crannog.api.calls.open_calls import OpenCall
from crannog.api.calls.responses import STREAM_HEADERS
from crannog.api.calls.route import Raw
from crannog.api.e2b.envd.entries import text
from crannog.api.e2b.envd.inbox import ENVELOPE, Inbox, take_messages
from crannog.api.e2b.errors import SandboxDownError
from crannog.api.e2b.route import ENVD_PORT, E2bCall, E2bRoutes
from crannog.control.resources.slots import Slots
from crannog.model import errors
from crannog.model.errors import CrannogError, InvalidRequestError

T = TypeVar("T")
Method = Callable[..., Awaitable[object]]

_UNARY = "application/json"
_STREAMED = "application/connect+json"
_LAST = 2
_KEEPALIVE_SECONDS = 50

_encoder = msgspec.json.Encoder()


class Message(msgspec.Struct, rename="camel"):
    pass


class AlreadyExistsError(errors.ConflictError):
    pass


_GONE = (
    SandboxDownError,
    errors.SandboxNotFoundError,
    errors.SandboxNotRunningError,
    errors.CommandInterruptedError,
)
_CODES: list[tuple[Any, str, int]] = [  # The first that fits.
    (_GONE, "unavailable", 502),
    (errors.CommandTimeoutError, "deadline_exceeded", 504),
    (AlreadyExistsError, "already_exists", 409),
    (errors.InvalidRequestError, "invalid_argument", 400),
    (errors.UnauthenticatedError, "unauthenticated", 401),
    (errors.ForbiddenError, "permission_denied", 403),
    (errors.NotFoundError, "not_found", 404),
    (errors.CapacityError, "resource_exhausted", 429),
    (errors.UnsupportedError, "unimplemented", 501),
    ((errors.ConflictError, errors.FileError, errors.CommandError), "failed_precondition", 400),
    (CrannogError, "internal", 500),
]


class Replies:
    """The stream that answers a call."""

    def __init__(self, call: E2bCall) -> None:
        self._responder = call.responder

    async def send(self, *messages: object) -> None:
        if not self._responder.status:
            await self._responder.start(200, {"content-type": _STREAMED} | STREAM_HEADERS)
        await self._responder.piece(b"".join([_enveloped(message) for message in messages]))

    async def end(self, last: object) -> None:
        if not self._responder.status:
            await self.send()
        await self._responder.piece((_enveloped(last) if last else b"") + _enveloped({}, _LAST), is_last=True)

    async def keep_alive(self, message: object, seconds: int) -> None:
        while True:
            await asyncio.sleep(seconds)
            if self._responder.status:  # Clients expect the start first.
                await self.send(message)


class Service:
    def __init__(self, name: str) -> None:
        self.routes = E2bRoutes(ENVD_PORT)
        self._name = name
        self._large = Slots()

    def unary(self, name: str, kind: type[Message]) -> Callable[[Method], Method]:
        """The method is given the call and its message."""

        async def answer(method: Method, call: E2bCall) -> Raw:
            _require_type(call.request, _UNARY)
            with Inbox(call, self._large) as inbox:
                message = decode(await inbox.whole() or b"{}", kind)
                with OpenCall(call.server.open_calls, lambda: None, call.request.receive):
                    return Raw(msgspec.json.encode(await method(call, message) or {}), _UNARY)

        return self._register(name, answer, explain=_explain_unary)

    def streaming(self, name: str, kind: type[Message], keepalive: object) -> Callable[[Method], Method]:
        """The method is also given Replies, and returns the last of them, if any."""

        async def answer(method: Method, call: E2bCall) -> None:
            _require_type(call.request, _STREAMED)
            bodies = take_messages(bytearray(call.body))
            if len(bodies) != 1:
                raise InvalidRequestError("The request must hold one whole message.")
            replies = Replies(call)
            seconds = _number_in(call.request, "keepalive-ping-interval") or _KEEPALIVE_SECONDS
            pings = asyncio.create_task(replies.keep_alive(keepalive, seconds))
            try:
                async with _deadline(call.request):
                    last = await method(call, decode(bodies[0], kind), replies)
            finally:
                pings.cancel()
            await replies.end(last)

        return self._register(name, answer, explain=_explain_streamed, body=bytes, waits=True)

    def taking_stream(self, name: str, kind: type[Message]) -> Callable[[Method], Method]:
        """The method is given the call and its messages, as they come."""

        async def answer(method: Method, call: E2bCall) -> Raw:
            _require_type(call.request, _STREAMED)
            call.request.scope["lasts"] = True
            with Inbox(call, self._large) as inbox:
                async with _deadline(call.request):
                    await method(call, (decode(body, kind) async for body in inbox.messages()))
            return Raw(_enveloped({}) + _enveloped({}, _LAST), _STREAMED)

        return self._register(name, answer, explain=_explain_streamed)

    def _register(self, name: str, answer: Method, **details: Any) -> Callable[[Method], Method]:
        def register(method: Method) -> Method:
            handler = functools.wraps(method)(functools.partial(answer, method))
            self.routes.add("POST", f"/{self._name}/{name}", **details)(handler)
            return method

        return register


def decode(body: bytes | bytearray, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind, strict=False)  # Numbers may come as strings.
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidRequestError(f"The message is malformed: {error}.") from None


def user_of(call: E2bCall) -> str | None:
    """The Unix user, whom clients name as the user of Basic authentication."""
    scheme, _, encoded = call.request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(encoded).decode().partition(":")[0] or None if scheme == "Basic" else None
    except ValueError:
        raise InvalidRequestError("The user in the Authorization header is malformed.") from None


def seconds_allowed(request: Request) -> float | None:
    return _number_in(request, "connect-timeout-ms") / 1000 or None


def deadline_passed() -> CrannogError:
    return errors.CommandTimeoutError("The deadline passed.")


@contextlib.asynccontextmanager
async def _deadline(request: Request) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds_allowed(request)):
            yield
    except TimeoutError:
        raise deadline_passed() from None


def _number_in(request: Request, header: str) -> int:
    value = request.headers.get(header, "0")
    if not (value.isascii() and value.isdigit() and len(value) <= 11):
        raise InvalidRequestError(f"The header {header} must be a whole number of at most 11 digits.")
    return int(value)


def _require_type(request: Request, media_type: str) -> None:
    headers = request.headers
    coding = headers.get("content-encoding") or headers.get("connect-content-encoding") or "identity"
    if headers.get("content-type", "").partition(";")[0].strip() != media_type or coding != "identity":
        raise errors.UnsupportedError(f"This call takes only uncompressed {media_type}.")


def _enveloped(message: object, flags: int = 0) -> bytes:
    envelope = bytearray(ENVELOPE.size)
    _encoder.encode_into(message, envelope, ENVELOPE.size)
    ENVELOPE.pack_into(envelope, 0, flags, len(envelope) - ENVELOPE.size)
    return bytes(envelope)


def _described(error: CrannogError) -> tuple[dict[str, str], int]:
    code, status = next((code, status) for kinds, code, status in _CODES if isinstance(error, kinds))
    return {"code": code, "message": text(str(error))}, status


def _explain_unary(error: CrannogError, _has_begun: bool) -> Raw:
    body, status = _described(error)
    return Raw(msgspec.json.encode(body), _UNARY, status)


def _explain_streamed(error: CrannogError, has_begun: bool) -> Raw:
    if isinstance(error, SandboxDownError) and not has_begun:  # As E2B's proxy answers.
        return _explain_unary(error, has_begun)
    body, _ = _described(error)
    if isinstance(error, _GONE):  # In the words that clients use for it themselves.
        body["message"] += " The sandbox was killed or reached its end of life, or was paused"
    return Raw(_enveloped({"error": body}, _LAST), _STREAMED, 200)
