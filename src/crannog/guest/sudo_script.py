"""`sudo` as a script, for images that have none or where the real one cannot work."""

BECOME = "/var/lib/crannog/become"

_SUDO = """#!/bin/sh
# The sandbox's user may become anyone in the sandbox, with no password.
user=root shell=
while [ $# -gt 0 ]; do
    case $1 in
        -u|--user) user=$2; shift ;;
        --user=*) user=${1#*=} ;;
        -u*) user=${1#-u} ;;
        -p|--prompt) shift ;;
        -p*|--prompt=*) ;;
        -[!-]?*) rest=${1#??}; first=${1%"$rest"}; shift; set -- - "$first" "-$rest" "$@" ;;
        -l|--list) echo "    (ALL : ALL) NOPASSWD: ALL"; exit 0 ;;
        -i|--login) shell=-l ;;
        -s|--shell) shell=-s ;;
        -v|-k|-K|--validate) [ $# -gt 1 ] || exit 0 ;;
        --preserve-env*|--non-interactive|--set-home|--stdin) ;;
        --) shift; break ;;
        -*[!EHnS]*) echo "sudo: $1 is not supported in this sandbox" >&2; exit 1 ;;
        -*) ;;
        *) break ;;
    esac
    shift
done
if [ $# = 0 ]; then
    [ -n "$shell" ] || { echo "usage: sudo [-u USER] [-i | -s] [NAME=VALUE] COMMAND" >&2; exit 1; }
    [ "$shell" = -l ] || set -- "${SHELL:-/bin/sh}" -s
elif [ "$shell" = -l ]; then
    set -- -c 'case $1 in *=*) exec env "$@" ;; esac; "$@"' sudo "$@"
fi
[ "$shell" != -l ] || set -- /bin/sh -c 'cd; exec "${SHELL:-/bin/sh}" -l "$@"' sudo "$@"
"""
_AS_OTHER_USER = """while IFS=: read -r name _ uid gid _ home login <&9; do
    if [ "$name" = "$user" ] || [ "#$uid" = "$user" ]; then
        [ "$shell" != -l ] || set -- SHELL="$login" "$@"
        exec {become} --reuid="$uid" --regid="$gid" --init-groups -- env HOME="$home" USER="$name" \\
            LOGNAME="$name" SUDO_USER="$USER" SUDO_UID="$(id -u)" SUDO_GID="$(id -g)" "$@" 9<&-
    fi
done 9</etc/passwd
echo "sudo: unknown user $user" >&2
exit 1
"""
_AS_ONLY_USER = """# This host gives sandboxes a single user, who owns all their files.
exec env "$@"
"""
SUDO_FOR_ONE_USER = _SUDO + _AS_ONLY_USER


def sudo_through(become: str) -> str:
    """`become` takes the arguments of `setpriv`."""
    return _SUDO + _AS_OTHER_USER.format(become=become)
