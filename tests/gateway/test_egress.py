import queue
import random
import socket
import threading
import time

import pytest

from crannog.gateway import limits, relay
from crannog.gateway.streams import reset_on_close
from tests.gateway.support import (
    PATIENCE,
    address_in,
    client_hello,
    echo,
    eventually,
    in_records,
    query,
    read_all,
)


def exchange(connection, data):
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
    return read_all(connection)


def refusal(sandbox, connection):
    with pytest.raises(ConnectionResetError):
        connection.recv(1)
    return sandbox.denials()[-1]


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_bytes_pass_unchanged_to_a_slow_reader(inside, serve, family):
    data = b"\0" + random.Random(0).randbytes(24 << 20)
    connection = inside().connect("app.test", serve(echo).port, family)
    writer = threading.Thread(target=lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR)))
    writer.start()
    time.sleep(0.1)  # Lets the buffers fill.
    assert read_all(connection) == data
    writer.join()


def test_a_server_may_speak_first_and_close_first(inside, serve):
    heard = queue.Queue()

    def greet(connection):
        connection.sendall(b"SSH-2.0-server\r\n")
        connection.shutdown(socket.SHUT_WR)
        heard.put(read_all(connection))

    connection = inside().connect("app.test", serve(greet).port)
    assert read_all(connection) == b"SSH-2.0-server\r\n"
    exchange(connection, b"SSH-2.0-client\r\n")
    assert heard.get(timeout=PATIENCE) == b"SSH-2.0-client\r\n"


def test_a_reply_may_follow_the_clients_half_close(inside, serve):
    server = serve(lambda connection: connection.sendall(read_all(connection).upper()))
    assert exchange(inside().connect("app.test", server.port), b"quiet") == b"QUIET"


def test_a_servers_reset_is_not_passed_off_as_the_end(inside, serve):
    server = serve(lambda connection: (connection.recv(1), reset_on_close(connection)))
    connection = inside().connect("app.test", server.port)
    connection.sendall(b"x")
    with pytest.raises(ConnectionResetError):
        connection.recv(1)


def test_a_client_that_vanishes_after_half_closing_is_let_go(inside, serve, monkeypatch):
    monkeypatch.setattr(relay, "_HALF_OPEN_CHECK_SECONDS", 0.01)
    heard, release = threading.Event(), threading.Event()
    server = serve(lambda connection: (read_all(connection), heard.set(), release.wait(PATIENCE)))
    sandbox = inside()
    with sandbox.connect("app.test", server.port) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert heard.wait(PATIENCE)
        reset_on_close(connection)
    eventually(lambda: not sandbox.egress._connections)
    release.set()


def test_a_hello_in_many_segments_and_records_passes_intact(inside, serve):
    hello = in_records(client_hello("app.test"), 50)
    connection = inside().connect("app.test", serve(echo).port)
    for start in range(0, len(hello), 97):
        connection.sendall(hello[start : start + 97])
        time.sleep(0.002)
    assert exchange(connection, b"") == hello


@pytest.mark.parametrize(
    "greeting",
    [in_records(client_hello("other.test"), 50), b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"],
    ids=["tls", "http"],
)
def test_nothing_of_a_request_for_another_host_reaches_the_server(inside, serve, greeting):
    heard = []
    server = serve(lambda connection: heard.append(connection.recv(1)))
    sandbox = inside()
    connection = sandbox.connect("app.test", server.port)
    connection.sendall(greeting)
    denial = refusal(sandbox, connection)
    assert (denial.host, denial.port, denial.reason) == ("app.test", server.port, "name-mismatch")
    assert "other.test" in denial.detail
    assert not any(heard)


def test_a_denied_name_cannot_be_reached_through_its_address(inside, serve):
    sandbox, server = inside(deny=["bad.test"]), serve(echo)
    assert exchange(sandbox.connect("127.0.0.1", server.port), client_hello("good.test"))
    connection = sandbox.connect("127.0.0.1", server.port)
    connection.sendall(client_hello("bad.test"))
    assert refusal(sandbox, connection).rule == "bad.test"


def test_denied_names_are_counted_and_never_resolved(inside, lookups):
    sandbox = inside(allow=["a.resolved.test:1"])
    assert [sandbox.look_up("secret.resolved.test") for _ in range(2)] == [None, None]
    assert refusal(sandbox, sandbox.connect("a.resolved.test", 2)).reason == "not-allowed"
    assert [(d.host, d.port, d.count) for d in sandbox.denials()] == [
        ("secret.resolved.test", None, 2),
        ("a.resolved.test", 2, 1),
    ]
    assert lookups == []


@pytest.mark.parametrize("host", ["app.test", "a.resolved.test", "host.crannog.internal", "127.0.0.1"])
def test_the_loopback_is_refused_under_allow_all(inside, serve, host):
    sandbox, server = inside(preset="allow-all", allow=[]), serve(echo)
    assert refusal(sandbox, sandbox.connect(host, server.port)).reason == "private-address"
    assert server.connections == []


@pytest.mark.parametrize("host", ["a.resolved.test", "host.crannog.internal"])
def test_a_source_on_a_private_address_needs_no_rule(inside, serve, lookups, host):
    port = serve(echo).port
    sandbox = inside(preset="balanced", allow=[], sources=[f"{host}:{port}"])
    assert exchange(sandbox.connect(host, port), b"x") == b"x"
    assert len(lookups) <= 1


def test_an_address_that_was_never_given_out_is_refused(inside):
    sandbox = inside()
    assert refusal(sandbox, sandbox.connect("198.18.1.1", 443)).reason == "unknown-address"


def test_an_earlier_answer_is_judged_by_the_present_policy(inside, serve):
    address, port = inside().look_up("app.test"), serve(echo).port
    assert exchange(inside().connect(address, port), b"x") == b"x"
    stricter = inside(deny=["app.test"])
    assert refusal(stricter, stricter.connect(address, port)).reason == "deny-rule"


def test_a_failure_upstream_names_its_cause(inside):
    sandbox = inside(allow=["*.test", "127.0.0.1"])
    assert "no address" in refusal(sandbox, sandbox.connect("missing.test", 443)).detail
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        denial = refusal(sandbox, sandbox.connect("app.test", closed.getsockname()[1]))
    assert (denial.reason, denial.detail) == ("unreachable", "Connection refused")


def test_dns_over_tcp_is_answered_here(inside):
    sandbox, wire = inside(), query("app.test")
    replies = exchange(sandbox.connect("198.18.0.2", 53), 2 * (len(wire).to_bytes(2) + wire))
    size = int.from_bytes(replies[:2])
    assert len(replies) == 2 * (2 + size)
    assert address_in(replies[2 : 2 + size]) == sandbox.look_up("app.test")


def test_the_connection_cap_is_each_sandboxs_own(inside, serve, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 3)
    greedy, port = inside(), serve(echo).port
    held = [greedy.connect("app.test", port) for _ in range(3)]
    assert refusal(greedy, greedy.connect("app.test", port)).reason == "too-many-connections"
    assert exchange(inside().connect("app.test", port), b"x") == b"x"
    assert exchange(held[0], b"x") == b"x"
    eventually(lambda: len(greedy.egress._connections) == 2)
    assert exchange(greedy.connect("app.test", port), b"x") == b"x"


def test_closing_ends_open_connections(inside, serve):
    sandbox = inside()
    connection = sandbox.connect("app.test", serve(echo).port)
    connection.sendall(b"x")
    assert connection.recv(1) == b"x"
    sandbox.close()
    with pytest.raises(ConnectionResetError):
        connection.recv(1)
