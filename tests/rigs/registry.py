"""Debian's docker-registry on loopback, and skopeo to fill it."""

import json
import os
import re
import secrets
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

from tests.rigs.host import DIE_WITH_PARENT, RigError, require_packages, run_tool
from tests.rigs.oci import Artifact

USER, PASSWORD = "ada", "pa:ss wörd-of-ada"

_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Registry:
    host: str
    directory: Path

    def push(self, artifact: Artifact, name: str | None = None) -> str:
        """Byte for byte, which skopeo would not do for a damaged image. Returns the reference."""
        name = name or f"test/{secrets.token_hex(4)}:latest"
        repository, _, tag = name.partition(":")
        base = f"http://{self.host}/v2/{repository}"
        for each in (*artifact.children, artifact):
            for digest, content in each.blobs.items():
                upload = _request("POST", f"{base}/blobs/uploads/").headers["location"]
                _request("PUT", f"{upload}&digest={digest}", content)
            version = tag if each is artifact else each.descriptor["digest"]
            _request("PUT", f"{base}/manifests/{version}", each.content, each.document["mediaType"])
        return f"{self.host}/{name}"

    def copy_in(self, source: str, name: str, *options: str) -> str:
        skopeo(self.directory, "--dest-tls-verify=false", *options, source, f"docker://{self.host}/{name}")
        return f"{self.host}/{name}"


def skopeo(scratch: Path, *arguments: str) -> None:
    """`skopeo copy`, with none of the host's credentials, and with its cache in `scratch` even as root."""
    (auth := scratch / "auth.json").write_text("{}")
    variables = ("_CONTAINERS_ROOTLESS_UID=1", f"HOME={scratch}", f"XDG_DATA_HOME={scratch}")
    run_tool("env", "-i", *variables, "/usr/bin/skopeo", "copy", "--quiet", f"--authfile={auth}", *arguments)


def basic_auth(directory: Path) -> dict:
    """The registry knows only bcrypt, which Perl has from the C library."""
    hashed = run_tool("perl", "-e", "print crypt($ARGV[0], $ARGV[1])", PASSWORD, "$2b$04$" + "." * 22)
    (directory / "htpasswd").write_text(f"{USER}:{hashed}\n")
    return {"htpasswd": {"realm": "test", "path": str(directory / "htpasswd")}}


@contextmanager
def docker_registry(directory: Path, auth: dict | None = None, tls: dict | None = None) -> Iterator[Registry]:
    """All that are given the same directory have the same images."""
    require_packages("docker-registry", "skopeo")
    settings = {
        "version": "0.1",
        "log": {"accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(directory / "storage")}},
        "http": {"addr": "127.0.0.1:0", "secret": "test"} | ({"tls": tls} if tls else {}),
    } | ({"auth": auth} if auth else {})
    config = directory / f"{secrets.token_hex(4)}.yml"
    config.write_text(json.dumps(settings))
    log, argv = config.with_suffix(".log"), [*DIE_WITH_PARENT, "docker-registry", "serve", config]
    with (
        log.open("wb") as output,
        subprocess.Popen(argv, env={"PATH": os.defpath}, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not (found := re.search(r"listening on ([\d.]+:\d+)\D", log.read_text())):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RigError(f"docker-registry did not start:\n{log.read_text()}")
                time.sleep(0.01)
            yield Registry(found[1], directory)
        finally:
            server.kill()


def _request(method, url, body=None, kind="application/octet-stream"):
    reply = urllib3.request(method, url, body=body, headers={"Content-Type": kind}, timeout=_PATIENCE_SECONDS)
    if reply.status >= 300:
        raise RigError(f"{method} {url}: {reply.status} {reply.data!r}")
    return reply
