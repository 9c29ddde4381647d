"""How a team's server was asked to run."""

import msgspec

NO_PREVIEWS = "none"
NO_STORAGE = "none"
DATABASE_VARIABLE = "CRANNOG_DATABASE"  # Not among the options, which `ps` shows.


class Serving(msgspec.Struct, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: int = 7420
    tls_cert: str | None = None
    tls_key: str | None = None
    behind_proxy: bool = False
    preview_domain: str | None = None  # DOMAIN[:PORT], or NO_PREVIEWS. The server fills in its default.
    allow_private: tuple[str, ...] = ()
    trust_mirrors: bool = False
    new_admin_key: bool = False
    storage: str | None = None  # s3://…, or NO_STORAGE.
    log_level: str = "warning"
