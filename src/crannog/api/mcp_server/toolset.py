"""The tools, and the one sandbox that a client's calls go to."""

import logging

from crannog.api.calls.caller import Caller
from crannog.api.calls.route import Call, Query
from crannog.api.mcp_server import reading, running, searching, showing, writing
from crannog.api.mcp_server.tool import Tool
from crannog.api.routes.sandboxes import create_sandbox
from crannog.control.lifecycle.transitions import not_usable
from crannog.model import codec
from crannog.model.errors import CrannogError, InvalidRequestError, SandboxNotFoundError
from crannog.model.mcp_serving import LABEL, Json, sandbox_key, text_content
from crannog.model.sandbox import Word

TOOLS = {
    each.function.__name__: each
    for each in (
        running.run,
        reading.read,
        writing.write,
        writing.edit,
        searching.glob,
        searching.grep,
        showing.ports,
        showing.snapshot,
    )
}
INSTRUCTIONS = (
    "These tools all work in one isolated Linux sandbox, not on the user's machine. It needs no setting up, "
    "and keeps its files between calls. Work in /workspace. Its network reaches only the hosts that the user "
    "allows, and only the user can change that."
)

_NEW = "[This sandbox has just been made]"
_RESTARTED = "[The sandbox was asleep. Its files are kept, but background commands have ended]"
_MAX_ERROR = 25_000

logger = logging.getLogger(__name__)


class Choice(Query):
    """The URL is the user's to write, and no tool has a say in it. `stdio` is for `crannog mcp serve`."""

    sandbox: Word | None = None
    profile: Word | None = None
    key: Word | None = None
    stdio: bool = False


def named_sandbox(call: Call) -> str | None:
    """The id of the one that the URL names, if it does."""
    choice: Choice = call.query
    if not choice.sandbox:
        return None
    if choice.profile or choice.key:
        raise InvalidRequestError(
            "`profile` and `key` are for a new sandbox, so they cannot go with `sandbox`."
        )
    record = call.control.sandboxes.record_for(call.principal, choice.sandbox, "open")
    if record.status == "destroyed":
        raise SandboxNotFoundError(f"The sandbox {record.name} was deleted.")
    if record.status == "failed":
        raise not_usable(record)
    return record.id


async def call_tool(call: Call, sandbox: str | None, tool: Tool, arguments: Json) -> Json:
    """Every failure is a result, so that the model sees it."""
    notes, is_error = [], True
    try:
        # Models write null for what they leave out, and sometimes quote a number.
        present = {name: value for name, value in arguments.items() if value is not None}
        given = codec.convert(present, tool.arguments, strict=False)
        if not (sandbox := sandbox or _own_sandbox(call)):
            spec = {"profile": call.query.profile, "key": _own_key(call), "used_by": {LABEL: "http"}}
            sandbox = (await Caller(call).ask(create_sandbox, None, **spec)).id
            notes.append(_NEW)
        outcome, is_error = await tool.function(Caller(call, sandbox), given), False
        if call.control.guests.take_restart_notice(call.principal, sandbox) is not None:
            notes.append(_RESTARTED)
    except CrannogError as error:
        outcome = str(error)[:_MAX_ERROR]
    except Exception:
        logger.exception("The tool %s failed", tool.function.__name__)
        outcome = "Crannog failed; its log has the cause."
    content = text_content(outcome) if isinstance(outcome, str) else outcome
    return {"content": [content, *map(text_content, notes)], "isError": is_error}


def _own_key(call: Call) -> str:
    return sandbox_key(call.query.profile, call.query.key)


def _own_sandbox(call: Call) -> str | None:
    """A create with its key would find it too, but would be audited at every call."""
    return call.control.sandboxes.keyed(call.principal, _own_key(call))
