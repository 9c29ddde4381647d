"""Debian root file systems, built from the sources that the host's own apt uses."""

import platform
from collections.abc import Sequence
from pathlib import Path

from tests.rigs.cache import cached_directory
from tests.rigs.host import DIE_WITH_PARENT, OWN_MOUNTS_AND_PROCESSES, RigError, require_packages, run_tool

_MIRROR_LIST_SCHEME = "mirror+file:"


def debian_rootfs() -> Path:
    """A minimal Debian with Python and sudo. It is shared between runs, so never write to it."""
    return bootstrap("debian", ["python3", "sudo", "ca-certificates"])


def bootstrap(name: str, packages: Sequence[str], hooks: Sequence[str] = ()) -> Path:
    """Debian's minbase with `packages`. Each hook is shell text, run on the host with the new root as $1."""
    require_packages("apt")
    suite, sources = _host_sources()
    options = [
        "--mode=root",
        "--format=directory",
        "--variant=minbase",
        f"--include={','.join(packages)}",
        *(f"--customize-hook={hook}" for hook in hooks),
    ]

    def build(root: Path) -> None:
        require_packages("mmdebstrap")
        # mmdebstrap mounts /proc, /sys and /dev in the new root, and leaves them there if it is killed.
        run_tool(*DIE_WITH_PARENT, *OWN_MOUNTS_AND_PROCESSES, "mmdebstrap", *options, suite, root, *sources)

    return cached_directory(name, [suite, sources, options], build)


def _host_sources() -> tuple[str, list[str]]:
    """The host's release, and sources.list lines for it and its updates, without third parties."""
    listing = run_tool(
        *("apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)"),
        *("Created-By: Packages", "Origin: Debian", "Component: main"),
    )
    mirrors = dict(line.split() for line in listing.splitlines())
    suite = _host_codename()
    if suite not in mirrors:
        raise RigError(f"apt knows no Debian source for {suite!r}. On a Debian host, run: apt-get update")
    wanted = (suite, f"{suite}-updates", f"{suite}-security")
    return suite, [f"deb {_direct_address(mirrors[name])} {name} main" for name in wanted if name in mirrors]


def _host_codename() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "")


def _direct_address(uri: str) -> str:
    """Debian's cloud images name a local list of mirrors, which the new root would not have."""
    if not uri.startswith(_MIRROR_LIST_SCHEME):
        return uri
    lines = Path(uri.removeprefix(_MIRROR_LIST_SCHEME)).read_text().splitlines()
    return next(line.split()[0] for line in lines if line.strip() and not line.startswith("#"))


if __name__ == "__main__":
    print(debian_rootfs())
