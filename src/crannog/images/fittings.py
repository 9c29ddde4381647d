"""What every image is given: mount points, the default user, name lookup and sudo.

It runs chrooted in the new layer, so the image's links cannot lead it to the host.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat

from crannog.guest.accounts import DEFAULT_UID, Account, find_account
from crannog.guest.sudo_script import BECOME, SUDO_FOR_ONE_USER, sudo_through
from crannog.images.node_headers import cache_headers
from crannog.model.addresses import RESOLVER_ADDRESS
from crannog.model.errors import InvalidRequestError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

RUNTIME_DIRECTORY = "/.crannog"

_MOUNT_POINTS = ("/proc", "/sys", "/dev", RUNTIME_DIRECTORY)
_PASSED_VARIABLES = (
    "GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS NPM_CONFIG_GLOBALCONFIG PIP_CONFIG_FILE REQUESTS_CA_BUNDLE "
    "SSL_CERT_FILE"
)


class Fitter:
    def __init__(self, outside: Callable[[int], int], many_ids: bool, user: str | None = None) -> None:
        """`user` is the image's USER."""
        self.user = user
        self._outside = outside
        self._many_ids = many_ids

    def fit(self) -> None:
        os.chmod("/", 0o755)
        for path in _MOUNT_POINTS:
            if os.path.islink(path):
                os.unlink(path)
            self.make_directory(path)
        for path in ("/tmp", "/var/tmp"):
            self.make_directory(path)
            os.chmod(path, 0o1777)
        self.write("/etc/hostname", "sandbox\n")
        self.write("/etc/hosts", "127.0.0.1 localhost\n127.0.0.1 sandbox\n::1 localhost ip6-localhost\n")
        if not os.path.lexists("/etc/host.conf"):  # Or glibc stops at a name's first line, and misses ::1.
            self.write("/etc/host.conf", "multi on\n")
        self.write("/etc/resolv.conf", f"nameserver {RESOLVER_ADDRESS}\n")
        name, home = self._add_user()
        if os.path.isabs(home) and os.path.realpath(home) != "/":
            self.make_directory(home)
            self.own(home, DEFAULT_UID)
        if (
            self.user
            and self.user.isdigit()
            and not any(row[2:3] == [self.user] for row in _rows("/etc/passwd"))
        ):
            self.user += ":0"  # As under Docker. Images that run as any id make their files that group's.
        self._give("/workspace")
        self._add_sudo(name)
        self._cache_node_headers(home)
        if os.path.isdir("/etc/apt/apt.conf.d"):
            self.write(
                "/etc/apt/apt.conf.d/50crannog", f'Acquire::https::CaInfo "{RUNTIME_DIRECTORY}/ca.pem";\n'
            )

    def fit_sudo(self) -> None:
        """For files that come from a host with another number of ids."""
        self._add_sudo(self._add_user()[0])
        if self.user:
            self._give("/workspace")

    def fit_workdir(self, path: str) -> None:
        """An image with no USER was made for root, so the default user gets what it needs to work there."""
        if not os.path.isdir(path) or not (self.user or os.stat(path).st_mode & stat.S_IWOTH):
            self._give(path)
        while not self.user and (path := os.path.dirname(os.path.realpath(path))) != "/":
            if not os.stat(path).st_mode & stat.S_IXOTH:
                self._give(path)

    def own(self, path: str, inner: int, group: int | None = None) -> None:
        os.lchown(path, self._outside(inner), self._outside(inner if group is None else group))

    def make_directory(self, path: str) -> None:
        if not os.path.isdir(path):
            path = os.path.realpath(path)  # It may be a link to what the image lacks.
            self.make_directory(os.path.dirname(path))
            os.mkdir(path)
            self.own(path, 0)

    def write(self, path: str, text: str, mode: int = 0o644) -> None:
        self.make_directory(os.path.dirname(path))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        with open(path, "w", errors="surrogateescape") as file:
            file.write(text)
        self.own(path, 0)
        os.chmod(path, mode)

    def account(self) -> Account:
        try:
            return find_account(self.user, many_ids=True)
        except InvalidRequestError:
            raise InvalidRequestError(
                f"The image's USER, {self.user!r}, is neither in its /etc nor an id below 65,536."
            ) from None

    def _give(self, directory: str) -> None:
        account, directory = self.account(), os.path.realpath(directory)
        self.make_directory(directory)
        self.own(directory, account.uid, account.gid)
        os.chmod(directory, os.stat(directory).st_mode | stat.S_IRWXU)

    def _cache_node_headers(self, home: str) -> None:
        for prefix in ("/usr/local", "/usr"):
            for directory, owner in ((home, DEFAULT_UID), ("/root", 0)):
                for path in cache_headers(f"{prefix}/include/node", directory):
                    self.own(path, owner)

    def _add_user(self) -> tuple[str, str]:
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        users = _rows("/etc/passwd") or [["root", "x", "0", "0", "root", "/root", shell]]
        groups = _rows("/etc/group") or [["root", "x", "0", ""]]
        number = str(DEFAULT_UID)
        user = next((row for row in users if len(row) == 7 and row[2] == number), None)
        if not user:
            name = "crannog" if any(row[0] == "user" for row in users) else "user"
            user = [name, "x", number, number, "", f"/home/{name}", shell]
            users.append(user)
            if os.path.isfile("/etc/shadow"):  # PAM takes a user without a row there for locked.
                with open("/etc/shadow", "a") as shadow:
                    shadow.write(f"{name}:*:1::::::\n")
        user[3] = number  # Only this group stands for the caller's on the host.
        if not any(row[2:3] == [number] for row in groups):
            groups.append([user[0], "x", number, ""])
        for path, rows in (("/etc/passwd", users), ("/etc/group", groups)):
            self.write(path, "".join(":".join(row) + "\n" for row in rows))
        return user[0], user[5]

    def _add_sudo(self, name: str) -> None:
        if not self._many_ids:
            return self.write("/usr/local/bin/sudo", SUDO_FOR_ONE_USER, 0o755)
        if self.user:
            name += f", #{self.account().uid}"
        rule = f'Defaults env_keep += "{_PASSED_VARIABLES}"\n{name} ALL=(ALL:ALL) NOPASSWD: ALL\n'
        self.write("/etc/sudoers.d/crannog", rule, 0o440)
        if os.path.isfile("/usr/bin/sudo") and os.stat("/usr/bin/sudo").st_mode & 0o4000:
            return None
        # Without the real one, a set-uid copy of setpriv does the work. BusyBox's cannot change users.
        setpriv = os.path.realpath("/usr/bin/setpriv")
        if os.path.islink(BECOME):  # The mode would be set on its target, and the owner on the link.
            os.unlink(BECOME)
        if not os.path.isfile(BECOME) and os.path.isfile(setpriv) and not setpriv.endswith("busybox"):
            self.make_directory(os.path.dirname(BECOME))
            shutil.copyfile(setpriv, BECOME)
        if os.path.isfile(BECOME):
            self.own(BECOME, 0)
            os.chmod(BECOME, 0o4755)
            self.write("/usr/local/bin/sudo", sudo_through(BECOME), 0o755)
        return None


def _rows(path: str) -> list[list[str]]:
    if not os.path.isfile(path):
        return []
    with open(path, errors="surrogateescape") as file:
        return [line.rstrip("\n").split(":") for line in file if line.strip()]
