"""What the dashboard's page and the server say to each other.

Below, S is /v1/sandboxes/{sandbox} and A is S/accesses/{access}.
"""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from crannog.model.people import Identity
from crannog.model.ports import PortNumber
from crannog.model.sandbox import Inactive, Kept, Status, Word

PROOF_HEADER = "crannog-csrf"
SOCKET_PROTOCOL = "crannog"

AccessKind = Literal["inspect", "write", "desktop"]


class Me(Identity, frozen=True):
    """GET /v1/me."""

    is_server: bool


class SignIn(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """POST /v1/browser-session, with any `crannog-csrf` header. `token` may be a key."""

    token: Annotated[str, Meta(max_length=256)]


class SignedIn(msgspec.Struct, frozen=True):
    """Browsers send a cookie to every port of its host, a sandbox's too, so the cookie alone opens nothing.

    The page keeps `proof` in localStorage, which is its origin's own, and sends it with each call as the
    value of `crannog-csrf`. A WebSocket offers the subprotocols ["crannog", proof]. Else it is 401.
    `key` is the key that an invitation was traded for. It is shown this once, and signs in the next time.
    """

    proof: str
    expires_at: datetime
    key: str | None = None


class LinkRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """POST /v1/browser-links. `port` is where the local daemon is to listen.

    With `for_own_user`, it takes the link only from a process of its own user.
    """

    port: PortNumber | None = None
    for_own_user: bool = False


class Link(msgspec.Struct, frozen=True):
    """It is `origin`, or else the server's URL, then `/ui/#token=` and the token. It works once."""

    origin: str | None
    token: str
    expires_at: datetime


class Row(msgspec.Struct, frozen=True, omit_defaults=True):
    """A sandbox in the list. Times are Unix seconds, and a field that has its default is left out.

    `may_manage` is for Pause and Destroy. `may_open` is for the editors, and for the details that show what
    is inside: processes, ports, changed files and the failure's log.
    """

    id: str
    name: str
    status: Status
    profile: str
    provider: str
    owner: str
    created_at: int
    last_active_at: int
    kept: Kept | None = None
    processes_kept: bool = False
    processes_lost: str | None = None
    used_by: dict[str, str] = {}
    branch: str | None = None
    session: str | None = None
    failure: str | None = None
    may_manage: bool = False
    may_open: bool = False


class ListUpdate(msgspec.Struct, frozen=True):
    """A line of GET /v1/sandbox-feed. The first has every row; later ones, those that are new or changed.

    One comes at least every 15 seconds. `now` is the server's clock.
    """

    now: float
    rows: list[Row]
    gone: list[str]


class Moment(msgspec.Struct, frozen=True):
    """GET S/timeline lists them, oldest first. `event` is a SandboxEvent's, `open` or `revoke`."""

    at: datetime
    event: str
    detail: str = ""


class Sample(msgspec.Struct, frozen=True):
    """GET S/samples lists the recent ones, oldest first. They are taken only by that call, so poll it.

    `at` is Unix seconds, and `cpu_percent` is of one CPU.
    """

    at: float
    cpu_percent: float
    memory_bytes: int
    disk_bytes: int


# GET S/watched/processes and S/watched/processes/{process}/output are as without `watched`, except that they
# answer 409 for a sandbox that does not run, and so never wake it. Nor do S/diff, S/ports or the network log.


class AccessRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """POST S/accesses. GET lists those in force, and DELETE A revokes one."""

    kind: AccessKind
    seconds: Annotated[float, Meta(gt=0, le=12 * 3600)] = 3600


class Desktop(msgspec.Struct, frozen=True):
    """`setup` is the command to run once on the user's machine, before the link or `ssh_command` works."""

    vscode_url: str
    ssh_command: str
    setup: str


class Access(msgspec.Struct, frozen=True):
    """Only its `member` can use it. Once it has ended, calls under it get 403."""

    id: str
    sandbox: str
    kind: AccessKind
    member: str
    created_at: datetime
    expires_at: datetime
    may_revoke: bool
    desktop: Desktop | None = None


# Under `inspect` and `write`. A relative path starts at /workspace. `inspect` wakes no sandbox: it gets 409.
#   GET A/tree?path=                    list[FileInfo]
#   GET A/file?path=                    FileText
#   GET A/search?text=&path=&ignore_case=    SearchResult
#   GET A/git/status?path=              GitStatus, of the repository that holds that directory
#   GET A/git/diff?path=&file=          GitDiff against HEAD: of a GitChange's path, or of all tracked files
# Under `write` alone:
#   PUT A/file?path=&version=           The body is the content. Gives Saved, or 409 if the file's version is
#                                       another by now. Without `version`, there must be no such file.
#   WebSocket A/terminal?rows=&cols=    Binary messages are the terminal's bytes, both ways. A text message,
#                                       {"rows": 24, "cols": 80}, resizes it. It closes with 1000 when the
#                                       shell ends, and with 1008 and a reason when it is cut off.


class FileText(msgspec.Struct, frozen=True):
    """`text` is exact, with its line ends and any BOM. With a `problem` there is no text and no version."""

    size: int
    text: str | None = None
    version: str | None = None
    problem: Literal["binary", "too_large"] | None = None


class Saved(msgspec.Struct, frozen=True):
    version: str


class Found(msgspec.Struct, frozen=True):
    """`path` is relative to the directory that was searched."""

    path: str
    line: int
    text: str


class SearchResult(msgspec.Struct, frozen=True):
    matches: list[Found]
    truncated: bool


class GitChange(msgspec.Struct, frozen=True):
    """`path` is relative to the repository's root."""

    path: str
    kind: Literal["added", "modified", "deleted", "untracked", "conflicted"]


class GitStatus(msgspec.Struct, frozen=True):
    """`root` is None outside a repository, and where the image has no Git."""

    root: str | None
    branch: str | None = None
    changes: list[GitChange] = []
    truncated: bool = False


class GitDiff(msgspec.Struct, frozen=True):
    patch: str
    truncated: bool


class Spared(msgspec.Struct, frozen=True):
    id: str
    name: str
    reason: str


class CleanupPlan(msgspec.Struct, frozen=True):
    """GET /v1/cleanup?status=&profile=&label=, in one piece.

    With `check=false` it answers at once, and every `unsaved` is empty: show that while the check runs.
    """

    inactive: list[Inactive]
    spared: list[Spared]


class CleanupRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """POST /v1/cleanup. For each sandbox's id, its token in the plan."""

    tokens: Annotated[dict[Word, Word], Meta(max_length=10_000)]


class CleanupResult(msgspec.Struct, frozen=True):
    """`destroyed` has ids. Those leave the list at once."""

    destroyed: list[str]
    spared: list[Spared]
