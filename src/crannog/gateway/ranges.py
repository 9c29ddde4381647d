"""Which addresses are not on the public internet.

The tables are spelt out because `ipaddress.is_global` differs between Python releases.
"""

from ipaddress import IPv4Address, IPv6Address, ip_network

from crannog.gateway.names import Address, Network


def _networks(*texts: str) -> tuple[Network, ...]:
    return tuple(map(ip_network, texts))


_LINK_LOCAL = _networks(
    "169.254.0.0/16",
    "fe80::/10",
    # Cloud metadata services that live elsewhere are just as sensitive.
    "100.100.100.200/32",  # Alibaba
    "168.63.129.16/32",  # Azure
    "fd00:ec2::/32",  # AWS
    "fd20:ce::254/128",  # Google
)
_PRIVATE = _networks(
    "0.0.0.0/8",
    "10.0.0.0/8",
    "34.118.224.0/20",  # GKE's Services, which Google routes nowhere else.
    "100.64.0.0/10",
    "127.0.0.0/8",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    # All of IPv6 outside 2000::/3, then the reserved parts within it.
    "::/3",
    "4000::/2",
    "8000::/1",
    "2001::/23",
    "2001:db8::/32",
    "3fff::/20",
)
# A host without IPv4 reaches the public internet through this prefix.
_NAT64 = ip_network("64:ff9b::/96")
_ENDING_IN_IPV4 = (_NAT64, *_networks("64:ff9b:1::/48", "::ffff:0:0/96", "::ffff:0:0:0/96", "::/96"))
_ISATAP_MARKS = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")


def spellings(address: Address) -> tuple[Address, ...]:
    """The address, and the IPv4 address that a translator or tunnel would deliver it to."""
    if isinstance(address, IPv6Address) and not address.is_loopback:
        if address.sixtofour:
            return address, address.sixtofour
        if address.teredo:
            return address, address.teredo[1]
        if address.packed[8:12] in _ISATAP_MARKS or any(address in block for block in _ENDING_IN_IPV4):
            return address, IPv4Address(address.packed[12:])
    return (address,)


def reserved_block(address: Address) -> Network | None:
    """The non-public range that holds the address, if one does."""
    if address in _NAT64:
        return None
    return next((block for block in _LINK_LOCAL + _PRIVATE if address in block), None)


def is_link_local(address: Address) -> bool:
    return any(address in block for block in _LINK_LOCAL)
