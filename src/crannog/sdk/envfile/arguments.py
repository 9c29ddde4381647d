"""The values of a file's `args`. No message quotes one, since it may be a secret."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping

from crannog.model.errors import InvalidRequestError
from crannog.sdk.command import LocalPath
from crannog.sdk.envfile.definition import Argument
from crannog.sdk.text_file import at_line, read_text
from crannog.sdk.yaml_file import Node
from crannog.sdk.yaml_types import decode

PATTERN_SECONDS = 5

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_MATCHER = "import json, re, sys; print(bool(re.fullmatch(*json.load(sys.stdin), re.ASCII)))"


def read_arguments(paths: Iterable[LocalPath]) -> dict[str, str]:
    """Lines of NAME=VALUE, taken as they are: no quotes, no expansion."""
    given = {}
    for path in paths:
        for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
            if line and not line.startswith("#"):
                name, equals, value = line.partition("=")
                if not equals or not _NAME.fullmatch(name.strip()):
                    raise at_line(path, number, "it is not NAME=VALUE")
                given[name.strip()] = value.strip()
    return given


def argument_values(declarations: Node, given: Mapping[str, str]) -> dict[str, str]:
    declared = decode(declarations, dict[str, Argument], "args")
    if unknown := given.keys() - declared.keys():
        raise InvalidRequestError(
            f"The environment file declares no argument {min(unknown)}.",
            f"It has {', '.join(declared) or 'none'}.",
        )
    return {
        name: _value(declarations.at(name), name, each, given.get(name)) for name, each in declared.items()
    }


def _value(node: Node, name: str, argument: Argument, given: str | None) -> str:
    if not _NAME.fullmatch(name):
        raise node.error(f"{name!r} cannot name an argument", "Use letters, digits, dashes and underscores.")
    if argument.required == (argument.default is not None):
        raise node.error(f"args.{name} needs either a default or `required: true`")
    if argument.enum and argument.pattern is not None:
        raise node.error(f"args.{name} has both an enum and a pattern")
    for origin, value in (("default", argument.default), ("value given", given)):
        if value is not None and argument.enum and value not in argument.enum:
            raise node.error(f"the {origin} for {name} is not one of {', '.join(argument.enum)}")
        if (
            value is not None
            and argument.pattern
            and not _matches(node.at("pattern"), argument.pattern, value)
        ):
            raise node.error(f"the {origin} for {name} does not match {argument.pattern}")
    if (chosen := argument.default if given is None else given) is None:
        hint = f"Give --env-arg {name}=VALUE. {argument.description}"
        raise node.error(f"the argument {name} is required", hint.strip())
    return chosen


def _matches(node: Node, pattern: str, value: str) -> bool:
    """In a process of its own, since a pattern can be written to take for ever."""
    try:
        answer = subprocess.run(
            [sys.executable, "-I", "-S", "-Werror", "-c", _MATCHER],
            input=json.dumps([pattern, value]),
            capture_output=True,
            text=True,
            timeout=PATTERN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise node.error("the pattern takes too long to match") from None
    if answer.returncode:
        raise node.error("the pattern is not a regular expression that Python reads")
    return answer.stdout.strip() == "True"
