"""Each sandbox has its own kernel, under a QEMU that runs in a cell."""
