"""An emulated microVM beside a native sandbox. With the argument `kvm`, a real one."""

import os
import sys

from benchmarks.side_by_side import ECHO, expect, medians
from crannog import Size
from tests.rigs.vm_disks import unpacked_kernel
from tests.support import temporary_home

PROVIDERS = ("microvm", "native")
SIZE = Size(cpus=1, memory="512M")
CONTENT = os.urandom(20 << 20)


def first_result(home, provider):
    def work():
        sandbox = home.create(provider=provider, size=SIZE)
        expect(sandbox.exec(ECHO).stdout, "hi\n")
        return sandbox

    return work, lambda sandbox: sandbox.delete()


def row(name, sides, rounds):
    print("| {} | {:.1f} ms | {:.1f} ms |".format(name, *medians(*sides, rounds=rounds)), flush=True)


def main():
    accelerator = sys.argv[1] if sys.argv[1:] else "emulation"
    settings = {"CRANNOG_MICROVM_ACCELERATOR": accelerator, "CRANNOG_MICROVM_KERNEL": str(unpacked_kernel())}
    with temporary_home(**settings) as home:
        boxes = [home.start().create(provider=provider, size=SIZE) for provider in PROVIDERS]
        print(f"| | microvm, {accelerator} | native |\n|---|---|---|")
        row("First result", [first_result(home, provider) for provider in PROVIDERS], 5)
        for name, rounds, work in (
            ("Exec", 30, lambda box: expect(box.exec(ECHO).stdout, "hi\n")),
            ("Pause and exec", 10, lambda box: (box.pause(), box.exec(ECHO))),
            ("20 MB in", 5, lambda box: box.files.write("large", CONTENT)),
            ("20 MB out", 5, lambda box: expect(box.files.read_bytes("large"), CONTENT)),
        ):
            row(name, [lambda box=box, work=work: work(box) for box in boxes], rounds)


if __name__ == "__main__":
    main()
