"""Gives a new network namespace its only way out: a redirect of all TCP and DNS to two sockets."""

from __future__ import annotations

import _socket
import os
import struct

from crannog.guest import linux
from crannog.model.addresses import GATEWAY_PORT, SANDBOX_ADDRESS

_LOOPBACK = 1

NETLINK_ROUTE, NETLINK_NETFILTER = 0, 12
NLM_F_REQUEST, NLM_F_ACK, NLM_F_CREATE, NLM_F_APPEND = 0x1, 0x4, 0x400, 0x800
NLA_F_NESTED = 0x8000
RTM_NEWLINK, RTM_NEWADDR, RTM_NEWROUTE = 16, 20, 24
IFF_UP, IFF_NOARP, IFLA_MTU, IFA_LOCAL, RTA_OIF, RTA_PREFSRC = 1, 0x80, 4, 2, 4, 7
RT_TABLE_MAIN, RTPROT_BOOT, RT_SCOPE_LINK, RTN_UNICAST = 254, 3, 253, 1
NFNL_MSG_BATCH_BEGIN, NFNL_MSG_BATCH_END, NFNL_SUBSYS_NFTABLES = 16, 17, 10
NFT_MSG_NEWTABLE, NFT_MSG_NEWCHAIN, NFT_MSG_NEWRULE = 0, 3, 6
NF_INET_PRE_ROUTING, NF_INET_LOCAL_IN, NF_INET_LOCAL_OUT, NF_INET_POST_ROUTING = 0, 1, 3, 4
NF_IP_PRI_NAT_DST = -100
NFPROTO_INET, NF_DROP, NF_ACCEPT = 1, 0, 1
NFT_META_IIF, NFT_META_OIF, NFT_META_L4PROTO, NFT_CT_DIRECTION, IP_CT_DIR_REPLY = 4, 5, 16, 1, 1
NFT_PAYLOAD_NETWORK_HEADER, NFT_PAYLOAD_TRANSPORT_HEADER = 1, 2
NFT_CMP_EQ, NFT_CMP_NEQ, NFT_REG_1 = 0, 1, 1


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _nested(kind: int, *attributes: bytes) -> bytes:
    return _attribute(kind | NLA_F_NESTED, b"".join(attributes))


def _number(kind: int, value: int) -> bytes:
    return _attribute(kind, struct.pack(">i", value))


