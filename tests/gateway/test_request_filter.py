from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog.gateway.names import canonical_host
from crannog.gateway.policy import Policy
from crannog.gateway.rules import parse_rule
from crannog.model.network import NetworkPolicy
from tests.gateway.support import quick

PUBLIC = canonical_host("93.184.216.34")
segments = st.lists(st.text("abc019-_", min_size=1, max_size=4), min_size=1, max_size=4)


def judge(request, allow=("a.test",), deny=(), address=PUBLIC):
    method, target = request.split(" ", 1)
    screen = Policy(NetworkPolicy("deny-all", tuple(allow), tuple(deny))).screen("a.test", 443, [address])
    return screen and screen.judge(frozenset([method]), target)


@pytest.mark.parametrize(
    ("rule", "inside", "outside"),
    [
        ("get a.test", "GET /any/thing", "POST /"),
        ("GET, HEAD a.test:443", "HEAD /a", "head /a"),
        ("a.test/v1", "PUT /v1?x=1", "PUT /v1/more"),
        ("a.test/v1/**", "GET /v1", "GET /v12"),
        ("a.test/v1/**", "GET /%761/a", "GET /V1/a"),
        ("a.test/*/x.git", "GET /me/x.git", "GET /me/you/x.git"),
        ("a.test/a%2fb", "GET /a%2Fb", "GET /a/b"),
        ("*.test/1", "GET /1", "GET //1"),
    ],
)
def test_an_allow_rule_fits_exactly(rule, inside, outside):
    assert judge(inside, [rule]) is None
    assert judge(outside, [rule]).reason == "not-allowed"


@quick
@given(segments, st.data())
def test_a_deny_rule_catches_every_spelling(parts, data):
    def spelt(part):
        escaped = "".join(f"%{ord(letter):02x}" for letter in part)
        return data.draw(st.sampled_from([part, part.upper(), escaped, quote(escaped), f"{part};a=b"]))

    slashes = st.sampled_from(["/", "//", "/./", "%2f", "\\", "/%2e/"])
    path = "/" + "".join(spelt(part) + data.draw(slashes) for part in parts)
    assert judge(f"delete {path}", deny=[f"DELETE a.test/{'/'.join(parts)}"]).reason == "deny-rule"


@pytest.mark.parametrize(
    "path", ["/v1/../x", "/v1/%2E./x", "/v1/..%2fx", "/v1/..;/x", "/v1/%252e%252e", "/v1/a#b"]
)
def test_a_path_that_could_lead_anywhere_is_refused(path):
    assert judge(f"GET {path}", ["a.test/v1/**"]).reason == "bad-request"


@quick
@given(st.text("/ab.%2e*,;?[\\"))
def test_the_rule_that_is_proposed_allows_that_request_and_has_no_wildcard(path):
    for rule in judge(f"GET /{path}", ["POST a.test"]).missing:
        assert "*" not in rule and judge(f"GET /{path}", [rule]) is None
        assert judge("GET /elsewhere", [rule])


def test_a_whole_host_rule_needs_no_opening():
    assert Policy(NetworkPolicy(allow=("a.test", "GET a.test"))).screen("a.test", 443, [PUBLIC]) is None


def test_address_rules_narrow_the_names_behind_them():
    private = canonical_host("10.0.0.5")
    assert judge("POST /", ["a.test", "GET 10.0.0.0/24"], address=private).reason == "not-allowed"
    assert judge("GET /a", deny=["93.0.0.0/8:443/a"]).reason == "deny-rule"
    assert judge("GET /a", deny=["[fd00::1]/a"], address=canonical_host("fd00::1")).reason == "deny-rule"


def test_a_path_rule_cannot_be_dodged_by_dialling_the_address():
    policy = Policy(NetworkPolicy("allow-all", deny=("DELETE a.test",)))
    assert policy.judge_claim(PUBLIC, 443, "a.test", True).reason == "deny-rule"


def test_spellings_of_one_rule_are_equal():
    assert parse_rule("head,GET A.test./%61") == parse_rule("GET,HEAD a.test/a") != parse_rule("a.test/a")
