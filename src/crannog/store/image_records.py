"""What is stored of images and registries."""

from crannog.model.rootfs import RootFileSystem
from crannog.store.records import Record


class ImageRecord(Record, kw_only=True):
    """`digest` is None for one that was imported. `fitted_by` is the Crannog that made its top layer."""

    table = "images"

    image_id: str
    digest: str | None
    diff_ids: tuple[str, ...]
    env: dict[str, str]
    user: str
    workdir: str
    rootfs: RootFileSystem
    fitted_by: str
    used_at: float


class LoginRecord(Record, kw_only=True):
    """Its name is the registry's."""

    table = "logins"

    sealed: str
