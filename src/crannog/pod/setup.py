"""The init container: confines the pod's network, lays out the guest, and makes the pod's key."""

import os
import sys

import crannog.pod.inside  # noqa: F401  The kit is whatever this has loaded.
from crannog.providers.kit import loaded_files, write_kit
from crannog.providers.kubernetes.layout import KIT, PORT, PRIVATE
from crannog.providers.native.netlink import confine_interface


def _make_key() -> None:
    from crannog.gateway import authority  # Only now, so that it stays out of the kit.

    with open(f"{PRIVATE}/identity.pem", "wb") as file, open("/dev/termination-log", "wb") as status:
        file.write(identity := authority.identity(os.urandom(32)))
        status.write(authority.certificate_in(identity))


def main() -> None:
    try:
        confine_interface(PORT)
    except OSError as error:
        sys.exit(f"The pod's network cannot be confined: {error}. It takes nftables with NAT, and NET_ADMIN.")
    write_kit(loaded_files(), KIT)
    _make_key()


if __name__ == "__main__":
    main()
