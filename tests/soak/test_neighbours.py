"""One sandbox or stranger takes all that it can, and the others go on. Each load is bounded anyway."""

import contextlib
import re
import resource
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from crannog import CapacityError, CrannogError, SandboxFailedError, Size
from crannog.control.ports.tunnels import MAX_SSH_CONNECTIONS
from crannog.gateway.limits import MAX_CONNECTIONS
from crannog.model.home import daemon_socket
from crannog.sdk.tunnel import open_tunnel
from tests.soak.cycle import Cycle
from tests.soak.mock_guest import BRIEF, ENDLESS, in_place_of_guest
from tests.soak.targets import LocalDaemon, echo_site
from tests.support import PATIENCE, eventually, out
from tests.web.support import Browser

PIDS = "$| = 1; for (1..200) { $pid = fork // last; $pid or exec 'sleep 999'; $n++ } print $n; sleep"
MEMORY = "$text = 'x' x 3e8"
DISK = "for i in $(seq 100); do head -c 5M /dev/zero >> big || exit; sleep 0.02; done; sleep 30"
CONNECTIONS = """
import contextlib, socket, sys
held, address = [], (socket.gethostbyname(sys.argv[1]), int(sys.argv[2]))
with contextlib.suppress(OSError):
    while len(held) < 700:
        (stream := socket.create_connection(address)).sendall(b"hi\\n")
        if not stream.recv(3):
            break
        held.append(stream)
print(len(held), flush=True)
input()
"""


@pytest.fixture
def target(home):
    with echo_site() as port:
        yield LocalDaemon(home, port)


@pytest.fixture
def neighbour_goes_on(target):
    """A new sandbox does all that a soak's does, and one from before still answers, on the same daemon."""
    pid, earlier = target.pid(), target.home.create()

    def check():
        cycle = Cycle("neighbour", target.home.client, target, lambda _: None)
        cycle.run([cycle.write, cycle.connect, cycle.hibernate, cycle.exec])
        assert (out(earlier, ["echo", "fine"]), target.pid()) == ("fine", pid)

    return check


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@contextlib.contextmanager
def asking(home, sandbox, route):
    """A call whose answer is not read."""
    with socket.socket(socket.AF_UNIX) as stream:
        stream.connect(daemon_socket(str(home.path)))
        stream.sendall(f"GET /v1/sandboxes/{sandbox.id}/{route} HTTP/1.1\r\nhost: crannog\r\n\r\n".encode())
        yield


@pytest.mark.repetitive
def test_sandboxes_at_every_limit_at_once(home, target, neighbour_goes_on):
    forking, hungry, writing, printing, dialling = (
        home.create(size=Size(cpus=0.5, pids=32, memory="128M", disk="64M"), allow=target.rules)
        for _ in range(5)
    )
    before = peak_memory(target.pid())
    assert int(next(forking.spawn(["perl", "-e", PIDS]).output()).data) < 32
    assert hungry.exec(["perl", "-e", MEMORY]).out_of_memory
    assert not writing.exec(DISK).success
    holder = dialling.spawn(["python3", "-Sc", CONNECTIONS, *map(str, target.site)])
    assert 0 < int(next(holder.output()).data) <= MAX_CONNECTIONS

    hungry.spawn(["sh", "-c", 'for i in $(seq 20); do perl -e "$0"; done', MEMORY])
    writing.spawn(DISK)
    flood = printing.spawn("yes | head -c 1G")
    with asking(home, printing, f"processes/{flood.id}/output"):
        neighbour_goes_on()
    assert peak_memory(target.pid()) - before < 64 << 20
    for sandbox in (forking, hungry, writing, printing, dialling):
        sandbox.delete()
    neighbour_goes_on()


@pytest.mark.repetitive
def test_a_guests_garbage_is_an_error_of_its_own_sandbox(home, target, neighbour_goes_on):
    sandbox, before = home.create(), peak_memory(target.pid())
    with in_place_of_guest(home, sandbox) as guest:
        for name, guest.answer in BRIEF.items():
            for call in (sandbox.files.stat, sandbox.files.list, sandbox.exec):
                with pytest.raises(CrannogError) as raised:
                    call("x")
                assert len(str(raised.value)) < 1000, name
                assert "own error" not in name or type(raised.value) is SandboxFailedError, name
            assert sandbox.info().status == "running"
        neighbour_goes_on()
        guest.answer = BRIEF["millions of values"]
        sandbox.hibernate()
    assert peak_memory(target.pid()) - before < 128 << 20
    assert out(sandbox, "echo back") == "back"


@pytest.mark.repetitive
def test_a_guest_that_never_finishes_holds_up_nobody(home, neighbour_goes_on):
    with contextlib.ExitStack() as stack:
        sandboxes = []
        for answer in ENDLESS.values():
            sandboxes.append(sandbox := home.create())
            (guest := stack.enter_context(in_place_of_guest(home, sandbox))).answer = answer
            stack.enter_context(asking(home, sandbox, "files?path=x"))
            eventually(lambda guest=guest: guest.calls)
        neighbour_goes_on()
        for sandbox in sandboxes:
            sandbox.delete()
        assert len(home.sandboxes()) == 1


def test_a_sandbox_takes_only_so_many_ssh_connections(home):
    sandbox, other = home.create(), home.create()

    def connect(to):
        with contextlib.suppress(CapacityError):
            return stack.enter_context(open_tunnel(home.client, f"/v1/sandboxes/{to.name}/ssh"))

    with contextlib.ExitStack() as stack:
        held = [connect(sandbox) for _ in range(MAX_SSH_CONNECTIONS)]
        assert all(held) and not connect(sandbox) and connect(other)
        held[0].close()
        eventually(lambda: connect(sandbox))


def test_strangers_on_the_dashboards_port_cannot_use_up_the_daemons_descriptors(
    home, target, neighbour_goes_on
):
    browser = Browser.following(home.cli("ui", "--no-open").stdout)
    stream = browser.request("GET", "/v1/events", preload_content=False)
    limit = resource.prlimit(target.pid(), resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.prlimit(target.pid(), resource.RLIMIT_NOFILE, (256, limit[1]))
        stack.callback(resource.prlimit, target.pid(), resource.RLIMIT_NOFILE, limit)
        for number in range(400):
            stranger = socket.create_connection(("127.0.0.1", urlsplit(browser.origin).port), PATIENCE)
            stack.enter_context(stranger).sendall(b"GET /healthz HTTP/1.1\r\n" + b"\r\n" * (number % 2))
            assert not number % 2 or stranger.recv(1)
        neighbour_goes_on()
        assert browser.status("GET", "/v1/sandboxes") == 200
        made = home.create()
        assert any(made.id.encode() in piece for piece in stream.stream())
