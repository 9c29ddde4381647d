"""Tests that write much and odd text to the store, again with that store in PostgreSQL."""

import subprocess
import sys

import pytest

CHOSEN = ["tests/server/test_sessions.py", "tests/server/test_people.py", "tests/agents/test_turns.py"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_they_pass():
    argv = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-p",
        "tests.rigs.on_postgres",
        *CHOSEN,
    ]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
