"""Routes for sessions and tasks."""

from collections.abc import AsyncIterator

from crannog.api.calls.paging import by_age
from crannog.api.calls.route import MANAGE, OPEN, READ, USE, Call, Query, Routes, Stream
from crannog.api.routes.commands import WaitQuery
from crannog.api.routes.sandboxes import request_id_of
from crannog.model import codec, wire
from crannog.model.sandbox import SandboxInfo
from crannog.model.sessions import (
    Message,
    Number,
    SessionEvent,
    SessionInfo,
    SessionSpec,
    TaskSpec,
    Turn,
)

routes = Routes()

SESSION = "/v1/sessions/{session}"


class TurnQuery(Query):
    turn: Number | None = None


class EventQuery(TurnQuery):
    after: Number = 0
    follow: bool = False


class EndQuery(Query):
    keep: bool = False


def _session(call: Call) -> str:
    reference: str = call.request.path_params["session"]
    return reference


def _describe(call: Call) -> SessionInfo:
    return call.control.sessions.describe(call.control.sessions.find(call.principal, _session(call), "read"))


async def _turn(call: Call, session: str, number: int, *, wait: bool) -> Turn:
    transcript = call.control.sessions.transcript(call.principal, session)
    if wait:
        await transcript.until_ended(number)
    return await transcript.turn(number)


@routes.add("POST", f"{SESSION}/messages", OPEN, query=WaitQuery, body=Message, returns=Turn, waits=True)
async def send_message(call: Call) -> Turn:
    """Queue a message; with `wait`, answer once its turn has ended."""
    number = await call.control.sessions.send(call.principal, _session(call), call.body)
    return await _turn(call, _session(call), number, wait=call.query.wait)


@routes.add("POST", "/v1/sessions", USE, body=SessionSpec, returns=SessionInfo, status=201)
async def start_session(call: Call) -> SessionInfo:
    """Start a session. Requests with the same `Idempotency-Key` header make one."""
    sessions = call.control.sessions
    return sessions.describe(sessions.start(call.principal, call.body, request_id_of(call)))


@routes.add("POST", "/v1/tasks", USE, query=WaitQuery, body=TaskSpec, returns=Turn, waits=True)
async def run_task(call: Call) -> Turn:
    """Start a session of one turn; with `wait`, answer with its result. It takes an `Idempotency-Key`."""
    task, sessions = call.body, call.control.sessions
    spec, message = (
        SessionSpec(task.agent, task.name, task.sandbox, True, task.keep),
        Message(task.text, "task"),
    )
    session = sessions.start(call.principal, spec, request_id_of(call), message).id
    return await _turn(
        call, session, await sessions.send(call.principal, session, message), wait=call.query.wait
    )


@routes.add("GET", "/v1/sessions", READ, returns=list[SessionInfo], order=by_age)
async def list_sessions(call: Call) -> list[SessionInfo]:
    """List sessions and tasks, oldest first."""
    return call.control.sessions.select(call.principal)


@routes.add("GET", SESSION, READ, returns=SessionInfo)
async def get_session(call: Call) -> SessionInfo:
    """Describe a session, by its id or name."""
    return _describe(call)


@routes.add("DELETE", SESSION, MANAGE, status=204)
async def delete_session(call: Call) -> None:
    """Delete a session with its events, its sandbox and its checkpoint."""
    await call.control.sessions.delete(call.principal, _session(call))


@routes.add("GET", f"{SESSION}/turns/{{turn}}", OPEN, query=WaitQuery, returns=Turn, waits=True, routine=True)
async def get_turn(call: Call) -> Turn:
    """Describe a turn, counted from 1; with `wait`, once it has ended."""
    number: int = codec.convert(call.request.path_params["turn"], Number, strict=False)
    return await _turn(call, _session(call), number, wait=call.query.wait)


@routes.add(
    "GET", f"{SESSION}/events", OPEN, query=EventQuery, gives="application/x-ndjson", waits=True, routine=True
)
async def read_session_events(call: Call) -> Stream:
    """Replay a session's events, or one turn's, after an id; with `follow`, go on until it has ended."""
    transcript, query = call.control.sessions.transcript(call.principal, _session(call)), call.query

    async def frames() -> "AsyncIterator[list[wire.Frame]]":
        async for events in transcript.events(query.after, query.turn, query.follow):
            yield [(wire.EVENT, codec.encode(event)) for event in events]
        yield [(wire.END, b"{}")]

    return Stream(frames(), SessionEvent)


@routes.add("POST", f"{SESSION}/sandbox", OPEN, returns=SandboxInfo)
async def open_session_sandbox(call: Call) -> SandboxInfo:
    """Get a session's sandbox, woken or made if need be."""
    return await call.control.sessions.sandbox(call.principal, _session(call))


@routes.add("POST", f"{SESSION}/checkpoint", OPEN, returns=SessionInfo)
async def checkpoint_session(call: Call) -> SessionInfo:
    """Checkpoint a session now. Its sandbox goes on running."""
    await call.control.sessions.checkpoint(call.principal, _session(call))
    return _describe(call)


@routes.add("POST", f"{SESSION}/cancel", MANAGE, query=TurnQuery, status=204)
async def cancel_turns(call: Call) -> None:
    """Cancel one turn, or the one in progress and all that are queued."""
    await call.control.sessions.cancel(call.principal, _session(call), call.query.turn)


@routes.add("POST", f"{SESSION}/end", MANAGE, query=EndQuery, returns=SessionInfo)
async def end_session(call: Call) -> SessionInfo:
    """End a session. Its files stay as a snapshot, or with `keep` in its stopped sandbox."""
    await call.control.sessions.end(call.principal, _session(call), call.query.keep)
    return _describe(call)
