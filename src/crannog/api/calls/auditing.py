"""Which calls go in the audit log, and what is said of each."""

import shlex
from collections.abc import Iterable
from typing import Any

import msgspec
from starlette.requests import HTTPConnection

from crannog.api.calls.route import Route
from crannog.control.people.audit import Audit
from crannog.control.principal import Principal
from crannog.model.sandbox import SandboxInfo
from crannog.store.records import Record

# No other field is quoted, so none that holds a secret or a variable can be.
_QUOTED = """
    command user path to port public name member role runs_server teams scopes add remove preset allow deny
    sandbox profile image snapshot secrets environment hosts readable reference registry seconds count signal
    sandboxes memory disk creates_per_second since on_timeout server tool agent model provider revision turn
    serves labels unlabel draining force runners file least least_isolation
"""
_QUOTED_FIELDS = frozenset(_QUOTED.split())


class Audited:
    """One call's entry. A refusal for want of a scope is entered whatever the route."""

    def __init__(self, audit: Audit, route: Route, request: HTTPConnection, principal: Principal) -> None:
        self._audit, self._route, self._principal = audit, route, principal
        self._address = request.client.host if request.client else ""
        self._facts = {"target": next(iter(request.path_params.values()), "").partition("=")[0]}
        self._entry_id: int | None = None

    def begin(self, subject: Record | None, *given: object) -> None:
        """`subject` is the sandbox or session that the call is about."""
        is_own = not subject or subject.owner == self._principal.member
        details = [*([] if is_own or not subject else [f"owner={subject.owner}"]), *_details(given)]
        self._facts["detail"] = " ".join(details)
        if subject:
            self._facts |= {"target": subject.name, "sandbox": subject.id}
        if self._route.is_audited and not (self._route.routine and is_own):
            self._entry_id = self._record()

    def succeed(self, reply: object) -> None:
        if self._entry_id and not self._facts["target"] and isinstance(reply, SandboxInfo):
            self._audit.amend(self._entry_id, target=reply.name, sandbox=reply.id)

    def fail(self, code: str) -> None:
        if self._entry_id:
            self._audit.amend(self._entry_id, outcome=code)
        elif code == "forbidden":
            self._record(outcome=code)

    def _record(self, **more: str) -> int:
        return self._audit.record(self._principal, self._route.name, self._address, **self._facts, **more)


def _details(given: Iterable[object]) -> list[str]:
    """What a request holds within it, such as a session's sandbox, is quoted by the same rule."""
    details = []
    for each in given:
        for field in getattr(each, "__struct_fields__", ()):
            value = getattr(each, field)
            if isinstance(value, msgspec.Struct):
                details += _details([value]) if field in ("sandbox", "network") else []
            elif field in _QUOTED_FIELDS and value not in (None, (), {}):
                details.append(f"{field}={_shown(value)}")
    return details


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        value = tuple(f"{key}={each}" for key, each in value.items())
    if isinstance(value, list):
        value = shlex.join(value)
    return shlex.quote(",".join(value) if isinstance(value, tuple) else str(value))
