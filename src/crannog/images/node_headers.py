"""Puts Node's own headers in node-gyp's cache, so that native addons build with no download."""

import os
import re

_NEVER_OUTDATED = "9999\n"


def cache_headers(headers: str, home: str) -> list[str]:
    """Returns what it made. The cache goes by version, so a Node that is installed later is not misled."""
    if not os.path.isfile(f"{headers}/node_version.h") or not os.path.isdir(home):
        return []
    with open(f"{headers}/node_version.h", errors="replace") as file:
        numbers = re.findall(r"#define NODE_(?:MAJOR|MINOR|PATCH)_VERSION (\d{1,9})\b", file.read(1 << 16))
    path, made = home, []
    for name in (".cache", "node-gyp", ".".join(numbers[:3]), "include"):
        if not os.path.lexists(path := f"{path}/{name}"):
            os.mkdir(path)
            made.append(path)
        elif not os.path.isdir(path):
            return made
    if path not in made:  # The image has its own.
        return made
    os.symlink(headers, f"{path}/node")
    with open(mark := f"{os.path.dirname(path)}/installVersion", "w") as file:
        file.write(_NEVER_OUTDATED)
    return [*made, f"{path}/node", mark]
