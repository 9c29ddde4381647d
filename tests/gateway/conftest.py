import asyncio
import contextlib
import os
import socket
import threading
from ipaddress import IPv4Address

import pytest
import uvloop

from crannog.gateway.access import Access
from crannog.gateway.authority import load_or_create
from crannog.gateway.egress import Egress, Shared
from crannog.gateway.events import EventLog
from crannog.gateway.hosts import parse_hosts
from crannog.gateway.limits import ConnectionBudget
from crannog.gateway.opening import Opener
from crannog.gateway.policy import Policy
from crannog.gateway.proxy import ProxySettings
from crannog.gateway.resolver import Resolver
from crannog.gateway.rules import parse_rule
from crannog.gateway.upstream import Upstream
from crannog.model.network import NetworkPolicy
from tests.gateway.support import PATIENCE, Server, address_in, query


@pytest.fixture(autouse=True)
def no_host_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "CRANNOG_HOSTS":
            monkeypatch.delenv(name)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup):
    return lambda handle: cleanup.enter_context(contextlib.closing(Server(handle)))


def _background(loop, cleanup):
    """Returns a function that runs a coroutine on the loop, so that tests can use blocking sockets."""
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    cleanup.callback(loop.close)
    cleanup.callback(thread.join)
    cleanup.callback(loop.call_soon_threadsafe, loop.stop)
    return lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result(3 * PATIENCE)


@pytest.fixture
def in_daemon(cleanup):
    return _background(uvloop.new_event_loop(), cleanup)


@pytest.fixture
def lookups(monkeypatch):
    """The names asked of the host's resolver, which here knows only `*.resolved.test`."""
    asked = []

    def getaddrinfo(name, *_, **__):
        asked.append(name.decode())
        if not name.endswith(b".resolved.test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", 0))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return asked


class Inside:
    """Plays a sandbox, and the provider that hands its streams to an Egress."""

    def __init__(self, egress, events, run, cleanup):
        self._events = events
        self.egress = egress
        self._run = run
        self._cleanup = cleanup

    def _call(self, function, *arguments):
        async def call():
            return function(*arguments)

        return self._run(call())

    def look_up(self, name):
        return address_in(self._call(self.egress.answer_query, query(name)))

    def connect(self, host, port, family=socket.AF_INET):
        address = IPv4Address(host if host[0].isdigit() else self.look_up(host))
        ours, theirs = _tcp_pair() if family == socket.AF_INET else socket.socketpair()
        ours.settimeout(PATIENCE)
        self._call(self.egress.open, address, port, theirs)
        return self._cleanup.enter_context(ours)

    def denials(self):
        return [event for event in self._call(self._events.entries) if not event.allowed]

    def close(self):
        self._run(self.egress.close())


def _tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = socket.socket()
        ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ours.connect(listener.getsockname())
        return ours, listener.accept()[0]


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return load_or_create(tmp_path_factory.mktemp("authority") / "key.pem")


@pytest.fixture
def inside(cleanup, tmp_path, lookups, authority):
    """By default `app.test` is allowed, and stands for the loopback."""
    run = _background(asyncio.new_event_loop(), cleanup)
    budget = ConnectionBudget(20_000)

    def make(*, preset="deny-all", allow=("app.test", "127.0.0.1"), deny=(), sources=(), environ=None):
        policy = Policy(NetworkPolicy(preset, tuple(allow), tuple(deny)), tuple(map(parse_rule, sources)))
        upstream = Upstream(Resolver(parse_hosts("app.test=127.0.0.1")), ProxySettings(environ or {}))
        events, shared = EventLog(), Shared(upstream, Opener(authority, b""), budget)
        egress = Egress(Access(policy), str(tmp_path / "state"), events.add, shared)
        return cleanup.enter_context(contextlib.closing(Inside(egress, events, run, cleanup)))

    return make
