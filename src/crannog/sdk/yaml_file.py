"""Reading YAML or JSON into nodes that know their lines. No message quotes a value, which may be a secret.

Every scalar stays text, so `no`, `010` and `22:22` mean what the field that holds them says.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import yaml
from yaml._yaml import CParser
from yaml.composer import Composer
from yaml.reader import ReaderError
from yaml.resolver import BaseResolver

from crannog.model.errors import InvalidRequestError
from crannog.sdk.command import LocalPath
from crannog.sdk.text_file import CURLY_QUOTES, MAX_BYTES, at_line, read_text

MAX_DEPTH = 32
MAX_VALUES = 20_000

_NULLS = ("", "~", "null", "Null", "NULL")
_TAGS = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)")
_ODD_SPACE = re.compile(r"[^\S ]|[\u200b\ufeff]")
_QUOTE_IT = "Put text in quotes if it starts with a sign, or holds a colon and a space."


@dataclass(frozen=True)
class Node:
    """A member of a mapping has the line of its key."""

    value: str | list[Node] | dict[str, Node] | None
    path: LocalPath
    line: int

    def error(self, problem: str, hint: str = "") -> InvalidRequestError:
        return at_line(self.path, self.line, problem, hint)

    @property
    def members(self) -> dict[str, Node]:
        return self.value if isinstance(self.value, dict) else {}

    def at(self, *steps: str | int) -> Node:
        """The node at the end of these keys and indexes, or the last one on the way there."""
        node = self
        for step in steps:
            children = dict(enumerate(node.value)) if isinstance(node.value, list) else node.members
            if step not in children:
                break
            node = children[step]  # type: ignore[index]
        return node


def read_yaml(path: LocalPath) -> Node:
    """The file's one document, whose value is None if it is empty."""
    text = read_text(path)
    try:
        documents = _Reader(text, path).documents()
    except ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise at_line(path, line, "it holds a control character") from None
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text.split("\n"), path) from None
    if len(documents) > 1:
        raise documents[1].error("a second document starts here", "A file holds one.")
    return documents[0] if documents else Node(None, path, 1)


def _explained(error: yaml.MarkedYAMLError, lines: list[str], path: LocalPath) -> InvalidRequestError:
    assert error.problem_mark
    line = min(error.problem_mark.line + 1, len(lines))
    start = error.context_mark.line + 1 if error.context_mark else line
    for number in range(start, line + 1):
        if re.match(r" *(\t|\xa0)", lines[number - 1]):
            return at_line(path, number, "it is indented with a tab or a no-break space", "Use plain spaces.")
    if "undefined alias" in str(error.problem):
        return at_line(
            path, line, "text that starts with * is an alias, and this one has no anchor", _QUOTE_IT
        )
    context = f" {error.context} from line {start}" if error.context and start != line else ""
    return at_line(path, line, f"it is not valid YAML: {error.problem}{context}", _QUOTE_IT)


class _Reader(Composer, CParser, BaseResolver):
    """The parser is libyaml's, which knows where tabs may stand; its composer has no limit of depth."""

    def __init__(self, text: str, path: LocalPath) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        BaseResolver.__init__(self)
        self._path = path
        self._depth = self._composed = self._expanded = self._characters = 0

    def documents(self) -> list[Node]:
        found = []
        while self.check_node():
            if (document := self.get_node()) and (node := self._expand(document, 0)).value is not None:
                found.append(node)
        return found

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._depth += 1
        self._composed += 1
        event = self.peek_event()
        assert event and event.start_mark
        self._check_limits(event.start_mark.line + 1, self._depth, self._composed)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _check_limits(self, line: int, depth: int, count: int) -> None:
        if depth > MAX_DEPTH:
            raise at_line(self._path, line, f"it is nested more than {MAX_DEPTH} deep")
        if count > MAX_VALUES or self._characters > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values or {MAX_BYTES >> 20} MiB"
            raise at_line(self._path, line, f"the file comes to more than {limits}, aliases included")

    def _expand(self, source: yaml.Node, depth: int) -> Node:
        node = Node(None, self._path, source.start_mark.line + 1)
        self._expanded += 1
        self._check_limits(node.line, depth, self._expanded)
        if not _TAGS.fullmatch(source.tag):
            raise node.error("text that starts with ! is a tag, and those are not read", _QUOTE_IT)
        if isinstance(source, yaml.SequenceNode):
            return replace(node, value=[self._expand(item, depth + 1) for item in source.value])
        if isinstance(source, yaml.MappingNode):
            return replace(node, value=self._members(source, depth + 1))
        assert isinstance(source, yaml.ScalarNode)
        self._characters += len(source.value)
        if not source.style and source.value.startswith(CURLY_QUOTES):
            raise node.error("it has curly quotes", "Use plain ones.")
        if not source.style and _ODD_SPACE.match(source.value):
            raise node.error("it has a no-break or invisible space", "Use plain spaces.")
        return node if not source.style and source.value in _NULLS else replace(node, value=source.value)

    def _members(self, source: yaml.MappingNode, depth: int) -> dict[str, Node]:
        members: dict[str, Node] = {}
        for key_source, value_source in source.value:
            key = self._expand(key_source, depth)
            if not isinstance(key_source, yaml.ScalarNode):
                raise key.error("a key must be text", _QUOTE_IT)
            if earlier := members.get(name := key_source.value):
                raise key.error(f"{name[:80]} was given on line {earlier.line} already")
            members[name] = replace(self._expand(value_source, depth), line=key.line)
        if merge := members.pop("<<", None):
            for other in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(other.value, dict):
                    raise merge.error("<< takes a mapping, or a list of them")
                members = other.value | members
        return members
