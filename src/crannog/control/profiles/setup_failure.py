"""A step of a profile failed in a sandbox."""

from crannog.model.errors import SandboxFailedError

_MAX_QUOTED = 300


class SetupFailure(SandboxFailedError):
    """The message quotes the end of `log`, which a failed sandbox keeps whole."""

    def __init__(self, problem: str, log: str, hint: str = "") -> None:
        last_words = " | ".join([line.strip() for line in log.splitlines() if line.strip()][-3:])
        super().__init__(f"{problem}: {last_words[-_MAX_QUOTED:]}" if last_words else f"{problem}.", hint)
        self.problem, self.log = problem, log
