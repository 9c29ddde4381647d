"""Through the real gateway process."""

import os
import resource
import signal
import socket
import threading
from pathlib import Path

import pytest

from crannog.gateway import link
from crannog.gateway.client import Gateway
from crannog.gateway.messages import Grant
from crannog.gateway.rules import MAX_RULES
from crannog.model.errors import SandboxFailedError
from crannog.model.network import NetworkPolicy
from tests.gateway.support import PATIENCE, address_in, eventually, query

POLICY = NetworkPolicy("deny-all", allow=("*.app.test",))


class Guest:
    """Keeps its own copies of the two sockets, as a hostile guest would."""

    def __init__(self, cleanup):
        self.tcp = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.dns = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.dns.bind(("127.0.0.1", 0))
        self.tcp_address, self.dns_address = self.tcp.getsockname(), self.dns.getsockname()

    def look_up(self, name):
        with socket.socket(type=socket.SOCK_DGRAM) as client:
            client.settimeout(PATIENCE)
            client.sendto(query(name), self.dns_address)
            return address_in(client.recv(512))


@pytest.fixture
def restarted():
    return threading.Event()


@pytest.fixture
def gateway(in_daemon, cleanup, restarted, authority):
    gateway = Gateway([("mirror.test", 443), ("::1", 8080)], authority, b"")
    gateway.on_restart.append(restarted.set)
    cleanup.callback(lambda: in_daemon(gateway.stop()))
    in_daemon(gateway.start())
    return gateway


@pytest.fixture
def attach(gateway, in_daemon, cleanup, tmp_path):
    def attach(name, policy=POLICY, guest=None):
        guest = guest or Guest(cleanup)
        in_daemon(
            gateway.attach(name, Grant(policy), tmp_path / name, guest.tcp.fileno(), guest.dns.fileno())
        )
        return guest

    return attach


def pid_of(gateway):
    return gateway._link._process.pid


def open_files(gateway):
    return len(os.listdir(f"/proc/{pid_of(gateway)}/fd"))


def test_each_sandbox_has_its_own_policy_and_denials(gateway, attach, in_daemon):
    first, second = attach("first"), attach("second", NetworkPolicy("balanced"))
    assert first.look_up("a.app.test") == second.look_up("mirror.test") == "198.18.1.1"
    assert first.look_up("mirror.test") is None
    with pytest.raises(ConnectionResetError), socket.create_connection(first.tcp_address, PATIENCE) as client:
        client.recv(1)
    events = in_daemon(gateway.take_events())
    denials = events.pop("first")
    assert [(denial.host, denial.port) for denial in denials] == [("mirror.test", None), first.tcp_address]
    assert events == in_daemon(gateway.take_events()) == {}


def test_attaching_again_replaces_the_policy_and_keeps_the_denials(gateway, attach, in_daemon):
    guest = attach("one")
    assert guest.look_up("other.test") is None
    before = open_files(gateway)
    attach("one", NetworkPolicy("allow-all"), guest)
    assert len(in_daemon(gateway.take_events())["one"]) == 1
    assert guest.look_up("other.test")
    assert open_files(gateway) == before


def test_detach_closes_the_sockets_before_it_returns(gateway, attach, in_daemon):
    in_daemon(gateway.detach("unknown"))
    before = open_files(gateway)
    attach("one")
    in_daemon(gateway.detach("one"))
    assert open_files(gateway) == before


def test_more_attaches_than_the_control_socket_holds_all_arrive(gateway, attach, in_daemon, cleanup):
    label = "a" * 60
    largest = NetworkPolicy(
        allow=tuple(f"{label}.{label}.{label}.{label}.n{n}.test" for n in range(MAX_RULES))
    )
    guests = [attach(f"s{number}", largest) for number in range(10)]
    assert all(guest.look_up(largest.allow[-1]) for guest in guests)


def test_answers_survive_the_death_of_the_process(gateway, attach, restarted):
    guest = attach("one")
    addresses = [guest.look_up(name) for name in ("a.app.test", "b.app.test")]
    os.kill(pid_of(gateway), signal.SIGKILL)
    assert restarted.wait(PATIENCE)
    attach("one", guest=guest)
    assert [guest.look_up(name) for name in ("b.app.test", "a.app.test")] == addresses[::-1]


def test_a_hung_process_is_replaced(gateway, in_daemon, restarted, monkeypatch):
    monkeypatch.setattr(link, "_PATIENCE_SECONDS", 0.05)
    os.kill(pid_of(gateway), signal.SIGSTOP)
    in_daemon(gateway.detach("one"))
    assert restarted.wait(PATIENCE)


def test_stop_leaves_no_process(gateway, in_daemon, restarted):
    pid = pid_of(gateway)
    in_daemon(gateway.stop())
    assert not Path(f"/proc/{pid}").exists()
    assert not restarted.is_set()
    assert in_daemon(gateway.take_events()) == {}


def test_the_process_raises_its_file_limit_and_ends_with_its_control_socket(gateway, in_daemon):
    in_daemon(gateway.detach("unknown"))
    process = gateway._link._process
    soft, hard = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    assert soft == hard
    gateway._link._control.shutdown(socket.SHUT_WR)
    eventually(lambda: process.returncode is not None)
    assert process.returncode == 0


def test_the_wrong_descriptors_are_refused(gateway, attach, in_daemon, cleanup, tmp_path):
    guest = Guest(cleanup)
    tcp, dns = guest.tcp.fileno(), guest.dns.fileno()
    not_listening = cleanup.enter_context(socket.socket()).fileno()
    unix = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).fileno()
    file = cleanup.enter_context((tmp_path / "file").open("w")).fileno()
    for fds in [(dns, dns), (tcp, tcp), (not_listening, dns), (tcp, unix), (file, dns)]:
        with pytest.raises(SandboxFailedError):
            in_daemon(gateway.attach("one", Grant(POLICY), tmp_path, *fds))


def test_a_guest_that_shuts_its_sockets_down_harms_no_other(attach, restarted):
    hostile, neighbour = attach("hostile"), attach("neighbour")
    assert hostile.look_up("a.app.test")
    hostile.tcp.shutdown(socket.SHUT_RDWR)
    hostile.dns.connect(hostile.dns_address)
    hostile.dns.setblocking(True)
    hostile.dns.shutdown(socket.SHUT_RD)
    assert all(neighbour.look_up("a.app.test") for _ in range(20))
    assert not restarted.is_set()


def test_a_flood_of_queries_does_not_starve_a_neighbour(attach, cleanup):
    noisy, neighbour = attach("noisy"), attach("neighbour")
    assert noisy.look_up("a.app.test")
    client, wire = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM)), query("denied.test")
    for _ in range(20):
        for _ in range(500):
            client.sendto(wire, noisy.dns_address)
        assert neighbour.look_up("a.app.test")
