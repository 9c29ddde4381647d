"""What OpenSSH must be told to reach sandboxes, and the block in the user's config that tells it."""

from __future__ import annotations

import os
import re
import shlex
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from crannog.cli.ssh_proxy import HOST_KEY_ALIAS, SUFFIX, known_hosts_file
from crannog.model.errors import InvalidRequestError
from crannog.model.ssh import CIPHER, DEFAULT_LOGIN, KEY_EXCHANGE

_BEGIN = "# BEGIN crannog"
_END = "# END crannog"
_BLOCK = re.compile(rf"^{_BEGIN}\b.*?^{_END}[ \t]*(?:\r?\n|\Z)".encode(), re.MULTILINE | re.DOTALL)
_MARKER = re.compile(rf"^(?:{_BEGIN}|{_END})\b".encode(), re.MULTILINE)
# ssh pastes the host's name into a shell line. One that could end its quotes must not match.
_HOSTS = f"""*{SUFFIX} "!*'*" '!*"*'"""


def options(home: str, side: str) -> list[str]:
    """`side` is `local` or `cloud`: where a host name that says neither leads."""
    if any(re.search(r"[\x00-\x1f]|\$\{", path) for path in (home, sys.executable)):
        raise InvalidRequestError("SSH cannot be given a path that holds a control character or `${`.")
    # Without -P, Python would import from whatever directory ssh is run in.
    proxy = [sys.executable, "-P", "-m", "crannog.cli.ssh_proxy", home, side]
    line, host = (subprocess.list2cmdline(proxy), '"%n"') if os.name == "nt" else (shlex.join(proxy), "'%n'")
    known_hosts = re.sub(r'(["\\])', r"\\\1", Path(known_hosts_file(home)).as_posix())
    return [
        f"ProxyCommand {line.replace('%', '%%')} {host}",
        f"User {DEFAULT_LOGIN}",
        f"HostKeyAlias {HOST_KEY_ALIAS}",
        f'UserKnownHostsFile "{known_hosts.replace("%", "%%")}"',
        "StrictHostKeyChecking yes",
        "HostKeyAlgorithms ssh-ed25519",
        "UpdateHostKeys no",
        "CheckHostIP no",
        "CanonicalizeHostname no",
        f"KexAlgorithms {KEY_EXCHANGE}",
        f"Ciphers {CIPHER}",
        "ForwardAgent no",
        "ForwardX11 no",
    ]


def write_block(config: Path, settings: list[str]) -> None:
    """A new block goes first, since ssh takes the first value it finds. One that was moved stays put."""
    before, after = _around_block(config)
    lines = [
        f"{_BEGIN}: `crannog ssh --setup` rewrites this block, and `--remove` takes it out.",
        f"Host {_HOSTS}",
        *(f"    {setting}" for setting in settings),
        "Host *",  # What follows applies to every host again.
        _END,
    ]
    newline = "\r\n" if b"\r\n" in before + after else "\n"
    _save(config, before + os.fsencode(newline.join([*lines, ""])) + after)


def remove_block(config: Path) -> bool:
    rest = b"".join(_around_block(config))
    return config.exists() and _save(config, rest)


def _around_block(config: Path) -> tuple[bytes, bytes]:
    content = config.read_bytes() if config.exists() else b""
    found = _BLOCK.search(content)
    if len(_MARKER.findall(content)) != (2 if found else 0):
        raise InvalidRequestError(
            f"{config} has a damaged Crannog block, and was left as it is.",
            f"Delete the lines from `{_BEGIN}` to `{_END}`, and try again.",
        )
    return (content[: found.start()], content[found.end() :]) if found else (b"", content)


def _save(config: Path, content: bytes) -> bool:
    """Whole or not at all, and through a link. Says whether that changed anything."""
    real = Path(os.path.realpath(config))
    old = real.stat() if real.exists() else None
    if old and real.read_bytes() == content:
        return False
    real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=real.parent, prefix=".crannog-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if old:
            os.chmod(draft, stat.S_IMODE(old.st_mode))
            if old.st_uid != os.stat(draft).st_uid:
                os.chown(draft, old.st_uid, old.st_gid)
        os.replace(draft, real)
    except BaseException:
        os.unlink(draft)
        raise
    return True
