"""What a preview and a forward add. One client asks one Node server, from inside its sandbox and outside."""

import subprocess
import sys

from benchmarks.table import row
from tests.server.support import running_server

ROWS = ("a small request", "512 MB down", "512 MB up")
APP = """
const piece = Buffer.alloc(1 << 20);
require("http").createServer(async (request, response) => {
    for await (const _ of request);
    for (let left = request.url == "/large" ? 512 : 0; left; left--)
        if (!response.write(piece)) await new Promise((go) => response.once("drain", go));
    response.end("ok");
}).listen(8000, () => console.log("listening"));
"""
CLIENT = """
import http.client, statistics, sys, time, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1])
connection, piece = http.client.HTTPConnection("127.0.0.1", url.port), bytearray(1 << 20)
def ask(path, body=None, **headers):
    began = time.perf_counter()
    connection.request("POST" if body else "GET", url.path + path, body, {"host": url.netloc} | headers)
    response = connection.getresponse()
    assert response.status == 200
    while response.readinto(piece):
        pass
    return time.perf_counter() - began
small = statistics.median([ask("/") for _ in range(1000)][250:])
down = min(ask("/large") for _ in range(3))
up = min(ask("/", [piece] * 512, **{"content-length": 512 << 20}) for _ in range(3))
print(small * 1000, down * 1000, up * 1000)
"""


def main():
    for domain, way in (("preview.localhost", "Private preview"), ("none", "Forward")):
        with running_server("--preview-domain", domain) as server, server.admin.create() as sandbox:
            next(sandbox.spawn(["node", "-e", APP]).output())
            inside = sandbox.exec(["python3", "-c", CLIENT, "http://localhost:8000"]).stdout
            outside = subprocess.check_output([sys.executable, "-c", CLIENT, sandbox.expose_port(8000).url])
            for name, far, near in zip(ROWS, outside.split(), inside.split(), strict=True):
                row(f"{way}: {name}", float(far), "inside", float(near))


if __name__ == "__main__":
    main()
