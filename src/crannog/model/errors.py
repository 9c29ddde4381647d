"""Every error that Crannog reports. A code means the same in the API, the SDK and the CLI.

CrannogError
├── InvalidRequestError
│   └── TooLargeError
├── UnauthenticatedError
├── ForbiddenError
├── NotFoundError
│   ├── SandboxNotFoundError
│   ├── SnapshotNotFoundError
│   ├── SessionNotFoundError
│   ├── ProcessNotFoundError
│   └── PathNotFoundError
├── ConflictError
│   ├── SandboxNotRunningError
│   └── DaemonOutdatedError
├── FileError
│   └── DiskFullError
├── CommandError
│   ├── CommandTimeoutError
│   └── CommandInterruptedError
├── CapacityError
│   └── QuotaError
├── UnsupportedError
├── SandboxFailedError
└── UnreachableError
    └── ProviderOfflineError
"""

from __future__ import annotations

import errno

TYPE_CHECKING = False  # The guest imports this module, and `typing` would make every fork slower.
if TYPE_CHECKING:
    from crannog.model.results import ExecResult


class CrannogError(Exception):
    """The root of every error: a stable `code`, a `message` that names the cause, and a `hint`."""

    code = "internal"
    http_status = 500
    retry_after: float | None = None  # Seconds, where waiting helps.

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".rstrip()

    def retried_after(self, seconds: float) -> CrannogError:
        self.retry_after = seconds
        return self

    def to_wire(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message, "hint": self.hint}


class InvalidRequestError(CrannogError, ValueError):
    code = "invalid_request"
    http_status = 400


class TooLargeError(InvalidRequestError):
    code = "too_large"
    http_status = 413


class UnauthenticatedError(CrannogError):
    """The key is missing, unknown, expired or revoked."""

    code = "unauthenticated"
    http_status = 401


class ForbiddenError(CrannogError):
    code = "forbidden"
    http_status = 403


class NotFoundError(CrannogError):
    code = "not_found"
    http_status = 404


class SandboxNotFoundError(NotFoundError):
    code = "sandbox_not_found"


class SnapshotNotFoundError(NotFoundError):
    code = "snapshot_not_found"


class SessionNotFoundError(NotFoundError):
    code = "session_not_found"


class ProcessNotFoundError(NotFoundError):
    code = "process_not_found"


class PathNotFoundError(NotFoundError, FileNotFoundError):
    code = "path_not_found"


class ConflictError(CrannogError):
    code = "conflict"
    http_status = 409


class SandboxNotRunningError(ConflictError):
    code = "sandbox_not_running"


class DaemonOutdatedError(ConflictError):
    """The SDK answers this by replacing the daemon."""

    code = "daemon_outdated"


class FileError(CrannogError):
    """A file system refused the operation."""

    code = "file_error"
    http_status = 422


class DiskFullError(FileError):
    code = "disk_full"
    http_status = 507


class CommandError(CrannogError):
    """A command did not start, or did not reach its own end. `result` holds its output so far."""

    code = "command_failed"
    http_status = 422
    result: ExecResult | None = None

    @property
    def stdout(self) -> str:
        return self.result.stdout if self.result else ""

    @property
    def stderr(self) -> str:
        return self.result.stderr if self.result else ""


class CommandTimeoutError(CommandError, TimeoutError):
    code = "command_timeout"


class CommandInterruptedError(CommandError):
    """The sandbox was stopped or deleted under the command."""

    code = "command_interrupted"


class CapacityError(CrannogError):
    code = "no_capacity"
    http_status = 429


class QuotaError(CapacityError):
    code = "quota_exceeded"


class UnsupportedError(CrannogError):
    """This host or provider cannot do what was asked."""

    code = "unsupported"
    http_status = 422


class SandboxFailedError(CrannogError):
    code = "sandbox_failed"
    http_status = 424


class UnreachableError(CrannogError):
    """The daemon or server did not answer, or a registry that it asked."""

    code = "unreachable"
    http_status = 424


class ProviderOfflineError(UnreachableError):
    """It may be back later. What runs there goes on."""

    code = "provider_offline"


_BY_CODE = {
    kind.code: kind
    for kind in list(globals().values())
    if isinstance(kind, type) and issubclass(kind, CrannogError)
}


def cut_off() -> CommandInterruptedError:
    return CommandInterruptedError("The command was cut off: its sandbox was stopped.")


def from_wire(code: str, message: str, hint: str = "") -> CrannogError:
    error = _BY_CODE.get(code, CrannogError)(message, hint)
    error.code = code  # A newer server may know codes that this client does not.
    return error


def from_os_error(error: OSError, path: str = "") -> CrannogError:
    if isinstance(error, CrannogError):
        return error
    name = error.filename if isinstance(error.filename, str) else path
    cause = error.strerror or str(error) or type(error).__name__  # Not every one comes from the kernel.
    message = f"{name}: {cause}." if name else f"{cause}."
    if error.errno == errno.ENOENT:
        return PathNotFoundError(message)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFullError(message, "Remove some files, or use a larger disk.")
    return FileError(message)
