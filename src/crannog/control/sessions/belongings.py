"""A session's ports and own secrets, which pass from each of its sandboxes to the next."""

import contextlib
import logging

import msgspec

from crannog.control.grants.egress import Egress
from crannog.control.grants.secrets import Secrets
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.fleet import Fleet
from crannog.control.ports.ports import Ports
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry
from crannog.control.sessions.housing import Housing, owner_of
from crannog.control.sessions.roster import Roster
from crannog.model.errors import ConflictError, CrannogError
from crannog.model.ports import PortRequest
from crannog.store.agents import LeftBehind, SessionRecord
from crannog.store.database import Store

logger = logging.getLogger(__name__)


class Belongings:
    def __init__(
        self, store: Store, roster: Roster, fleet: Fleet, secrets: Secrets, ports: Ports, egress: Egress
    ) -> None:
        self._store = store
        self._roster = roster
        self._fleet = fleet
        self._secrets = secrets
        self._ports = ports
        self._egress = egress

    def follow(self, lifecycle: Lifecycle, housing: Housing) -> None:
        lifecycle.on_destroyed.insert(0, self._collect)  # Before its secrets are forgotten.
        housing.on_left.append(self._collect)
        housing.on_ready.append(self._pass_on)

    def _collect(self, entry: Entry) -> None:
        record, session = entry.record, self._roster.get(entry.record.session)
        if not session or session.ended or session.left_behind:  # It never got the last one's.
            return
        # Another member's ends with the sandbox that was shared with them.
        own = tuple(
            each for each in self._secrets.granted(record, ()).values() if each.owner == session.owner
        )
        if own or record.ports or record.previews:
            with contextlib.suppress(CrannogError):  # Deleting must work on a host that is in trouble.
                self._keep(session, LeftBehind(own, record.ports, record.previews))
                self._ports.unpublish_all(entry)

    async def _pass_on(self, session: SessionRecord, entry: Entry) -> None:
        """A crash may make it come twice."""
        if not (left := session.left_behind):
            return
        for secret in left.secrets:
            try:
                self._secrets.copy_to(entry, (secret,))
            except CrannogError as error:  # One that cannot be opened must not stop the session for good.
                logger.error("A secret did not pass to the next sandbox of %s: %s", session.id, error)
        may_be_public = "public_ports" in self._fleet.of(entry.record).capabilities
        self._ports.previews.take_over(entry, left.previews, may_be_public=may_be_public)
        for port, host_port in left.ports:
            for wanted in (host_port, None):  # Another program may have taken it.
                with contextlib.suppress(ConflictError):
                    self._ports.publish(owner_of(session), entry.id, PortRequest(port, wanted))
                    break
        self._keep(session, None)
        await self._egress.revise([entry])

    def forget_member(self, owner: Principal) -> None:
        """As with their sandboxes' ports."""
        for session in self._roster:
            is_theirs = (session.workspace, session.owner) == (owner.workspace, owner.member)
            if is_theirs and session.left_behind:
                self._keep(session, LeftBehind(session.left_behind.secrets))

    def _keep(self, session: SessionRecord, left: LeftBehind | None) -> None:
        self._store.save(msgspec.structs.replace(session, left_behind=left))
        session.left_behind = left
