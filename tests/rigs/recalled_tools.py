"""Has pip and npm report their settings once. Each daemon asks, which is half the cost of its start."""

import atexit
import functools
import shlex
import shutil
import tempfile
from pathlib import Path

_SHIM = """\
#!/bin/sh
[ "$1" = config ] || exec {real} "$@"
answer="$0-$(env | grep -iE '^(pip_|npm_|xdg_|home=)' | sort | cksum)"
[ -f "$answer" ] || {{ {real} "$@" >"$answer.$$" && mv "$answer.$$" "$answer"; }} || exit
exec cat "$answer"
"""


@functools.cache
def directory() -> str:
    """To go first on PATH. An answer is given again only under the same variables."""
    shims = tempfile.mkdtemp(prefix="crannog-tools-")
    atexit.register(shutil.rmtree, shims)
    for name in ("pip", "npm"):
        if real := shutil.which(name):
            Path(shims, name).write_text(_SHIM.format(real=shlex.quote(real)))
            Path(shims, name).chmod(0o755)
    return shims
