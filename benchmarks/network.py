"""The gateway's cost: the same client inside a sandbox and on the host, taking turns."""

import contextlib
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.table import plus, row, under, within
from benchmarks.timing import answered, medians, timed
from crannog import Secret
from tests.network.site import self_signed
from tests.support import out, temporary_home

# Node, so that the server is not what limits the rate.
SERVER = """const pem = require("fs").readFileSync(process.argv[1]), big = Buffer.alloc(1 << 20);
async function answer(request, reply) {
    if (request.url != "/big") return reply.end("ok");
    reply.setHeader("content-length", 1000 * big.length);
    for (let count = 0; count < 1000; count++)
        if (!reply.write(big)) await new Promise(go => reply.once("drain", go));
    reply.end();
}
const secure = require("https").createServer({key: pem, cert: pem}, answer);
const servers = [require("http").createServer(answer), secure];
Promise.all(servers.map(server => new Promise(go => server.listen(0, "127.0.0.1", go))))
    .then(() => console.log(servers.map(server => server.address().port).join(" ")))"""
CONNECT = """import http.client, socket, ssl, statistics, sys, time
address, name, port, scheme, reuse = sys.argv[1:]
context, times, stream = ssl.create_default_context(), [], None
for _ in range(100):
    time.sleep(0.005)
    start = time.perf_counter()
    if not (stream and reuse):
        stream = socket.socket()
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream.connect((address, int(port)))
        if scheme == "https":
            stream = context.wrap_socket(stream, server_hostname=name)
    stream.sendall(f"GET / HTTP/1.1\\r\\nHost: {name}\\r\\n\\r\\n".encode())
    while not stream.recv(4096).endswith(b"ok"): pass
    times.append(time.perf_counter() - start)
    reuse or stream.close()
print(statistics.median(times) * 1000)"""
FLOOD = """import socket, ssl, sys, threading
context = ssl.create_default_context()
def flood():
    while True:
        try:
            with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as stream:
                if sys.argv[3]: context.wrap_socket(stream, server_hostname=sys.argv[1]).close()
        except OSError: pass
for _ in range(8): threading.Thread(target=flood).start()"""
INSTALLS = {
    "`pip install flask numpy`": "pip install -q --no-cache-dir --no-compile --target t flask numpy",
    "`npm install express`": "npm install -s --no-audit --no-fund --cache cache --prefix . express",
}


def taking_turns(inside, outside, rounds):
    samples = [(inside(), outside()) for _ in range(rounds)]
    return (statistics.median(side) for side in zip(*samples, strict=True))


def on_host(command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def connections(sandbox, env, plain, secure):
    def both(title, name, port, scheme, reuse, goal):
        rest = [name, str(port), scheme, reuse]
        inside, outside = taking_turns(
            lambda: float(out(sandbox, ["python", "-c", CONNECT, name, *rest])),
            lambda: float(on_host([sys.executable, "-c", CONNECT, "127.0.0.1", *rest], env=env)),
            3,
        )
        row(title, inside, "host", outside, goal)

    both("Lookup, new connection and request", "other.test", plain, "http", "", plus(2))
    both("The same, TLS passed through", "other.test", secure, "https", "", plus(2))
    both("The same, TLS opened for a secret", "api.test", secure, "https", "", plus(2))
    both("A further request on that", "api.test", secure, "https", "yes", None)


def throughput(sandbox, env, secure):
    def both(title, name, goal):
        curl = ["curl", "-fso", "/dev/null", "-w", "%{time_total}", f"https://{name}:{secure}/big"]
        inside, outside = taking_turns(
            lambda: float(out(sandbox, curl)) * 1000,
            lambda: float(on_host([*curl, "--resolve", f"{name}:{secure}:127.0.0.1"], env=env)) * 1000,
            3,
        )
        row(title, inside, "host", outside, goal)

    both("1 GB of TLS, passed through", "other.test", under(3500))
    both("The same, opened and masked", "api.test", None)


def installs(home):
    def both(title, command):
        def inside():
            with home.create() as sandbox:
                return timed(lambda: out(sandbox, command))

        def outside():
            with tempfile.TemporaryDirectory() as directory:
                return timed(lambda: on_host(shlex.split(command), cwd=directory))

        ours, theirs = taking_turns(inside, outside, 3)
        row(title, ours, "host", theirs, within(1.1))

    for title, command in INSTALLS.items():
        both(title, command)


def floods(home, noisy, secure):
    neighbour = home.create()

    def exec_ms():
        return medians(lambda: answered(neighbour), rounds=40, gap=0.05)[0]

    for title, host, tls in (
        ("refused", "198.18.200.1", ""),
        ("allowed", "other.test", ""),
        ("opened", "api.test", "yes"),
    ):
        quiet = exec_ms()
        flood = noisy.spawn(["python", "-c", FLOOD, host, str(secure), tls])
        flooded = exec_ms()
        flood.kill()
        row(f"Exec beside a flood of {title} connections", flooded, "no flood", quiet, within(2))


def main():
    with contextlib.ExitStack() as stack:
        pem = self_signed(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        server = stack.enter_context(subprocess.Popen(["node", "-e", SERVER, pem], stdout=subprocess.PIPE))
        stack.callback(server.kill)
        plain, secure = map(int, server.stdout.readline().split())
        hosts = "api.test=127.0.0.1,other.test=127.0.0.1"
        home = stack.enter_context(temporary_home(CRANNOG_HOSTS=hosts, SSL_CERT_FILE=str(pem))).start()
        env = home.env | {"CURL_CA_BUNDLE": str(pem)}
        Secret.set("key", "sk-the-real-value-0123456789", hosts="api.test", client=home.client)
        sandbox = home.create(secrets="key", allow=["*.test", "127.0.0.1"])
        connections(sandbox, env, plain, secure)
        throughput(sandbox, env, secure)
        floods(home, sandbox, secure)
        installs(home)


if __name__ == "__main__":
    main()
