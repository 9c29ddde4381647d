"""The init container: confines the pod's network, lays out the guest, and makes the pod's key."""

import ctypes
import importlib.util
import linecache  # noqa: F401  Python 3.13 needs it to run `-c`.
import os
import shutil
import sys

import crannog.pod.inside  # noqa: F401  The kit is whatever this has loaded.
from crannog.guest import linux
from crannog.providers.kubernetes.layout import KIT, PORT, PRIVATE
from crannog.providers.native.netlink import confine_interface


class _LinkMap(ctypes.Structure):
    _fields_ = (
        ("l_addr", ctypes.c_size_t),
        ("l_name", ctypes.c_char_p),
        ("l_ld", ctypes.c_void_p),
        ("l_next", ctypes.c_void_p),
    )


def _libraries() -> list[str]:
    """By the names under which they were asked for, which /proc does not have."""
    found, address = [], linux.libc._handle
    while address:
        link = _LinkMap.from_address(address)
        found.append(os.fsdecode(link.l_name or b""))
        address = link.l_next
    return [path for path in found if path.startswith("/") and ".cpython-" not in path]


def _kit() -> dict[str, str]:
    """This interpreter with its own loader and C library, so that it runs in any image."""
    files = {"bin/python": sys.executable}
    for path in _libraries():
        name = os.path.basename(path)
        files[f"libraries/{name}"] = path
        if name.startswith("ld-"):
            files["loader"] = path
    modules = f"{sys.platlibdir}/python{sys.version_info.major}.{sys.version_info.minor}"
    os.makedirs(f"{KIT}/{modules}/lib-dynload")
    for name, module in sys.modules.items():
        source = getattr(module, "__file__", None)
        if not source or name.partition(".")[0] not in (*sys.stdlib_module_names, "crannog"):
            continue
        if source.endswith(".so"):
            files[f"{modules}/lib-dynload/{os.path.basename(source)}"] = source
            continue
        target = f"{modules}/{name.replace('.', '/')}{'/__init__' * hasattr(module, '__path__')}.py"
        files[target] = source
        if os.path.exists(bytecode := importlib.util.cache_from_source(source)):
            files[importlib.util.cache_from_source(target)] = bytecode
    return files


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
    for target, source in _kit().items():
        os.makedirs(os.path.dirname(f"{KIT}/{target}"), exist_ok=True)
        shutil.copy2(source, f"{KIT}/{target}")
    _make_key()


if __name__ == "__main__":
    main()
