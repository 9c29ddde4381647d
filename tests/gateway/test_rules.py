import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog.gateway.names import canonical_host
from crannog.gateway.rules import MAX_RULES, check_policy, parse_rule
from crannog.model.errors import InvalidRequestError
from crannog.model.network import NetworkPolicy
from tests.gateway.support import quick


@pytest.mark.parametrize(
    ("rule", "host", "port", "covered"),
    [
        ("a.test", "a.test", 22, True),
        ("A.Test.", "a.TEST", 22, True),
        ("a.test", "b.a.test", 22, False),
        ("a.test:443", "a.test", 443, True),
        ("a.test:443", "a.test", 80, False),
        ("*.a.test", "b.a.test", 1, True),
        ("*.a.test", "c.b.a.test", 1, False),
        ("*.a.test", "a.test", 1, False),
        ("**.a.test:1", "c.b.a.test", 1, True),
        ("**.a.test", "a.test", 1, False),
        ("**.a.test", "b.evila.test", 1, False),
        ("Bücher.test", "xn--bcher-kva.test", 1, True),
        ("10.0.0.0/8", "10.1.2.3", 1, True),
        ("10.0.0.0/8:5432", "10.1.2.3", 1, False),
        ("10.0.0.1:80", "::ffff:10.0.0.1", 80, True),
        ("::ffff:10.0.0.0/104", "10.1.2.3", 1, True),
        ("::1", "::1", 1, True),
        ("[::1]:80", "::1", 80, True),
        ("[fd00::/8]:80", "fd12::1", 80, True),
        ("fd00::/8:80", "fd12::1", 81, False),
        ("::/0", "10.0.0.1", 1, False),
    ],
)
def test_what_a_rule_covers(rule, host, port, covered):
    assert parse_rule(rule).covers(canonical_host(host), port) is covered


@pytest.mark.parametrize(
    "rule",
    [
        *("", "*", "**", "a.*.test", "*a.test", "a..test", "a test", "a.test\n", "faß.test", "a" * 64),
        *("a.test:", "a.test:0", "a.test:65536", "a.test:https", "https://a.test"),
        *("FETCH a.test", "a.test/a b", "a.test/a?b", "a.test/**/b", "a.test/../b", "GET /path", "10.0.0.0/"),
        *("127.1", "2130706433", "0x7f000001", "010.0.0.1", "10.0.0.1/8", "10.0.0.0/33", "fe80::1%eth0"),
    ],
)
@pytest.mark.parametrize("side", ["allow", "deny"])
def test_a_bad_rule_is_named(rule, side):
    with pytest.raises(InvalidRequestError) as caught:
        check_policy(NetworkPolicy(**{side: ("fine.test", rule)}))
    assert repr(rule) in caught.value.message


def test_the_number_of_rules_is_bounded():
    with pytest.raises(InvalidRequestError, match="limit"):
        check_policy(NetworkPolicy(allow=("a.test",) * MAX_RULES, deny=("b.test",)))


@quick
@given(st.text() | st.text("af019.:/*[]%xGET, "))
def test_any_text_is_a_rule_or_an_invalid_request(text):
    try:
        assert parse_rule(text).text == text
    except InvalidRequestError as error:
        assert error.hint
