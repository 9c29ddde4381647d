"""A real S3 server, SeaweedFS, on loopback and with its telemetry off."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from obstore.store import S3Store

from tests.rigs.cache import cached_directory
from tests.rigs.postgres import free_ports
from tests.support import eventually

_PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
_KEYS = {"accessKey": "crannog", "secretKey": "s3cret-of-the-bucket"}


def _weed():
    def install(directory):
        assert shutil.which("micromamba"), "Install micromamba, or put SeaweedFS's `weed` on the PATH."
        argv = ["micromamba", "create", "-qy", "-p", directory / "env", "-c", "conda-forge", "seaweedfs"]
        subprocess.run(argv, check=True)

    return shutil.which("weed") or cached_directory("seaweedfs", "conda-forge", install) / "env/bin/weed"


class S3:
    def __init__(self, directory):
        self._directory, self._program = directory, _weed()
        self._ports = dict(zip(_PORTS, free_ports(len(_PORTS)), strict=True))
        self.port = self._ports["s3.port"]
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": _KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": _KEYS["secretKey"],
        }
        identity = {"name": "crannog", "credentials": [_KEYS], "actions": ["Admin", "Read", "Write", "List"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = self._ports | {
            "dir": directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 1000,
            "filer.localSocket": directory / "filer.sock",
            "s3.localSocket": directory / "s3.sock",
            "s3.config": directory / "s3.json",
            "s3.port.iceberg": 0,
        }
        with open(directory / "log", "w") as log:
            self.process = subprocess.Popen(
                [self._program, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())],
                cwd=directory,
                env={"PATH": os.environ["PATH"], "HOME": str(directory)},
                stdout=log,
                stderr=log,
            )

    def new_bucket(self):
        """A client of it, and its URL."""
        name = f"b{secrets.token_hex(6)}"
        login = f"{_KEYS['accessKey']}:{_KEYS['secretKey']}"
        endpoint = self.env["AWS_ENDPOINT_URL"]
        argv = [
            "curl",
            "-sfX",
            "PUT",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            login,
            f"{endpoint}/{name}",
        ]

        def make():
            assert self.process.poll() is None, (self._directory / "log").read_text()
            return subprocess.run(argv, capture_output=True).returncode == 0

        eventually(make)
        client = S3Store(
            name,
            endpoint=endpoint,
            access_key_id=_KEYS["accessKey"],
            secret_access_key=_KEYS["secretKey"],
            client_options={"allow_http": True},
        )
        return client, f"s3://{name}"


@contextlib.contextmanager
def running_s3():
    with tempfile.TemporaryDirectory(prefix="crannog-s3-") as directory:
        server = S3(Path(directory))
        try:
            yield server
        finally:
            server.process.kill()
            server.process.wait()
            for port in server._ports.values():  # It has no option for where these go.
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()
