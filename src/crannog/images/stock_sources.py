"""Where an image's own apt and npm get their packages. It runs chrooted in the image."""

from __future__ import annotations

import contextlib
import glob
import re

from crannog.guest.linux import read_file

_URL = r"\b(https?)://([a-z0-9][a-z0-9.-]{0,252})(?::(\d{1,5}))?(?=[/\s'\"]|$)"
_APT_LINE = r"(?mi)^[ \t]*(?:deb[ \t]|URIs:)([^#\n]*)"
_NPM_DEFAULT = r"\('registry', \{\s*default: ('[^'\n]*')"
_NPM_DEFINITIONS = ("node_modules/@npmcli/config/lib/definitions", "lib/utils/config")
_FILES = {
    "/etc/apt/sources.list": _APT_LINE,
    "/etc/apt/sources.list.d/*.list": _APT_LINE,
    "/etc/apt/sources.list.d/*.sources": _APT_LINE,
} | {f"/usr/local/lib/node_modules/npm/{folder}/definitions.js": _NPM_DEFAULT for folder in _NPM_DEFINITIONS}
_MAX_SOURCES = 32


def stock_sources() -> list[str]:
    found = set()
    for pattern, setting in _FILES.items():
        for path in glob.glob(pattern)[:_MAX_SOURCES]:
            with contextlib.suppress(OSError):
                for scheme, host, port in re.findall(_URL, " ".join(re.findall(setting, read_file(path)))):
                    found.add(f"{host}:{port or (443 if scheme == 'https' else 80)}")
    return sorted(found)[:_MAX_SOURCES]
