"""Runs code in a sandbox, on Jupyter kernels that keep their state."""
