"""Surroundings that tests and benchmarks run in: a Debian image, a virtual machine, an ordinary user."""
