"""Crannog's own words, on standard error. Some come from a sandbox, so none may steer the terminal."""

import re
import sys

from crannog.model.errors import CrannogError

# A command in a hint, unless its verb is about this machine.
_HINTED_COMMAND = r"(?:(?<=`)|(?<=: ))crannog (?!--cloud|login|logout|serve|backup|config|daemon)"
_names_cloud = False


def name_cloud_in_hints() -> None:
    global _names_cloud
    _names_cloud = True


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join([letter if letter.isprintable() else repr(letter)[1:-1] for letter in text])


def as_typed(text: str) -> str:
    """Makes the commands that `text` suggests act where this one does."""
    return re.sub(_HINTED_COMMAND, "crannog --cloud ", text) if _names_cloud else text


def say(message: str) -> None:
    print(f"crannog: {printable(as_typed(message))}", file=sys.stderr)


def say_in_passing(message: str) -> None:
    """Only to a person, and at the start of a line even on a raw terminal."""
    if sys.stderr.isatty():
        print(f"\r\ncrannog: {printable(message)}\r", file=sys.stderr)


def show_error(error: CrannogError) -> None:
    say(error.message)
    if error.hint:
        print(f"  {printable(as_typed(error.hint))}", file=sys.stderr)
