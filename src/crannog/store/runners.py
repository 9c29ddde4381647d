"""What is stored of a runner."""

from crannog.model.providers import NATIVE, WEAKEST, Isolation
from crannog.store.records import Record


class RunnerRecord(Record, kw_only=True):
    """`digest` is of its credential; of its one-time token while `token_expires_at` is set; or empty."""

    table = "runners"

    serves: tuple[str, ...]
    labels: dict[str, str]
    digest: str = ""
    token_expires_at: float | None = None
    rotation_due: bool = False
    draining: bool = False
    # As it last said of itself.
    private: tuple[str, ...] = ()
    cpus: int = 1
    many_ids: bool = True
    provider: str = NATIVE
    isolation: Isolation = WEAKEST
    version: str | None = None
