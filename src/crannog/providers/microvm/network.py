"""The machine's one link: a tap in the cell, where all TCP and DNS is redirected and nothing leads on."""

from __future__ import annotations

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

_NAME = "eth0"
_MTU = 65000  # The link never leaves the host, and each packet costs an exit from the machine.


def open_tap() -> int:
    """In the cell's network namespace. The interface lasts as long as the descriptor."""
    tap, name = os.open(TUN_DEVICE, os.O_RDWR), _NAME.encode()
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name, IFF_TAP | IFF_NO_PI | IFF_VNET_HDR))
    address = bytes.fromhex(HARDWARE_ADDRESS.replace(":", ""))
    fcntl.ioctl(tap, SIOCSIFHWADDR, struct.pack("16sH22s", name, ARPHRD_ETHER, address))
    _join(KEEPER_ADDRESS)
    linux.write_file("/proc/sys/net/ipv4/tcp_tw_reuse", "1")  # Each operation takes a port.
    return tap


def join_from_inside() -> None:
    _join(SANDBOX_ADDRESS)
    linux.write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")


def _join(address: str) -> None:
    if os.path.exists("/proc/sys/net/ipv6"):
        linux.write_file(f"/proc/sys/net/ipv6/conf/{_NAME}/disable_ipv6", "1")
    netlink.route_through(_NAME, address, _MTU)
