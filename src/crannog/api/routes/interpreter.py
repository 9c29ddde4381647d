"""Routes for the interpreter and its contexts."""

import contextlib
from collections.abc import AsyncGenerator

from crannog.api.calls.route import OPEN, Call, Routes, Stream
from crannog.api.routes.sandboxes import SANDBOX
from crannog.model import codec, wire
from crannog.model.interpreter import CodeEnding, CodeEvent, CodeSpec, ContextInfo, ContextSpec, Execution

routes = Routes(for_browsers=False)

CONTEXTS = f"{SANDBOX}/contexts"


@routes.add(
    "POST", f"{SANDBOX}/code", OPEN, body=CodeSpec, returns=Execution, gives=wire.MEDIA_TYPE, waits=True
)
async def run_code(call: Call) -> Stream | Execution:
    """Run code on a kernel that keeps its state. Ask for frames to get its output as it comes."""
    steps = call.control.interpreter.run(call.principal, call.sandbox, call.body)
    if call.wants_frames:
        return Stream(_in_frames(steps), CodeEvent, CodeEnding)
    events = []
    async for step in steps:
        if isinstance(step, CodeEvent):
            events.append(step)
    assert isinstance(step, CodeEnding)
    return Execution.of(events, step)


async def _in_frames(steps: AsyncGenerator[CodeEvent | CodeEnding]) -> "AsyncGenerator[list[wire.Frame]]":
    async with contextlib.aclosing(steps):
        async for step in steps:
            yield [(wire.EVENT if isinstance(step, CodeEvent) else wire.END, codec.encode(step))]


@routes.add("GET", CONTEXTS, OPEN, returns=list[ContextInfo], routine=True)
async def list_contexts(call: Call) -> list[ContextInfo]:
    """List the interpreter's contexts, oldest first."""
    return call.control.interpreter.contexts(call.principal, call.sandbox)


@routes.add("POST", CONTEXTS, OPEN, body=ContextSpec, returns=ContextInfo, status=201, waits=True)
async def create_context(call: Call) -> ContextInfo:
    """Start a kernel with a state of its own."""
    return await call.control.interpreter.create_context(call.principal, call.sandbox, call.body)


@routes.add("POST", f"{CONTEXTS}/{{name}}/restart", OPEN, status=204, waits=True)
async def restart_context(call: Call) -> None:
    """End a context's kernel and all that it started, and start an empty one."""
    await call.control.interpreter.restart_context(call.principal, call.sandbox, call.name)


@routes.add("DELETE", f"{CONTEXTS}/{{name}}", OPEN, status=204)
async def delete_context(call: Call) -> None:
    """End a context's kernel and all that it started."""
    await call.control.interpreter.delete_context(call.principal, call.sandbox, call.name)
