"""The manual, as blocks and as prose."""

import re
import shlex
from typing import NamedTuple

from tests.rigs.host import CHECKOUT

PAGES = {path.stem: path for path in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))}

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_OWN_COMMAND = re.compile(r"(?:^|&& |\| |\$\(|bin/|^# )crannog (.*)")


class Block(NamedTuple):
    language: str
    text: str

    @property
    def lines(self):
        """Those of a script that do something, each with its continuations."""
        return [line for line in self.text.replace("\\\n", "").splitlines() if line.partition("#")[0].strip()]


def blocks_of(page):
    return [Block(*found) for found in _FENCE.findall(PAGES[page].read_text())]


def prose_of(page):
    return _FENCE.sub("", PAGES[page].read_text())


def own_commands(block):
    """The arguments of each `crannog` in a script."""
    for line in block.lines:
        while found := _OWN_COMMAND.search(line):
            line = found[1]
            words = shlex.shlex(line, posix=True, punctuation_chars=True)
            words.whitespace_split = True
            yield list(iter(lambda words=words: _unless_operator(words.get_token()), None))


def _unless_operator(word):
    return word if word and word.strip("&|<>();") else None
