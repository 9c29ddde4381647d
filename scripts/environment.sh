# Sourced by the other scripts, from the top of the checkout.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the named Debian packages that are missing. Nothing is allowed to start a service.
install_packages() {
    local missing=() package
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    as_root apt-get update -qq
    as_root unshare --mount sh -c '
        policy=$(mktemp) && printf "#!/bin/sh\nexit 101\n" >"$policy" && chmod 755 "$policy"
        if [ -e /usr/sbin/policy-rc.d ]; then
            mount --bind "$policy" /usr/sbin/policy-rc.d
            trap "rm $policy" EXIT
        else
            mv "$policy" /usr/sbin/policy-rc.d
            trap "rm /usr/sbin/policy-rc.d" EXIT
        fi
        DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
    ' - "${missing[@]}"
}

# Makes a virtual environment with the given Python, unless the directory has one.
make_environment() {
    local python=$1 directory=$2
    [ ! -x "$directory/bin/pip" ] || return 0
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Crannog needs Python 3.11 or later.")'
    "$python" -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    "$python" -m venv --clear "$directory"
}
