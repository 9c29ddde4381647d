"""Pure decisions: no address in this file is ever connected to."""

from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog.gateway.policy import Policy
from crannog.gateway.rules import parse_rule
from crannog.model.network import NetworkPolicy
from tests.gateway.support import quick

PUBLIC = "93.184.216.34"
PRIVATE = ["0.0.0.0", "10.0.0.1", "100.64.0.1", "127.0.0.1", "172.16.0.1", "192.168.1.1", "198.18.0.1"]
PRIVATE += ["224.0.0.1", "255.255.255.255", "::", "::1", "fd00::1", "fec0::1", "ff02::1", "2001:db8::1"]
PRIVATE += ["34.118.224.1"]
LINK_LOCAL = ["169.254.169.254", "fe80::1", "fd00:ec2::254", "100.100.100.200", "168.63.129.16"]


def policy(preset="balanced", allow=(), deny=(), sources=("mirror.test:443",)):
    return Policy(NetworkPolicy(preset, tuple(allow), tuple(deny)), tuple(map(parse_rule, sources)))


def reason(policy, host, port=443, address=PUBLIC, own=()):
    address = ip_address(address)
    refusal = policy.judge_host(host, port) or policy.judge_address(host, port, address, own)
    return refusal and refusal.reason


def in_ipv6(text):
    number = int(IPv4Address(text))
    prefixes = ["::ffff:0:0", "::ffff:0:0:0", "::", "64:ff9b::", "64:ff9b:1::", "2600::5efe:0:0"]
    return [
        *(IPv6Address(prefix) + number for prefix in prefixes),
        IPv6Address("2002::1") + (number << 80),
        IPv6Address("2001::") + (number ^ 0xFFFFFFFF),
    ]


@pytest.mark.parametrize(
    ("host", "port", "presets"),
    [
        ("github.com", 22, {"balanced", "allow-all"}),
        ("api.anthropic.com", 443, {"balanced", "allow-all"}),
        ("mirror.test", 443, {"balanced", "allow-all"}),
        ("mirror.test", 22, {"allow-all"}),
        ("other.test", 443, {"allow-all"}),
        (IPv4Address(PUBLIC), 443, {"allow-all"}),
    ],
)
def test_presets(host, port, presets):
    for preset in ("balanced", "deny-all", "allow-all"):
        assert reason(policy(preset), host, port) == (None if preset in presets else "not-allowed")


def test_deny_always_wins():
    assert policy(allow=["a.test"], deny=["**.Test"]).judge_host("a.test", 1).rule == "**.Test"
    assert reason(policy(deny=["mirror.test"]), "mirror.test") == "deny-rule"
    assert reason(policy(deny=["10.0.0.0/8"]), "mirror.test", address="10.0.0.1") == "deny-rule"
    for address in in_ipv6(PUBLIC):
        assert reason(policy("allow-all", deny=[PUBLIC]), "a.test", address=address) == "deny-rule"


def test_a_name_can_be_looked_up_while_some_port_is_open():
    assert policy(allow=["a.test:1"], deny=["a.test:2"]).judge_host("a.test", None) is None
    assert policy(allow=["a.test:1"], deny=["a.test"]).judge_host("a.test", None)


@pytest.mark.parametrize("address", PRIVATE + LINK_LOCAL)
def test_no_preset_name_or_catch_all_opens_a_private_address(address):
    wide_open = policy("allow-all", allow=["a.test", "0.0.0.0/0", "::/0"])
    assert reason(wide_open, "a.test", address=address) == "private-address"
    assert reason(wide_open, ip_address(address), address=address) == "private-address"


@quick
@given(
    st.sampled_from(["10.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16"]).flatmap(
        lambda n: st.ip_addresses(network=n)
    )
)
def test_every_spelling_of_a_private_address_is_refused(private):
    for address in in_ipv6(private):
        assert reason(policy("allow-all"), "a.test", address=address) == "private-address"


def test_public_ipv6_and_nat64_are_allowed():
    for address in ("2606:4700::1", f"64:ff9b::{PUBLIC}"):
        assert reason(policy("allow-all"), "a.test", address=address) is None


def test_the_hosts_own_public_address_needs_a_rule_of_its_own():
    own = [ip_address(PUBLIC)]
    assert reason(policy("allow-all", allow=["93.0.0.0/8"]), "a.test", own=own) == "private-address"
    assert reason(policy("allow-all"), "a.test", address=f"64:ff9b::{PUBLIC}", own=own) == "private-address"
    assert reason(policy("allow-all", allow=[PUBLIC]), "a.test", own=own) is None


def test_an_address_rule_opens_its_range_and_port_only():
    opened = policy("allow-all", allow=["10.1.0.0/16:5432", "169.254.1.1"])
    assert reason(opened, "db.test", 5432, "10.1.0.9") is None
    assert reason(opened, "db.test", 22, "10.1.0.9") == "private-address"
    assert reason(opened, "db.test", 5432, "10.2.0.9") == "private-address"
    assert reason(opened, "db.test", 80, "169.254.1.1") is None


def test_a_source_may_be_private_on_its_own_port():
    assert reason(policy(), "mirror.test", 443, "10.0.0.1") is None
    assert reason(policy("allow-all"), "mirror.test", 22, "10.0.0.1") == "private-address"
    assert reason(policy(sources=["10.0.0.1:80"]), ip_address("10.0.0.1"), 80, "10.0.0.1") is None


@pytest.mark.parametrize("address", LINK_LOCAL + in_ipv6(LINK_LOCAL[0]), ids=str)
def test_a_source_is_never_link_local(address):
    assert reason(policy(), "mirror.test", address=address) == "private-address"


def test_a_source_given_as_a_link_local_address_is_not_a_rule():
    source = policy(sources=["169.254.1.1:80"])
    assert reason(source, ip_address("169.254.1.1"), 80, "169.254.1.1") == "private-address"
