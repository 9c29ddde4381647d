"""Reading a .env file. No message quotes a line, since it may hold a secret."""

import io
import re

from crannog.sdk.command import LocalPath
from crannog.sdk.text_file import CURLY_QUOTES, at_line, read_text

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def read_dotenv(path: LocalPath) -> dict[str, str]:
    """`${NAME}` is an earlier line's value, outside single quotes, and never a variable of the host."""
    from dotenv.parser import parse_stream  # Only its parser tells which line is wrong.

    variables: dict[str, str] = {}
    for key, value, (text, line), is_wrong in parse_stream(io.StringIO(read_text(path))):
        line += text[: len(text) - len(text.lstrip())].count("\n")
        if key is None and not is_wrong:
            continue
        if key is None or value is None or not _NAME.fullmatch(key):
            raise at_line(path, line, "it is not NAME=VALUE, or a quote is not closed")
        written = text.partition("=")[2].lstrip()
        if written.startswith(CURLY_QUOTES):
            raise at_line(path, line, f"the value of {key} is in curly quotes", "Use plain ones.")
        try:
            variables[key] = value if written.startswith("'") else _expanded(value, variables)
        except KeyError:
            hint = "Single quotes keep a value as it is."
            raise at_line(path, line, f"{key} refers to a variable that no earlier line sets", hint) from None
        if len(variables[key]) > 128 * 1024:
            raise at_line(path, line, f"the value of {key} is longer than 128 KiB")
    return variables


def _expanded(value: str, earlier: dict[str, str]) -> str:
    return _REFERENCE.sub(
        lambda match: earlier[match[1]] if match[2] is None else earlier.get(match[1]) or match[2], value, 100
    )
