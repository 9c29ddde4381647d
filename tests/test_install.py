"""A new user's first minute, from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.host import CHECKOUT
from tests.rigs.ordinary_user import ordinary_user

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

JOB = """
test -f "$(python3-config --includes | cut -d ' ' -f 1 | cut -c 3-)/Python.h" &&
pip install -q --no-compile pandas && python -c "import pandas; print(pandas.__version__)"
"""
FIRST_MINUTE = """
set -e
"$1" -m venv venv
venv/bin/pip install -q --no-compile -c "$2" "$3"
export CRANNOG_HOME="$PWD/state"
trap 'venv/bin/crannog daemon stop --purge --force' EXIT
venv/bin/crannog run -- sh -c "$4"
"""


def users_python():
    """What `python3` is outside the tests' environment. Under pyenv, the `host` image has to copy it."""
    path = [each for each in os.get_exec_path() if Path(each) != Path(sys.executable).parent]
    argv = [shutil.which("python3", path=":".join(path)), "-c", "import sys; print(sys.executable)"]
    return Path(subprocess.check_output(argv, text=True).strip()).resolve()


def first_minute(run, directory, requirement, job=JOB):
    argv = [
        "sh",
        "-c",
        FIRST_MINUTE,
        "-",
        users_python(),
        CHECKOUT / "constraints.txt",
        requirement,
        job,
    ]
    done = run(argv, cwd=directory, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", done.stdout)


def test_a_wheel_works_for_an_ordinary_user_with_nothing_else_installed(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "-o", tmp_path, CHECKOUT], check=True, capture_output=True
    )
    with ordinary_user(subordinate_ids=False, share=[users_python().parents[1]]) as run:
        first_minute(run, run.home, shutil.copy(next(tmp_path.glob("*.whl")), run.home))


def test_a_git_url_works_for_root(tmp_path):
    first_minute(subprocess.run, tmp_path, f"git+file://{CHECKOUT}", "python -V | cut -c8-")
