"""What `--cloud` does."""

import os

from crannog.cli import messages
from crannog.model.errors import UnsupportedError
from crannog.model.home import local_home
from crannog.sdk.client import default_client


def use_cloud() -> None:
    """Through the environment, so that a `crannog` in a host command reaches the same server."""
    from crannog.sdk.saved_login import cloud_url

    messages.name_cloud_in_hints()
    os.environ["CRANNOG_URL"] = cloud_url(local_home())


def require_local(verb: str) -> None:
    if url := default_client().url:
        raise UnsupportedError(
            f"`{verb}` is for this machine's daemon, and cannot act on {url}.",
            "Leave out --cloud and unset CRANNOG_URL, or ask whoever runs the server.",
        )
