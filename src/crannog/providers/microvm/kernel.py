"""Finds a kernel to boot, and those of its modules that the machine's devices need."""

import gzip
import lzma
import mmap
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from crannog.model.errors import UnsupportedError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DRIVERS = ("virtio_mmio", "virtiofs", "virtio_net", "virtio_balloon")

_FIX = (
    "Install one, as with `sudo apt install linux-image-cloud-amd64`, or unpack that package anywhere and "
    "run `crannog config set microvm_kernel DIRECTORY/boot/vmlinuz-RELEASE`."
)
_INDEXES = ("modules.builtin", "modules.order")
_UNPACKERS: dict[str, Callable[[bytes], bytes]] = {
    ".ko": bytes,
    ".gz": gzip.decompress,
    ".xz": lzma.decompress,
    ".zst": zstd.decompress,
}
# The x86 boot protocol's signature, and its pointer to the version, which counts from the second sector.
_SIGNATURE_AT, _VERSION_AT, _SECTOR = 0x202, 0x20E, 0x200
_BANNER = b"Linux version "


class Kernel(NamedTuple):
    image: Path
    release: str
    directory: Path  # Of its modules.

    def modules(self) -> dict[str, bytes]:
        """The drivers and what they depend on, in an order in which they load."""
        ordered: dict[str, bytes] = {}

        def add(names: Iterable[str]) -> None:
            for name, file in _locate(
                self.directory, [each for each in names if each not in ordered]
            ).items():
                content = _UNPACKERS[file.suffix](file.read_bytes())
                if needs := re.search(rb"\0depends=([\w,-]+)\0", content):
                    add(needs[1].decode().replace("-", "_").split(","))
                ordered.setdefault(name, content)

        try:
            add(DRIVERS)
        except (OSError, EOFError, lzma.LZMAError, zstd.ZstdError) as error:
            raise UnsupportedError(
                f"The modules in {self.directory} cannot be read: {error}.", _FIX
            ) from None
        return ordered


def find_kernel(named: str, boot: Path = Path("/boot")) -> Kernel:
    """The one that is named, or else the first of the host's that will do: the newest, cloud builds first."""
    if named:
        return _load(Path(named))
    refusals = []
    for image in sorted(boot.glob("vmlinuz-*"), key=_preference, reverse=True):
        try:
            return _load(image)
        except UnsupportedError as error:
            refusals.append(error)
    raise refusals[0] if refusals else UnsupportedError(f"There is no kernel in {boot}.", _FIX)


def _preference(image: Path) -> tuple[bool, list[int]]:
    return "cloud" in image.name, [int(number) for number in re.findall(r"\d+", image.name)]


def _load(image: Path) -> Kernel:
    release = _release_of(image)
    places = [image.parent.parent / each / release for each in ("lib/modules", "usr/lib/modules")]
    places.append(Path("/lib/modules", release))
    usable = (place for place in places if all(os.access(place / index, os.R_OK) for index in _INDEXES))
    if not (directory := next(usable, None)):
        raise UnsupportedError(f"The modules of {image} are not in {places[0]}.", _FIX)
    _locate(directory, DRIVERS)
    return Kernel(image, release, directory)


def _release_of(image: Path) -> str:
    """A bzImage says it in its header. An unpacked kernel, which boots sooner, only in its banner."""
    try:
        with image.open("rb") as file:
            header = file.read(1 << 16)
            if header.startswith(b"\x7fELF"):
                with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as whole:
                    start = whole.find(_BANNER)
                    version = whole[start + len(_BANNER) : start + 256] if start >= 0 else b""
            else:
                start = _SECTOR + int.from_bytes(header[_VERSION_AT : _VERSION_AT + 2], "little")
                version = header[start:] if header.startswith(b"HdrS", _SIGNATURE_AT) else b""
    except PermissionError:
        fix = f"Run `sudo chmod a+r {image}`."
        raise UnsupportedError(f"The kernel {image} is not readable.", fix) from None
    except OSError as error:
        raise UnsupportedError(f"The kernel {image} cannot be read: {error.strerror}.", _FIX) from None
    if not (release := re.match(rb"\d[\w.+~-]*", version)):
        raise UnsupportedError(f"The file {image} is not a Linux kernel for x86.", _FIX)
    return release[0].decode()


def _locate(directory: Path, names: Iterable[str]) -> dict[str, Path]:
    """The files of those that are not built in. A package that is only unpacked has no index of depmod's."""
    built_in, listed = ((directory / index).read_text() for index in _INDEXES)
    found, missing = {}, []
    for name in names:
        ending = f"/{name.replace('_', '[-_]')}\\.ko$"
        if re.search(ending, built_in, re.MULTILINE):
            continue
        paths = [f"{directory}/{path}" for path in re.findall(f"^.*{ending}", listed, re.MULTILINE)]
        files = [Path(path + suffix.removeprefix(".ko")) for path in paths for suffix in _UNPACKERS]
        if readable := [file for file in files if os.access(file, os.R_OK)]:
            found[name] = readable[0]
        else:
            missing.append(name)
    if missing:
        raise UnsupportedError(f"The modules {', '.join(missing)} are not readable in {directory}.", _FIX)
    return found
