"""An agent on the protocol's official package, which checks all that it is sent. It runs in a sandbox.

It acts on the first word of a message, and keeps its conversation in a file. Its argument says how it
can continue one: `resume`, `load` or `none`.
"""

import asyncio
import json
import os
import sys
import uuid
from pathlib import Path

import acp
from acp import schema

CONTINUES = sys.argv[1]


class Parrot:
    def on_connect(self, conn):
        self.client, self.facts, self.cancelled = conn, {}, asyncio.Event()

    async def initialize(self, protocol_version, **_):
        resume = schema.SessionResumeCapabilities() if CONTINUES == "resume" else None
        offers = schema.AgentCapabilities(
            load_session=CONTINUES == "load", session_capabilities=schema.SessionCapabilities(resume=resume)
        )
        return acp.InitializeResponse(protocol_version=protocol_version, agent_capabilities=offers)

    async def new_session(self, cwd, mcp_servers=(), **_):
        session_id = uuid.uuid4().hex
        (Path.home() / session_id).touch()
        self.facts = {"cwd": cwd, "mcp": [each.name for each in mcp_servers]}
        return acp.NewSessionResponse(session_id=session_id)

    async def resume_session(self, session_id, **_):
        (Path.home() / session_id).read_text()
        return schema.ResumeSessionResponse()

    async def load_session(self, session_id, **_):
        await self.say(session_id, (Path.home() / session_id).read_text())

    async def set_session_mode(self, mode_id, **_):
        self.facts["mode"] = mode_id

    async def cancel(self, **_):
        self.cancelled.set()

    async def say(self, session_id, text):
        content = schema.TextContentBlock(type="text", text=text)
        await self.client.session_update(session_id, schema.AgentMessageChunk(content=content))

    async def prompt(self, session_id, prompt, **_):
        heard, text = Path.home() / session_id, prompt[0].text
        verb, _, rest = text.partition(" ")
        earlier = heard.read_text()
        heard.write_text(f"{earlier}{text};")
        self.cancelled.clear()
        if verb == "recall":
            await self.say(session_id, earlier)
        elif verb == "facts":
            await self.say(session_id, json.dumps(self.facts | {"model": os.environ["CRANNOG_MODEL"]}))
        elif verb == "run":
            await self.run(session_id, rest)
        elif verb == "hang":
            await self.say(session_id, "hanging")
            await self.cancelled.wait()
            return acp.PromptResponse(stop_reason="cancelled")
        elif verb == "warn":
            notice = {"sessionUpdate": "notice", "severity": "warning", "title": "Slow", "description": rest}
            message = {"method": "session/update", "params": {"sessionId": session_id, "update": notice}}
            os.write(1, json.dumps(message).encode() + b"\n")
        elif verb == "fail":
            raise acp.RequestError(-32000, "the model is overloaded")
        elif verb == "refuse":
            return acp.PromptResponse(stop_reason="refusal")
        elif verb == "die":
            print("last words", file=sys.stderr, flush=True)
            os._exit(3)
        else:
            os.write(1, b'not JSON\n[]\n{"method": "session/update", "params": 1}\n{"id": {}}\n')
            await self.say(session_id, text)
        return acp.PromptResponse(stop_reason="end_turn")

    async def run(self, session_id, command):
        await self.say(session_id, "On it.")
        await self.client.session_update(session_id, schema.ToolCallStart(tool_call_id="1", title=command))
        options = [
            schema.PermissionOption(option_id=kind, name=kind, kind=kind)
            for kind in ("reject_once", "allow_once")
        ]
        for _ in range(300 if command.endswith("nag") else 1):  # More writes than a guest remembers.
            call = schema.ToolCallUpdate(tool_call_id="1")
            answer = await self.client.request_permission(session_id, call, options)
        assert answer.outcome.option_id == "allow_once"
        process = await asyncio.create_subprocess_shell(command, stdin=asyncio.subprocess.DEVNULL, stdout=-1)
        await self.say(session_id, (await process.communicate())[0].decode())


asyncio.run(acp.run_agent(Parrot(), use_unstable_protocol=True))
