"""Whose name the commits in a sandbox carry."""

import os

from crannog.model.errors import UnsupportedError
from crannog.sdk.command import LocalPath
from crannog.sdk.host_git import Git


def git_identity(directory: LocalPath = ".") -> dict[str, str]:
    """GIT_AUTHOR_* and GIT_COMMITTER_*, as the caller has set them for `directory`. Nothing is guessed."""
    try:
        listing = Git(directory).ask(
            "config", "-z", "--get-regexp", r"^(user|author|committer)\.(name|email)$"
        )
    except UnsupportedError:
        return {}
    settings = dict(item.partition("\n")[::2] for item in (listing or "").split("\0"))
    identity = {}
    for role in ("author", "committer"):
        for part in ("name", "email"):
            variable = f"GIT_{role}_{part}".upper()
            value = os.environ.get(variable) or settings.get(f"{role}.{part}") or settings.get(f"user.{part}")
            if value:
                identity[variable] = value
    return identity
