"""The name and description at the top of a SKILL.md, as the Agent Skills format has them."""

import re

from crannog.model.errors import InvalidRequestError
from crannog.model.skill_files import MANIFEST

NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")

_MAX_TEXT = 16 << 10
_BLOCK = re.compile(r"---[ \t]*(|\n.*?)\n---[ \t]*(\n|\Z)", re.DOTALL)
_SHAPE = "It starts with a line of ---, then `name:` and `description:`, then another line of ---."


def read_front_matter(manifest: bytes) -> tuple[str, str]:
    fields = _fields(manifest)
    name, description = fields.get("name"), fields.get("description")
    if not isinstance(name, str) or not name:
        raise _fault("has no name", _SHAPE)
    if not NAME.fullmatch(name):
        raise _fault(
            f"has the name {name[:80]!r}", "Use up to 64 lowercase letters, digits and single inner dashes."
        )
    if not isinstance(description, str) or not (description := description.strip()):
        raise _fault("has no description", _SHAPE)
    # The format allows a description 1,024 characters, but published skills have more.
    return name, description


def _fields(manifest: bytes) -> dict[str, object]:
    import yaml  # Here, to keep it out of the daemon's start.

    try:
        block = _BLOCK.match(manifest.decode()[:_MAX_TEXT])
    except UnicodeDecodeError:
        raise _fault("is not UTF-8", "Save it as UTF-8.") from None
    if not block:
        raise _fault(f"has no front matter, or more than {_MAX_TEXT >> 10} KiB of it", _SHAPE)
    try:
        fields = yaml.load(block[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise _fault(
            f"has front matter that is not valid YAML{f', on line {mark.line + 1}' if mark else ''}",
            "Indent with spaces, and put text in quotes if it holds a colon and a space.",
        ) from None
    return fields if isinstance(fields, dict) else {}


def _fault(problem: str, hint: str = "") -> InvalidRequestError:
    return InvalidRequestError(f"{MANIFEST} {problem}.", hint)
