"""Steps that make any image behave as E2B's do. They are plain text in the profile, and need only a shell."""

import re
import shlex

from crannog.model.profiles import Step

# E2B puts these in every image. Here one is installed only if the template names it.
_PACKAGES = {"curl": "curl", "git": "git", "jq": "jq", "pgrep": "procps", "ss": "iproute2"}

_INSTALL = """# What E2B's templates rely on.
missing=
for each in {wanted}; do command -v "${{each%:*}}" >/dev/null || missing="$missing ${{each#*:}}"; done
install_all() {{
    if command -v apt-get; then
        apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qqy --no-install-recommends install "$@"
    elif command -v apk; then apk add -q --no-cache "$@"
    elif command -v dnf; then dnf -qy install "$@"
    elif command -v pacman; then pacman -Syq --noconfirm "$@"
    else false; fi
}}
[ -z "$missing" ] || install_all $missing ca-certificates >/dev/null || echo "Could not install:$missing"
if [ ! -e /bin/bash ]; then
    printf '#!/bin/sh\\nexec %s "$@"\\n' "$(command -v bash || echo /bin/sh)" >/bin/bash
    chmod 755 /bin/bash
fi
# A login shell must keep the image's PATH.
[ ! -f /etc/profile ] || sed -i -E 's/^( *(export )?PATH=")([^$]*")$/\\1${{PATH:+$PATH:}}\\3/' /etc/profile
find /usr/local -type d ! -perm -777 -exec chmod 777 {{}} + 2>/dev/null || true"""

_ADD_USER = """name={name}
if ! id "$name" >/dev/null 2>&1; then
    number=1001
    while grep -q ":$number:" /etc/passwd /etc/group; do number=$((number + 1)); done
    echo "$name:x:$number:$number::/home/$name:/bin/bash" >>/etc/passwd
    grep -q "^$name:" /etc/group || echo "$name:x:$number:" >>/etc/group
    [ ! -f /etc/shadow ] || echo "$name:*:1::::::" >>/etc/shadow
    mkdir -p "/home/$name"
    [ ! -d /etc/skel ] || cp -a /etc/skel/. "/home/$name"
    chown -hR "$number:$number" "/home/$name"
fi"""
_ALLOW_SUDO = """
mkdir -p /etc/sudoers.d
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/e2b"""

_NEW_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,31}")


def install_tools(commands: str) -> Step:
    named = [f"{tool}:{package}" for tool, package in _PACKAGES.items() if re.search(rf"\b{tool} ", commands)]
    return Step(_INSTALL.format(wanted=" ".join(["bash:bash", "sudo:sudo", *named])), user="root", cwd="/")


def add_user(name: str) -> list[Step]:
    """E2B makes a user that the image lacks, and lets `user` use sudo."""
    if name == "root" or not _NEW_NAME.fullmatch(name):
        return []
    return [Step(_ADD_USER.format(name=shlex.quote(name)) + _ALLOW_SUDO * (name == "user"), user="root")]
