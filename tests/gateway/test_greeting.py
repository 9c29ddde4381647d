import contextlib
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog.gateway.greeting import MAX_GREETING_BYTES, Incomplete, claimed_host, must_name_host
from tests.gateway.support import client_hello, in_records, quick

HELLO = client_hello("App.Test")


def vector(data, size=2):
    return len(data).to_bytes(size) + data


def hello_with(*extensions):
    body = bytes(34) + vector(b"", 1) + vector(b"\x13\x01") + vector(b"\0", 1) + vector(b"".join(extensions))
    return b"\x16\x03\x01" + vector(b"\x01" + vector(body, 3))


def server_names(*names):
    return b"\0\0" + vector(vector(b"".join(b"\0" + vector(name) for name in names)))


@pytest.mark.parametrize("record_size", [16, 100, 16384])
def test_the_server_name_is_found_only_once_the_hello_is_whole(record_size):
    greeting = in_records(HELLO, record_size)
    for end in range(1, len(greeting)):
        with pytest.raises(Incomplete):
            claimed_host(greeting[:end], 8443)
    assert claimed_host(greeting + b"early data", 8443) == "app.test"


def test_only_https_needs_a_server_name():
    assert claimed_host(client_hello(None), 443) is None
    assert must_name_host(client_hello(None), 443)
    assert not must_name_host(client_hello(None), 6379)
    assert not must_name_host(b"SSH-2.0-client\r\n", 443)


@pytest.mark.parametrize(
    "greeting",
    [
        hello_with(server_names(b"a.test", b"b.test")),
        hello_with(server_names(b"a.test"), server_names(b"b.test")),
        hello_with(server_names(b"a.test\0b.test")),
        hello_with(*[b"\0\x15\0\0"] * 200, server_names(b"a.test")),
        hello_with(b"\0\0\xff\xff"),
        b"\x15\x03\x01\0\x02\x01\x00" + HELLO,
        b"\x16\x03\x01\0\0" * 200 + HELLO,
        b"GET / HTTP/1.1\r\nHost: a.test\r\nhost: b.test\r\n\r\n",
        b"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"GET /" + b"a" * MAX_GREETING_BYTES,
    ],
    ids=range(10),
)
def test_an_ambiguous_greeting_is_an_error(greeting):
    with pytest.raises(ValueError):
        claimed_host(greeting, 443)


def test_an_odd_record_version_does_not_hide_a_hello_on_the_https_port():
    assert claimed_host(b"\x16\x00" + HELLO[2:], 443) == "app.test"


@pytest.mark.parametrize(
    ("greeting", "host"),
    [
        (b"GET / HTTP/1.1\r\nX-Host: b.test\r\nHOST: A.test:80\r\n\r\nHost: b.test\r\n", "a.test"),
        (b"GET /?u=http://b.test HTTP/1.1\nHost:a.test\n\n", "a.test"),
        (b"GET http://a.test:80/ HTTP/1.1\r\nHost: a.test\r\n\r\n", "a.test"),
        (b"POST / HTTP/1.1\r\nHost: [::1]:80\r\n\r\n", ip_address("::1")),
        (b"GET / HTTP/1.0\r\n\r\n", None),
        (b"GET key\r\n", None),
        (b"P", None),
        (b"SSH-2.0-client\r\n", None),
        (b"\x16\x00\x00\x01", None),
    ],
)
def test_other_protocols(greeting, host):
    assert claimed_host(greeting, 8080) == host


def test_a_split_request_is_waited_for():
    request = b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
    for end in range(1, len(request)):
        with pytest.raises(Incomplete):
            claimed_host(request[:end], 80)


@quick
@given(
    st.sampled_from([hello_with(server_names(b"a.test")), b"GET http://a.test/ HTTP/1.1\r\nHost: a\r\n\r\n"]),
    st.integers(0, 70),
    st.binary(min_size=1, max_size=8),
)
def test_damaged_greetings_raise_nothing_unexpected(greeting, offset, damage):
    with contextlib.suppress(Incomplete, ValueError):
        claimed_host(greeting[:offset] + damage + greeting[offset + len(damage) :], 443)


@pytest.mark.parametrize("start", [b"\r\nGET", b"PROPFIND", b"get"])
def test_any_request_on_port_80_is_read_for_its_host(start):
    assert claimed_host(start + b" / HTTP/1.1\r\nHost: a.test\r\n\r\n", 80) == "a.test"


def test_an_overlong_host_is_refused_before_it_is_parsed():
    with pytest.raises(ValueError, match="too long"):
        claimed_host(b"GET / HTTP/1.1\r\nHost: [" + b":]" * 30_000 + b"::x\r\n\r\n", 80)
