"""What the rigs need from the machine that runs them."""

import os
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]

# A prefix for a command that must not outlive this process, even if this one is killed outright.
DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")

# A prefix for a command whose mounts and descendants must all end with it.
OWN_MOUNTS_AND_PROCESSES = ("unshare", "--mount", "--pid", "--mount-proc", "--kill-child")


class RigError(RuntimeError):
    """A rig could not be set up. Tests fail on it: a skip would hide that they never ran."""


def require_root(purpose: str) -> None:
    if os.geteuid() != 0:
        raise RigError(f"Only root can {purpose}.")


def require_packages(*packages: str) -> None:
    if not shutil.which("dpkg-query"):
        raise RigError(f"This rig needs a Debian host, with these packages: {' '.join(packages)}")
    listing = run_tool("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n").splitlines()
    missing = " ".join(package for package in packages if f"{package} installed" not in listing)
    if missing:
        raise RigError(f"Debian packages are missing. Install them with: apt-get install {missing}")


def run_tool(*argv: str | Path) -> str:
    """Return a command's stdout, or raise with the end of what it printed."""
    result = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="surrogateescape", umask=0o022
    )
    if result.returncode != 0:
        command = " ".join(map(str, argv))
        raise RigError(
            f"{command} exited with {result.returncode}:\n{(result.stdout + result.stderr)[-4000:]}"
        )
    return result.stdout
