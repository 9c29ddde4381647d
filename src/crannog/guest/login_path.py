"""Gives a login shell back its PATH, which /etc/profile overwrites in many images."""

from __future__ import annotations

import os

from crannog.guest import linux

# What the profile put before the system's directories stays in front.
_RESTORE = (
    'case :$PATH: in *:"${CRANNOG_PATH:-$PATH}":*) ;; *) PATH=:$PATH; '
    'PATH=${PATH%%:/usr/*}:$CRANNOG_PATH${PATH#"${PATH%%:/usr/*}"}; PATH=${PATH#:};; esac; unset CRANNOG_PATH'
)


def keep_path(argv: list[str], env: dict[str, str]) -> None:
    """In the child. It uses bash's two hooks that run after the profiles, so the command stays as given."""
    if os.path.basename(argv[0]) != "bash" or "-l" not in argv[1:3]:
        return
    env["CRANNOG_PATH"] = env["PATH"]
    if "-i" in argv[1:3]:
        env["PROMPT_COMMAND"] = f"{_RESTORE}\n{env.get('PROMPT_COMMAND', '')}".rstrip()
        return
    script = linux.memfd_create()
    os.set_inheritable(script, True)
    theirs = "unset BASH_ENV"
    if "BASH_ENV" in env:
        env["CRANNOG_BASH_ENV"] = env["BASH_ENV"]
        theirs = 'BASH_ENV=$CRANNOG_BASH_ENV; unset CRANNOG_BASH_ENV; [ ! -r "$BASH_ENV" ] || . "$BASH_ENV"'
    os.write(script, f"exec {script}<&-; {_RESTORE}; {theirs}\n".encode())
    env["BASH_ENV"] = f"/proc/self/fd/{script}"
