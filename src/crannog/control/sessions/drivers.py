"""Starts a session's agent in its sandbox, or finds it there again after the daemon's restart."""

import asyncio
import contextlib
import secrets

import msgspec

from crannog.control.agents.launcher import launch_of
from crannog.control.grants.grants import Grants
from crannog.control.guests.errands import Errands
from crannog.control.guests.process_link import ProcessLink
from crannog.control.lifecycle.transitions import HIBERNATED, state_of
from crannog.control.nodes.fleet import Fleet
from crannog.control.profiles.setup_failure import SetupFailure
from crannog.control.sandboxes.registry import Entry
from crannog.control.sessions.acp import AcpAgent
from crannog.control.sessions.driver import KILL, Driver
from crannog.control.sessions.shell import Shell
from crannog.control.sessions.transcript import Place, Transcript
from crannog.control.snapshots.restore_points import RestorePoints
from crannog.control.tools.toolbox import Toolbox
from crannog.model.agents import SHELL_AGENT
from crannog.model.errors import CrannogError, SandboxFailedError
from crannog.store.agents import SessionRecord
from crannog.store.database import Store

START_SECONDS = 180

_RECAP_TURNS = 100
_RECAP_CHARACTERS = 100_000


class Drivers:
    def __init__(
        self,
        store: Store,
        fleet: Fleet,
        grants: Grants,
        errands: Errands,
        toolbox: Toolbox,
        restore_points: RestorePoints,
    ) -> None:
        self._store = store
        self._fleet = fleet
        self._grants = grants
        self._errands = errands
        self._toolbox = toolbox
        self._restore_points = restore_points
        self.refresh = toolbox.sync_skills

    async def start(self, session: SessionRecord, transcript: Transcript, entry: Entry) -> Driver:
        await self._restore_points.save(entry)
        place = Place(entry.id, entry.record.life, f"agent-{secrets.token_hex(4)}")
        try:
            async with asyncio.timeout(START_SECONDS):
                if session.outfit.program == SHELL_AGENT:
                    await self._prepare_shell(entry)
                    return self._shell(transcript, entry, place)
                return await self._start_acp(session, transcript, entry, place)
        except TimeoutError:
            raise SandboxFailedError(
                f"The agent {session.outfit.name} was not ready after {START_SECONDS} s.",
                f"`crannog logs {entry.record.name}` has its output.",
            ) from None

    def rejoin(self, session: SessionRecord, transcript: Transcript, entry: Entry | None) -> Driver | None:
        """None if the sandbox's processes have ended since the agent was last heard."""
        place = transcript.place
        if not (entry and place) or (state_of(entry.record) == HIBERNATED and not entry.is_saved):
            return None
        if place[:2] != (entry.id, entry.record.life) or self._fleet.of(entry.record).kind == "absent":
            return None
        if session.outfit.program == SHELL_AGENT:
            return self._shell(transcript, entry, place)
        if place.process != session.process:
            return None
        agent = AcpAgent(self._fleet, transcript, place)
        agent.rejoin(session.conversation)
        return agent

    async def preface(self, session: SessionRecord, transcript: Transcript, driver: Driver) -> str:
        """What a new conversation must be told before its first message."""
        if driver.conversation in (None, session.conversation):
            return ""
        outfit = session.outfit
        parts = [outfit.instructions] if outfit.instructions and not outfit.spec.instructions_file else []
        if session.conversation:
            told = ""
            for number in range(max(session.settled - _RECAP_TURNS, 0), session.settled):
                turn = await transcript.turn(number + 1)
                if turn.text or turn.status == "completed":
                    told = f"{told}User: {turn.message}\nYou: {turn.text}\n"[-_RECAP_CHARACTERS:]
            parts.append(f"<earlier_conversation>\n{told}</earlier_conversation>")
        return "".join(f"{part}\n\n" for part in parts)

    def _shell(self, transcript: Transcript, entry: Entry, place: Place) -> Shell:
        def variables() -> tuple[dict[str, str], list[str]]:
            given = self._grants.variables(entry.record)
            # A setup gets just those that may be written into a snapshot.
            harmless = self._grants.variables(msgspec.structs.replace(entry.record, role="builder"))
            return given, [name for name in given if given[name] != harmless.get(name)]

        return Shell(self._fleet, transcript, place, variables)

    async def _prepare_shell(self, entry: Entry) -> None:
        launch = launch_of(entry, "acp", ["true"])
        outcome = await self._errands.run(entry, launch.command, 0, env=launch.env)
        if outcome.failure:
            raise SetupFailure(f"Preparing the shell {outcome.failure}", outcome.output)

    async def _start_acp(
        self, session: SessionRecord, transcript: Transcript, entry: Entry, place: Place
    ) -> AcpAgent:
        if session.process:  # Two must not work in one conversation.
            await self._kill(entry, session.process)
        session.process = place.process
        self._store.save(session)
        spec, agent = session.outfit.spec, AcpAgent(self._fleet, transcript, place)
        launch, variables = launch_of(entry, "acp", spec.acp), self._grants.variables(entry.record)
        assert entry.record.rootfs
        try:
            await ProcessLink(self._fleet, entry.id, place.process).ask(
                "start",
                command=launch.command,
                env=launch.env,
                variables=variables,
                stdin=True,
                background=True,
            )
            servers = self._toolbox.servers_for_agent(entry)
            problem = await agent.open(spec, entry.record.rootfs.workdir, servers, session.conversation)
        except BaseException:
            agent.close()
            await self._kill(entry, place.process)
            raise
        if problem:
            transcript.note(f"The agent gets a record of the conversation, in place of its own. {problem}")
        return agent

    async def _kill(self, entry: Entry, process: str) -> None:
        with contextlib.suppress(CrannogError, TimeoutError):
            async with asyncio.timeout(2):
                await ProcessLink(self._fleet, entry.id, process).signal(KILL)