def _message(kind: int, flags: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return struct.pack("IHHII", 16 + len(body), kind, NLM_F_REQUEST | flags, 0, 0) + body


def _expression(name: bytes, *attributes: bytes) -> bytes:
    return _nested(1, _attribute(1, name + b"\0"), _nested(2, *attributes))


def _match(header: int, offset: int, comparison: int, value: bytes) -> bytes:
    load = _expression(
        b"payload", _number(1, NFT_REG_1), _number(2, header), _number(3, offset), _number(4, len(value))
    )
    return load + _compare(comparison, value)


def _compare(comparison: int, value: bytes) -> bytes:
    return _expression(
        b"cmp", _number(1, NFT_REG_1), _number(2, comparison), _nested(3, _attribute(1, value))
    )


def _fact(source: bytes, key: int, value: bytes) -> bytes:
    return _expression(source, _number(1, NFT_REG_1), _number(2, key)) + _compare(NFT_CMP_EQ, value)


def _nftables(kind: int, flags: int, *attributes: bytes, family: int = _socket.AF_INET) -> bytes:
    return _message(
        NFNL_SUBSYS_NFTABLES << 8 | kind,
        NLM_F_CREATE | flags,
        struct.pack("Bxxx", family),
        _attribute(1, b"crannog\0"),
        *attributes,
    )


def _redirect_rule(protocol: int, flags: int, *matches: bytes) -> bytes:
    port = _nested(2, _attribute(1, struct.pack(">H", GATEWAY_PORT)))
    expressions = _nested(
        4,
        _match(NFT_PAYLOAD_NETWORK_HEADER, 16, NFT_CMP_NEQ, b"\x7f"),
        _match(NFT_PAYLOAD_NETWORK_HEADER, 16, NFT_CMP_NEQ, _ADDRESS),
        _match(NFT_PAYLOAD_NETWORK_HEADER, 9, NFT_CMP_EQ, bytes([protocol])),
        *matches,
        _expression(b"immediate", _number(1, NFT_REG_1), port),
        _expression(b"redir", _number(1, NFT_REG_1)),
    )
    return _nftables(NFT_MSG_NEWRULE, NLM_F_APPEND | flags, _attribute(2, b"out\0"), expressions)


_ADDRESS = _socket.inet_aton(SANDBOX_ADDRESS)
_BATCH = struct.pack(">xxH", NFNL_SUBSYS_NFTABLES)


def _routing(index: int, address: bytes, flags: int = IFF_UP, *traits: bytes) -> bytes:
    """ip link set LINK up; ip address add ADDRESS/32 dev LINK; ip route add default dev LINK src ADDRESS"""
    return (
        _message(RTM_NEWLINK, 0, struct.pack("BxHiII", 0, 0, index, flags, flags), *traits)
        + _message(
            RTM_NEWADDR,
            NLM_F_CREATE,
            struct.pack("4BI", _socket.AF_INET, 32, 0, 0, index),
            _attribute(IFA_LOCAL, address),
        )
        + _message(
            RTM_NEWROUTE,
            NLM_F_CREATE | NLM_F_ACK,
            struct.pack(
                "8BI", _socket.AF_INET, 0, 0, 0, RT_TABLE_MAIN, RTPROT_BOOT, RT_SCOPE_LINK, RTN_UNICAST, 0
            ),
            _attribute(RTA_OIF, struct.pack("I", index)),
            _attribute(RTA_PREFSRC, address),
        )
    )


def _redirect(hook: int) -> bytes:
    """In a nat chain: ip daddr != { 127.0.0.0/8, ADDRESS } and (tcp, or udp dport 53) redirect to :1"""
    return (
        _message(NFNL_MSG_BATCH_BEGIN, 0, _BATCH)
        + _nftables(NFT_MSG_NEWTABLE, 0)
        + _nftables(
            NFT_MSG_NEWCHAIN,
            0,
            _attribute(3, b"out\0"),
            _nested(4, _number(1, hook), _number(2, NF_IP_PRI_NAT_DST)),
            _attribute(7, b"nat\0"),
        )
        + _redirect_rule(_socket.IPPROTO_TCP, 0)
        + _redirect_rule(
            _socket.IPPROTO_UDP,
            NLM_F_ACK,
            _match(NFT_PAYLOAD_TRANSPORT_HEADER, 2, NFT_CMP_EQ, struct.pack(">H", 53)),
        )
        + _message(NFNL_MSG_BATCH_END, 0, _BATCH)
    )


_ROUTING, _REDIRECT = _routing(_LOOPBACK, _ADDRESS), _redirect(NF_INET_LOCAL_OUT)


def set_up_network() -> list[int]:
    """Returns the listening TCP socket and the DNS socket, for the gateway."""
    _send(NETLINK_ROUTE, _ROUTING, "routing")
    _send(NETLINK_NETFILTER, _REDIRECT, "nftables")
    # No process in the sandbox has a capability over this namespace, not even its root.
    linux.write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
    return open_gateway_sockets()


def make_every_address_local() -> None:
    """ip address add ADDRESS/0 dev lo, on gVisor's kernel, which then needs no route."""
    address = struct.pack("4BI", _socket.AF_INET, 0, 0, 0, _LOOPBACK), _attribute(IFA_LOCAL, _ADDRESS)
    _send(NETLINK_ROUTE, _message(RTM_NEWADDR, NLM_F_CREATE | NLM_F_ACK, *address), "routing")


def route_through(interface: str, address: str, mtu: int) -> None:
    """For one end of a link whose ends have the same hardware address, and so need no ARP."""
    loopback = _message(RTM_NEWLINK, 0, struct.pack("BxHiII", 0, 0, _LOOPBACK, IFF_UP, IFF_UP))
    index, size = _socket.if_nametoindex(interface), _attribute(IFLA_MTU, struct.pack("I", mtu))
    routing = _routing(index, _socket.inet_aton(address), IFF_UP | IFF_NOARP, size)
    _send(NETLINK_ROUTE, loopback + routing, "routing")


def redirect_arrivals(address: str) -> list[int]:
    """As `set_up_network`, for a sandbox beyond the interface that has `address`."""
    _send(NETLINK_NETFILTER, _redirect(NF_INET_PRE_ROUTING), "nftables")
    return open_gateway_sockets(address.encode())


def open_gateway_sockets(address: bytes = b"127.0.0.1") -> list[int]:
    stream = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM)
    datagrams = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    for endpoint in (stream, datagrams):
        endpoint.bind((address, GATEWAY_PORT))
    stream.listen(1024)
    return [stream.detach(), datagrams.detach()]


