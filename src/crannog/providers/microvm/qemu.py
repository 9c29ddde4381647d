"""The command lines of QEMU and of its file server, as they run in the cell."""

from __future__ import annotations

from crannog.providers.microvm.layout import FILES_TAG, HARDWARE_ADDRESS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

KERNEL, INITRAMFS = "/vmlinuz", "/initramfs"
TRANSLATION_CACHE = 128 << 20

_SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
_MICROVM_BOOT = "console=ttyS0 loglevel=2 panic=-1 reboot=t pci=off swiotlb=noforce"
PLAIN_BOOT = (
    "cryptomgr.notests audit=0",
    # A pause or a busy host looks like a fault to the kernel's checks.
    "nowatchdog rcupdate.rcu_cpu_stall_suppress=1 no_timer_check",
)
# These cost much under emulation, which is no wall in any case.
EMULATED_BOOT = "mitigations=off init_on_alloc=0 tsc=reliable"
_SHORTCUTS = (
    # Code is translated anew for each address at which it is loaded.
    "norandmaps nokaslr noreplace-smp lsm=capability transparent_hugepage=never initcall_blacklist="
    "tracer_init_tracefs,trace_eval_init,crypto_kdf108_init,slab_sysfs_init,cubictcp_register,btf_module_init"
)
# The oldest model that current wheels run on: wider vector instructions are slow to emulate.
EMULATED_CPU = "Nehalem,+rdrand,-spec-ctrl"


def qemu_argv(machine: Json, tap: int, files: int) -> list[str]:
    """`tap` and `files` are descriptors. There is no monitor, and the console only leads out."""
    arguments = [_MICROVM_BOOT, *PLAIN_BOOT]
    if machine["emulated"]:
        processor = ["-accel", f"tcg,tb-size={TRANSLATION_CACHE >> 20}", "-cpu", EMULATED_CPU]
        # The emulated counter is the host's own. Measuring it fails on a busy host, and the boot then hangs.
        arguments += [
            f"tsc_early_khz={machine['tsc_khz']}",
            EMULATED_BOOT,
            _SHORTCUTS,
        ]
    else:
        processor = ["-accel", "kvm", "-cpu", "host,vmx=off,svm=off"]
    program, *words = machine["init"]
    arguments += [f"rdinit={program}", "--", *(f'"{word}"' for word in words)]
    memory = f"{machine['memory'] >> 20}M"
    return [
        *(machine["qemu"], "-nodefaults", "-no-user-config", "-no-reboot", "-sandbox", _SANDBOX),
        *("-display", "none", "-monitor", "none"),
        *("-machine", "microvm,acpi=on,rtc=on,memory-backend=memory", *processor),
        *("-smp", str(machine["cpus"]), "-m", memory),
        *("-object", f"memory-backend-memfd,id=memory,size={memory},share=on"),
        *("-kernel", KERNEL, "-initrd", INITRAMFS, "-append", " ".join(arguments)),
        *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
        *("-global", "virtio-mmio.force-legacy=false"),
        *("-chardev", f"socket,id=files,fd={files}"),
        *("-device", f"vhost-user-fs-device,chardev=files,tag={FILES_TAG}"),
        *("-netdev", f"tap,id=gateway,fd={tap}"),
        *("-device", f"virtio-net-device,netdev=gateway,mac={HARDWARE_ADDRESS}"),
        *("-device", "virtio-balloon-device,free-page-reporting=on"),
    ]


def file_server_argv(program: str, directory: str, listener: int) -> list[str]:
    """In the spelling that both QEMU's own virtiofsd and its successor take.

    The sandbox caches these files until its PID 1 says otherwise. Without `writeback`, each write
    is on the host before it returns.
    """
    options = f"source={directory},sandbox=chroot,modcaps=-mknod,cache=always,xattr,announce_submounts"
    return [program, f"--fd={listener}", "--rlimit-nofile=0", "-o", options]
