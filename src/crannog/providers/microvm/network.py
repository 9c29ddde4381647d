"""The machine's one link: a tap in the cell, where all TCP and DNS is redirected and the rest dropped."""

from __future__ import annotations

import _socket
import fcntl
import os
import struct

from crannog.guest import linux
from crannog.model.addresses import SANDBOX_ADDRESS
from crannog.providers.microvm.layout import HARDWARE_ADDRESS, KEEPER_ADDRESS
from crannog.providers.native import netlink

TUN_DEVICE = "/dev/net/tun"

TUNSETIFF, IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x400454CA, 0x2, 0x1000, 0x4000
SIOCSIFHWADDR, ARPHRD_ETHER = 0x8924, 1
IFF_NOARP = 0x80

_NAME = b"eth0"
_MTU = 65000  # The link never leaves the host, and each packet costs an exit from the machine.


def open_tap() -> int:
    """In the cell's network namespace. The interface lasts as long as the descriptor."""
    tap = os.open(TUN_DEVICE, os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", _NAME, IFF_TAP | IFF_NO_PI | IFF_VNET_HDR))
    address = bytes.fromhex(HARDWARE_ADDRESS.replace(":", ""))
    fcntl.ioctl(tap, SIOCSIFHWADDR, struct.pack("16sH22s", _NAME, ARPHRD_ETHER, address))
    _join(KEEPER_ADDRESS)
    return tap


def join_from_inside() -> None:
    _join(SANDBOX_ADDRESS)
    linux.write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")


def _join(address: str) -> None:
    if os.path.exists("/proc/sys/net/ipv6"):
        linux.write_file(f"/proc/sys/net/ipv6/conf/{_NAME.decode()}/disable_ipv6", "1")
    n = netlink
    index, local, flags = _socket.if_nametoindex(_NAME.decode()), _socket.inet_aton(address), n.IFF_UP | IFF_NOARP
    n._send(n.NETLINK_ROUTE,
     n._message(n.RTM_NEWLINK, 0, struct.pack("BxHiII", 0, 0, 1, 1, 1))
    + n._message(n.RTM_NEWLINK, 0, struct.pack("BxHiII", 0, 0, index, flags, flags), n._attribute(4, struct.pack("I", _MTU)))
    + n._message(n.RTM_NEWADDR, n.NLM_F_CREATE, struct.pack("4BI", _socket.AF_INET, 32, 0, 0, index), n._attribute(n.IFA_LOCAL, local))
    + n._message(n.RTM_NEWROUTE, n.NLM_F_CREATE | n.NLM_F_ACK,
        struct.pack("8BI", _socket.AF_INET, 0, 0, 0, n.RT_TABLE_MAIN, n.RTPROT_BOOT, n.RT_SCOPE_LINK, n.RTN_UNICAST, 0),
        n._attribute(n.RTA_OIF, struct.pack("I", index))), "routing")
