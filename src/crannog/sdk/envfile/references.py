"""Fills in `${{ env.… }}`. Nothing else is expanded, so a file cannot read the host's variables."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace

from crannog.sdk.text_file import MAX_BYTES
from crannog.sdk.yaml_file import Node

_REFERENCE = re.compile(r"(\$?)\$\{\{([^{}]*)\}\}")
_SHELL_LINES = re.compile(r"\.(setup\[\]|secrets\..*\.command|lifecycle\.\w+\[\]\.command)")
_INERT = re.compile(r"[\w@%+=:,./-]*", re.ASCII)
# Escapes, comments and closed quotes, and then the quote that is still open, if there is one.
# The groups are atomic, because possessive ones match wrongly before Python 3.11.5.
_OPEN_QUOTE = re.compile(
    r"""(?>(?:\\.|(?<!\S)#[^\n]*|'[^']*'|"(?>(?:\\.|[^"\\])*)"|[^'"])*)(['"]?)""", re.DOTALL
)
_EXPANSIONS = {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}
_MAX_IN_A_COMMAND = 100


class Filler:
    """`own` names the values that are the file's own text, which a shell may read as it likes."""

    def __init__(self, values: Mapping[str, str], own: set[str]) -> None:
        self._values = values
        self._own = own
        self._added = 0

    def filled(self, node: Node, where: str = "") -> Node:
        if isinstance(node.value, list):
            return replace(node, value=[self.filled(each, f"{where}[]") for each in node.value])
        if isinstance(node.value, dict):
            return replace(
                node, value={key: self._member(key, each, where) for key, each in node.value.items()}
            )
        if node.value is None:
            return node
        # A reference that is the whole line is meant to be a command.
        is_shell = bool(_SHELL_LINES.fullmatch(where)) and not _REFERENCE.fullmatch(node.value.strip())
        return replace(node, value=self._text(node, node.value, is_shell))

    def _member(self, key: str, node: Node, where: str) -> Node:
        if "${{" in key:
            raise node.error("a reference cannot stand in a field's name")
        return node if (where, key) == ("", "args") else self.filled(node, f"{where}.{key}")

    def _text(self, node: Node, text: str, is_shell: bool) -> str:
        assignments: list[str] = []

        def fill(match: re.Match[str]) -> str:
            if match[1]:
                return match[0][1:]
            value = self._value(node, name := match[2].strip())
            if not is_shell or name in self._own or _INERT.fullmatch(value):
                return value
            # By way of a variable, whose content the shell never parses, whatever quotes are around it.
            before = text[: match.start()]
            if "<<" in before or len(assignments) == _MAX_IN_A_COMMAND:
                hint = "Assign it to a shell variable on the command's first line, and use that."
                raise node.error(f"{name} holds signs that cannot be kept as text in this command", hint)
            variable = f"crannog_{len(assignments) + 1}"
            assignments.append(f"{variable}={shlex.quote(value)}; ")
            quote = _OPEN_QUOTE.match(before)
            assert quote
            return _EXPANSIONS[quote[1]] % variable

        body = _REFERENCE.sub(fill, text)
        return "".join(assignments) + body

    def _value(self, node: Node, name: str) -> str:
        if name not in self._values:
            hint = f"There are {', '.join(self._values)}. For the text itself, write $${{{{ … }}}}."
            raise node.error(f"there is no {name[:80]} to refer to", hint)
        self._added += len(self._values[name])
        if self._added > MAX_BYTES:
            raise node.error(f"the file's references come to more than {MAX_BYTES >> 20} MiB")
        return self._values[name]
