from ipaddress import IPv4Address

import dns.message
import dns.rcode
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog.gateway.answers import answer
from tests.gateway.support import address_in, query, quick

KNOWN = {"a.test": IPv4Address("198.18.1.1")}


def ask(wire):
    return answer(wire, KNOWN.__contains__, KNOWN.get)


def test_the_reply_keeps_the_id_and_spelling_of_the_query():
    asked = dns.message.make_query("A.tEsT", "A", use_edns=True)
    reply = ask(asked.to_wire())
    assert asked.is_response(dns.message.from_wire(reply))
    assert b"\x01A\x04tEsT" in reply
    assert address_in(reply) == "198.18.1.1"


@pytest.mark.parametrize(
    ("name", "kind", "code"),
    [
        ("a.test", "AAAA", dns.rcode.NOERROR),
        ("a.test", "TXT", dns.rcode.NOERROR),
        ("b.test", "A", dns.rcode.NXDOMAIN),
        ("b.test", "AAAA", dns.rcode.NXDOMAIN),
        (r"a\.test", "A", dns.rcode.NXDOMAIN),
        (".", "NS", dns.rcode.NXDOMAIN),
    ],
)
def test_everything_else_is_answered_empty(name, kind, code):
    reply = dns.message.from_wire(ask(query(name, kind)))
    assert (reply.rcode(), reply.answer) == (code, [])


def test_a_reply_is_not_answered():
    assert ask(ask(query("a.test"))) is None


@quick
@given(st.integers(0, 24), st.binary(max_size=30))
def test_a_damaged_query_gets_a_reply_or_nothing(offset, damage):
    wire = b"\0\0" + query("a.test")[2:]
    reply = ask(wire[:offset] + damage + wire[offset + len(damage) :])
    assert reply is None or len(reply) <= 512
