"""Sandboxes made of Linux namespaces, cgroups, an overlay and seccomp."""
