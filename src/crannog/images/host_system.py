"""The `host` image, apart from its toolchains: the host's /usr, and an /etc made for it."""

import glob
import os
import platform
import shutil
import stat
from pathlib import Path

from crannog.guest.sudo_script import BECOME
from crannog.images.fittings import RUNTIME_DIRECTORY
from crannog.model.rootfs import Bind

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/user/.local/bin"
USER_OWNED = ("/usr/local", "/home/user")

_TOP_DIRECTORIES = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# What programs in /usr need from /etc. Nothing here holds a secret or says who uses the host.
_FROM_HOST = """
    ImageMagick-* R/Makeconf R/Renviron R/ldpaths alternatives chromium.d crypto-policies debian_version
    fonts groff inputrc java*/jfr java*/jvm*.cfg java*/logging.properties java*/security
    java/*/*/conf/security ld-musl-* ld.so.cache ld.so.conf ld.so.conf.d locale.alias magic manpath.config
    maven/logging maven/m2.conf mime.types nanorc netconfig
    os-release pki/tls/openssl.cnf protocols python3/debian_config services shells ssl/certs/java
    ssl/openssl.cnf terminfo vim/vimrc"""
_CA_BUNDLES = ("etc/ssl/certs/ca-certificates.crt", "etc/ssl/cert.pem", "etc/pki/tls/certs/ca-bundle.crt")
_LINKS = {
    "etc/localtime": "/usr/share/zoneinfo/Etc/UTC",
    "etc/mtab": "/proc/mounts",
    "var/lock": "/run/lock",
    "var/run": "/run",
}
_OPEN_TO_ALL = ("run/lock", "run/postgresql")  # PostgreSQL does not start without its socket's directory.

_NO_APT = """#!/bin/sh
echo "${0##*/}: the host image shares the host's /usr, so it cannot install system packages." >&2
echo "Use a Debian or Ubuntu image: crannog run --image debian" >&2
exit 100
"""
_BASHRC = r"""PS1='\[\e[1;32m\]\u@\h\[\e[0m\]:\[\e[1;34m\]\w\[\e[0m\]\$ '
"""
# Root may become anyone, and nobody has a password.
_PAM = "auth required pam_rootok.so\naccount required pam_permit.so\nsession required pam_permit.so\n"
_FILES = {
    "etc/passwd": "root:x:0:0:root:/root:{shell}\nuser:x:1000:1000::/home/user:{shell}\n"
    "nobody:x:65534:65534::/nonexistent:/bin/false\n",
    "etc/group": "root:x:0:\ntty:x:5:\nuser:x:1000:\nnogroup:x:65534:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "etc/pam.d/other": "auth required pam_deny.so\n",
    **{f"etc/pam.d/{name}": _PAM for name in ("su", "su-l", "runuser", "runuser-l")},
    "etc/login.defs": f"USERGROUPS_ENAB yes\nENV_PATH PATH={PATH}\nENV_SUPATH PATH={PATH}\n",
    "etc/timezone": "Etc/UTC\n",
    "etc/profile": '[ -z "$BASH" ] || [ -z "$PS1" ] || . ~/.bashrc\n',
    "home/user/.bashrc": _BASHRC,
    "home/user/.npmrc": "prefix=/usr/local\n",
    "root/.bashrc": _BASHRC,
    "root/.npmrc": "prefix=/usr/local\n",
}


def system_stamps() -> list[str]:
    """Paths that change when the host's packages do."""
    return ["/etc/ld.so.cache", "/etc/alternatives", "/etc/os-release", "/usr/bin/setpriv"]


def distribution() -> str:
    """Such as `debian 12 x86_64`. Updates within a release keep it."""
    release = platform.freedesktop_os_release()
    return " ".join(filter(None, (release["ID"], release.get("VERSION_ID"), platform.machine())))


def system_binds() -> tuple[Bind, ...]:
    unmerged = [
        Bind(path, path) for path in _TOP_DIRECTORIES if os.path.isdir(path) and not os.path.islink(path)
    ]
    return Bind("/usr", "/usr", keep=("/usr/local",), hide=("/usr/etc",)), *unmerged


def build_system(layer: Path) -> None:
    for name in ("usr/local/bin", "mnt", "opt", "srv", "var/cache", "var/log", *_OPEN_TO_ALL):
        (layer / name).mkdir(parents=True)
    for name in _OPEN_TO_ALL:
        (layer / name).chmod(0o1777)
    for path in _TOP_DIRECTORIES:
        if os.path.islink(path):
            (layer / path[1:]).symlink_to(os.readlink(path))
        elif os.path.isdir(path):
            (layer / path[1:]).mkdir()
    for pattern in _FROM_HOST.split():
        for path in glob.glob(f"/etc/{pattern}"):
            if all(parent.stat().st_mode & stat.S_IXOTH for parent in Path(path).parents):
                _copy_public(Path(path), layer / path[1:])
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    for name, text in _FILES.items():
        _parent_made(layer / name).write_text(text.replace("{shell}", shell))
    links = dict.fromkeys(_CA_BUNDLES, f"{RUNTIME_DIRECTORY}/ca.pem")
    for name, target in (links | _LINKS).items():
        _parent_made(layer / name).symlink_to(target)
    for name in ("apt", "apt-get"):
        (layer / "usr/local/bin" / name).write_text(_NO_APT)
        (layer / "usr/local/bin" / name).chmod(0o755)
    if os.path.exists("/usr/bin/setpriv"):
        shutil.copyfile("/usr/bin/setpriv", _parent_made(layer / BECOME[1:]))


def _parent_made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _copy_public(source: Path, target: Path) -> None:
    """Copies only what any user of the host may read."""
    mode = source.lstat().st_mode
    if stat.S_ISLNK(mode):
        _parent_made(target).symlink_to(os.readlink(source))
    elif stat.S_ISDIR(mode) and mode & stat.S_IROTH and mode & stat.S_IXOTH:
        target.mkdir(parents=True, exist_ok=True)
        for child in source.iterdir():
            _copy_public(child, target / child.name)
    elif stat.S_ISREG(mode) and mode & stat.S_IROTH:
        shutil.copy(source, _parent_made(target))
