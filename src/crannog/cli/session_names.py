"""Lets a session's name stand for its sandbox."""

from __future__ import annotations

from crannog.model.errors import ForbiddenError, SandboxNotFoundError, SessionNotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def in_sandbox_or_session(reference: str, run_in: Callable[[str], int | None]) -> int | None:
    """A sandbox of that name goes first."""
    try:
        return run_in(reference)
    except SandboxNotFoundError as error:
        from crannog import Session

        try:
            session = Session.get(reference)
        except (SessionNotFoundError, ForbiddenError):
            raise error from None
        if session.id == reference:  # Its sandbox has that name, so the command may have begun there.
            raise
    return run_in(session.sandbox().id)
