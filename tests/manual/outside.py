"""Stands in for every host that the manual names. It holds the namespaces until its input closes."""

import socketserver
import struct
import sys
import threading
from pathlib import Path

from tests.network import site
from tests.rigs import oci
from tests.rigs.host import run_tool

SERVER_ADDRESS, DATABASE_ADDRESS = "127.0.0.3", "10.1.2.3"
NAMES = {
    "localhost": "127.0.0.1",
    "github.com": "127.0.0.1",
    "registry.example.com": "127.0.0.1",
    "sandboxes.example.com": "127.0.0.1",
    "crannog.example.com": SERVER_ADDRESS,
    "crannog.example": SERVER_ADDRESS,
    "db.internal": DATABASE_ADDRESS,
}
IMAGES = ("library/python:3.13-slim", "team/app:1.4")


class Site(site.Site):
    """A Git host and a registry."""

    def server_bind(self):
        self.server_address = ("127.0.0.1", 443)
        super().server_bind()

    def offer(self, name, image):
        repository, _, tag = name.partition(":")
        self.pages[f"/v2/{repository}/manifests/{tag}"] = image.document["mediaType"], image.content
        for digest, content in image.blobs.items():
            self.pages[f"/v2/{repository}/blobs/{digest}"] = "application/octet-stream", content


class Database(socketserver.StreamRequestHandler):
    """As much of PostgreSQL as lets `psql` in."""

    def handle(self):
        while len(self.rfile.read(struct.unpack(">I", self.rfile.read(4))[0] - 4)) == 4:
            self.wfile.write(b"N")  # No encryption.
        self.wfile.write(b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I")
        self.rfile.read()


def main(directory):
    run_tool("ip", "link", "set", "lo", "up")
    run_tool("ip", "address", "add", DATABASE_ADDRESS, "dev", "lo")
    # ssh takes the home directory from there, and not from HOME.
    users = Path("/etc/passwd").read_text().replace(":/root:", f":{directory}/home:", 1)
    hosts = "".join(f"{address} {name}\n" for name, address in NAMES.items())
    for name, text in (("passwd", users), ("hosts", hosts)):
        (directory / name).write_text(text)
        run_tool("mount", "--bind", directory / name, f"/etc/{name}")

    site.Handler.serve_me = site.Handler.serve_git
    web = Site(directory / "site.pem")
    web.repositories = directory / "repositories"
    python = oci.layer(oci.entry("bin/python", "#!/bin/sh\necho Python of the mirror", mode=0o755))
    for name in IMAGES:
        web.offer(name, oci.image(oci.busybox(), python, Env=["PATH=/bin"]))
    for server in (web, socketserver.TCPServer((DATABASE_ADDRESS, 5432), Database)):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
