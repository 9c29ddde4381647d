"""The jail in which an engine, such as gVisor or QEMU, runs one sandbox."""
