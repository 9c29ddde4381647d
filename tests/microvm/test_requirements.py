"""What needs no machine: finding a kernel, what a host is told that it lacks, and QEMU's command line."""

import gzip
import lzma

import msgspec
import pytest

from crannog import InvalidRequestError, UnsupportedError
from crannog.model.settings import read_settings, write_setting
from crannog.providers.microvm import host, qemu
from crannog.providers.microvm.driver import MicroVmDriver
from crannog.providers.microvm.kernel import find_kernel
from crannog.providers.native.ids import Ids

MACHINE = {"qemu": "qemu", "cpus": 2, "memory": 1 << 30, "init": ["/init", "a b"], "tsc_khz": 2_000_000}


def install(root, release, without=()):
    """A kernel's package, in which one driver is built in and the others are packed in three ways."""
    header = bytearray(0x400)
    header[0x202:0x206], header[0x20E:0x210] = b"HdrS", (0x200).to_bytes(2, "little")
    (root / "boot").mkdir(exist_ok=True)
    (image := root / f"boot/vmlinuz-{release}").write_bytes(header + f"{release} (someone) #1".encode())
    (directory := root / "usr/lib/modules" / release / "kernel").mkdir(parents=True)
    modules = {
        "virtiofs.ko.xz": lzma.compress(b"\0depends=fuse,virtio-ring\0"),
        "fuse.ko.gz": gzip.compress(b"\0depends=\0"),
        "virtio_net.ko": b"\0depends=virtio-ring\0",
        "virtio-ring.ko": b"\0depends=\0",
        "virtio_balloon.ko": b"\0depends=virtio_mmio\0",
    }
    for name in modules.keys() - set(without):
        (directory / name).write_bytes(modules[name])
    listing = "".join(f"kernel/{name.partition('.')[0]}.ko\n" for name in modules)
    directory.with_name("modules.order").write_text(listing)
    directory.with_name("modules.builtin").write_text("kernel/drivers/virtio_mmio.ko\n")
    return image


def test_modules_are_unpacked_and_come_after_those_that_they_need(tmp_path):
    modules = find_kernel(str(install(tmp_path, "6.1.0-9"))).modules()
    assert list(modules) == ["fuse", "virtio_ring", "virtiofs", "virtio_net", "virtio_balloon"]
    assert all(content.startswith(b"\0depends=") for content in modules.values())


def test_the_newest_kernel_that_will_do_is_taken(tmp_path):
    for release in ("6.1.0-9", "6.1.0-10"):
        install(tmp_path, release)
    install(tmp_path, "6.1.0-11", without=["virtiofs.ko.xz"])
    assert find_kernel("", tmp_path / "boot").release == "6.1.0-10"


def test_a_kernel_that_will_not_do_is_refused_with_the_cause(tmp_path):
    (tmp_path / "text").write_text("no kernel")
    for named, cause in {
        "": "no kernel in",
        tmp_path / "absent": "No such file",
        tmp_path / "text": "not a Linux kernel",
        install(tmp_path, "6.1.0-9", without=["virtiofs.ko.xz", "virtio_net.ko"]): "virtiofs, virtio_net",
    }.items():
        with pytest.raises(UnsupportedError, match=cause) as raised:
            find_kernel(str(named), tmp_path)
        assert "apt install linux-image" in raised.value.hint


def test_a_device_that_makes_no_machine_is_not_kvm(tmp_path):
    (tmp_path / "kvm").touch()
    with pytest.raises(UnsupportedError, match="No machine can be made"):
        host.probe_kvm(str(tmp_path / "kvm"))


def test_a_host_without_kvm_is_told_so_and_gets_no_emulation(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "KVM_DEVICE", str(tmp_path / "kvm"))
    monkeypatch.delenv("CRANNOG_MICROVM_ACCELERATOR", raising=False)
    settings = msgspec.structs.replace(read_settings(tmp_path), microvm_kernel=str(install(tmp_path, "6.1")))
    offer = MicroVmDriver(settings, Ids(1500, 1500)).offer(None)
    failed = {check.name: check.fix for check in offer.checks if check.status == "failed"}
    assert offer.isolation == "virtual-machine"
    assert "modprobe kvm" in failed["microvm KVM"]
    assert "add-subuids" in failed["microvm users"]
    assert "microvm kernel" not in failed


@pytest.mark.parametrize(("name", "value"), [("microvm_accelerator", "auto"), ("microvm_kernel", "vmlinuz")])
def test_a_bad_setting_is_refused(tmp_path, name, value):
    with pytest.raises(InvalidRequestError, match=value):
        write_setting(tmp_path, name, value)


def test_under_kvm_nothing_is_emulated_weakened_or_added():
    argv = qemu.qemu_argv(MACHINE | {"emulated": False}, tap=7, files=8)

    def values(option):
        return [argv[index + 1] for index, word in enumerate(argv) if word == option]

    assert (values("-accel"), values("-monitor"), values("-netdev")) == (
        ["kvm"],
        ["none"],
        ["tap,id=gateway,fd=7"],
    )
    assert {"-nodefaults", "-no-user-config"} <= set(argv)
    assert values("-sandbox") == ["on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"]
    devices = [device.partition(",")[0] for device in values("-device")]
    assert devices == ["vhost-user-fs-device", "virtio-net-device", "virtio-balloon-device"]
    [arguments] = values("-append")
    assert arguments.endswith('rdinit=/init -- "a b"')
    assert not any(word in arguments for word in ("mitigations", "norandmaps", "nokaslr", "lsm="))
