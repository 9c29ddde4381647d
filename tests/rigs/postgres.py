"""A real PostgreSQL on loopback, started once for each test process."""

import atexit
import contextlib
import functools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support import eventually

PASSWORD = "pa55-of-the-database"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class Cluster:
    def __init__(self):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        assert found, "Install the package postgresql."
        self._programs = found[-1]
        self._directory = Path(tempfile.mkdtemp(prefix="crannog-postgres-"))
        self._as = {"cwd": self._directory} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        (self._directory / "password").write_text(PASSWORD)
        if "user" in self._as:
            shutil.chown(self._directory, "nobody")
        options = [
            "-N",
            "-U",
            "crannog",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--locale=C",
        ]
        subprocess.run(
            [self._programs / "initdb", *options, "data"], check=True, capture_output=True, **self._as
        )
        [self.port] = free_ports(1)
        self.start()

    def start(self):
        argv = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = subprocess.Popen(argv, stderr=subprocess.DEVNULL, **self._as)
        ready = [self._programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        eventually(lambda: subprocess.run(ready).returncode == 0)

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)  # As in a crash.
        self._process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self._directory)

    def url(self, name):
        return f"postgresql://crannog:{PASSWORD}@127.0.0.1:{self.port}/{name}"


@functools.cache
def cluster():
    atexit.register((made := Cluster()).remove)
    return made


def query(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextlib.contextmanager
def new_database():
    """Its URL."""
    name = f"d{secrets.token_hex(6)}"
    query(cluster().url("postgres"), f"CREATE DATABASE {name}")
    try:
        yield cluster().url(name)
    finally:
        query(cluster().url("postgres"), f"DROP DATABASE {name} WITH (FORCE)")
