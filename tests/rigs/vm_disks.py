"""The kernel and disks of the virtual machine."""

import compileall
import shutil
import struct
from pathlib import Path

from tests.rigs import vm_python
from tests.rigs.cache import cached_directory
from tests.rigs.debian import bootstrap
from tests.rigs.host import CHECKOUT, require_packages, run_tool

_GUEST_FILES = Path(__file__).with_name("vm_guest")
_GUEST_PACKAGES = (
    *("systemd", "systemd-sysv", "dbus-user-session", "libpam-systemd", "uidmap", "kmod", "util-linux"),
    *("procps", "git", "curl", "ca-certificates", "sudo", "e2fsprogs", "python3", "python3-venv"),
)


def machine_files() -> Path:
    """A cached directory that holds `vmlinuz`, `root.img` and `quota.img`."""
    debian = _debian_with_kernel()
    builders = [Path(__file__), Path(vm_python.__file__), *sorted(_GUEST_FILES.iterdir())]
    recipe = [debian.name, vm_python.python_recipe(), [file.read_text() for file in builders]]
    return cached_directory("vm-machine", recipe, lambda target: _build_machine(debian, target))


def packaged_kernel() -> Path:
    """Debian's cloud kernel, with its modules where the microVM provider looks for them."""
    return _debian_with_kernel() / "boot/vmlinuz"


def unpacked_kernel() -> Path:
    """The same, without the decompression that takes a sixth of an emulated boot."""
    packaged = packaged_kernel()

    def build(target: Path) -> None:
        require_packages("lz4", "zstd")
        image = packaged.read_bytes()
        offset, length = struct.unpack_from("<II", image, 0x248)  # By the x86 boot protocol.
        start = (image[0x1F1] + 1) * 512 + offset
        (target / "boot").mkdir()
        (target / "usr").symlink_to(packaged.parents[1] / "usr")
        (target / "payload").write_bytes(image[start : start + length - 4])  # Its size follows it.
        program = "zstd" if image.startswith(b"\x28\xb5\x2f\xfd", start) else "lz4"
        run_tool("sh", "-c", f'{program} -dc "$1/payload" >"$1/boot/vmlinux" && rm "$1/payload"', "-", target)

    return cached_directory("vm-kernel", str(packaged), build) / "boot/vmlinux"


def _debian_with_kernel() -> Path:
    return bootstrap("vm-debian", _GUEST_PACKAGES, [(_GUEST_FILES / "unpack-kernel").read_text()])


def make_job_disk(script: str, scratch: Path) -> Path:
    """A disk with what differs from run to run: the script, and the checkout as it is now."""
    content = scratch / "job"
    _copy_checkout(content / "checkout")
    compileall.compile_dir(content / "checkout", ddir=vm_python.GUEST_CHECKOUT, quiet=2)
    (content / "script").write_text(script)
    run_tool("chmod", "-R", "a+rX", content)
    _make_ext4(scratch / "job.img", "2G", "-O", "^has_journal", "-d", content)
    return scratch / "job.img"


def _build_machine(debian: Path, target: Path) -> None:
    root = target / "root"
    run_tool("cp", "--archive", "--reflink=auto", debian, root)
    shutil.copytree(_GUEST_FILES, root / "tmp/guest")
    vm_python.run_inside(root, "sh", "/tmp/guest/configure")
    shutil.rmtree(root / "tmp/guest")
    vm_python.install_python(root)

    shutil.copy(root / "boot/vmlinuz", target)
    _make_ext4(target / "root.img", "24G", "-O", "^has_journal", "-d", root)
    _make_ext4(target / "quota.img", "4G", "-O", "quota,project")
    shutil.rmtree(root)


def _make_ext4(image: Path, size: str, *options: str | Path) -> None:
    # The file is sparse and so reads as zeros; otherwise the guest would write them while tests run.
    run_tool("/sbin/mkfs.ext4", "-q", "-E", "assume_storage_prezeroed=1", *options, image, size)


def _copy_checkout(target: Path) -> None:
    git = ("git", "-c", f"safe.directory={CHECKOUT}", "-C", CHECKOUT)
    listing = run_tool(*git, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in set(listing.split("\0")):
        source = CHECKOUT / name
        # Git still lists a tracked file that has been deleted.
        if source.is_file() or source.is_symlink():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target / name, follow_symlinks=False)
