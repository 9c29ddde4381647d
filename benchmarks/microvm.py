"""A microVM of one CPU and 512 MB beside a native one. CRANNOG_MICROVM_ACCELERATOR=kvm uses KVM."""

import os
from functools import partial

from benchmarks.table import compare
from benchmarks.timing import answered, expect, first_result
from crannog import Size
from tests.rigs.vm_disks import unpacked_kernel
from tests.support import temporary_home

SIZE = Size(cpus=1, memory="512M")
CONTENT = os.urandom(20 << 20)


def main():
    accelerator = os.environ.get("CRANNOG_MICROVM_ACCELERATOR", "emulation")
    settings = {"CRANNOG_MICROVM_ACCELERATOR": accelerator, "CRANNOG_MICROVM_KERNEL": str(unpacked_kernel())}
    with temporary_home(**settings) as home:
        client, label = home.start().client, f"MicroVM, {accelerator}"
        cold, near = (first_result(client, provider=name, size=SIZE) for name in ("microvm", "native"))
        compare(f"{label}: create to first result", cold, "native", near, rounds=3)
        machine, native = (home.create(provider=name, size=SIZE) for name in ("microvm", "native"))
        for name, rounds, work in (
            ("exec", 9, answered),
            ("20 MB in", 3, lambda box: box.files.write("large", CONTENT)),
            ("20 MB out", 3, lambda box: expect(box.files.read_bytes("large"), CONTENT)),
        ):
            compare(
                f"{label}: {name}", partial(work, machine), "native", partial(work, native), rounds=rounds
            )


if __name__ == "__main__":
    main()
