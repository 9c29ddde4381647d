"""Overlay mounts, and the marks by which a layer hides what lies beneath it."""

from __future__ import annotations

import os

from crannog.guest import linux

MS_REC, MS_PRIVATE = 0x4000, 0x40000

_MAX_LOWER_TEXT = 3600  # The kernel takes one page of options, and the others need some of it.


def opaque_attribute() -> str:
    return "trusted.overlay.opaque" if os.geteuid() == 0 else "user.overlay.opaque"


def mount(kind: str, target: str, flags: int, options: str = "") -> None:
    try:
        linux.syscall("mount", kind.encode(), os.fsencode(target), kind.encode(), flags, os.fsencode(options))
    except OSError as error:
        error.filename = f"mount {kind}".rstrip()
        raise


def make_mounts_private() -> None:
    mount("", "/", MS_REC | MS_PRIVATE)


def mount_overlay(target: str, layers: list[str], flags: int, *options: str) -> None:
    """`layers` are topmost first."""
    # Only host root may set trusted.* attributes, which are what lets a lower directory be renamed.
    style = "redirect_dir=on" if os.geteuid() == 0 else "userxattr"
    lower, opened = ":".join(layers), []
    try:
        if len(lower) > _MAX_LOWER_TEXT:
            opened = [os.open(layer, os.O_PATH) for layer in layers]
            lower = ":".join([f"/proc/self/fd/{descriptor}" for descriptor in opened])
        text = ",".join((f"lowerdir={lower}", style, "index=off", "metacopy=off", *options))
        mount("overlay", target, flags, text)
    finally:
        for descriptor in opened:
            os.close(descriptor)
