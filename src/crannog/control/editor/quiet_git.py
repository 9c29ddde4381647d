"""Git for looking: it writes nothing, and runs no program that a repository or its user has configured."""

# Nothing is inherited, so no user's configuration is read. The system's Git comes before one that was added.
_ENVIRONMENT = (
    "PATH=/usr/bin:/bin:/usr/local/bin",
    "LC_ALL=C",
    "GIT_CONFIG_NOSYSTEM=1",
    "GIT_OPTIONAL_LOCKS=0",
    "GIT_LITERAL_PATHSPECS=1",
    "GIT_NO_LAZY_FETCH=1",
    "GIT_ALLOW_PROTOCOL=none",
)

# Filters have no switch, so each is emptied by name. Callers must keep Git out of submodules, which have
# their own, and give a diff --no-ext-diff and --no-textconv.
_FUNCTION = r"""
quiet_git() (
    cd -- "$1" || exit 128
    shift
    set -f
    IFS='
'
    for name in $(git -c safe.directory='*' config --name-only --get-regexp '^filter\.'); do
        case $name in *=*) echo "fatal: a filter's name cannot be overridden" >&2; exit 128;; esac
        set -- -c "$name=" "$@"
    done
    exec git --no-pager -c safe.directory='*' -c core.fsmonitor= -c core.hooksPath=/dev/null \
        -c core.quotePath=false -c color.ui=never "$@"
)
"""


def with_quiet_git(script: str, *arguments: str) -> list[str]:
    """A command that runs a shell script, which can call `quiet_git DIRECTORY ARGUMENTS`."""
    cleanly = ["/bin/sh", "-c", 'PATH=/usr/bin:/bin; exec env -i "$@"', "crannog-git", *_ENVIRONMENT]
    return [*cleanly, "/bin/sh", "-c", _FUNCTION + script, "crannog-git", *arguments]