def confine_interface(port: int) -> None:
    """For a namespace that has a real interface: all that crosses it is TCP that came in to `port`.

    No user, mark or address is exempt, so there is nothing for a workload to borrow.
    """
    loopback, number = struct.pack("I", _LOOPBACK), struct.pack(">H", port)
    tcp = _fact(b"meta", NFT_META_L4PROTO, bytes([_socket.IPPROTO_TCP]))
    reply = _fact(b"ct", NFT_CT_DIRECTION, bytes([IP_CT_DIR_REPLY]))
    from_port, to_port = (_match(NFT_PAYLOAD_TRANSPORT_HEADER, at, NFT_CMP_EQ, number) for at in (0, 2))
    wall = (
        _message(NFNL_MSG_BATCH_BEGIN, 0, _BATCH)
        + _nftables(NFT_MSG_NEWTABLE, 0, family=NFPROTO_INET)
        + _only(b"in\0", NF_INET_LOCAL_IN, 0, _fact(b"meta", NFT_META_IIF, loopback), tcp + to_port)
        # After routing, since a packet that was redirected still names its first interface before that.
        + _only(
            b"out\0",
            NF_INET_POST_ROUTING,
            NLM_F_ACK,
            _fact(b"meta", NFT_META_OIF, loopback),
            tcp + from_port + reply,
        )
        + _message(NFNL_MSG_BATCH_END, 0, _BATCH)
    )
    _send(NETLINK_NETFILTER, wall, "nftables")
    _send(NETLINK_NETFILTER, _REDIRECT, "nftables")


def _only(chain: bytes, hook: int, last_flags: int, first: bytes, second: bytes) -> bytes:
    """A chain that drops whatever meets neither condition."""
    accept = _expression(b"immediate", _number(1, 0), _nested(2, _nested(2, _number(1, NF_ACCEPT))))
    traits = _nested(4, _number(1, hook), _number(2, 0)), _number(5, NF_DROP), _attribute(7, b"filter\0")
    messages = _nftables(NFT_MSG_NEWCHAIN, 0, _attribute(3, chain), *traits, family=NFPROTO_INET)
    for flags, condition in ((0, first), (last_flags, second)):
        rule = _attribute(2, chain), _nested(4, condition, accept)
        messages += _nftables(NFT_MSG_NEWRULE, NLM_F_APPEND | flags, *rule, family=NFPROTO_INET)
    return messages


def _send(protocol: int, messages: bytes, what: str) -> None:
    """Only the last message asks for an answer, so the first answer is either that or an error."""
    try:
        channel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, protocol)
    except OSError as error:
        raise OSError(error.errno, error.strerror, what) from None
    try:
        channel.send(messages)
        number = -struct.unpack_from("i", channel.recv(4096), 16)[0]
    finally:
        channel.close()
    if number:
        raise OSError(number, os.strerror(number), what)
