"""What is stored about a sandbox."""

import msgspec

from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import Kept, SandboxSpec, Status
from crannog.model.sizes import Limits


class SandboxRecord(msgspec.Struct, kw_only=True):
    """`generation` counts starts, so that news of an earlier one can be told from the present one's."""

    id: str
    workspace: str
    owner: str
    node: str
    name: str
    request_id: str | None
    spec: SandboxSpec
    limits: Limits
    created_at: float
    changed_at: float
    generation: int = 0
    status: Status = "creating"
    kept: Kept | None = None
    rootfs: RootFileSystem | None = None
    failure: str | None = None
