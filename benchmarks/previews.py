"""What a preview and a forward add to a request, and their throughput: `python -m benchmarks.previews`.

One client asks one Node server: from inside its sandbox, and then through each way in.
"""

import subprocess
import sys

from tests.server.support import running_server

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
small = statistics.median([ask("/") for _ in range(2000)][500:])
down = min(ask("/large") for _ in range(3))
up = min(ask("/", [piece] * 512, **{"content-length": 512 << 20}) for _ in range(3))
print(f"median {small * 1000:.2f} ms, down {512 / down:.0f} MiB/s, up {512 / up:.0f} MiB/s")
"""


def main():
    for domain, way in (("preview.localhost", "private preview"), ("none", "forward")):
        with running_server("--preview-domain", domain) as server, server.admin.create() as sandbox:
            next(sandbox.spawn(["node", "-e", APP]).output())
            print("inside:", sandbox.exec(["python3", "-c", CLIENT, "http://localhost:8000"]).stdout, end="")
            print(f"{way}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", CLIENT, sandbox.expose_port(8000).url], check=True)


if __name__ == "__main__":
    main()
